"""Recordings decoded to a contract: once, in parallel, into memory-mapped files."""

import uuid
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewlabel.core.errors import UnusableFile
from fewlabel.core.files import atomic
from fewlabel.core.seeds import digest
from fewlabel.data.cache import cache_folder, recall, remember
from fewlabel.data.catalogue import Listing, unreadable
from fewlabel.data.conform import Decoded, conformed
from fewlabel.data.contract import Contract
from fewlabel.data.recording import Recording, Stretch
from fewlabel.data.workers import in_chunks

VERSION = 4  # raise it when decoding changes
VALUES_PER_SMALL_FILE = 20_000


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
                return list(_records(listing, contract))
            if "problem" in (entry := entries[key]):
                raise UnusableFile(entry["problem"])
        except UnusableFile as error:
            return [Decoded(None, problem=str(error))] * (listing.header.records or 1)
        stored, decoded = shard(entry["shard"]), []
        for places, *facts in entry["records"]:
            stretches = tuple(Stretch(onset, stored[start:end].reshape(-1, width)) for onset, start, end in places)
            decoded.append(Decoded(Recording(stretches) if stretches else None, *facts))
        return decoded

    width = len(contract.channels)
    return [recordings(key, listing) for key, listing in zip(keys, listings, strict=True)]


def read_problems(listings: Sequence[Listing]) -> list[str]:
    """For each file, why it cannot be read whole, or an empty text. No contract is needed, and nothing is kept."""
    return [problem for problems in in_chunks(_try_reading, listings, "Checking files") for problem in problems]


def _try_reading(listings: Sequence[Listing]) -> list[str]:
    problems = []
    for listing in listings:
        try:
            if listing.header and listing.header.channels:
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
                for recording, *facts in _records(listing, contract):
                    places = []
                    for onset, values in recording.stretches if recording else ():
                        start, end = end, end + shard.write(values.data) // 4
                        places.append((onset, start, end))
                    records.append((places, *facts))
                entries[key] = {"shard": name, "end": end, "records": records}
            except UnusableFile as error:
                entries[key] = {"problem": str(error)}
    if not end:
        (cache_folder() / name).unlink()
    return entries


def _records(listing: Listing, contract: Contract) -> Iterator[Decoded]:
    header = listing.header
    assert header is not None
    index = contract.locate(header)
    return conformed(_read(listing, index), [header.channels[position] for position in index], header, contract)
