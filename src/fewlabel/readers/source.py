"""What every format looks like from above."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

MOST_VALUES = 2_000_000_000  # that are read from one file, since those are held in memory whole
# What a header may claim. Each is several times the largest in real use.
MOST_CHANNELS, MOST_RECORDS, MOST_PIXELS, MOST_RATE = 10_000, 5_000_000, 100_000_000_000, 1e9
UNCALIBRATED = "uncalibrated"  # stands for the unit of a channel that has no gain


class Channel(NamedTuple):
    """An empty name or unit, or a rate of None, means that the file does not say."""

    name: str
    unit: str
    rate: float | None


RGB = tuple(Channel(name, "", None) for name in ("red", "green", "blue"))


class Header(NamedTuple):
    channels: tuple[Channel, ...]
    samples: int  # of the slowest channel, in the longest record; gaps hold none
    records: int | None = None  # how many, in a format that holds many to a file
    companions: tuple[str, ...] = ()  # the other files that hold this one's content, relative to its folder
    # Where time jumps: the seconds of samples before each gap, and the seconds that it lasts.
    gaps: tuple[tuple[float, float], ...] = ()
    lengths: tuple[int, ...] = ()  # each record's samples, where they differ; `read` pads their ends with NaN
    annotations: int = 0  # how many the file itself holds
    # Of an image, whose `channels` are RGB and whose `samples` are its pixels at full resolution:
    width: int = 0
    height: int = 0
    levels: int = 0
    mpp: float | None = None  # microns per pixel, if the file states a plausible value
    mpp_from: str = ""  # where that was found, or why a stated value was not believed
    slide: bool = False  # a slide is tiled where it has tissue; a patch is taken whole
    left: int = 0  # where the scanned area starts, from which QuPath counts
    top: int = 0

    @property
    def origin(self) -> tuple[int, int]:
        return self.left, self.top

    @property
    def rate(self) -> float | None:
        """That of the slowest channel."""
        return min([rate for _, _, rate in self.channels if rate], default=None)

    @property
    def seconds(self) -> float | None:
        """From the first sample to the last, gaps included."""
        return self.samples / rate + sum([gap for _, gap in self.gaps]) if (rate := self.rate) else None

    def of_record(self, record: int) -> Header:
        return self._replace(samples=self.lengths[record], lengths=()) if self.lengths else self


class Source(ABC):
    """One file of recordings. Its methods may raise anything: the caller lists the file with the message."""

    path: Path | None = None  # None for data that are only in memory
    version = 1  # raise it when a reader's output changes, so that cached data are decoded again

    @abstractmethod
    def describe(self) -> Header:
        """Read as little as the format allows."""

    @abstractmethod
    def read(self, channels: Sequence[int]) -> Sequence[NDArray[Any]]:
        """For each of those channels, its (records, time) values in the header's unit, with NaN where missing."""

    def columns(self) -> pd.DataFrame | None:
        """Sheet columns that a file of many records holds itself, as text, with a row for each record."""
        return None


class File(Source):
    path: Path

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()  # wfdb would take some relative names for URLs


class Region(NamedTuple):
    """A rectangle in pixels at full resolution. It may reach outside the image."""

    x: int
    y: int
    width: int
    height: int


class ImageFile(File):
    """A patch or a slide. It can be pickled, and several threads may read from it at once."""

    @abstractmethod
    def pixels(self, region: Region, width: int, height: int) -> NDArray[np.uint8]:
        """The region resized with anti-aliasing, as (height, width, 3). What is transparent or outside is white.

        It is read from the coarsest level that is fine enough, and a slide's memory does not grow with the region.
        """

    def read(self, channels: Sequence[int]) -> Sequence[NDArray[Any]]:
        raise TypeError("it is an image, and signals are wanted")


class Parsed(File):
    """A format whose header can be told only by parsing the whole file."""

    @abstractmethod
    def parse(self) -> tuple[Header, Sequence[NDArray[Any]]]:
        """The header, and each channel's (records, time) values."""

    def describe(self) -> Header:
        return self.parse()[0]

    def read(self, channels: Sequence[int]) -> Sequence[NDArray[Any]]:
        values = self.parse()[1]
        return [values[channel] for channel in channels]


def require_at_most(count: int, most: int, what: str) -> None:
    if count > most:
        raise ValueError(f"it claims {count:,} {what}, and the limit is {most:,}. If that is right, divide it")


def require_holdable(values: int) -> None:
    require_at_most(values, MOST_VALUES, "values")


def require_plausible(header: Header) -> None:
    require_at_most(len(header.channels), MOST_CHANNELS, "channels")
    require_at_most(header.records or 1, MOST_RECORDS, "records")
    require_at_most(header.width * header.height, MOST_PIXELS, "pixels")
    for rate in {it.rate for it in header.channels}:
        if rate is not None and not 1 / MOST_RATE < rate < MOST_RATE:
            raise ValueError(f"it claims a sampling rate of {rate:g} Hz")
