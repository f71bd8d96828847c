"""A file's values brought to a contract: its units and rate, cut at gaps, and checked."""

import hashlib
import math
from collections.abc import Iterator, Sequence
from fractions import Fraction
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewlabel.data.contract import Contract
from fewlabel.data.picture import Picture
from fewlabel.data.recording import Recording, Stretch
from fewlabel.data.sketch import sketch
from fewlabel.readers.source import Channel, Header
from fewlabel.readers.units import standard_unit

VALUES_AT_ONCE = 4_000_000
OFF_SCALE = "implausible amplitude"
MOST_MISSING = 0.2  # of a stretch; and a hole of over this share of a window is a gap
NON_WEAR_SECONDS = 1800
FLAT = 1e-6  # of the largest lead's span
# The span of a typical lead in mV. Real ECGs lie far inside; a slip of 1,000 in the unit lands outside.
PLAUSIBLE_ECG_SPAN = 0.02, 100.0

Values = Sequence[NDArray[Any]]  # for each channel, (records, time)


class Decoded(NamedTuple):
    """`recording` is None if there is a `problem`."""

    recording: Recording | Picture | None
    fingerprint: str = ""  # equal for equal signals; empty for a constant one, which identifies nobody
    problem: str = ""
    sketch: str = ""  # near for nearly equal signals
    level: float = 0.0  # the span of a typical channel
    gains: Sequence[float] = ()  # of an image's stain


def conformed(values: Values, channels: Sequence[Channel], header: Header, contract: Contract) -> Iterator[Decoded]:
    """Each record of a file, from the `values` of the contract's `channels`. It works on a few million at a time."""
    size = 1 if header.lengths else math.ceil(VALUES_AT_ONCE / (header.samples * len(channels)))
    for first in range(0, len(values[0]), size):
        length = header.lengths[first] if header.lengths else None
        whole = length is None and size >= len(values[0])
        block = values if whole else [channel[first : first + size, :length] for channel in values]
        runs = [
            (onset, *_converted(run, channels, contract)) for onset, run in _runs(block, channels, header, contract)
        ]
        for record in range(len(block[0])):
            yield _checked([(onset, signals[record], missing[record]) for onset, signals, missing in runs], contract)


def _runs(
    block: Values, channels: Sequence[Channel], header: Header, contract: Contract
) -> Iterator[tuple[int, Values]]:
    """The values between the file's own gaps, each with its onset in the contract's samples."""
    skipped = accumulate([0, *(seconds for _, seconds in header.gaps)])
    for before, (start, end) in zip(skipped, pairwise([0, *(at for at, _ in header.gaps), None]), strict=True):
        assert start is not None
        rates = [channel.rate or 0 for channel in channels]
        cut = (it[:, round(start * rate) : end and round(end * rate)] for it, rate in zip(block, rates, strict=True))
        run = list(cut if header.gaps else block)
        if min(it.shape[1] for it in run) > 1:
            yield round((start + before) * (contract.rate or header.rate or 0)), run


def _converted(
    values: Values, channels: Sequence[Channel], contract: Contract
) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """(records, time, channels) in the contract's units and rate, and where (records, time) any was missing."""
    converted: list[tuple[list[int], NDArray[np.float32]]] = []
    holes = []
    for rate in {channel.rate for channel in channels}:
        alike = [index for index, channel in enumerate(channels) if channel.rate == rate]
        size = math.ceil(VALUES_AT_ONCE / values[alike[0]].size)
        for group in (alike[start : start + size] for start in range(0, len(alike), size)):
            block = np.array([values[index] for index in group], dtype=np.float64)
            if set(factors := [standard_unit(channels[index].unit)[1] for index in group]) != {1}:
                block *= np.array(factors)[:, None, None]
            if not (known := np.isfinite(block)).all():
                _bridge(block, known)
                holes.append((~known.all(0), rate / contract.rate if rate and contract.rate else 1))
            with np.errstate(over="ignore"):  # such values are refused later, by name
                converted.append((group, _resample(block, rate, contract.rate).astype(np.float32)))
    length = min(block.shape[-1] for _, block in converted)
    missing = np.zeros((len(values[0]), length), dtype=bool)
    for hole, step in holes:
        missing |= hole.take((np.arange(length) * step).astype(int), axis=1, mode="clip")
    missing |= _constant(values, channels, contract, length)
    signals = np.empty((*missing.shape, len(channels)), np.float32)
    for group, part in converted:
        signals.transpose(2, 0, 1)[group] = part[..., :length]
    return signals, missing


