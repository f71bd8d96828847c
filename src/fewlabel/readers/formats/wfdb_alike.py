"""WFDB records of the commonest kind, one file of 16-bit frames, whose headers a whole cohort shares.

wfdb takes far longer to parse such a header than its few samples take to read. So it parses one of each kind.
"""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewlabel.readers.source import Header

LINE = re.compile(rb"^[^#\r\n].*", re.MULTILINE)
# The file, the calibration, the checksum and the name. The first value, like the checksum, is each record's own.
SIGNAL_LINE = re.compile(rb"^([\w.-]+) (16\S* \S+ \d+ -?\d+) -?\d+ (-?\d+) (\d+ .*)", re.MULTILINE)
INVALID = -32768
MOST_KINDS = 256


class Kind(NamedTuple):
    """`baselines` and `gains` are (channels, 1). The frames start `offset` bytes into their file."""

    header: Header
    baselines: NDArray[np.float64]
    gains: NDArray[np.float64]
    offset: int


class Alike(NamedTuple):
    kind: Kind
    file: str
    checksums: Sequence[bytes]

    def values(self, folder: str, channels: Sequence[int]) -> NDArray[np.float64]:
        """(channels, 1, time)."""
        header, baselines, gains, offset = self.kind
        content, size = memoryview(_bytes(f"{folder}/{self.file}"))[offset:], header.samples * len(gains)
        if len(content) < 2 * size:
            raise ValueError(f"{self.file} holds {len(content) // 2:,} samples, and its header promises {size:,}")
        rows = np.array(channels)
        digital = np.frombuffer(content, "<i2", size).reshape(header.samples, -1).T[rows]
        for channel, total in zip(channels, digital.sum(1, dtype=np.int16).tolist(), strict=True):
            require_sum(self.file, total, int(self.checksums[channel]))
        values = digital.astype(float)
        if baselines.any():
            values -= baselines[rows]
        values /= gains[rows]
        if digital.min() == INVALID:
            values[digital == INVALID] = np.nan
        return values[:, None]


_kinds: dict[tuple[bytes, ...], Kind | None] = {}


def alike(path: Path, parse: Callable[[], tuple[Header, Sequence[Any], object]]) -> Alike | None:
    """None for a record of any other kind. `parse` gives our header, and wfdb's for each part."""
    content = _bytes(str(path))
    lines, signals = LINE.findall(content), SIGNAL_LINE.findall(content)
    if not signals or len(signals) != len(lines) - 1:
        return None
    files, calibrations, checksums, names = zip(*signals, strict=True)
    if len(set(files)) > 1:
        return None
    key = (*lines[0].split()[1:4], *calibrations, *names)
    if key not in _kinds:
        if len(_kinds) >= MOST_KINDS:
            _kinds.clear()
        header, parts, _ = parse()
        _kinds[key] = _kind(header, parts[0])
    kind = _kinds[key]
    return Alike(kind, files[0].decode(), checksums) if kind else None


def require_sum(file: str, total: int, checksum: int) -> None:
    """Writers that work out no checksum put 0."""
    if checksum and (total - checksum) % 2**16:
        raise ValueError(
            f"{file} does not match its header's checksums. Copy it again or, if it was changed on purpose, set those "
            "to 0"
        )


def _bytes(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123  # a Path takes longer to make than this to read
        return file.read()


def _kind(header: Header, parsed: Any) -> Kind | None:
    signals = parsed.signals
    plain = all(it.format == "16" and it.samples_per_frame == 1 and it.adc_gain and not it.skew for it in signals)
    if not (plain and parsed.n_frames and len({it.byte_offset for it in signals}) == 1):
        return None
    baselines, gains = np.array([(it.baseline, it.adc_gain) for it in signals], dtype=float).T[..., None]
    return Kind(header, baselines, gains, signals[0].byte_offset or 0)
