"""Predictions along long recordings, for private pages."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewlabel.data.spans import are_stages
from fewlabel.data.task import Task
from fewlabel.readers.labels.stages import stage_of
from fewlabel.report.exhibits import Exhibit, Topic, write_topics
from fewlabel.report.strips import BAR, LINE, Strip, bars, steps
from fewlabel.report.tables import MOST_LISTED, largest
from fewlabel.report.wording import caption

HYPNOGRAM_ORDER = ["W", "REM", "N1", "N2", "N3", None]
MOST_RECORDINGS = 200
LEVELS = 7  # named along a number's scale


def write_timelines(path: Path, predictions: pd.DataFrame, task: Task) -> None:
    write_topics(path, timelines(predictions, None, task))


def timelines(predictions: pd.DataFrame, truth: pd.DataFrame | None, task: Task) -> Topic:
    """Each recording that has predicted spans, with its labelled spans in `truth`."""
    spans = predictions.reindex(columns=["file", "row", "start", "end"]).assign(label=predictions["prediction"])
    recordings = spans.dropna(subset=["start", "label"]).groupby(["file", "row"], sort=False, dropna=False)
    exhibits = []
    for (file, row), predicted in islice(recordings, MOST_RECORDINGS):
        tracks = {"Predicted": predicted}
        if truth is not None:
            own = truth["file"].eq(file) & (truth["row"].isna() if pd.isna(row) else truth["row"].eq(row))
            tracks = {"Labelled": truth[own].dropna(subset="start")} | tracks
        exhibits.append(Exhibit(caption({"file": file, "row": row}), strips=list(_strips(tracks, task))))
    note = f"Each shows its {MOST_LISTED} commonest classes." * (len(task.classes) > MOST_LISTED)
    return Topic("Timelines", note, exhibits, recordings.ngroups)


def _strips(tracks: dict[str, pd.DataFrame], task: Task) -> Iterator[Strip]:
    """The tracks of one recording, in the same rows."""
    end = max(track["end"].max() for track in tracks.values())
    values = {title: _values(track["label"], task) for title, track in tracks.items()}
    everything = np.concatenate(list(values.values()))
    for title, track in tracks.items():
        times, own = track[["start", "end"]].to_numpy(float), values[title]
        if task.kind == "number":
            top, step = everything.max(), np.ptp(everything) / (LEVELS - 1) or 1
            names = [f"{top - level * step:.3g}" for level in range(LEVELS)]
            yield steps(title, times, (top - own[:, 0]) / step, LINE, names, end)
        elif are_stages(task.classes):
            names = sorted(task.classes, key=lambda it: HYPNOGRAM_ORDER.index(stage_of(it)))
            scored = own.any(1)
            levels = own[scored][:, [task.classes.index(it) for it in names]].argmax(1)
            thickness = np.array([BAR / 2 if stage_of(it) == "REM" else LINE for it in names])
            yield steps(title, times[scored], levels, thickness[levels], names, end)
        else:
            rows = largest(everything.sum(0))
            yield bars(title, times, own[:, rows] > 0, [task.classes[it] for it in rows], end)


def _values(labels: pd.Series, task: Task) -> NDArray[np.float64]:
    """As `task.truth`, which is slow over the many spans of a recording, where few labels differ."""
    codes, distinct = pd.factorize(labels.astype(str))
    return task.truth(distinct.tolist())[codes]
