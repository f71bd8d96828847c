"""The axes of a study: which tell its rows apart, and their values in words."""

from collections.abc import Sequence

import pandas as pd

from fewlabel.measure.tidy import AXES

FORMS = {
    "label_fraction": "{:.3g}% of labels",
    "pretrain_fraction": "{:.3g}% of the pool",
    "strength": "strength {:g}",
    "pretrain_on": "pretrained on {}",
    "pretrain_mpp": "tiles at {} microns per pixel",
    "test_on": "tested on {}",
}
# Without pretraining, an image encoder need be neither random nor from scratch.
OF_IMAGES = {
    "start": {"random": "from random", "imagenet": "from ImageNet"},
    "protocol": {
        "random": "frozen",
        "scratch": "fine-tuned",
        "probe": "pretrained and frozen",
        "finetune": "pretrained and fine-tuned",
    },
}
SETS = ("data", "test_on")


def varied_in(scores: pd.DataFrame) -> list[str]:
    """The axes that tell these rows apart. One that only follows from those before it is left out."""
    varied: list[str] = []
    for axis in ["protocol", *(axis for axis in AXES if axis != "protocol")]:
        if len(scores.drop_duplicates([*varied, axis])) > (len(scores.drop_duplicates(varied)) if varied else 1):
            varied.append(axis)
    return sorted(varied, key=AXES.index) or ["protocol"]


def _spelt(axis: str, row: pd.Series) -> str:
    """One axis's value in words. Nothing, for an axis that does not apply."""
    if pd.isna(value := row[axis]) or value == "":
        return ""
    if row["start"] and axis in ("start", "protocol"):
        return OF_IMAGES[axis].get(value, value)
    return FORMS.get(axis, "{}").format(100 * value if axis.endswith("fraction") else value)


def label(row: pd.Series, axes: Sequence[str]) -> str:
    return ", ".join(text for axis in axes if (text := _spelt(axis, row)))


def labels(rows: pd.DataFrame, axes: Sequence[str]) -> pd.Series:
    return rows.apply(label, axis=1, args=(axes,))
