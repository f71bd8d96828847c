"""The plots that compare two cohorts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fewlabel.report.figures import BLUE, GREY, INK, ORANGE, panels, plot, short

Figures = dict[str, Any]
MOST_NAMED = 24


def _bare(axes: Axes, title: str) -> None:
    axes.set(title=title, xticks=[], yticks=[])
    axes.spines[:].set_visible(True)


@plot
def maps(places: dict[str, Sequence[Any]], names: Sequence[str]) -> Figure:
    """By title, the places of two cohorts' points. They are drawn in a mixed order, so that neither hides the other."""
    figure, plots = panels(len(places), len(places), 3.8)
    for axes, (title, sides) in zip(plots, places.items(), strict=True):
        colours = np.repeat([BLUE, ORANGE], [len(it) for it in sides])
        order = np.random.default_rng(0).permutation(len(colours))
        x, y = np.vstack(sides)[order].T
        axes.scatter(x, y, c=colours[order], s=11, alpha=0.65, linewidths=0)
        _bare(axes, title)
        axes.set_box_aspect(0.75)
    handles = [plots[0].plot([], "o", color=colour)[0] for colour in (BLUE, ORANGE)]
    figure.legend(handles, names, loc="outside lower center", ncols=2, frameon=False)
    return figure


@plot
def map_by(points: pd.DataFrame, column: str) -> Figure:
    """A private map, with a colour for each value of `column`. Colours repeat after twenty."""
    figure, (axes,) = panels(1, 1, 4.2)
    codes, names = pd.factorize(points[column], sort=True)
    dots = axes.scatter(points["x"], points["y"], c=codes % 20, cmap="tab20", vmin=-0.5, vmax=19.5, s=13, linewidths=0)
    _bare(axes, "")
    axes.set_box_aspect(0.75)
    if len(names) <= 20:
        handles = dots.legend_elements(num=list(range(len(names))))[0]
        axes.legend(
            handles,
            [short(it or "not stated") for it in names],
            loc="center left",
            bbox_to_anchor=(1, 0.5),
            frameon=False,
            fontsize=8,
        )
    return figure


@plot
def differences(figures: Figures, names: Sequence[str]) -> Figure:
    figure, plots = panels(2 + bool(figures["class_mix"]), 2 + bool(figures["class_mix"]), 2.9)

    def rows(axes: Axes, entries: list[Figures], title: str) -> None:
        axes.set(title=title, ylim=(len(entries) - 0.5, -0.5))
        axes.set_yticks(
            range(len(entries)), [short(it["name"]) for it in entries], size=min(9, 130 / max(len(entries), 1))
        )
        axes.grid(axis="y", alpha=0.2)

    def farthest(entries: list[Figures], distance: Any) -> list[Figures]:
        kept = sorted(entries, key=distance, reverse=True)[:MOST_NAMED]
        return [it for it in entries if it in kept]

    for axes, key, title in zip(plots, ("channels", "bands"), ("Amplitude", "Share of the power"), strict=False):
        entries = farthest([it for it in figures[key] if it["ratio"]], lambda it: abs(np.log(it["ratio"])))
        logs = np.log2([it["ratio"] for it in entries])
        axes.barh(range(len(entries)), logs, 0.6, color=ORANGE)
        axes.axvline(0, color=INK, linewidth=0.8)
        reach = max(np.ceil(np.abs(logs).max(initial=0)), 1)
        axes.set(xlim=(-1.05 * reach, 1.05 * reach), xlabel=f"{names[1]} over {names[0]}")
        axes.set_xticks([-reach, 0, reach], [f"1/{2**reach:g}", "1", f"{2**reach:g}"])
        rows(axes, entries, title)
    if entries := farthest(figures["class_mix"], lambda it: abs(it["share"][1] - it["share"][0])):
        for side, (name, colour) in enumerate(zip(names, (BLUE, ORANGE), strict=True)):
            shares = [100 * it["share"][side] for it in entries]
            plots[2].barh(np.arange(len(entries)) + 0.36 * side - 0.18, shares, 0.36, color=colour, label=name)
        rows(plots[2], entries, "Predicted classes")
        plots[2].set_xlabel("Percent of items")
        figure.legend(loc="outside lower right", ncols=2, frameon=False)
    return figure


@plot
def reliability(calibrations: dict[str, Figures]) -> Figure:
    figure, (axes,) = panels(1, 1, 3.4)
    axes.plot([0, 1], [0, 1], ":", color=GREY)
    for (name, figures), colour in zip(reversed(calibrations.items()), (ORANGE, BLUE), strict=False):
        stated, observed = ([it[key] for it in figures["bins"]] for key in ("stated", "observed"))
        axes.plot(stated, observed, "o-", color=colour, markersize=4, label=f"{name}: error {figures['error']:.3f}")
    axes.set(xlabel="Stated probability", ylabel="Share that came true", box_aspect=1)
    axes.legend(frameon=False, loc="center left", bbox_to_anchor=(1.02, 0.5))
    return figure
