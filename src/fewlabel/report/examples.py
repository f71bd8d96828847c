"""The private page: patients' own signals or images, beside their augmented views, and the model's hits and misses."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor

from fewlabel.augment.views import SignalViews, Views
from fewlabel.data.batches import Batch
from fewlabel.data.contract import Contract
from fewlabel.data.part import Part
from fewlabel.data.split import Split
from fewlabel.data.windows import Rows
from fewlabel.measure.metrics import Array
from fewlabel.models.assess import Assessment
from fewlabel.models.evidence import MOST_CHANNELS, Evidence, evidence
from fewlabel.models.model import Model
from fewlabel.readers.sheet import NO_FINDING
from fewlabel.report.figures import BLUE, INK, ORANGE, WIDTH, plot, short
from fewlabel.report.image_examples import answered, side_by_side, spotlit
from fewlabel.report.page import write_page
from fewlabel.report.pictures import picture
from fewlabel.report.timelines import timelines
from fewlabel.train.device import seeded

EXAMPLES = 3
DEVIATIONS_APART = 7
MOST_SHADE = 0.45


class Shown(NamedTuple):
    """`model` answered the test items `rows`. `timeline` has its predictions all along a few recordings of spans."""

    assessment: Assessment
    rows: np.typing.NDArray[np.bool_]
    model: Model
    device: torch.device
    timeline: pd.DataFrame | None


def write_examples(
    path: Path, split: Split, views: Views, seed: int, scored: Shown | None = None, *, simulated: bool = False
) -> None:
    contract, views, rng = split.contract, views.cpu(), np.random.default_rng(seed)

    relied = bool(scored and scored.model.task.kind != "mask" and scored.model.manifest.covers != "slide")

    def item_of(part: Part, row: int) -> Part:
        return part.where(np.arange(len(part)) == row)

    def viewed(item: Part) -> str:
        windows = item.windows(contract)
        x = windows.take(torch.tensor([len(windows) // 2 if contract.is_image else 0]))
        windows_and_views = [x[0], *views.pair(Batch(x, neighbour=x))]
        if isinstance(views, SignalViews):
            return _signals(windows_and_views, views.deviation, contract)
        return picture(side_by_side(windows_and_views))

    def explained(scored: Shown, row: int) -> str:
        item, model = item_of(scored.assessment.answered.test, row), scored.model
        if not relied:
            return answered(item, model, scored.device)
        found = evidence(model, item, scored.assessment.answered.values[row], scored.device)
        return (
            _signals([found.x], views.deviation, contract, found) if isinstance(views, SignalViews) else spotlit(found)
        )

    sections: dict[str, list[tuple[str, str]]] = {}
    if scored and scored.timeline is not None:
        sections["Timelines"] = timelines(scored.timeline, scored.assessment.answered.test.table, scored.model.task)
    labelled = split.development.table["label"].ne("").to_numpy()
    with seeded(seed, torch.device("cpu")):
        rows = rng.permutation(np.flatnonzero(labelled | ~labelled.any()))[:EXAMPLES]
        sections[f"{'Images' if contract.is_image else 'Signals'} and their views"] = [
            (_caption(split.development.table.iloc[row]), viewed(item_of(split.development, row))) for row in rows
        ]
    nights: list[dict[str, object]] = []
    if scored:
        assessment, model, tested = scored.assessment, scored.model, scored.assessment.answered
        nights = [] if assessment.nights is None else assessment.nights.to_dict("records")
        for title, chosen in (("Hits", assessment.right), ("Misses", ~assessment.right)):
            chosen = chosen & scored.rows
            found = chosen & tested.predictions["prediction"].ne(NO_FINDING).to_numpy()
            chosen = found if title == "Hits" and found.any() else chosen  # most hits are often of nothing
            sections[title] = [
                (
                    _caption(tested.test.table.iloc[row]) + _answer(tested.predictions.iloc[row], model),
                    explained(scored, row),
                )
                for row in _typical(np.flatnonzero(chosen), tested.values.max(1))
            ]
    facts = {"nights": nights, "relied": relied, "images": contract.is_image, "simulated": simulated}
    write_page(path, "examples.html", sections=sections, **facts)


def _typical(rows: Rows, sureness: Array) -> list[int]:
    """Those at the quartiles of how sure the model was, so that none is picked for looking good."""
    ranked = rows[np.argsort(sureness[rows], kind="stable")]
    return ranked[np.unique(len(rows) * np.arange(1, EXAMPLES + 1) // (EXAMPLES + 1))].tolist() if len(rows) else []


def _caption(item: pd.Series) -> str:
    record = "" if pd.isna(item["row"]) else f", row {item['row']}"
    span = "" if pd.isna(item["start"]) else f", {item['start']:.6g} to {item['end']:.6g} s"
    return f"{item['file']}{record}{span}" + (
        f": labelled {item['label']}" if item["label"] and not item["mask"] else ""
    )


def _answer(row: pd.Series, model: Model) -> str:
    if model.task.kind == "mask":
        return ". From the left: the image, its true mask and the predicted one"
    answer = row["prediction"] if isinstance(row["prediction"], str) else f"{row['prediction']:.4g}"
    heat = ". Each tile has the colour of its own answer, the stronger the more attention it got"
    return f"; predicted {answer}" + heat * (model.manifest.covers == "slide")


@plot
def _signals(signals: Sequence[Tensor], deviation: Tensor, contract: Contract, found: Evidence | None = None) -> Figure:
    """A window and any views of it, each (channels, time), side by side on the same scales."""
    names = contract.channels[:MOST_CHANNELS]
    figure = Figure((WIDTH, 1.1 + 0.3 * max(len(names), 3)))
    lengths = [signal.shape[-1] for signal in signals]
    plots = figure.subplots(1, len(signals), sharey=True, width_ratios=lengths, squeeze=False)[0]
    baselines = -DEVIATIONS_APART * np.arange(len(names))
    for axes, signal, title, colour in zip(
        plots, signals, ("Recording", "View 1", "View 2"), (INK, BLUE, ORANGE), strict=False
    ):
        scaled = ((signal - signal.mean(-1, keepdim=True)) / deviation[:, None])[:MOST_CHANNELS].numpy()
        time = np.arange(signal.shape[-1]) / (contract.rate or 1)
        axes.plot(time, scaled.T + baselines, color=colour, linewidth=0.6)
        axes.set(title=title if len(signals) > 1 else "", xlabel="Seconds" if contract.rate else "Samples", xmargin=0)
    plots[0].set_yticks(baselines, [short(name) for name in names])
    if found and found.channels is not None:
        edges = np.linspace(0, lengths[0] / (contract.rate or 1), len(found.places) + 1)
        for (start, end), strength in zip(pairwise(edges), found.places.tolist(), strict=True):
            plots[0].axvspan(start, end, color=ORANGE, alpha=MOST_SHADE * strength, linewidth=0, zorder=0)
        for label, strength in zip(plots[0].get_yticklabels(), found.channels.tolist(), strict=True):
            label.set_bbox(
                {"color": ORANGE, "alpha": MOST_SHADE * strength * (len(names) > 1), "linewidth": 0, "pad": 2}
            )
    return figure
