"""The header fields and data records of an EDF or BDF file, which hold both its signals and its annotations.

The file is mapped here since edfio unpacks every channel of a BDF file at once, gives no record's onset, and passes
over a short body with a warning.
"""

import re
from collections.abc import Iterator
from fractions import Fraction
from itertools import accumulate, pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewlabel.core.numbers import decimal

BLOCK = 256  # bytes of header for the file, and again for each signal
# The bytes of each of a signal's fields. The header has one field of all the signals, and then the next.
FIELDS = {"label": 16, "sensor": 80, "unit": 8, "min": 8, "max": 8, "low": 8, "high": 8, "filters": 80, "samples": 8}
ONSET = re.compile(rb"[+-]\d+\.?\d*(?=[\x14\x15])")
# An onset, perhaps a duration, and texts. A record's own time stamp has no text, so it does not match.
ANNOTATION = re.compile(rb"([+-]\d{1,20}\.?\d{0,30})(?:\x15(\d+\.?\d*))?\x14+([^\x00\x14][^\x00]*)")


class Signal(NamedTuple):
    fields: dict[str, str]
    raw: NDArray[np.uint8]  # (records, samples, bytes a sample)


class Records(NamedTuple):
    header: bytes  # the file's own block
    signals: list[Signal]
    notes: list[NDArray[np.uint8]]  # the annotation signals, each (records, bytes)
    number: int
    seconds_each: Fraction

    def onset(self, record: int) -> float | None:
        """The seconds from the header's start time, in EDF+."""
        match = ONSET.match(self.notes[0][record].tobytes()) if self.notes else None
        return float(match[0]) if match else None

    def annotations(self) -> Iterator[tuple[float, float, str]]:
        """Each one's onset, duration and text."""
        content = np.pad(np.hstack(self.notes), ((0, 0), (0, 1))).tobytes() if self.notes else b""
        for onset, duration, texts in ANNOTATION.findall(content):
            for text in filter(None, map(_text, texts.split(b"\x14"))):
                yield float(onset), float(duration or 0), text


def records_of(path: Path) -> Records:
    with path.open("rb") as file:
        header = file.read(BLOCK).replace(b"\0", b" ")
        try:
            count, stated = int(header[252:256]), int(header[236:244])
            seconds = Fraction(str(decimal(_text(header[244:252]))))
            columns = [[_text(file.read(size)) for _ in range(count)] for size in FIELDS.values()]
            described = [dict(zip(FIELDS, texts, strict=True)) for texts in zip(*columns, strict=True)]
            sizes = [int(fields["samples"]) for fields in described]
        except ValueError:
            raise ValueError("its header is cut short, or is not that of an EDF or BDF file") from None
    if not any(sizes) or min(sizes) < 0:
        raise ValueError("its header lists no signals")
    start, width = BLOCK * (count + 1), 3 if header[0] == 0xFF else 2
    held, rest = divmod(max(path.stat().st_size - start, 0), sum(sizes) * width)
    if held < max(stated, 1):
        raise ValueError(f"it is cut short, with {held:,} of its {max(stated, 1):,} data records. Copy it again")
    # Spare bytes at the end are harmless, unless a longer header or longer records would explain them.
    longer = stated > 1 and rest % (stated * width) == 0
    moved = header[184:192].strip().isdigit() and int(header[184:192]) != start
    if 0 < stated < held or (rest and (longer or moved)):
        raise ValueError("it is larger than its header says, so one of the two is damaged. Export it again")
    number = stated if stated > 0 else held  # -1 while a device is still recording
    body = np.asarray(np.memmap(path, np.uint8, "r", start, (number, sum(sizes), width)))
    signals, notes = [], []
    for fields, (first, last) in zip(described, pairwise(accumulate(sizes, initial=0)), strict=True):
        if fields["label"].endswith("DF Annotations"):
            notes.append(body[:, first:last].reshape(number, -1))
        # BioSemi's Status channel holds trigger codes, which would give labels away.
        elif last > first and (fields["label"], width) != ("Status", 3):
            signals.append(Signal(fields, body[:, first:last]))
    if signals and seconds <= 0:
        raise ValueError("its data records have no duration, so its signals have no rate")
    return Records(header, signals, notes, number, seconds)


def _text(field: bytes) -> str:
    """The standard says ASCII, but µ and ° come in UTF-8 or Latin-1."""
    try:
        return field.decode().replace("\0", " ").strip()
    except UnicodeError:
        return field.decode("latin-1").replace("\0", " ").strip()
