"""Decoded items."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewlabel.data.contract import Contract
from fewlabel.data.recording import Recording
from fewlabel.data.spans import covers


@dataclass(frozen=True)
class Part:
    """`table` has a row for each of `signals`: a whole recording, or the span from its `start` to its `end`."""

    table: pd.DataFrame
    signals: Sequence[Recording]

    @classmethod
    def joined(cls, parts: Sequence["Part"]) -> "Part":
        table = pd.concat([part.table for part in parts], ignore_index=True)
        return cls(table, [signal for part in parts for signal in part.signals])

    def __len__(self) -> int:
        return len(self.table)

    def where(self, chosen: pd.Series | NDArray[np.bool_]) -> "Part":
        rows = np.flatnonzero(chosen)
        return Part(self.table.iloc[rows].reset_index(drop=True), [self.signals[row] for row in rows])

    def spread(self, most: int) -> "Part":
        """At most so many items, evenly spaced."""
        return self.where(np.isin(np.arange(len(self)), np.arange(most) * len(self) // most))

    def emptied(self) -> "Part":
        return Part(self.table[:0], [])

    def wholes(self) -> "Part":
        """Each recording that the items come from, once and whole."""
        if self.table["start"].isna().all():
            return self
        wholes = Part(self.table.assign(start=np.nan, end=np.nan, label=""), [it.part_of or it for it in self.signals])
        return wholes.where(~pd.Series(map(id, wholes.signals)).duplicated())

    def pool(self) -> "Part":
        """What to pretrain on: whole recordings, unlabelled time included; but beats, which must stay centred."""
        return self if covers(self.table) == "beat" else self.wholes()

    def cut(self, contract: Contract, spans_of: Callable[[Recording], Sequence[tuple[int, int]]]) -> "Part":
        """Each item replaced by the spans, in samples, that `spans_of` gives for it."""
        spans = [(row, *span) for row, signal in enumerate(self.signals) for span in spans_of(signal)]
        rows, starts, ends = np.array(spans, dtype=int).reshape(-1, 3).T
        table = self.table.iloc[rows].reset_index(drop=True)
        rate = contract.rate or 1
        return Part(
            table.assign(start=(starts / rate).round(6), end=(ends / rate).round(6)),
            [self.signals[row].span(start, end - start, contract.samples) for row, start, end in spans],
        )


def identity(table: pd.DataFrame) -> list[str]:
    """The columns that say which item a row is."""
    return ["file", *(name for name in ("row", "start", "end") if table[name].notna().any())]
