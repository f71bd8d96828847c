"""The signals of EDF, EDF+ and BDF files."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewlabel.core.numbers import decimal
from fewlabel.readers.formats.edf_records import Records, Signal, records_of
from fewlabel.readers.source import UNCALIBRATED, Channel, File, Header

LEAST_GAP = 0.01  # seconds; less is the rounding of onsets


class EdfFile(File):
    version = 2

    def describe(self) -> Header:
        records = records_of(self.path)
        annotations = sum(1 for _ in records.annotations())
        if not records.signals:
            return Header((), 0, annotations=annotations)
        channels = tuple(
            Channel(
                fields["label"],
                fields["unit"] if _calibration(fields) else UNCALIBRATED,
                float(raw.shape[1] / records.seconds_each),
            )
            for fields, raw in records.signals
        )
        samples = records.number * min(raw.shape[1] for _, raw in records.signals)
        return Header(channels, samples, gaps=_gaps(records), annotations=annotations)

    def read(self, channels: Sequence[int]) -> Sequence[NDArray[Any]]:
        signals = records_of(self.path).signals
        return [_physical(signals[channel]).reshape(1, -1) for channel in channels]


def _calibration(fields: dict[str, str]) -> tuple[float, float] | None:
    """The gain and offset, unless a range is empty or garbled."""
    with suppress(ValueError, ZeroDivisionError):
        least, most, low, high = (decimal(fields[name]) for name in ("min", "max", "low", "high"))
        if (gain := (most - least) / (high - low)) and np.isfinite(gain):
            return gain, least - gain * low
    return None


def _physical(signal: Signal) -> NDArray[np.float64]:
    fields, raw = signal
    if raw.shape[-1] == 2:
        values = raw.view("<i2").astype(np.float64)
    else:
        values = np.multiply(raw[..., 2:].view(np.int8), 65536, dtype=np.float64)
        values += raw[..., :2].view("<u2")
    gain, offset = _calibration(fields) or (1.0, 0.0)
    values *= gain
    values += offset
    return values


def _gaps(records: Records) -> tuple[tuple[float, float], ...]:
    """From the onset of each record. Some files that say EDF+C have gaps too."""
    onsets, seconds = np.array(list(map(records.onset, range(records.number))), float), float(records.seconds_each)
    if np.isnan(onsets[-1]) and np.isfinite(onsets[:2]).all() and records.header[195:197] != b"+D":
        raise ValueError("its last data records have no time stamp, so they were never written. Copy it again")
    if np.isnan(onsets).any() or (np.diff(onsets) < seconds / 2).any():
        if records.header[195:197] == b"+D":
            raise ValueError(
                "it is discontinuous, and its records' onsets are missing or run backward. Export it again"
            )
        return ()
    least = max(LEAST_GAP, seconds / max(raw.shape[1] for _, raw in records.signals) / 2)
    gaps, skipped = [], 0.0
    for record, late in enumerate((onsets - onsets[0] - seconds * np.arange(len(onsets))).tolist()):
        if late - skipped > least:
            gaps.append((float(record * records.seconds_each), round(late - skipped, 6)))
            skipped = late
    return tuple(gaps)
