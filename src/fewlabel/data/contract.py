"""What a model takes, and how a recording is brought to that form."""

from collections import Counter
from collections.abc import Sequence
from fractions import Fraction
from functools import lru_cache
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from fewlabel.core.errors import UnusableFile, UserError, some
from fewlabel.core.settings import Positive, Settings, Strict
from fewlabel.data.channels import LEADS, channel_key, is_ecg, lead_order, motion_sensors, standard_unit
from fewlabel.readers.source import Channel, Header

ECG_RATE, ECG_SECONDS = 100.0, 10.0
USUAL_MOST_SAMPLES = 4096
LEAST_SAMPLES, MOST_SAMPLES, MOST_CHANNELS = 9, 1_000_000, 1024
SHARED_BY = 0.8  # a channel is used if this share of the recordings has it


class Contract(Strict):
    """Windows of `samples` values at `rate` a second, with these channels in this order and in these units.

    A unit is empty, or the rate None, where the training data stated none.
    """

    kind: Literal["ecg", "motion", "signal"]
    channels: Annotated[tuple[str, ...], Field(min_length=1, max_length=MOST_CHANNELS)]
    units: tuple[str, ...]
    rate: Positive | None
    samples: Annotated[int, Field(ge=LEAST_SAMPLES, le=MOST_SAMPLES)]

    def describe(self) -> str:
        units = ", ".join(dict.fromkeys(unit or "no stated unit" for unit in self.units))
        window = f"{self.samples / self.rate:g} s at {self.rate:g} Hz" if self.rate else f"{self.samples} samples"
        channels = f"{len(self.channels)} channel{'s' * (len(self.channels) > 1)} ({some(self.channels, 12)})"
        kind = "ECG" if self.kind == "ecg" else self.kind.capitalize()
        return f"{kind}, {channels} in {units}; windows of {window}"

    def locate(self, header: Header) -> list[int]:
        """Where the contract's channels are in a file. Raises `UnusableFile` if the file cannot meet the contract."""
        index = _positions(self.channels, header.channels)
        for name, unit, position in zip(self.channels, self.units, index, strict=True):
            _require_unit(name, unit, header.channels[position].unit)
        if self.rate and not header.rate and header.samples != self.samples:
            raise UnusableFile(f"no sampling rate: the model takes {self.rate:g} Hz. State the file's with --rate")
        if (samples := _samples_at(self.rate, header)) < self.samples / 2:
            raise UnusableFile(f"too short: {samples} samples, under half of the window of {self.samples}")
        return index

    def conform(self, values: Sequence[NDArray[Any]], channels: Sequence[Channel]) -> NDArray[np.float32]:
        """Bring each channel's (records, time) values to the contract's unit and rate: (records, time, channels)."""
        conformed: dict[int, NDArray[np.float64]] = {}
        for rate in {channel.rate for channel in channels}:
            group = [index for index, channel in enumerate(channels) if channel.rate == rate]
            block = np.array([values[index] for index in group], dtype=np.float64)
            block *= np.array([standard_unit(channels[index].unit)[1] for index in group])[:, None, None]
            _bridge_gaps(block)
            conformed |= dict(zip(group, _resample(block, rate, self.rate), strict=True))
        length = min(channel.shape[-1] for channel in conformed.values())
        return np.stack([conformed[index][:, :length] for index in range(len(channels))], axis=-1, dtype=np.float32)


