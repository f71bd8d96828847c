"""Predictions along long recordings, for private pages."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fewlabel.data.spans import are_stages
from fewlabel.data.task import Task
from fewlabel.readers.labels.stages import stage_of
from fewlabel.report.figures import BLUE, INK, ORANGE, WIDTH, plot, short
from fewlabel.report.page import write_page

HYPNOGRAM_ORDER = ["W", "REM", "N1", "N2", "N3", None]
MOST_ROWS, MOST_RECORDINGS = 25, 200


def write_timelines(path: Path, predictions: pd.DataFrame, task: Task) -> None:
    drawn = timelines(predictions, None, task)
    write_page(path, "examples.html", sections={"Timelines": drawn}, nights=[], simulated=False)


def timelines(predictions: pd.DataFrame, truth: pd.DataFrame | None, task: Task) -> list[tuple[str, str]]:
    """A caption and an image for each recording that has predicted spans, with its labelled spans in `truth`."""
    spans = predictions.reindex(columns=["file", "row", "start", "end", "prediction"]).dropna(
        subset=["start", "prediction"]
    )
    recordings = list(spans.fillna({"row": -1}).groupby(["file", "row"], sort=False))
    drawn = []
    for (file, row), predicted in recordings[:MOST_RECORDINGS]:
        tracks = {"Predicted": predicted.rename(columns={"prediction": "label"})}
        if truth is not None:
            tracks = {
                "Labelled": truth[truth["file"].eq(file) & truth["row"].fillna(-1).eq(row)].dropna(subset="start")
            } | tracks
        caption = f"{file}{f', row {row:.0f}' * (row >= 0)}"
        if len(recordings) > MOST_RECORDINGS:
            caption += f" (the first {MOST_RECORDINGS} of {len(recordings):,} recordings are drawn)"
        drawn.append((caption, _timeline(tracks, task)))
    return drawn


@plot
def _timeline(tracks: dict[str, pd.DataFrame], task: Task) -> Figure:
    seconds = max(track["end"].max() for track in tracks.values())
    unit, name = (3600, "Hours") if seconds > 7200 else (60, "Minutes") if seconds > 180 else (1, "Seconds")
    sleep = are_stages(task.classes)
    classes = sorted(task.classes, key=lambda it: HYPNOGRAM_ORDER.index(stage_of(it))) if sleep else task.classes
    classes = classes[:MOST_ROWS]
    figure = Figure((WIDTH, 0.5 + len(tracks) * (0.6 + 0.17 * max(len(classes), 5))))
    plots = figure.subplots(len(tracks), sharex=True, sharey=True, squeeze=False)[:, 0]
    for axes, (title, track) in zip(plots, tracks.items(), strict=True):
        times, colour = track[["start", "end"]].to_numpy(float) / unit, BLUE if title == "Predicted" else INK
        truth = task.truth(track["label"].astype(str).tolist())
        if task.kind == "number":
            _line(axes, times, truth[:, 0], colour)
        else:
            marks = truth[:, [task.classes.index(it) for it in classes]] > 0
            _bars(axes, times, marks, classes, colour, sleep=sleep)
        axes.set_title(title, loc="left")
    plots[-1].set(xlabel=f"{name} from the start", xlim=(0, seconds / unit))
    return figure


def _line(axes: Axes, times: np.ndarray, levels: np.ndarray, colour: str, width: float = 0.7) -> None:
    """Steps through the spans (count, 2), broken wherever time is left out."""
    breaks = 2 * (1 + np.flatnonzero(times[1:, 0] - times[:-1, 1] > 1e-7))
    x, y = (np.insert(values, breaks, np.nan) for values in (times.flatten(), levels.astype(float).repeat(2)))
    axes.plot(x, y, color=colour, linewidth=width, solid_capstyle="butt", solid_joinstyle="bevel")


def _bars(
    axes: Axes, times: np.ndarray, marks: np.ndarray, classes: Sequence[str], colour: str, *, sleep: bool
) -> None:
    if sleep:
        _line(axes, times, np.where(marks.any(1), marks.argmax(1), np.nan), colour)
    for level, name in enumerate(classes):
        if not sleep or stage_of(name) == "REM":  # a hypnogram stresses REM alone
            own = times[marks[:, level]]
            _line(axes, own, np.full(len(own), level), ORANGE if sleep else colour, 4 if sleep else 7)
    axes.set_yticks(range(len(classes)), [short(name) for name in classes])
    axes.set_ylim(len(classes) - 0.5, -0.5)
    axes.grid(axis="y", alpha=0.2)
