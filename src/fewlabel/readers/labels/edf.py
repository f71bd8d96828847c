"""The clock and annotations of an EDF or BDF file.

Only the annotation channels are read. edfio would load a whole BDF file, and parse each record's time stamp.
"""

import re
from datetime import date
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fewlabel.readers.labels.found import Span

SUFFIXES = (".edf", ".bdf", ".rec")
DAY = 86_400
PLACEHOLDER_DATES = {(1, 1, 85), (1, 1, 0), (1, 1, 70)}  # what anonymisers write
ONSET = re.compile(rb"[+-]\d+\.?\d*")
# An onset, perhaps a duration, and texts. A record's own time stamp has no text, so it does not match.
ANNOTATION = re.compile(rb"([+-]\d{1,20}\.?\d{0,30})(?:\x15(\d+\.?\d*))?\x14+([^\x00\x14][^\x00]*)")


class Clock(NamedTuple):
    """When a file starts."""

    day: int | None  # None where the date is anonymised
    second: float  # since midnight

    @property
    def blank(self) -> bool:
        """Whether the time may have been erased with the date."""
        return self.day is None and self.second < 1


class Timeline(NamedTuple):
    seconds: float  # from the first sample to the last, gaps included; infinite where that is not known
    clock: Clock | None = None
    annotations: tuple[Span, ...] = ()
    has_signals: bool = True


def read_timeline(path: Path) -> Timeline:
    """Raises `ValueError` or `OSError` for a damaged file."""
    with path.open("rb") as file:
        head = file.read(256).replace(b"\0", b" ")
        count = int(head[252:256])
        fields = file.read(256 * max(count, 0)).replace(b"\0", b" ")
    sample_bytes = 3 if head.startswith(b"\xff") else 2
    widths = [sample_bytes * int(fields[216 * count + 8 * index :][:8]) for index in range(count)]
    record_seconds = float(head[244:252].replace(b",", b"."))
    if not sum(widths) or min(widths) < 0 or not 0 <= record_seconds < np.inf:
        raise ValueError("the header gives no size for a record")
    records = (path.stat().st_size - 256 - len(fields)) // sum(widths)
    if (stated := int(head[236:244])) > 0:
        records = min(records, stated)
    edges = [0, *accumulate(widths)]
    channels = [index for index in range(count) if fields[16 * index + 1 :].startswith(b"DF Annotations")]

    first, seconds, annotations = 0.0, records * record_seconds, []
    if channels and records:
        body = np.memmap(path, np.uint8, "r", 256 + len(fields), (records, edges[-1]))
        parts = [body[:, edges[index] : edges[index + 1]] for index in channels]
        first, last = (float(stamp[0]) if (stamp := ONSET.match(parts[0][at].tobytes())) else 0.0 for at in (0, -1))
        seconds = max(seconds, last - first + record_seconds)  # longer where there are gaps
        for onset, duration, texts in ANNOTATION.findall(np.pad(np.hstack(parts), ((0, 0), (0, 1))).tobytes()):
            start = float(onset) - first
            names = [text.strip() for text in texts.decode(errors="replace").split("\x14")]
            annotations += [Span(start, start + float(duration or 0), name) for name in names if name]
    return Timeline(seconds, _clock(head, first), tuple(annotations), len(channels) < count)


def _clock(head: bytes, first_record: float) -> Clock | None:
    time, dated = (tuple(map(int, re.findall(rb"\d+", head[at : at + 8]))) for at in (176, 168))
    if len(time) != 3:
        return None
    try:
        hidden = dated in PLACEHOLDER_DATES or head[88:168].startswith(b"Startdate X")
        day = None if hidden else date(1985 + (dated[2] - 85) % 100, dated[1], dated[0]).toordinal()
    except (ValueError, IndexError):
        day = None
    return Clock(day, 3600 * time[0] + 60 * time[1] + time[2] + first_record)
