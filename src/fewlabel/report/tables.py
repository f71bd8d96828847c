"""Figures that are shown as shaded or barred tables, whose text wraps, prints and can be copied."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from fewlabel.measure.bootstrap import Estimate
from fewlabel.measure.scores import Figures
from fewlabel.report.wording import interval, number

MOST_LISTED = 20
# What fits across a printed page, under headings of words or of a few letters.
MOST_COLUMNS, MOST_NARROW_COLUMNS, NARROW = 7, 12, 5


@dataclass(frozen=True)
class Matrix:
    """`texts`, with the `shades` behind them from 0 to 1. Either may be missing from a cell."""

    texts: pd.DataFrame
    shades: pd.DataFrame

    def pieces(self) -> Iterator[tuple[list[str], list[tuple[str, list[tuple[str, float]]]]]]:
        """As tables that each fit across a page: their headings, and each row's name and cells."""
        texts, shades, count = self.texts.fillna("").to_numpy(), self.shades.fillna(0).to_numpy(), self.texts.shape[1]
        most = MOST_NARROW_COLUMNS if _narrow(self.texts.columns) else MOST_COLUMNS
        for piece in np.array_split(np.arange(count), math.ceil(count / most)):
            cells = (list(zip(*row, strict=True)) for row in zip(texts[:, piece], shades[:, piece], strict=True))
            yield list(self.texts.columns[piece]), list(zip(self.texts.index, cells, strict=True))


class Scale(NamedTuple):
    """What the ends of a column of bars stand for."""

    low: float
    high: float

    @classmethod
    def of(cls, estimates: Iterable[Estimate | None]) -> Self:
        ends = [end for it in estimates if it for end in (it["low"], it["value"], it["high"]) if end is not None]
        return cls(min(ends, default=0), max(ends, default=0))

    def percent(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 1) if self.high > self.low else 50


def _narrow(headings: Iterable[str]) -> bool:
    return max(map(len, headings)) <= NARROW


def confusion(counts: Sequence[Sequence[int]], names: Sequence[str]) -> Matrix:
    """Long names head the columns by their numbers."""
    table = pd.DataFrame(counts, names, names)
    if not _narrow(names):
        table.columns = [str(at) for at in range(1, len(names) + 1)]
        table.index = [f"{at}. {name}" for at, name in zip(table.columns, names, strict=True)]
    return Matrix(table.map("{:,}".format), table.div(table.sum(axis=1), axis=0))


def commonest_mistakes(counts: Sequence[Sequence[int]], names: Sequence[str]) -> list[tuple[str, str, int, float]]:
    """The true class, the predicted one, their count, and its share of the true class."""
    cells = [(true, predicted, count) for true, row in enumerate(counts) for predicted, count in enumerate(row)]
    mistakes = sorted((it for it in cells if it[0] != it[1] and it[2]), key=lambda it: -it[2])[:MOST_LISTED]
    return [(names[true], names[predicted], count, count / sum(counts[true])) for true, predicted, count in mistakes]


def labels_by_group(domain: Figures) -> Matrix:
    names = [it["name"] for it in domain["labels"]]
    shares = pd.DataFrame({f"{it['name']} ({it['patients']:,})": it["shares"] for it in domain["groups"]}, names)
    aurocs = [f"{number(it['auroc']['value'])} ({interval(it['auroc'])})" for it in domain["labels"]]
    heading = f"AUROC of the {domain['column']} alone"
    texts = pd.concat([pd.Series(aurocs, names, name=heading), shares.map("{:.0%}".format)], axis=1)
    return Matrix(texts, shares.reindex(columns=texts.columns))


def ratios(entries: Sequence[Figures]) -> list[tuple[str, float, float]]:
    """Of the entries whose ratio is farthest from 1: the name, the ratio, and its percent along a logarithmic scale."""
    entries = [it for it in entries if it["ratio"]]
    logs = np.log2([it["ratio"] for it in entries])
    scale = Scale(-(reach := np.abs(logs).max(initial=1)), reach)
    return [(entries[at]["name"], entries[at]["ratio"], scale.percent(logs.item(at))) for at in largest(logs)]


def changed_shares(names: Iterable[str], shares: Sequence[Sequence[float]], sides: Sequence[str]) -> Matrix:
    """The names whose two shares differ most."""
    table = pd.DataFrame(shares, list(names), sides)
    table = table.iloc[largest(np.diff(table)[:, 0])]
    return Matrix(table.map("{:.0%}".format), table)


def largest(values: np.ndarray) -> list[int]:
    """The places of as many as are listed, in order. Their signs do not count."""
    return sorted(np.argsort(-np.abs(values), kind="stable")[:MOST_LISTED].tolist())


def corners(heights: Sequence[float]) -> str:
    """A curve at even steps across the unit square, as the points of an SVG polyline in a box of 100 by 100."""
    x, y = np.linspace(0, 100, len(heights)), (100 * (1 - np.array(heights))).round(1)
    bends = np.concatenate([[True], np.abs(np.diff(y, 2)) > 1e-6, [True]])
    return " ".join(f"{across:g},{down:g}" for across, down in zip(x[bends], y[bends], strict=True))
