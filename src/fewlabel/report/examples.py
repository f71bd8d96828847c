"""The private page: patients' own signals, beside their augmented views, and the model's hits and misses."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from torch import Tensor

from fewlabel.data.contract import Contract
from fewlabel.data.split import Split
from fewlabel.data.windows import Windows
from fewlabel.models.assess import Assessment
from fewlabel.models.workbench import Workbench
from fewlabel.nets.encoder import Encoder
from fewlabel.report.figures import BLUE, INK, ORANGE, WIDTH, plot, short
from fewlabel.report.page import write_page
from fewlabel.train.device import seeded

EXAMPLES = 3
MOST_CHANNELS = 12
DEVIATIONS_APART = 7


def write_examples(
    path: Path, split: Split, bench: Workbench, assessment: Assessment | None, *, simulated: bool
) -> None:
    contract, cpu = split.contract, torch.device("cpu")
    encoder = bench.pretrained.features
    assert isinstance(encoder, Encoder)
    views, deviation = bench.views(encoder, "pretraining").cpu(), encoder.scale.deviation.cpu()
    rng = np.random.default_rng(bench.seed("examples"))

    def first_window(signal: np.ndarray) -> Tensor:
        return Windows([signal], contract.samples).take(torch.tensor([0]))

    sections: dict[str, list[tuple[str, str]]] = {"Signals and their views": []}
    with seeded(bench.seed("examples"), cpu):
        for item in rng.permutation(bench.development.labelled)[:EXAMPLES]:
            x = first_window(split.development.signals[item])
            image = _signals([x[0], views(x)[0], views(x)[0]], deviation, contract)
            sections["Signals and their views"].append((_caption(split.development.table.iloc[item]), image))
    if assessment:
        for title, chosen in (("Hits", assessment.right), ("Misses", ~assessment.right)):
            sections[title] = [
                (
                    f"{_caption(split.test.table.iloc[item])}; predicted {_answer(assessment.predictions.iloc[item])}",
                    _signals([first_window(split.test.signals[item])[0]], deviation, contract),
                )
                for item in rng.permutation(np.flatnonzero(chosen))[:EXAMPLES]
            ]
    write_page(path, "examples.html", sections=sections, simulated=simulated)


def _caption(item: pd.Series) -> str:
    record = "" if pd.isna(item["row"]) else f", row {item['row']}"
    return f"{item['file']}{record}: labelled {item['label']}"


def _answer(row: pd.Series) -> str:
    return row["prediction"] if isinstance(row["prediction"], str) else f"{row['prediction']:.4g}"


@plot
def _signals(signals: Sequence[Tensor], deviation: Tensor, contract: Contract) -> Figure:
    """A window and any views of it, each (channels, time), side by side on the same scales."""
    names = contract.channels[:MOST_CHANNELS]
    figure = Figure((WIDTH, 1.1 + 0.3 * len(names)))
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
