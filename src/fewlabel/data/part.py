"""Decoded items."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewlabel.data.contract import Contract
from fewlabel.data.picture import Picture
from fewlabel.data.recording import Recording
from fewlabel.data.spacing import evenly
from fewlabel.data.spans import covers
from fewlabel.data.tiles import Tiles
from fewlabel.data.windows import SignalWindows, Windows

PLACE = ("x", "y", "side")


@dataclass(frozen=True)
class Part:
    """`table` has a row for each of `signals`: a whole recording or image, or a piece of one.

    A span runs from its `start` to its `end`. A tile has its corner `x`, `y` and its `side`, in the file's pixels.
    """

    table: pd.DataFrame
    signals: Sequence[Recording | Picture]

    @classmethod
    def joined(cls, parts: Sequence[Part]) -> Part:
        table = pd.concat([part.table for part in parts], ignore_index=True)
        return cls(table, [signal for part in parts for signal in part.signals])

    def __len__(self) -> int:
        return len(self.table)

    @property
    def recordings(self) -> Sequence[Recording]:
        return cast(Sequence[Recording], self.signals)

    @property
    def pictures(self) -> Sequence[Picture]:
        return cast(Sequence[Picture], self.signals)

    @property
    def slides(self) -> NDArray[np.bool_]:
        """Which items are whole slides."""
        is_slide = np.array([isinstance(it, Picture) and it.is_slide for it in self.signals], dtype=bool)
        return is_slide & self.table["x"].isna().to_numpy()

    def lost_tiles(self) -> dict[str, int]:
        """By file, how many of the tiles that were asked for so far could not be read."""
        files = zip(self.table["file"], self.signals, strict=True)
        return {file: len(it.lost) for file, it in files if isinstance(it, Picture) and it.lost}

    def windows(self, contract: Contract) -> Windows:
        if contract.is_image:
            return Tiles(self.pictures, contract.samples)
        return SignalWindows(self.recordings, contract.samples)

    def assigned(self, **columns: object) -> Part:
        """With those columns set in its table."""
        return Part(self.table.assign(**columns), self.signals)

    def thinned(self, most: int) -> Part:
        """With at most so many windows of each image, evenly spaced."""
        return Part(self.table, [it.thinned(most) if isinstance(it, Picture) else it for it in self.signals])

    def tiles(self, contract: Contract) -> Part:
        """Each image replaced by its windows."""
        pictures = self.pictures
        rows = np.arange(len(self)).repeat([len(it.places) for it in pictures])
        steps = np.array([it.step for it in pictures])[rows]
        x, y = (np.concatenate([it.places for it in pictures]).T * steps).round()
        table = self.table.iloc[rows].reset_index(drop=True).assign(x=x, y=y, side=(contract.samples * steps).round())
        return Part(
            table.astype(dict.fromkeys(PLACE, "Int64")),
            [it.at(slice(row, row + 1)) for it in pictures for row in range(len(it.places))],
        )

    def where(self, chosen: pd.Series | NDArray[np.bool_]) -> Part:
        return self.at(np.flatnonzero(chosen))

    def at(self, rows: NDArray[np.intp]) -> Part:
        """Those items, in that order."""
        return Part(self.table.iloc[rows].reset_index(drop=True), [self.signals[row] for row in rows.tolist()])

    def spread(self, most: int) -> Part:
        """At most so many items, evenly spaced."""
        return self.at(evenly(len(self), most))

    def emptied(self) -> Part:
        return Part(self.table[:0], [])

    def wholes(self) -> Part:
        """Each recording that the items come from, once and whole."""
        if self.table["start"].isna().all():
            return self
        wholes = Part(
            self.table.assign(start=np.nan, end=np.nan, label=""), [it.part_of or it for it in self.recordings]
        )
        return wholes.where(~pd.Series(map(id, wholes.signals)).duplicated())

    def pool(self) -> Part:
        """What to pretrain on: whole recordings, unlabelled time included; but beats, which must stay centred."""
        return self if covers(self.table) == "beat" else self.wholes()

    def cut(self, contract: Contract, spans_of: Callable[[Recording], Sequence[tuple[int, int]]]) -> Part:
        """Each item replaced by the spans, in samples, that `spans_of` gives for it."""
        spans = [(row, *span) for row, signal in enumerate(self.recordings) for span in spans_of(signal)]
        rows, starts, ends = np.array(spans, dtype=int).reshape(-1, 3).T
        table = self.table.iloc[rows].reset_index(drop=True)
        rate = contract.rate or 1
        return Part(
            table.assign(start=(starts / rate).round(6), end=(ends / rate).round(6)),
            [self.recordings[row].span(start, end - start, contract.samples) for row, start, end in spans],
        )


def identity(table: pd.DataFrame) -> list[str]:
    """The columns that say which item a row is."""
    return ["file", *(name for name in ("row", "start", "end", *PLACE) if name in table and table[name].notna().any())]
