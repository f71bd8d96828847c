"""Whatever runs along time, in named rows: signals, labelled spans and hypnograms.

Only the lines are a picture, which stretches to any width; the page sets the names and times as text. So a strip's size
does not grow with its samples or spans, and a thousand take seconds, where matplotlib would take minutes.
"""

import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw

from fewlabel.report.page import embedded

WIDTH, TRACE_ROW, SPAN_ROW = 1800, 72, 36  # pixels, at twice the density of a plain screen
DEVIATIONS_APART = 7
BAR, LINE = 20, 2  # pixels thick


class Clock(NamedTuple):
    """`ticks` are each one's text, and its percent of the way across."""

    unit: str
    ticks: list[tuple[str, float]]


class Strip(NamedTuple):
    """The `image` has half a row to spare above and below, for the peaks.

    `stretches` and `stressed` say how strongly to shade equal stretches of time and the rows' names, from 0 to 1.
    """

    image: str
    rows: Sequence[str]
    clock: Clock
    title: str = ""
    half: bool = False  # of the page's width
    stretches: Sequence[float] = ()
    stressed: Sequence[float] = ()


def clock(length: float, *, in_seconds: bool = True) -> Clock:
    per, unit = (3600, "Hours") if length > 7200 else (60, "Minutes") if length > 180 else (1, "Seconds")
    per, unit = (per, unit) if in_seconds else (1, "Samples")
    ticks = MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(0, length / per)
    return Clock(unit, [(f"{it:g}", round(100 * it * per / length, 1)) for it in ticks if 0 <= it * per <= length])


def trace(signal: NDArray[np.floating], width: int, height: int) -> str:
    """An address for `signal` (channels, time), which is centred and in deviations."""
    image, x = Image.new("1", (width, height), 1), np.linspace(0, width - 1, signal.shape[1])
    for level, values in enumerate(signal):
        y = (level + 1 - values / DEVIATIONS_APART) * height / (len(signal) + 1)
        points = np.column_stack([x, y.clip(-1, height)]).ravel().tolist()
        ImageDraw.Draw(image).line(points, fill=0, width=1 if 5 * width < WIDTH else LINE)
    return _address(image)


def traces(signal: NDArray[np.floating], names: Sequence[str], rate: float | None, *, half: bool = False) -> Strip:
    height = TRACE_ROW * max(len(signal) + 1, 4)
    times = clock(signal.shape[1] / (rate or 1), in_seconds=bool(rate))
    return Strip(trace(signal, WIDTH // (1 + half), height), names, times, half=half)


def bars(title: str, times: NDArray[np.floating], marks: NDArray[np.bool_], names: Sequence[str], end: float) -> Strip:
    """A bar for each span of `times` (spans, 2) in each row that `marks` (spans, rows) gives it. All is in seconds."""
    spans, rows = np.nonzero(marks)
    return steps(title, times[spans], rows, BAR, names, end, joined=False)


def steps(
    title: str,
    times: NDArray[np.floating],
    levels: NDArray[np.number],
    thickness: ArrayLike,
    names: Sequence[str],
    end: float,
    *,
    joined: bool = True,
) -> Strip:
    """A line at each span's level, counted in rows from the top. Where two spans meet, they may be `joined`."""
    (left, right), y = (times.T * (WIDTH - 1) / end), (levels + 1) * SPAN_ROW
    reach = np.divide(thickness, 2)
    boxes = np.column_stack([left, y - reach, right, y + reach])
    if joined:
        risers = np.column_stack([left[1:], np.minimum(y[1:], y[:-1]), left[1:] + 1, np.maximum(y[1:], y[:-1])])
        boxes = np.vstack([boxes, risers[np.isclose(times[1:, 0], times[:-1, 1], rtol=0, atol=1e-3)]])
    image = Image.new("1", (WIDTH, SPAN_ROW * (len(names) + 1)), 1)
    pen = ImageDraw.Draw(image)
    for box in set(map(tuple, boxes.round().tolist())):
        pen.rectangle(box, fill=0)
    return Strip(_address(image), names, clock(end), title)


def _address(image: Image.Image) -> str:
    image.save(file := io.BytesIO(), "PNG", transparency=255)
    return embedded(file.getvalue(), "png")
