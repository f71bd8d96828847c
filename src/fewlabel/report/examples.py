"""The private page: patients' own signals, beside their augmented views, and the model's hits and misses."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray
from torch import Tensor

from fewlabel.augment.views import Views
from fewlabel.data.batches import Batch
from fewlabel.data.contract import Contract
from fewlabel.data.part import Part
from fewlabel.data.split import Split
from fewlabel.data.task import Task
from fewlabel.data.windows import Windows
from fewlabel.models.assess import Assessment
from fewlabel.report.figures import BLUE, INK, ORANGE, WIDTH, plot, short
from fewlabel.report.page import write_page
from fewlabel.report.timelines import timelines
from fewlabel.train.device import seeded

EXAMPLES = 3
MOST_CHANNELS = 12
DEVIATIONS_APART = 7


class Shown(NamedTuple):
    """`timeline` has predictions all along a few test recordings, where labels were on spans."""

    assessment: Assessment
    task: Task
    timeline: pd.DataFrame | None


def write_examples(
    path: Path, split: Split, views: Views, seed: int, scored: Shown | None = None, *, simulated: bool = False
) -> None:
    contract, views, rng = split.contract, views.cpu(), np.random.default_rng(seed)

    def drawn(part: Part, among: NDArray[np.bool_]) -> list[tuple[int, Tensor]]:
        items = rng.permutation(np.flatnonzero(among))[:EXAMPLES]
        return [(item, Windows([part.signals[item]], contract.samples).take(torch.tensor([0]))) for item in items]

    sections: dict[str, list[tuple[str, str]]] = {}
    if scored and scored.timeline is not None:
        sections["Timelines"] = timelines(scored.timeline, split.test.table, scored.task)
    labelled = split.development.table["label"].ne("").to_numpy()
    with seeded(seed, torch.device("cpu")):
        sections["Signals and their views"] = [
            (
                _caption(split.development.table.iloc[item]),
                _signals([x[0], *views.pair(Batch(x, neighbour=x))], views.deviation, contract),
            )
            for item, x in drawn(split.development, labelled | ~labelled.any())
        ]
    nights: list[dict[str, object]] = []
    if scored:
        assessment = scored.assessment
        nights = [] if assessment.nights is None else assessment.nights.to_dict("records")
        for title, chosen in (("Hits", assessment.right), ("Misses", ~assessment.right)):
            sections[title] = [
                (
                    f"{_caption(split.test.table.iloc[item])}; predicted {_answer(assessment.predictions.iloc[item])}",
                    _signals([x[0]], views.deviation, contract),
                )
                for item, x in drawn(split.test, chosen)
            ]
    write_page(path, "examples.html", sections=sections, nights=nights, simulated=simulated)


def _caption(item: pd.Series) -> str:
    record = "" if pd.isna(item["row"]) else f", row {item['row']}"
    span = "" if pd.isna(item["start"]) else f", {item['start']:.6g} to {item['end']:.6g} s"
    return f"{item['file']}{record}{span}" + (item["label"] and f": labelled {item['label']}")


def _answer(row: pd.Series) -> str:
    return row["prediction"] if isinstance(row["prediction"], str) else f"{row['prediction']:.4g}"


@plot
def _signals(signals: Sequence[Tensor], deviation: Tensor, contract: Contract) -> Figure:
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
    return figure
