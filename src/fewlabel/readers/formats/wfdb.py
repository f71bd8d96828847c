"""WFDB records: a `.hea` header, and the signal files or segments that it names."""

import warnings
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewlabel.readers.formats.wfdb_alike import alike, require_sum
from fewlabel.readers.source import UNCALIBRATED, Channel, File, Header, require_holdable

GAP = "~"  # stands for a missing segment or signal file


class _Headers(NamedTuple):
    """Our `header`; wfdb's for the record, or for each of its segments; and the frame at which each of those starts."""

    header: Header
    parts: list[Any]
    starts: list[int]


class WfdbRecord(File):
    version = 2

    def describe(self) -> Header:
        usual = alike(self.path, self._parse)
        return usual.kind.header._replace(companions=(usual.file,)) if usual else self._parse().header

    def read(self, channels: Sequence[int]) -> Sequence[NDArray[Any]]:
        if usual := alike(self.path, self._parse):
            return list(usual.values(str(self.path.parent), channels))
        headers = self._parse()
        require_holdable(headers.header.samples * len(headers.header.channels))
        # The uniform layout would average a faster channel down with no anti-aliasing filter.
        values = _call("read_record", self.path, layout="expanded", channels=list(channels)).signals.values
        for channel, own in zip(channels, values, strict=True):
            _require_sums(headers, channel, own)
        return [it[None] for it in values]

    def _parse(self) -> _Headers:
        header = _call("read_header", self.path)
        parts, starts, companions = [header], [0], []
        if hasattr(header, "segments"):
            edges = accumulate((it.n_frames for it in header.segments), initial=0)
            starts = [start for it, start in zip(header.segments, edges, strict=False) if it.name != GAP]
            companions = [f"{it.name}.hea" for it in header.segments if it.name != GAP]
            parts = [_call("read_header", self.path.with_name(name)) for name in companions]
        if not parts or not parts[0].signals:
            raise ValueError("the header lists no signals")
        _require_consistent(header, parts)
        companions += [signal.file_name for part in parts for signal in part.signals if signal.file_name != GAP]
        # The first part defines the channels. In a variable layout it holds no samples, and so no calibration.
        uncalibrated = {
            signal.name for part in parts if part.n_frames != 0 for signal in part.signals if signal.adc_gain is None
        }
        channels = tuple(
            Channel(
                signal.name or "",
                UNCALIBRATED if signal.name in uncalibrated else signal.units or "",
                float(header.fs * signal.samples_per_frame),
            )
            for signal in parts[0].signals
        )
        if header.n_frames == 0 and all(signal.file_name == GAP for signal in parts[0].signals):
            raise ValueError("a layout header holds no samples")
        if header.n_frames == 0:
            raise ValueError("its header gives a length of 0. Put in the true one, or leave that field out")
        frames = header.n_frames or _call("read_record", self.path, layout="expanded").metadata.n_frames
        if any((signal.skew or 0) >= frames for part in parts for signal in part.signals):
            raise ValueError("a signal's skew is longer than the record")
        require_holdable(frames * max(signal.samples_per_frame for signal in parts[0].signals))
        samples = frames * min(signal.samples_per_frame for signal in parts[0].signals)
        return _Headers(Header(channels, samples, companions=tuple(dict.fromkeys(companions))), parts, starts)


def _require_consistent(header: Any, parts: Sequence[Any]) -> None:
    """wfdb checks none of this, and would read scrambled or misscaled signals."""
    for part in parts:
        if len(part.signals) != part.n_signals:
            raise ValueError(f"its header promises {part.n_signals} signals, and lists {len(part.signals)}")
    if len({header.fs, *(part.fs for part in parts)}) > 1:
        raise ValueError("its segments differ in their sampling rate")
    if parts[0].n_frames != 0 and len({tuple(it.name for it in part.signals) for part in parts}) > 1:
        raise ValueError("its segments differ in their signals, and it has no layout to join them by")
    units = {it.name: it.units for it in parts[0].signals}
    if any(it.adc_gain and units.get(it.name, it.units) != it.units for part in parts[1:] for it in part.signals):
        raise ValueError("its segments differ in a signal's unit. Use each segment as a record of its own")


def _require_sums(headers: _Headers, channel: int, values: NDArray[np.float64]) -> None:
    """Of a channel's stored numbers in each part, where its `values` still tell those."""
    layout = headers.parts[0]
    for first, part in zip(headers.starts, headers.parts, strict=True):
        named = (it for it in part.signals if it.name == layout.signals[channel].name)
        signal = next(named, None) if layout.n_frames == 0 else part.signals[channel]
        if part.n_frames and signal and signal.checksum and signal.adc_gain and not signal.skew:
            own = values[first * signal.samples_per_frame : (first + part.n_frames) * signal.samples_per_frame]
            if np.isfinite(own).all():
                stored = np.rint(own * signal.adc_gain + signal.baseline)
                require_sum(signal.file_name, int(stored.sum(dtype=np.int64)), signal.checksum)


def _call(function: str, path: Path, **options: object) -> Any:
    import wfdb

    with warnings.catch_warnings(action="ignore"):  # of odd dates and the like, which change no sample
        return getattr(wfdb, function)(path, **options)
