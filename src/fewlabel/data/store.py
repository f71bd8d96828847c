"""Recordings decoded to a contract: once, in parallel, into memory-mapped files."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewlabel.core.errors import UnusableFile, unusable_as
from fewlabel.core.files import atomic
from fewlabel.core.seeds import digest
from fewlabel.data.cache import new_shard, open_shard, recall, remember, trim
from fewlabel.data.catalogue import Listing
from fewlabel.data.conform import Decoded, conformed
from fewlabel.data.contract import Contract
from fewlabel.data.picture import Picture
from fewlabel.data.recording import Recording, Stretch
from fewlabel.data.tiling import conformed_image, picture_of
from fewlabel.data.tissue import own_mask
from fewlabel.data.workers import dismiss, in_chunks
from fewlabel.readers.formats.recent import stamp_of

VERSION = 8  # raise it when decoding changes


def decode(listings: Sequence[Listing], contract: Contract) -> list[list[Decoded]]:
    """The recordings of each file, which must have a header. Data that are only in memory stay there."""
    # --rate, --unit and --channel-map reach decoding through the header.
    terms = cache(partial(digest, VERSION, contract.model_dump_json()))
    keys = [terms(it.source.version, it.header, _outline(it)) + it.content for it in listings]
    files = {key: listing for key, listing in zip(keys, listings, strict=True) if listing.content}
    entries = recall(files) if files else {}
    shard = cache(open_shard)
    missing = [
        (key, listing)
        for key, listing in files.items()
        if key not in entries or len(shard(entries[key]["shard"])) < entries[key]["end"]
    ]
    for written in in_chunks(partial(_write_shard, contract), missing, "Decoding"):
        entries |= written
        remember({key: entry for key, entry in written.items() if "problem" not in entry})
    if missing:
        dismiss()
        trim(keep={it["shard"] for it in entries.values() if "shard" in it})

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
            arrays = [Stretch(onset, np.ndarray(shape, dtype, stored, start)) for onset, start, dtype, shape in places]
            if contract.is_image:
                decoded.append(Decoded(picture_of(listing, contract, arrays[0][1], facts[-1]), *facts))
            else:
                decoded.append(Decoded(Recording(tuple(arrays)) if arrays else None, *facts))
        return decoded

    return [recordings(key, listing) for key, listing in zip(keys, listings, strict=True)]


def _outline(listing: Listing) -> Hashable:
    """A user's outline of a slide's tissue, on which its decoding depends too."""
    outline = listing.header and listing.header.slide and own_mask(listing.image[0].path)
    return stamp_of(outline) if outline else None


def _arrays(item: Recording | Picture | None) -> Sequence[tuple[int, NDArray[Any]]]:
    """What is kept of an item, each with its onset."""
    if isinstance(item, Picture):
        return [(0, item.places if item.pixels is None else item.pixels)]
    return item.stretches if item else ()


def _write_shard(contract: Contract, jobs: Sequence[tuple[str, Listing]]) -> dict[str, dict[str, Any]]:
    path = new_shard()
    entries: dict[str, dict[str, Any]] = {}
    end = 0
    with atomic(path, private=True) as scratch, scratch.open("wb") as shard:
        for key, listing in jobs:
            records = []
            try:
                for recording, *facts in _records(listing, contract):
                    places = []
                    for onset, values in _arrays(recording):
                        places.append((onset, end, values.dtype.str, values.shape))
                        end += shard.write(np.ascontiguousarray(values).data)
                    records.append((places, *facts))
                entries[key] = {"shard": path.name, "end": end, "records": records}
            except UnusableFile as error:
                entries[key] = {"problem": str(error)}
    if not end:
        path.unlink()
    return entries


def _records(listing: Listing, contract: Contract) -> Iterator[Decoded]:
    header = listing.header
    assert header is not None
    with unusable_as():
        if contract.is_image:
            contract.step(header)
            yield conformed_image(listing, contract)
        else:
            index = contract.locate(header)
            yield from conformed(listing.source.read(index), [header.channels[it] for it in index], header, contract)
