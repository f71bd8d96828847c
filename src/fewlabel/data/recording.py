"""A decoded recording in true time, and the spans of it, none of them copied."""

from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewlabel.core.errors import UnusableFile


class Stretch(NamedTuple):
    """Unbroken `values` (time, channels), whose first lies `onset` samples after the recording's start."""

    onset: int
    values: NDArray[np.float32]

    @property
    def end(self) -> int:
        return self.onset + len(self.values)


@dataclass(frozen=True, eq=False, slots=True)
class Recording:
    """The stretches between a recording's gaps, in order. A span of a recording knows the one it is `part_of`."""

    stretches: tuple[Stretch, ...]
    part_of: Recording | None = None

    @classmethod
    def unbroken(cls, values: NDArray[np.float32]) -> Recording:
        return cls((Stretch(0, values),))

    @property
    def samples(self) -> int:
        return sum(len(stretch.values) for stretch in self.stretches)

    def span(self, start: int, samples: int, window: int) -> Recording:
        """So many samples from `start`. A piece shorter than `window` is widened with the signal around it."""
        end, pieces = start + samples, []
        if end > self.stretches[-1].end + window:
            raise UnusableFile("outside the signal: the span ends after it. Start and end are seconds from its start")
        before = bisect_right(self.stretches, start, key=attrgetter("end"))
        for onset, values in self.stretches[before : bisect_left(self.stretches, end, key=attrgetter("onset"))]:
            first, last = max(start - onset, 0), min(end - onset, len(values))
            if 2 * (last - first) >= min(samples, window):
                if last - first < window:
                    first = max(min((first + last - window) // 2, len(values) - window), 0)
                pieces.append(Stretch(onset + first, values[first : max(last, first + window)]))
        if not pieces:
            raise UnusableFile("no signal: most of the span is flat, is missing, or lies after the end")
        return Recording(tuple(pieces), self)

    def around(self, piece: Stretch) -> tuple[NDArray[np.float32], int]:
        """All the unbroken values that one of its stretches was cut from, and where it starts in them."""
        if self.part_of is None:
            return piece.values, 0
        whole = self.part_of.stretches[bisect_right(self.part_of.stretches, piece.onset, key=attrgetter("end"))]
        values, offset = self.part_of.around(whole)
        return values, offset + piece.onset - whole.onset

    def tiles(self, window: int) -> list[tuple[int, int]]:
        """The start and end of each whole multiple of `window` from the start, where half of it or more has signal."""
        return [
            (start, end)
            for stretch in self.stretches
            for edge in range(stretch.onset - stretch.onset % window, stretch.end, window)
            if 2 * ((end := min(edge + window, stretch.end)) - (start := max(edge, stretch.onset))) >= window
        ]
