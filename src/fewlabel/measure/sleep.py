"""How well predicted stages give each night's sleep time and efficiency."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fewlabel.data.spans import is_asleep
from fewlabel.measure.bootstrap import Bootstrap
from fewlabel.measure.metrics import mean
from fewlabel.measure.scores import Answers, Figures

MEASURES = ("minutes", "efficiency")


def nights(items: pd.DataFrame, classes: Sequence[str], answers: Answers) -> pd.DataFrame:
    """A row for each recording: `minutes` asleep and `efficiency` in percent of its `scored` minutes.

    Each is there as `true_` and `predicted_`, over the same epochs.
    """
    minutes = (items["end"] - items["start"]).fillna(0) / 60
    asleep = np.array([is_asleep(name) for name in classes])
    epochs = items.assign(
        scored=minutes,
        true_minutes=minutes * (answers.truth @ asleep),
        predicted_minutes=minutes * (answers.chosen @ asleep),
    )
    sums = dict.fromkeys(["scored", "true_minutes", "predicted_minutes"], "sum")
    table = (
        epochs[minutes > 0].groupby(["listing", "row"], dropna=False).agg({"file": "first", "person": "first"} | sums)
    )
    for side in ("true", "predicted"):
        table[f"{side}_efficiency"] = 100 * table[f"{side}_minutes"] / table["scored"]
    return table.reset_index(drop=True)


def night_agreement(table: pd.DataFrame) -> Figures:
    """For each measure: predicted less true, on average and for each night. Sorted, they point to nobody."""
    bootstrap = Bootstrap(table["person"].to_numpy())
    figures: Figures = {"nights": len(table)}
    for measure in MEASURES:
        errors = (table[f"predicted_{measure}"] - table[f"true_{measure}"]).to_numpy()
        figures[measure] = {"errors": np.sort(errors).round(2).tolist()} | {
            name: bootstrap.estimate(mean(bootstrap, values))
            for name, values in (("bias", errors), ("mae", np.abs(errors)))
        }
    return figures
