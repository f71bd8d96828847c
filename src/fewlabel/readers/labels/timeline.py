"""When a file starts, how long it lasts, and the annotations that it holds."""

import math
import re
from datetime import date
from pathlib import Path
from typing import NamedTuple

from fewlabel.readers.formats import FAMILIES, source_of, suffix_of
from fewlabel.readers.formats.edf_records import records_of
from fewlabel.readers.labels.found import Span

PLACEHOLDER_DATES = {(1, 1, 85), (1, 1, 0), (1, 1, 70)}  # what anonymisers write


class Start(NamedTuple):
    """When a file starts."""

    day: int | None  # None where the date is anonymised
    second: float  # since midnight

    @property
    def blank(self) -> bool:
        """Whether the time may have been erased with the date."""
        return self.day is None and self.second < 1


class Timeline(NamedTuple):
    seconds: float  # from the first sample to the last, gaps included; infinite where that is not known
    clock: Start | None = None
    annotations: tuple[Span, ...] = ()
    has_signals: bool = True


def is_edf(name: str) -> bool:
    return suffix_of(name) in FAMILIES["edf"]


def timeline_of(path: Path) -> Timeline:
    if not is_edf(path.name):
        seconds = source_of(path).describe().seconds
        return Timeline(math.inf if seconds is None else seconds)
    records = records_of(path)
    first, last, each = records.onset(0) or 0.0, records.onset(-1) or 0.0, float(records.seconds_each)
    seconds = max(records.number * each, last - first + each)  # longer where there are gaps
    spans = tuple(Span(onset - first, onset - first + length, text) for onset, length, text in records.annotations())
    return Timeline(seconds, _clock(records.header, first), spans, bool(records.signals))


def _clock(head: bytes, first_record: float) -> Start | None:
    time, dated = (tuple(map(int, re.findall(rb"\d+", head[at : at + 8]))) for at in (176, 168))
    if len(time) != 3:
        return None
    try:
        hidden = dated in PLACEHOLDER_DATES or head[88:168].startswith(b"Startdate X")
        day = None if hidden else date(1985 + (dated[2] - 85) % 100, dated[1], dated[0]).toordinal()
    except ValueError, IndexError:
        day = None
    return Start(day, 3600 * time[0] + 60 * time[1] + time[2] + first_record)
