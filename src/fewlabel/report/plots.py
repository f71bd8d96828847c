"""The plots of the reports, but for a study's."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from fewlabel.measure.scores import Figures
from fewlabel.report.plotting import GREY, INK, count_labels, look, plot
from fewlabel.report.wording import BASELINE_TITLE, METRIC_NAMES

BLUE = look(0)["color"]


@plot
def efficiency(axes: Axes, results: Figures) -> None:
    labels, metric = results["efficiency"]["labels"], results["metric"]
    for index, (arm, curve) in enumerate(results["efficiency"]["curves"].items()):
        value, low, high = (np.array([it[key] for it in curve], float) for key in ("value", "low", "high"))
        style = look(index, f"{arm.capitalize()} pretraining")
        axes.fill_between(labels, low, high, color=style["color"], alpha=0.13, linewidth=0)
        axes.plot(labels, value, linestyle="-" if arm == "with" else "--", **style)
    marks = {BASELINE_TITLE: (results["baseline"]["test"], "D"), "The model": (results["test"][metric], "*")}
    for index, (name, (score, marker)) in enumerate(marks.items(), 2):
        style = look(index, name) | {"color": INK, "marker": marker, "markersize": 8}
        axes.plot(labels[-1:], [score["value"]], linestyle="", **style)
    axes.set_ylabel(f"Test {METRIC_NAMES[metric]}")
    count_labels(axes, labels)


@plot
def reliability(axes: Axes, scored: Mapping[str, Figures]) -> None:
    axes.plot([0, 1], [0, 1], ":", color=GREY)
    for index, (name, results) in enumerate(scored.items()):
        figures = results["calibration"]
        stated, observed = ([it[key] for it in figures["bins"]] for key in ("stated", "observed"))
        axes.plot(stated, observed, **look(index, f"{name}: error {figures['error']:.3f}"))
    axes.set(xlabel="Stated probability", ylabel="Share that came true")


@plot
def agreement(axes: Axes, bands: Sequence[Figures]) -> None:
    truth, predicted, deviation = ([band[key] for band in bands] for key in ("truth", "predicted", "deviation"))
    axes.axline((truth[0], truth[0]), slope=1, linestyle=":", color=GREY)
    axes.errorbar(truth, predicted, deviation, fmt="o", color=BLUE)
    axes.set(xlabel="True value (mean of a band)", ylabel="Predicted (mean ± deviation)")


@plot
def nights(axes: Axes, errors: Sequence[float], unit: str) -> None:
    axes.axhline(0, linestyle=":", color=GREY)
    axes.plot(errors, "o", color=BLUE)
    axes.set(xticks=[], xlabel="Nights, sorted by error", ylabel=f"Error in {unit}")


def losses(curves: Mapping[str, Figures]) -> dict[str, str]:
    return {title: _loss(curve) for title, curve in curves.items()}


@plot
def _loss(axes: Axes, curve: Figures) -> None:
    axes.plot(curve["step"], curve["loss"], color=BLUE)
    axes.set(xlabel="Step", ylabel="Training loss")
    axes.locator_params(axis="x", integer=True)


@plot
def scatter(axes: Axes, groups: Sequence[ArrayLike], names: Sequence[str] = ()) -> None:
    """A map of groups of places, each (points, 2)."""
    for index, places in enumerate(groups):
        style = look(index, names[index] if names else None)
        axes.plot(*np.transpose(places), linestyle="", **style)
    axes.set(xticks=[], yticks=[], position=(0.01, 0.03, 0.98, 0.96))
    axes.spines[:].set_visible(True)


def overlaps(maps: Mapping[str, Figures], sides: Sequence[str]) -> dict[str, str]:
    return {
        f"{name.capitalize()}: overlap {it['overlap']:.2f}": scatter(it["places"], sides) for name, it in maps.items()
    }


@plot
def elbow(axes: Axes, figures: Figures, *, logarithmic: bool = False) -> None:
    chosen = figures["chosen"]
    axes.plot(figures["clusters"], figures["inertia"], **look(0))
    axes.plot(chosen, figures["inertia"][figures["clusters"].index(chosen)], "o", color=INK, fillstyle="none", ms=11)
    if logarithmic:
        axes.set_xscale("log", base=2)
    axes.set(xlabel="Clusters", ylabel="Inertia")
    axes.xaxis.set_major_formatter("{x:,g}")


@plot
def by_cluster(axes: Axes, clusters: Sequence[Figures], key: str, name: str) -> None:
    axes.stairs([it[key] for it in clusters], np.arange(len(clusters) + 1) + 0.5, fill=True, color=BLUE)
    axes.set(xlabel="Cluster", ylabel=name, xmargin=0)
    axes.locator_params(axis="x", integer=True)
