"""EDF, EDF+ and BDF.

edfio reads the channels' headers. The body is mapped here, since edfio unpacks every channel of a BDF file at once,
gives no record's onset, and passes over a short body with a warning.
"""

import re
import warnings
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewlabel.readers.source import Channel, Header, Source

if TYPE_CHECKING:
    from edfio import EdfSignal

BLOCK = 256  # bytes of header for the file, and again for each signal
ONSET = re.compile(rb"[+-]\d+\.?\d*(?=[\x14\x15])")
ANNOTATION = re.compile(rb"\x14[^\x14\0]+(?=\x14)")
LEAST_GAP = 0.01  # seconds; less is the rounding of onsets


class _Body(NamedTuple):
    signals: list[tuple["EdfSignal", NDArray[np.uint8]]]  # each with its bytes, (records, samples, bytes a sample)
    notes: list[NDArray[np.uint8]]  # the annotation signals' bytes
    record_seconds: Fraction
    discontinuous: bool


class EdfFile(Source):
    path: Path

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()

    def describe(self) -> Header:
        body = _mapped(self.path)
        annotations = sum(len(ANNOTATION.findall(notes.tobytes())) for notes in body.notes)
        if not body.signals:
            return Header((), 0, annotations=annotations)
        channels = tuple(
            Channel(
                _text(signal.label),
                _text(signal.physical_dimension) if _calibration(signal) else "",
                float(raw.shape[1] / body.record_seconds),
            )
            for signal, raw in body.signals
        )
        samples = min(len(raw) * raw.shape[1] for _, raw in body.signals)
        return Header(channels, samples, gaps=_gaps(body), annotations=annotations)

    def read(self, channels: Sequence[int]) -> Sequence[NDArray[Any]]:
        signals = _mapped(self.path).signals
        return [_physical(*signals[channel]).reshape(1, -1) for channel in channels]


def _mapped(path: Path) -> _Body:
    with path.open("rb") as file:
        header = file.read(BLOCK).replace(b"\0", b" ")
        try:
            count, records = int(header[252:256]), int(header[236:244])
            record_seconds = Fraction(str(float(header[244:252].replace(b",", b"."))))
            header += file.read(BLOCK * max(count, 0)).replace(b"\0", b" ")
            sizes = [int(header[BLOCK + 216 * count + 8 * index :][:8]) for index in range(count)]
        except ValueError:
            raise ValueError("its header is cut short, or is not that of an EDF or BDF file") from None
    if not any(sizes) or min(sizes) < 0:
        raise ValueError("its header lists no signals")
    width = 3 if header[0] == 0xFF else 2
    held = (path.stat().st_size - len(header)) // (sum(sizes) * width)
    if held < max(records, 1):
        raise ValueError(f"it is cut short, with {held:,} of its {max(records, 1):,} data records. Copy it again")
    records = records if records > 0 else held  # -1 while a device is still recording
    body = np.asarray(np.memmap(path, np.uint8, "r", len(header), (records, sum(sizes), width)))
    columns = [body[:, start:end] for start, end in pairwise(accumulate(sizes, initial=0))]
    labels = [header[BLOCK + 16 * index :][:16].strip() for index in range(count)]
    notes = [raw for label, raw in zip(labels, columns, strict=True) if label.endswith(b"DF Annotations")]
    signals = []
    if len(notes) < count:
        if record_seconds <= 0:
            raise ValueError("its data records have no duration, so its signals have no rate")
        signals = [
            (signal, raw)
            for signal, label, raw in zip(_signal_headers(header, count), labels, columns, strict=True)
            # BioSemi's Status channel holds trigger codes, which would give labels away.
            if raw.size and not label.endswith(b"DF Annotations") and (label, width) != (b"Status", 3)
        ]
    return _Body(signals, notes, record_seconds, header[195:197] == b"+D")


def _signal_headers(header: bytes, count: int) -> Sequence["EdfSignal"]:
    """Those of all `count` signals, with decimal commas mended."""
    from edfio import read_edf

    mended = bytearray(header.replace(b"DF Annotations", b"DF annotations"))  # so that edfio leaves none out
    mended[184:192] = b"%-8d" % len(header)
    for numbers in (slice(244, 252), slice(BLOCK + 104 * count, BLOCK + 136 * count)):
        mended[numbers] = mended[numbers].replace(b",", b".")
    with warnings.catch_warnings(action="ignore"):  # of the body, which it is not given
        return read_edf(bytes(mended), header_encoding="latin-1").signals


def _text(field: str) -> str:
    """The standard says ASCII, but µ and ° come in Latin-1 or UTF-8."""
    with suppress(UnicodeError):
        field = field.encode("latin-1").decode()
    return field.strip()


def _calibration(signal: "EdfSignal") -> tuple[float, float] | None:
    """The gain and offset, unless a range is empty or garbled."""
    with suppress(ValueError, ZeroDivisionError):
        gain = (signal.physical_max - signal.physical_min) / (signal.digital_max - signal.digital_min)
        if gain and np.isfinite(gain):
            return gain, signal.physical_min - gain * signal.digital_min
    return None


def _physical(signal: "EdfSignal", raw: NDArray[np.uint8]) -> NDArray[np.float64]:
    if raw.shape[-1] == 2:
        values = raw.view("<i2").astype(np.float64)
    else:
        values = np.multiply(raw[..., 2:].view(np.int8), 65536, dtype=np.float64)
        values += raw[..., :2].view("<u2")
    gain, offset = _calibration(signal) or (1.0, 0.0)
    values *= gain
    values += offset
    return values


def _gaps(body: _Body) -> tuple[tuple[float, float], ...]:
    """From the onset that starts each record's annotations. Some files that say EDF+C have gaps too."""
    found = [ONSET.match(record.tobytes()) for notes in body.notes[:1] for record in notes]
    onsets, seconds = np.array([float(match[0]) for match in found if match]), float(body.record_seconds)
    if not found or not all(found) or (np.diff(onsets) < seconds / 2).any():
        if body.discontinuous:
            raise ValueError(
                "it is discontinuous, and its records' onsets are missing or run backward. Export it again"
            )
        return ()
    least = max(LEAST_GAP, seconds / max(raw.shape[1] for _, raw in body.signals) / 2)
    gaps, skipped = [], 0.0
    for record, late in enumerate((onsets - onsets[0] - seconds * np.arange(len(onsets))).tolist()):
        if late - skipped > least:
            gaps.append((float(record * body.record_seconds), round(late - skipped, 6)))
            skipped = late
    return tuple(gaps)
