"""What every source of labels gives."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import pandas as pd

from fewlabel.core.errors import UnusableFile

DIGITS = 6  # times are rounded to microseconds


class Found(NamedTuple):
    table: pd.DataFrame  # file, label and problem; start and end for spans; perhaps split
    origin: str  # for the shared report, so it quotes no file
    used: tuple[str, ...]  # the annotation files


class Span(NamedTuple):
    """Seconds from the recording's first sample. A mark with no duration ends where it starts."""

    start: float
    end: float
    label: str


def of_spans(outcomes: Mapping[str, list[Span] | UnusableFile], origin: str, used: Iterable[str]) -> Found | None:
    """A row for each span of each file, or one for its problem."""
    rows: list[tuple[str, float | None, float | None, str, str]] = []
    for file, spans in sorted(outcomes.items()):
        if isinstance(spans, UnusableFile):
            rows.append((file, None, None, "", str(spans)))
        else:
            rows += [(file, *span, "") for span in spans]
    table = pd.DataFrame(rows, columns=["file", "start", "end", "label", "problem"])
    table = table.astype({"start": float, "end": float}).round(DIGITS)
    return Found(table, origin, tuple(sorted(set(used)))) if rows else None
