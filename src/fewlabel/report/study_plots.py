"""The curves of a study's section. Each function gives its panels by title."""

from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from fewlabel.models.grid import CONTROLS
from fewlabel.report.plotting import count_labels, look, plot
from fewlabel.report.study import Section
from fewlabel.report.study_axes import SETS, labels
from fewlabel.report.wording import METRIC_NAMES

MOST_PANELS, MOST_LINES, MOST_MARKERS = 24, 7, 10

Line = Callable[[Axes, pd.DataFrame, dict[str, Any]], None]


def label_efficiency(section: Section) -> dict[str, str]:
    def line(axes: Axes, rows: pd.DataFrame, style: dict[str, Any]) -> None:
        rows = rows.sort_values("labels")
        counts, mean, spread = rows["labels"].tolist(), rows["mean"], rows["deviation"].fillna(0)
        axes.plot(counts, mean, **style)
        axes.fill_between(counts, mean - spread, mean + spread, color=style["color"], alpha=0.15, linewidth=0)
        axes.set_ylabel(f"Test {METRIC_NAMES[section.metric]}")
        count_labels(axes, counts)

    if "label_fraction" not in section.varied:
        return {}
    others = [axis for axis in section.varied if axis != "label_fraction"]
    lines = len(section.main.drop_duplicates([axis for axis in others if axis not in SETS] or ["protocol"]))
    return _panels(section.main, others, [*SETS, "method"] if lines > MOST_LINES else SETS, line)


def convergence(section: Section) -> dict[str, str]:
    def line(axes: Axes, rows: pd.DataFrame, style: dict[str, Any]) -> None:
        points = pd.DataFrame([point for curve in rows["curve"] for point in curve])
        _curve(axes, points.groupby(0)[1].mean(), style)
        axes.set(xlabel="Epoch", ylabel="Validation score")

    runs = pd.DataFrame([it for it in section.grid["curves"] if it["curve"]])
    return _panels(runs, [axis for axis in section.varied if axis != "test_on"], ["data", "label_fraction"], line)


def pretraining(section: Section) -> dict[str, str]:
    def line(axes: Axes, rows: pd.DataFrame, style: dict[str, Any]) -> None:
        _curve(axes, pd.Series(rows["losses"].iloc[0]["loss"], rows["losses"].iloc[0]["step"]), style)
        axes.set(xlabel="Step", ylabel="Pretraining loss")

    runs = pd.DataFrame([it for it in section.grid["curves"] if it["losses"]])
    others = [axis for axis in section.varied if axis not in ("test_on", "protocol", "label_fraction")]
    return _panels(runs, others, ["data", "method", "encoder"], line)


def _curve(axes: Axes, values: pd.Series, style: dict[str, Any]) -> None:
    axes.plot(values, markevery=1 + len(values) // MOST_MARKERS, **style)


def _panels(rows: pd.DataFrame, varied: Sequence[str], by_panel: Sequence[str], line: Line) -> dict[str, str]:
    """Of the `varied` axes, those not `by_panel` tell the lines apart. A line looks the same in every panel."""
    if rows.empty:
        return {}
    rows = rows.assign(line=labels(rows, [axis for axis in varied if axis not in by_panel]))
    panels = rows.groupby(labels(rows, [axis for axis in varied if axis in by_panel]), sort=False)
    return {title: _panel(own, list(rows["line"].unique()), line) for title, own in islice(panels, MOST_PANELS)}


@plot
def _panel(axes: Axes, rows: pd.DataFrame, names: list[str], line: Line) -> None:
    for name, own in rows.groupby("line", sort=False):
        dashes = "-" if own["protocol"].iloc[0] in CONTROLS else "--"
        line(axes, own, look(names.index(name), name or None) | {"linestyle": dashes})
    axes.grid(alpha=0.25)