def infer_contract(headers: Sequence[Header], settings: Settings) -> Contract:
    """The contract that suits most of these recordings, with whatever `settings` fixes."""
    layouts = Counter(header.channels for header in headers)
    names = list(settings.channels or _shared_channels(layouts))
    found: list[Counter[Channel]] = [Counter() for _ in names]
    for layout, count in layouts.items():
        try:
            for seen, position in zip(found, _positions(tuple(names), layout), strict=True):
                seen[layout[position]] += count
        except UnusableFile as error:
            problem = error
    if not found[0]:
        raise UserError(f"No recording has all the channels asked for ({problem}). Change --channels.")

    units = [
        Counter(standard_unit(channel.unit)[0] for channel in seen.elements()).most_common(1)[0][0] for seen in found
    ]
    names = [channel_key(name) if channel_key(name) in LEADS else name for name in names]
    ecg = is_ecg(names, units)

    rate = settings.rate
    rates = Counter(channel.rate for seen in found for channel in seen.elements() if channel.rate)
    if rate is None and rates:
        rate = max(rates, key=lambda value: (rates[value], value))
        rate = min(rate, ECG_RATE) if ecg else rate
    if settings.window and not rate:
        raise UserError("--window is in seconds, but the data state no sampling rate. Give it with --rate.")
    if settings.window and rate:
        samples = round(settings.window * rate)
    else:
        # Nine recordings in ten fill a window.
        samples = int(np.quantile([_samples_at(rate, header) for header in headers], 0.1, method="higher"))
        samples = min(samples, round(ECG_SECONDS * rate) if ecg and rate else USUAL_MOST_SAMPLES)
    kind = "ecg" if ecg else "motion" if motion_sensors(names, units) else "signal"
    values = {"kind": kind, "channels": names, "units": units, "rate": rate, "samples": samples}
    return Contract.checked(values, "The data, with --rate, --window and --channels, give an impossible window")


def _names(channels: Sequence[Channel]) -> list[str]:
    """Nameless channels go by their position."""
    return [channel.name or f"#{number}" for number, channel in enumerate(channels, start=1)]


def _shared_channels(layouts: Counter[tuple[Channel, ...]]) -> list[str]:
    counts: Counter[str] = Counter()
    spelling: dict[str, str] = {}
    for layout, count in layouts.most_common():
        for key, name in {channel_key(name): name for name in _names(layout)}.items():
            counts[key] += count
            spelling.setdefault(key, name)
    shared = [spelling[key] for key, count in counts.items() if count >= SHARED_BY * layouts.total()]
    if not shared:
        kinds = [f"{count} with {some(_names(layout))}" for layout, count in layouts.most_common(3)]
        raise UserError(
            f"The recordings share no channel: {'; '.join(kinds)}. "
            "Choose channels with --channels, rename them with --channel-map, or narrow the files with --include."
        )
    return sorted(shared, key=lead_order)


@lru_cache(maxsize=256)
def _positions(wanted: tuple[str, ...], channels: tuple[Channel, ...]) -> list[int]:
    names = _names(channels)
    keys = [channel_key(name) for name in names]
    for name in wanted:
        count = keys.count(channel_key(name))
        if count != 1:
            cause = "ambiguous channel" if count else "missing channel"
            fix = "" if count else ". If one of those is it, say so with --channel-map"
            raise UnusableFile(f"{cause}: {name} is needed once, and the file has {some(names, 20)}{fix}")
    return [keys.index(channel_key(name)) for name in wanted]


def _require_unit(name: str, wanted: str, stated: str) -> None:
    unit = standard_unit(stated)[0]
    if unit == wanted:
        return
    if not unit:
        raise UnusableFile(f"no unit: {name} is needed in {wanted}, but states no unit or gain. Give it with --unit")
    if not wanted:
        raise UnusableFile(f"mixed units: {name} is in {stated}, but the training data state none. Give fit a --unit")
    raise UnusableFile(f"wrong unit: {name} is in {stated}, which does not convert to {wanted}")


def _samples_at(rate: float | None, header: Header) -> int:
    return round(header.samples * rate / header.rate) if rate and header.rate else header.samples


def _bridge_gaps(block: NDArray[np.float64]) -> None:
    """Replace missing samples by straight lines, in place, so that no filter spreads them."""
    known = np.isfinite(block)
    time = np.arange(block.shape[-1])
    for index in zip(*np.nonzero(~known.all(-1)), strict=True):
        good = known[index]
        block[index] = np.interp(time, time[good], block[index][good]) if good.any() else 0


def _resample(block: NDArray[np.float64], rate: float | None, wanted: float | None) -> NDArray[np.float64]:
    if not rate or not wanted or rate == wanted:
        return block
    from scipy.signal import resample_poly

    ratio = Fraction(wanted / rate).limit_denominator(10_000)
    # Without its offset, since the filter's slight ripple would turn a large one into a tone.
    level = block.mean(-1, keepdims=True)
    return resample_poly(block - level, ratio.numerator, ratio.denominator, axis=-1, padtype="line") + level
