"""What a model takes, and how a recording is brought to that form."""

from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Annotated, Any, Self

import numpy as np
from pydantic import Field, model_validator

from fewlabel.core.errors import UnusableFile, UserError, counted, some
from fewlabel.core.settings import Positive, Settings, Strict
from fewlabel.data.channels import LEADS, Kind, channel_key, eeg_among, is_eye_or_chin, is_marker, kind_of, lead_order
from fewlabel.data.scaling import image_terms, step_for
from fewlabel.readers.source import MOST_VALUES, RGB, UNCALIBRATED, Channel, Header
from fewlabel.readers.units import standard_unit

MOST_RATE = {"ecg": 100.0, "eeg": 128.0}
MOST_SECONDS = {"ecg": 10.0, "eeg": 30.0}
USUAL_MOST_SAMPLES = 4096
LEAST_SAMPLES, MOST_SAMPLES, MOST_CHANNELS = 9, 1_000_000, 1024
MOST_WINDOW_VALUES, MOST_UPSAMPLING = 20_000_000, 100
SHARED_BY = 0.8  # a channel is used if this share of the recordings has it
NO_UNIT, MIXED_UNITS = "no unit", "mixed units"


class Contract(Strict):
    """Windows of `samples` values at `rate` a second, with these channels in this order and in these units.

    A unit is empty, or the rate None, where the training data stated none. An image's windows are `samples` pixels
    square. Patches are resized to the short `side` if there is one; all else is read at `mpp` microns a pixel, from
    files no coarser than `coarsest`. Slides are tiled where they have tissue, unless `all_tiles`.
    With a `stain`, each image's tissue is brought to that mean optical density of red, green and blue.
    """

    kind: Kind
    channels: Annotated[tuple[str, ...], Field(min_length=1, max_length=MOST_CHANNELS)]
    units: tuple[str, ...]
    rate: Positive | None
    samples: Annotated[int, Field(ge=LEAST_SAMPLES, le=MOST_SAMPLES)]
    mpp: Positive | None = None
    coarsest: Positive | None = None
    side: Annotated[int, Field(ge=1, le=4096)] | None = None
    all_tiles: bool = False
    stain: tuple[Positive, Positive, Positive] | None = None

    @model_validator(mode="after")
    def _is_holdable(self) -> Self:
        if len(self.channels) * self.samples ** (1 + self.is_image) > MOST_WINDOW_VALUES:
            raise ValueError(f"a window may have at most {MOST_WINDOW_VALUES:,} values")
        return self

    @property
    def is_image(self) -> bool:
        return self.kind == "image"

    def of_beats(self, samples: int) -> Contract:
        """That of the median beats of these ECGs, whose level is already set."""
        return self.replaced(kind="beat", samples=samples)

    def step(self, header: Header) -> float:
        """How many of an image's pixels go to one of the model's. Raises `UnusableFile` if that is not known."""
        if not header.width:
            raise UnusableFile("wrong kind: it is a signal, and the model takes images")
        return step_for(header, self.samples, self.mpp, self.coarsest, self.side)

    def describe(self) -> str:
        if self.is_image:
            scale = f" at {self.mpp:.3g} microns per pixel" if self.mpp else ""
            resized = f"; patches are resized to {self.side} pixels on their short side" if self.side else ""
            stain = "; stain is normalised" * bool(self.stain)
            return f"Images, in windows of {self.samples} x {self.samples} pixels{scale}{resized}{stain}"
        units = ", ".join(
            dict.fromkeys({"": "no stated unit", UNCALIBRATED: "uncalibrated steps"}.get(it, it) for it in self.units)
        )
        window = (
            f"{round(self.samples / self.rate, 3):g} s at {self.rate:g} Hz" if self.rate else f"{self.samples} samples"
        )
        channels = f"{counted(len(self.channels), 'channel')} ({some(self.channels, 12)})"
        kind = self.kind.upper() if self.kind in ("ecg", "eeg") else self.kind.capitalize()
        return f"{kind}, {channels} in {units}; windows of {window}"

    def shared_with(self, other: Contract) -> Contract:
        """With only the channels that both have, at the lower rate, and in the shorter window."""
        if self.is_image != other.is_image:
            raise UserError("One cohort holds images and the other signals, so they cannot be compared.")
        if self.is_image:
            return max(self, other, key=lambda it: (bool(it.side), it.mpp or 0, -it.samples)).replaced(
                mpp=max(self.mpp or 0, other.mpp or 0) or None,
                coarsest=max(self.coarsest or 0, other.coarsest or 0) or None,
            )
        theirs = set(map(channel_key, other.channels))
        if not (kept := [at for at, name in enumerate(self.channels) if channel_key(name) in theirs]):
            raise UserError(
                f"The two share no channel: one has {some(self.channels)}, and the other {some(other.channels)}. "
                "Let one stand in for another with --channel-map."
            )
        names, units = ([values[at] for at in kept] for values in (self.channels, self.units))
        rate, samples = self.rate or other.rate, min(self.samples, other.samples)
        if self.rate and other.rate:
            rate = min(self.rate, other.rate)
            samples = round(rate * min(self.samples / self.rate, other.samples / other.rate))
        return self.replaced(kind=kind_of(names, units), channels=names, units=units, rate=rate, samples=samples)

    def fastest_in(self, header: Header) -> float:
        """The highest rate among its channels in a file that has them, or 0."""
        return max(header.channels[it].rate or 0 for it in _positions(self.channels, header.channels))

    def locate(self, header: Header) -> list[int]:
        """Where the contract's channels are in a file. Raises `UnusableFile` if the file cannot meet the contract."""
        if header.width:
            raise UnusableFile("wrong kind: it is an image, and the model takes signals")
        index = _positions_in_units(self.channels, self.units, header.channels)
        if self.rate and not header.rate and header.samples != self.samples:
            raise UnusableFile(f"no sampling rate: the model takes {self.rate:g} Hz. State the file's with --rate")
        if (samples := _samples_at(self.rate, header)) < self.samples / 2:
            raise UnusableFile(f"too short: {samples} samples, under half of the window of {self.samples}")
        if self.rate and self.rate > MOST_UPSAMPLING * (rate := self.fastest_in(header) or self.rate):
            raise UnusableFile(f"too slow: it claims {rate:g} Hz, and the model takes {self.rate:g}")
        if (values := samples * len(index) * (header.records or 1)) > MOST_VALUES:
            raise UnusableFile(f"too large: it would give {values:,} values, and the limit is {MOST_VALUES:,}")
        return index


