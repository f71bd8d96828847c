"""WFDB records: a `.hea` header, and the signal files or segments that it names."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from fewlabel.readers.formats.wfdb_alike import alike
from fewlabel.readers.source import Channel, File, Header

GAP = "~"  # stands for a missing segment or signal file


class WfdbRecord(File):
    def describe(self) -> Header:
        usual = alike(self.path, self._parse)
        return usual.kind.header._replace(companions=(usual.file,)) if usual else self._parse()[1]

    def read(self, channels: Sequence[int]) -> Sequence[NDArray[Any]]:
        if usual := alike(self.path, self._parse):
            return list(usual.values(str(self.path.parent), channels))
        # The uniform layout would average a faster channel down with no anti-aliasing filter.
        record = self._call("read_record", self.path, layout="expanded", channels=list(channels))
        return [values[None] for values in record.signals.values]

    def _parse(self) -> tuple[Any, Header]:
        header = self._call("read_header", self.path)
        parts, companions = [header], []
        if hasattr(header, "segments"):
            companions = [f"{segment.name}.hea" for segment in header.segments if segment.name != GAP]
            parts = [self._call("read_header", self.path.with_name(name)) for name in companions]
        if not parts or not parts[0].signals:
            raise ValueError("the header lists no signals")
        companions += [signal.file_name for part in parts for signal in part.signals if signal.file_name != GAP]
        # The first part defines the channels. In a variable layout it holds no samples, and so no calibration.
        uncalibrated = {
            signal.name for part in parts if part.n_frames != 0 for signal in part.signals if signal.adc_gain is None
        }
        channels = tuple(
            Channel(
                signal.name or "",
                "" if signal.name in uncalibrated else signal.units or "",
                float(header.fs * signal.samples_per_frame),
            )
            for signal in parts[0].signals
        )
        if header.n_frames == 0 and all(signal.file_name == GAP for signal in parts[0].signals):
            raise ValueError("a layout header holds no samples")
        frames = header.n_frames or self._call("read_record", self.path, layout="expanded").metadata.n_frames
        samples = frames * min(signal.samples_per_frame for signal in parts[0].signals)
        return header, Header(channels, samples, companions=tuple(dict.fromkeys(companions)))

    @staticmethod
    def _call(function: str, path: Path, **options: object) -> Any:
        import wfdb

        with warnings.catch_warnings(action="ignore"):  # of odd dates and the like, which change no sample
            return getattr(wfdb, function)(path, **options)
