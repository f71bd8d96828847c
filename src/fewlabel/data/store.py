"""Recordings decoded to a contract: once, in parallel, into memory-mapped files."""

import hashlib
import math
import uuid
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewlabel.core.errors import UnusableFile
from fewlabel.core.files import atomic
from fewlabel.core.seeds import digest
from fewlabel.data.cache import cache_folder, recall, remember
from fewlabel.data.catalogue import Listing, unreadable
from fewlabel.data.contract import Contract
from fewlabel.data.workers import in_chunks

VERSION = 1  # raise it when decoding changes
VALUES_AT_ONCE = 4_000_000
VALUES_PER_SMALL_FILE = 20_000
MOST_MISSING = 0.2
FLAT = 1e-6  # of the largest lead's span
# The span of a typical lead in mV. Real ECGs lie far inside; a slip of 1,000 in the unit lands outside.
PLAUSIBLE_ECG_SPAN = 0.02, 100.0


class Decoded(NamedTuple):
    """One recording. `signal` has shape (time, channels), and is None if there is a `problem`."""

    signal: NDArray[np.float32] | None
    fingerprint: str = ""  # equal for equal signals; empty for a constant one, which identifies nobody
    problem: str = ""


def decode(listings: Sequence[Listing], contract: Contract) -> list[list[Decoded]]:
    """The recordings of each file, which must have a header. Data that are only in memory stay there."""
    terms = digest(VERSION, contract.model_dump_json())
    header_digest = cache(digest)  # --rate, --unit and --channel-map reach decoding through the channels
    keys = [
        digest(terms, item.source.version, item.content, item.header and header_digest(item.header.channels))
        for item in listings
    ]
    files = {key: listing for key, listing in zip(keys, listings, strict=True) if listing.content}
    entries = recall(files) if files else {}
    shard = cache(_open_shard)
    missing = [
        (key, listing)
        for key, listing in files.items()
        if key not in entries or len(shard(entries[key]["shard"])) < entries[key]["end"]
    ]
    values = sum(item.header.samples * len(contract.channels) for _, item in missing if item.header)
    for written in in_chunks(partial(_write_shard, contract), missing, "Decoding", values / VALUES_PER_SMALL_FILE):
        entries |= written
        remember({key: entry for key, entry in written.items() if "problem" not in entry})

    def recordings(key: str, listing: Listing) -> list[Decoded]:
        assert listing.header is not None
        try:
            if not listing.content:
                return [record for block in _blocks(listing, contract) for record in block]
            if "problem" in (entry := entries[key]):
                raise UnusableFile(entry["problem"])
        except UnusableFile as error:
            return [Decoded(None, problem=str(error))] * (listing.header.records or 1)
        return [
            Decoded(None if problem else shard(entry["shard"])[start:end].reshape(-1, width), fingerprint, problem)
            for start, end, fingerprint, problem in entry["records"]
        ]

    width = len(contract.channels)
    return [recordings(key, listing) for key, listing in zip(keys, listings, strict=True)]


def read_problems(listings: Sequence[Listing]) -> list[str]:
    """For each file, why it cannot be read whole, or an empty text. No contract is needed, and nothing is kept."""
    return [problem for problems in in_chunks(_try_reading, listings, "Checking files") for problem in problems]


def _try_reading(listings: Sequence[Listing]) -> list[str]:
    problems = []
    for listing in listings:
        try:
            if listing.header:
                _read(listing, range(len(listing.header.channels)))
            problems.append(listing.problem)
        except UnusableFile as error:
            problems.append(str(error))
    return problems


def _read(listing: Listing, channels: Sequence[int]) -> Sequence[NDArray[Any]]:
    try:
        return listing.source.read(channels)
    except Exception as error:  # format libraries raise all kinds on damaged files
        raise UnusableFile(unreadable(error)) from error


def _open_shard(name: str) -> NDArray[np.float32]:
    """A lost or cut shard comes back empty or short, so that its recordings are decoded again."""
    path = cache_folder() / name
    count = path.stat().st_size // 4 if path.exists() else 0
    return np.asarray(np.memmap(path, np.float32, "r", shape=count)) if count else np.zeros(0, np.float32)


def _write_shard(contract: Contract, jobs: Sequence[tuple[str, Listing]]) -> dict[str, dict[str, Any]]:
    name = f"{uuid.uuid4().hex}.f32"
    entries: dict[str, dict[str, Any]] = {}
    end = 0
    with atomic(cache_folder() / name) as scratch, scratch.open("wb") as shard:
        for key, listing in jobs:
            records = []
            try:
                for signal, fingerprint, problem in (
                    record for block in _blocks(listing, contract) for record in block
                ):
                    start, end = end, end + (0 if signal is None else shard.write(signal.data) // 4)
                    records.append((start, end, fingerprint, problem))
                entries[key] = {"shard": name, "end": end, "records": records}
            except UnusableFile as error:
                entries[key] = {"problem": str(error)}
    if not end:
        (cache_folder() / name).unlink()
    return entries


def _blocks(listing: Listing, contract: Contract) -> Iterator[list[Decoded]]:
    """A file's recordings, a few million values at a time."""
    header = listing.header
    assert header is not None
    index = contract.locate(header)
    values = _read(listing, index)
    size = math.ceil(VALUES_AT_ONCE / (header.samples * len(index)))
    for start in range(0, len(values[0]), size):
        block = [channel[start : start + size] for channel in values]
        missing = 1 - np.min([np.isfinite(channel).mean(1) for channel in block], axis=0)
        signals = contract.conform(block, [header.channels[position] for position in index])
        spans = np.ptp(np.ascontiguousarray(signals.transpose(0, 2, 1)), axis=-1)
        yield [_checked(*record, contract) for record in zip(signals, missing, spans, strict=True)]


def _checked(signal: NDArray[np.float32], missing: float, spans: NDArray[np.float32], contract: Contract) -> Decoded:
    if missing > MOST_MISSING:
        return Decoded(
            None, problem=f"missing samples: {missing:.0%} of a channel, and the limit is {MOST_MISSING:.0%}"
        )
    if not spans.max() < 1e15:
        return Decoded(None, problem="implausible amplitude: values beyond 1e15")
    if contract.kind == "ecg":
        live = np.sort(spans[spans > FLAT * spans.max()])
        if len(live) < len(spans) / 2:
            return Decoded(None, problem=f"flat: {len(spans) - len(live)} of {len(spans)} leads are constant")
        span, (low, high) = live[len(live) // 2], PLAUSIBLE_ECG_SPAN
        if contract.units[0] == "mV" and not low <= span <= high:
            slip = "small" if span < low else "large"
            return Decoded(None, problem=f"implausible amplitude: {span:.3g} mV. Is the gain 1,000 times too {slip}?")
    return Decoded(signal, hashlib.sha256(signal.data).hexdigest()[:32] if spans.any() else "")