def infer_contract(headers: Sequence[Header], settings: Settings, spans: Sequence[float] = ()) -> Contract:
    """The contract that suits most of these recordings, or the labelled `spans` of them (in seconds).

    There is a header for each record. Whatever `settings` fixes is kept.
    """
    if 2 * len(images := [it for it in headers if it.width]) > len(headers):
        if settings.channels or settings.rate or settings.window:
            raise UserError("--channels, --rate and --window are for signals. Images take --size and --mpp.")
        names = [channel.name for channel in RGB]
        return Contract(
            kind="image", channels=tuple(names), units=("",) * 3, rate=None, **image_terms(images, settings)
        )
    if settings.size or settings.mpp or settings.weights or settings.task == "mask":
        raise UserError("--size, --mpp, --weights and masks are for images. Signals take --window and --rate.")
    alike, layouts = Counter(headers), Counter[tuple[Channel, ...]]()
    for header, count in alike.items():
        layouts[header.channels] += count
    names = list(settings.channels or _useful(_shared_channels(layouts)))
    found: list[Counter[Channel]] = [Counter() for _ in names]
    for layout, count in layouts.items():
        try:
            for seen, position in zip(found, _positions(tuple(names), layout), strict=True):
                seen[layout[position]] += count
        except UnusableFile as error:
            problem = error
    if not found[0]:
        raise UserError(f"No recording has all the channels asked for ({problem}). Change --channels.")

    units = [_commonest(seen, lambda it: standard_unit(it.unit)[0])[0] for seen in found]
    names = [channel_key(name) if channel_key(name) in LEADS else name for name in names]
    kind = kind_of(names, units)
    # The fastest channel's usual rate: slower ones lose nothing by it.
    stated = (Counter({it: count for it, count in seen.items() if it.rate}) for seen in found)
    fastest = max((rate for seen in stated for rate in _commonest(seen, lambda it: it.rate)), default=None)
    rate = settings.rate or (fastest and min(fastest, MOST_RATE.get(kind, fastest)))
    if (settings.window or len(spans)) and not rate:
        seconds = "--window is" if settings.window else "Spans are"
        raise UserError(f"{seconds} in seconds, but the data state no sampling rate. Give it with --rate.")
    if settings.window and rate:
        samples = round(settings.window * rate)
    else:
        lengths = [round(span * (rate or 0)) for span in spans] or [
            it for header, count in alike.items() for it in [_samples_at(rate, header)] * count
        ]
        most = round(MOST_SECONDS[kind] * rate) if rate and kind in MOST_SECONDS else USUAL_MOST_SAMPLES
        samples = min(int(np.quantile(lengths, 0.1, method="higher")), most)  # nine items in ten fill a window
    values = {"kind": kind, "channels": names, "units": units, "rate": rate, "samples": samples}
    return Contract.checked(values, "The data, with --rate, --window and --channels, give an impossible window")


