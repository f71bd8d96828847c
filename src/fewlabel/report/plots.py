"""The plots of the shareable report, drawn from its results alone."""

import textwrap
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fewlabel.report.figures import BLUE, GREY, INK, ORANGE, WIDTH, panels, plot, short
from fewlabel.report.verdict import BASELINE_TITLE, METRIC_NAMES

Figures = dict[str, Any]
MOST_NUMBERED_CLASSES = 15


@plot
def candidates(results: Figures) -> Figure:
    rows = [(it["title"], it["test"], ORANGE if it["pretrained"] else BLUE) for it in results["candidates"].values()]
    rows.append((BASELINE_TITLE, results["baseline"]["test"], BLUE))
    rows = [*(row for row in rows if row[1]), ("The model (the blend of all)", results["test"][results["metric"]], INK)]
    figure, (axes,) = panels(1, 1, 0.3 * len(rows) + 0.6)
    for line, (_, score, colour) in enumerate(rows):
        axes.plot([score["low"], score["high"]], [line, line], color=colour, linewidth=2)
        axes.plot([score["value"]], [line], "o", color=colour)
    axes.set_yticks(range(len(rows)), [title for title, _, _ in rows])
    axes.set(ylim=(len(rows) - 0.5, -0.5), xlabel=f"Test {METRIC_NAMES[results['metric']]}, with 95% interval")
    axes.grid(axis="x", alpha=0.3)
    return figure


@plot
def efficiency(results: Figures) -> Figure:
    figure, (axes,) = panels(1, 1, 3.2)
    labels, arms = results["efficiency"]["labels"], {"without": (BLUE, "s--"), "with": (ORANGE, "o-")}
    for arm, curve in results["efficiency"]["curves"].items():
        (colour, style), (value, low, high) = arms[arm], np.array([[*it.values()] for it in curve], dtype=float).T
        axes.fill_between(labels, low, high, color=colour, alpha=0.13, linewidth=0)
        axes.plot(labels, value, style, color=colour, markersize=4, label=f"{arm.capitalize()} pretraining")
    score, baseline = results["test"][results["metric"]]["value"], results["baseline"]["test"]["value"]
    axes.plot(labels[-1:], [baseline], "D", color=BLUE, fillstyle="none", markersize=8, label=BASELINE_TITLE)
    axes.plot(labels[-1:], [score], "*", color=INK, markersize=9, label="The model")
    axes.set(xscale="log", xlabel="Labels", ylabel=f"Test {METRIC_NAMES[results['metric']]}")
    axes.set_xticks(labels, [f"{it:,}" for it in labels])
    axes.minorticks_off()
    axes.legend(frameon=False)
    return figure


def _class_panels(classes: list[Figures]) -> tuple[Figure, list[tuple[Axes, Figures]]]:
    long_names = max(len(row["name"]) for row in classes) > 13
    columns = 4 if long_names else 6 if len(classes) in (6, 11, 12) else 5
    figure, plots = panels(len(classes), columns, 2.0)
    for axes, row in zip(plots, classes, strict=True):
        axes.set_title(short(row["name"]))
    return figure, list(zip(plots, classes, strict=True))


@plot
def ranking(classes: list[Figures], curve: str) -> Figure:
    """`curve` is "roc" or "precision_recall". The dot marks the model's own threshold."""
    figure, plots = _class_panels(classes)
    for axes, row in plots:
        (cleared, false_alarms), (missed, found) = row["confusion"]
        share = (missed + found) / (cleared + false_alarms + missed + found)
        if curve == "roc":
            names, chance = ("1 - specificity", "Sensitivity"), [0, 1]
            point = false_alarms / (cleared + false_alarms), row["recall"]["value"]
        else:
            names, chance = ("Sensitivity", "Precision"), [share, share]
            point = row["recall"]["value"], row["precision"]["value"]
        axes.plot([0, 1], chance, ":", color=GREY)
        axes.plot(np.linspace(0, 1, len(row[curve])), row[curve], color=BLUE)
        axes.plot([point[0]], [point[1]], "o", color=ORANGE, markersize=5)
        axes.set(xlim=(-0.03, 1.03), ylim=(-0.03, 1.03), xticks=[0, 0.5, 1], yticks=[0, 0.5, 1], xlabel=names[0])
    plots[0][0].set_ylabel(names[1])
    return figure


def _matrix(axes: Axes, counts: list[list[int]], names: list[str]) -> None:
    shares = np.array(counts) / np.maximum(np.sum(counts, axis=1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="none")
    if len(names) <= MOST_NUMBERED_CLASSES:
        for (true, predicted), share in np.ndenumerate(shares):
            colour = "white" if share > 0.6 else INK
            axes.text(predicted, true, f"{counts[true][predicted]:,}", ha="center", va="center", color=colour)
    size = min(9, 400 / len(names))
    slanted: Figures = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if max(map(len, names)) > 4 else {}
    axes.set_xticks(range(len(names)), names, fontsize=size, **slanted)
    axes.set_yticks(range(len(names)), names, fontsize=size)
    axes.set_xlabel("Predicted")


@plot
def confusion(results: Figures, classes: list[Figures]) -> Figure:
    if "confusion" in results:
        figure, (first,) = panels(1, 1, min(2.2 + 0.4 * len(results["classes"]), WIDTH))
        _matrix(first, results["confusion"], [short(row["name"]) for row in results["classes"]])
    else:
        figure, plots = _class_panels(classes)
        first = plots[0][0]
        for axes, row in plots:
            _matrix(axes, row["confusion"], ["no", "yes"])
    first.set_ylabel("True")
    return figure


@plot
def agreement(bands: list[Figures]) -> Figure:
    figure, (axes,) = panels(1, 1, 3.6)
    truth, predicted, deviation = ([band[key] for band in bands] for key in ("truth", "predicted", "deviation"))
    axes.axline((truth[0], truth[0]), slope=1, linestyle=":", color=GREY)
    axes.errorbar(truth, predicted, deviation, fmt="o", color=BLUE)
    axes.set(xlabel="True value (mean of a band)", ylabel="Predicted (mean and deviation)", box_aspect=1)
    return figure


@plot
def nights(sleep: Figures) -> Figure:
    figure, plots = panels(2, 2, 1.9)
    titles = {"minutes": "Error in sleep time (minutes)", "efficiency": "Error in efficiency (points)"}
    for axes, (measure, title) in zip(plots, titles.items(), strict=True):
        errors = sleep[measure]["errors"]
        axes.axhline(0, linestyle=":", color=GREY)
        axes.plot(errors, "o", color=BLUE, markersize=4)
        axes.set(title=title, xticks=[], xlabel="Nights, sorted by error")
    return figure


@plot
def training(curves: dict[str, Figures]) -> Figure:
    figure, plots = panels(len(curves), min(len(curves), 3), 2.3)
    for axes, (title, curve) in zip(plots, curves.items(), strict=True):
        axes.plot(curve["step"], curve["loss"], color=BLUE)
        axes.set(title=textwrap.fill(title, 32), xlabel="Step")
    plots[0].set_ylabel("Training loss")
    return figure