def _constant(values: Values, channels: Sequence[Channel], contract: Contract, length: int) -> NDArray[np.bool_] | bool:
    """Where (records, `length`) no channel changes for so long that the sensor must be off."""
    size = contract.samples
    if contract.kind not in ("ecg", "eeg"):  # other things can rest
        size = max(size, round(NON_WEAR_SECONDS * contract.rate)) if contract.rate else length
    if length < 2 * size:
        return False
    constant = np.ones((len(values[0]), length // size), bool)
    for own, channel in zip(values, channels, strict=True):
        step = channel.rate / contract.rate if channel.rate and contract.rate else 1
        edges = (np.arange(length // size) * size * step).astype(int)
        constant &= np.maximum.reduceat(own, edges, 1) == np.minimum.reduceat(own, edges, 1)
        if not constant.any():
            return False
    return constant.take(np.arange(length) // size, 1, mode="clip")


def _bridge(block: NDArray[np.float64], known: NDArray[np.bool_]) -> None:
    """Replace missing samples by straight lines, in place, so that no filter spreads them."""
    time = np.arange(block.shape[-1])
    for index in zip(*np.nonzero(~known.all(-1)), strict=True):
        good = known[index]
        block[index] = np.interp(time, time[good], block[index][good]) if good.any() else 0


def _resample(block: NDArray[np.float64], rate: float | None, wanted: float | None) -> NDArray[np.float64]:
    if not rate or not wanted or rate == wanted:
        return block
    from scipy.signal import resample_poly

    # The simplest ratio that leaves the last sample within one of its true time.
    for most in (10_000, 100_000, 1_000_000):
        ratio = Fraction(wanted / rate).limit_denominator(most)
        if abs(ratio - wanted / rate) * block.shape[-1] <= 1:
            break
    # Without its offset, since the filter's slight ripple would turn a large one into a tone.
    level = block.mean(-1, keepdims=True)
    return resample_poly(block - level, ratio.numerator, ratio.denominator, axis=-1, padtype="line") + level


def _between_holes(missing: NDArray[np.bool_], window: int) -> list[tuple[int, int]]:
    """The start and end of each piece that is left when long holes are cut out, and that is sound enough to use."""
    edges = [0, len(missing)]
    if missing.any():
        holes = np.flatnonzero(np.diff(missing, prepend=False, append=False)).reshape(-1, 2)
        edges[1:1] = holes[np.diff(holes)[:, 0] > MOST_MISSING * window].flatten().tolist()
    return [
        (start, end)
        for start, end in zip(edges[::2], edges[1::2], strict=True)
        if 2 * (end - start) >= window and np.count_nonzero(missing[start:end]) <= MOST_MISSING * (end - start)
    ]


def _checked(runs: Sequence[tuple[int, NDArray[np.float32], NDArray[np.bool_]]], contract: Contract) -> Decoded:
    stretches = tuple(
        Stretch(onset + start, signal[start:end])
        for onset, signal, missing in runs
        for start, end in _between_holes(missing, contract.samples)
    )
    if not stretches:
        if any(missing.any() for *_, missing in runs):
            return Decoded(
                None, problem=f"missing samples: over {MOST_MISSING:.0%} of each half window are missing or flat"
            )
        return Decoded(None, problem=f"too short: no unbroken part fills half of the window of {contract.samples}")
    spans = np.max([np.ptp(np.ascontiguousarray(stretch.values.T), axis=1) for stretch in stretches], axis=0)
    if not spans.max() < 1e15:
        return Decoded(None, problem=f"{OFF_SCALE}: values beyond 1e15")
    if contract.kind == "ecg":
        live = np.sort(spans[spans > FLAT * spans.max()])
        if len(live) < len(spans) / 2:
            return Decoded(None, problem=f"flat: {len(spans) - len(live)} of {len(spans)} leads are constant")
        span, (low, high) = live[len(live) // 2], PLAUSIBLE_ECG_SPAN
        if contract.units[0] == "mV" and not low <= span <= high:
            slip = "small" if span < low else "large"
            return Decoded(None, problem=f"{OFF_SCALE}: {span:.3g} mV. Is the gain 1,000 times too {slip}?")
    content = hashlib.sha256()
    for _, signal, _ in runs:  # before any cut, so that the window's length does not matter
        content.update(signal.data)
    fingerprint, level = content.hexdigest()[:32] if spans.any() else "", sorted(spans.tolist())[len(spans) // 2]
    return Decoded(Recording(stretches), fingerprint, sketch=sketch(runs[0][1]), level=level)