def _commonest(seen: Counter[Channel], fact: Callable[[Channel], Any]) -> list[Any]:
    """The values of `fact` that most recordings have, in the order that they were first seen."""
    counts: Counter[Any] = Counter()
    for channel, count in seen.items():
        counts[fact(channel)] += count
    return [value for value, count in counts.items() if count == max(counts.values())]


def _useful(channels: dict[str, Channel]) -> list[str]:
    """All but markers, which may spell out the label. Beside EEG, only eye and chin electrodes that keep up."""
    signals = {name: it.rate or 0 for name, it in channels.items() if not is_marker(name)}
    if eeg := eeg_among(list(signals)):
        least = max(map(signals.__getitem__, eeg)) / 4
        return [name for name, rate in signals.items() if (name in eeg or is_eye_or_chin(name)) and rate >= least]
    return list(signals or channels)


def _names(channels: Sequence[Channel]) -> list[str]:
    """Nameless channels go by their position."""
    return [channel.name or f"#{number}" for number, channel in enumerate(channels, start=1)]


def _shared_channels(layouts: Counter[tuple[Channel, ...]]) -> dict[str, Channel]:
    counts: Counter[str] = Counter()
    spelling: dict[str, tuple[str, Channel]] = {}
    for layout, count in layouts.most_common():
        for key, named in {channel_key(it[0]): it for it in zip(_names(layout), layout, strict=True)}.items():
            counts[key] += count
            spelling.setdefault(key, named)
    shared = [spelling[key] for key, count in counts.items() if count >= SHARED_BY * layouts.total()]
    if not shared:
        kinds = [f"{count} with {some(_names(layout))}" for layout, count in layouts.most_common(3)]
        raise UserError(
            f"The recordings share no channel: {'; '.join(kinds)}. "
            "Choose channels with --channels, rename them with --channel-map, or narrow the files with --include."
        )
    return dict(sorted(shared, key=lambda named: lead_order(named[0])))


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


@lru_cache(maxsize=256)
def _positions_in_units(wanted: tuple[str, ...], units: tuple[str, ...], channels: tuple[Channel, ...]) -> list[int]:
    index = _positions(wanted, channels)
    for name, unit, position in zip(wanted, units, index, strict=True):
        _require_unit(name, unit, channels[position].unit)
    return index


def _require_unit(name: str, wanted: str, stated: str) -> None:
    unit = standard_unit(stated)[0]
    if unit == wanted:
        return
    if UNCALIBRATED in (unit, wanted):
        has, lacks = ("the training data have", name) if unit == UNCALIBRATED else (f"{name} has", "the training data")
        raise UnusableFile(f"{UNCALIBRATED}: {has} a gain, and {lacks} none")
    if not unit:
        raise UnusableFile(f"{NO_UNIT}: {name} is needed in {wanted}, but states none. Give it with --unit")
    if not wanted:
        raise UnusableFile(f"{MIXED_UNITS}: {name} is in {stated}, but the training data state none. Give a --unit")
    raise UnusableFile(f"wrong unit: {name} is in {stated}, which does not convert to {wanted}")


def _samples_at(rate: float | None, header: Header) -> int:
    return round(header.samples * rate / own) if rate and (own := header.rate) else header.samples
