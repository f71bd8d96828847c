"""From a timestamp for each row to a sampling rate, with each sample at its true time."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewlabel.readers.source import require_holdable

EPOCH = 6e8, 4.2e9  # seconds since 1970, for the years 1989 to 2103
DAY = 86_400
CLOCK_TIME = r"(?:(?P<hours>\d{1,9}):)?(?P<minutes>\d{1,9}):(?P<seconds>\d\d(?:[.,]\d+|:\d{3})?)"
GAP_SECONDS, GAP_SAMPLES = 1.0, 10  # a dropout that lasts both is a gap; a shorter one is missing samples
DRIFT = 0.005  # how far a device's clock may be from its round nominal rate
MOST_RATE = 1e6
MOST_GAPS = 10_000
MOST_PADDING = 10  # the samples that a row may become on average, where time has no unit
MOST_SURPLUS = 0.05  # the share of the rows that may find their sample taken
IRREGULAR = "its timestamps are too irregular for one sampling rate. Resample it, or remove them and give --rate"


class Clock(NamedTuple):
    rate: float | None
    slots: NDArray[np.int64]  # the sample that each row becomes
    gaps: tuple[tuple[float, float], ...] = ()  # as in `Header`

    @property
    def samples(self) -> int:
        return int(self.slots.max()) + 1

    def place(self, values: NDArray[Any]) -> NDArray[Any]:
        """(..., rows) to (..., samples), with NaN where a sample was dropped."""
        if (np.diff(self.slots) == 1).all():
            return values
        placed = np.full((*values.shape[:-1], self.samples), np.nan)
        placed[..., self.slots] = values
        return placed


def is_epoch(value: float) -> bool:
    return EPOCH[0] < value < EPOCH[1]


def clock_of(stamps: NDArray[Any], unit: float | None) -> Clock:
    """`stamps` count in steps of `unit` seconds. Where that is None and they do not show it, the rate is None."""
    if not np.isfinite(stamps).all():
        raise ValueError("some of its timestamps are missing. Fill them in, or remove them all and give --rate")
    if len(back := np.flatnonzero(stamps[1:] < stamps[:-1])):
        raise ValueError(
            f"time runs backward at sample {back[0] + 2:,}. Sort the rows by time, or give each recording its own file"
        )
    ticks = (stamps - stamps[0]).astype(np.float64)  # in this order, since a float cannot hold epoch nanoseconds
    steps = np.diff(ticks)
    if not steps.any():
        return Clock(None, np.arange(len(ticks)))
    tick = float(np.median(steps[steps > 0]))
    holes = _holes(steps, tick)
    if not (unit := unit or _evident_unit(float(stamps[0]), tick)):
        # A gap is stated in seconds, so here every dropout becomes missing samples.
        advances = np.where(holes, np.rint(steps / steps[~holes].mean()), 1)
        if advances.sum() > MOST_PADDING * len(ticks):
            raise ValueError("its time column has long gaps and no unit. Head it like `time (ms)` or `time (s)`")
        return Clock(None, np.r_[0, advances.cumsum()].astype(np.int64))
    seconds = ticks * unit
    return _placed(seconds, holes, _rate(seconds, holes))


def seconds_of(texts: pd.Series) -> NDArray[np.float64]:
    """ISO dates or clock times, as seconds from the first."""
    import pyarrow as pa
    import pyarrow.compute as pc

    cells = pa.array(texts, pa.string())
    for zone in (None, "UTC"):
        try:
            nanoseconds = cells.cast(pa.timestamp("ns", zone)).cast(pa.int64()).to_numpy()
            return (nanoseconds - nanoseconds[0]) / 1e9
        except pa.ArrowInvalid:
            continue
    parts = pc.extract_regex(cells, f"(?P<before>.*?){CLOCK_TIME}(?P<after>.*)")
    if parts.null_count or not (any(mark in texts.iloc[0] for mark in ".,") or texts.iloc[0].count(":") > 1):
        raise ValueError("its times are not all ISO times, h:mm:ss or m:ss.fff. Write them in one of those ways")
    before, *digits, after = parts.flatten()
    hours, minutes, seconds = (
        pc.utf8_lpad(pc.replace_substring_regex(field, "[,:]", "."), 1, "0").cast(pa.float64()).to_numpy()
        for field in digits
    )
    seconds = 3600 * hours + 60 * minutes + seconds
    midnights = np.diff(seconds) < -DAY / 2
    # Day and month come in either order, so a date is trusted only to move on by one at midnight.
    dates = pc.binary_join_element_wise(before, after, "").dictionary_encode().indices.to_numpy()
    if (np.diff(dates) != 0)[~midnights].any():
        raise ValueError("its dates are ambiguous. Write times as ISO, like 2024-01-31 13:00:00.020")
    return seconds - seconds[0] + DAY * np.r_[0, midnights.cumsum()]


def _evident_unit(first: float, tick: float) -> float | None:
    """Steps of 20 from 0 could be seconds or milliseconds, so only an epoch or fractions settle the unit."""
    epochs = [unit for unit in (1, 1e-3, 1e-6, 1e-9) if is_epoch(first * unit) and tick * unit <= 60]
    return epochs[0] if epochs else 1 if tick < 1 else None


def _holes(steps: NDArray[np.float64], tick: float) -> NDArray[np.bool_]:
    """The steps that are longer than rounding and jitter explain. Jitter makes short steps too; dropouts do not."""
    usual = steps.mean(where=steps <= 2.5 * tick)
    jitter = usual - np.quantile(steps, 0.01)
    holes = steps > max(1.5 * tick, usual + max(0.5 * usual, 2 * jitter))
    if holes.sum() > max(10, len(steps) / 200) and steps[holes].sum() > steps[~holes].sum():  # sent in bursts
        raise ValueError(IRREGULAR)
    return holes


def _rate(seconds: NDArray[np.float64], holes: NDArray[np.bool_]) -> float:
    """The simplest rate that fits the stretches between holes, so that all files of one device get the same."""
    # Where rows share a stamp, only the first one after a tick was taken at that time.
    rows = np.flatnonzero((np.diff(seconds) > 0) & ~holes) + 1
    firsts = np.unique(np.searchsorted(rows, np.r_[0, np.flatnonzero(holes) + 1]))
    sizes = np.diff(firsts := firsts[firsts < len(rows)], append=len(rows))
    index, time = (it - (np.add.reduceat(it, firsts) / sizes).repeat(sizes) for it in (rows, seconds[rows]))
    if not index.any():
        raise ValueError("it has too few distinct timestamps to tell a rate. Remove them and give --rate")
    rate = float(index @ index / (index @ time))
    if rate > MOST_RATE:
        raise ValueError(f"its time column gives {rate:.3g} Hz. Give time in seconds, or head it like `time (ms)`")
    error = 4 * rate * float(np.std(time - index / rate) / np.sqrt(index @ index))
    return _simplest(rate, error)


def _simplest(rate: float, error: float) -> float:
    """The likeliest nominal rate behind a measured one, whose relative `error` is given."""
    # Each with how far off it may be. Wearables also use tenths of a power of two, such as 51.2.
    candidates = [
        (2.0 ** round(np.log2(rate)), DRIFT),
        (2.0 ** round(np.log2(rate * 10)) / 10, DRIFT),
        (float(f"{rate:.2g}"), DRIFT + error),
        (1 / max(round(1 / rate), 1), DRIFT),
        (1000 / max(round(1000 / rate), 1), DRIFT / 5),
        (float(f"{rate:.3g}"), DRIFT / 5 + error),
        *((float(f"{rate:.{digits}g}"), error) for digits in (4, 5)),
    ]
    return next((value for value, slack in candidates if abs(value / rate - 1) <= slack), float(f"{rate:.6g}"))


def _placed(seconds: NDArray[np.float64], holes: NDArray[np.bool_], rate: float) -> Clock:
    steps, after = np.diff(seconds), np.flatnonzero(holes) + 1
    lost = steps[holes] - steps.mean(where=(steps > 0) & ~holes)
    starts = after[lost >= max(GAP_SECONDS, GAP_SAMPLES / rate) - 0.5 / rate]
    if len(starts) > MOST_GAPS:
        raise ValueError(f"it has {len(starts):,} gaps, and the limit is {MOST_GAPS:,}. Divide it into several files")
    advance = np.ones(len(seconds), np.int64)
    advance[after] += np.rint(lost * rate).astype(np.int64)
    advance = advance.cumsum()
    slots = np.empty(len(seconds), np.int64)
    gaps, samples, skipped = [], 0, 0.0
    for start, end in pairwise([0, *starts, len(seconds)]):
        if (gap := round(float(seconds[start] - samples / rate - skipped), 6)) > 0:
            gaps.append((samples / rate, gap))
            skipped += gap
        slots[start:end] = samples + _without_drift(advance[start:end] - advance[start], seconds[start:end] * rate)
        samples = int(slots[start:end].max()) + 1
    if (np.diff(slots) < 1).mean() > MOST_SURPLUS:
        raise ValueError(IRREGULAR)
    require_holdable(samples)
    return Clock(rate, slots, tuple(gaps))


def _without_drift(slots: NDArray[np.int64], due: NDArray[np.float64]) -> NDArray[Any]:
    """Skip or repeat a slot wherever the rows have strayed by a sample from where their timestamps put them."""
    stamped = np.r_[False, due[1:] > due[:-1]]
    if not stamped.any() or np.ptp(drift := (due - slots)[stamped]) < 2:
        return slots
    drift = pd.Series(drift).rolling(101, center=True, min_periods=1).median().to_numpy()
    return np.maximum(slots + np.trunc(np.interp(np.arange(len(slots)), np.flatnonzero(stamped), drift - drift[0])), 0)
