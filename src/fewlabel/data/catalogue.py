"""Each file's header and content hash, looked up by path, size and time where possible."""

import hashlib
import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from fewlabel.core.seeds import digest
from fewlabel.data.cache import recall, remember
from fewlabel.data.workers import in_chunks
from fewlabel.readers.source import Channel, Header, Source


class Listing(NamedTuple):
    """A file as far as its header tells. `header` is None if there is a `problem`."""

    source: Source
    header: Header | None
    content: str = ""  # a hash of the file and its companions; empty for data in memory
    problem: str = ""


def unreadable(error: Exception) -> str:
    """The problem of a file whose reader failed."""
    if isinstance(error, FileNotFoundError) and error.filename:
        return f"unreadable: {Path(error.filename).name} is missing"
    return f"unreadable: {' '.join(str(error).split())[:300] or type(error).__name__}"


def catalogue(sources: Sequence[Source]) -> list[Listing]:
    keys = [digest("header", source.version, source.path) for source in sources]
    known = recall(keys)
    stale = [
        (key, source)
        for key, source in zip(keys, sources, strict=True)
        if key not in known or known[key]["stamp"] != _stamp(source, Header(*known[key]["header"]).companions)
    ]
    for entries in in_chunks(_describe, stale, "Reading headers"):
        known |= entries
        remember({key: entry for key, entry in entries.items() if "problem" not in entry})

    layout = cache(lambda channels: tuple(Channel(*channel) for channel in channels))  # most files share theirs
    listings = []
    for key, source in zip(keys, sources, strict=True):
        entry = known[key]
        if "problem" in entry:
            listings.append(Listing(source, None, problem=entry["problem"]))
        else:
            plain = Header(*entry["header"])
            header = plain._replace(
                channels=layout(tuple(map(tuple, plain.channels))),
                companions=tuple(plain.companions),
                gaps=tuple((at, seconds) for at, seconds in plain.gaps),
                lengths=tuple(plain.lengths),
            )
            listings.append(Listing(source, header, entry["content"]))
    return listings


def _paths(source: Source, companions: Sequence[str]) -> list[Path]:
    assert source.path is not None
    return [source.path, *(source.path.parent / name for name in companions)]


def _stamp(source: Source, companions: Sequence[str]) -> list[int] | None:
    try:
        stats = map(os.stat, _paths(source, companions))
        return [number for stat in stats for number in (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)]
    except OSError:
        return None


def _describe(jobs: Sequence[tuple[str, Source]]) -> dict[str, dict[str, Any]]:
    entries: dict[str, dict[str, Any]] = {}
    for key, source in jobs:
        try:
            header = source.describe()
            stamp = _stamp(source, header.companions)
            hashes = []
            for path in _paths(source, header.companions):
                if path.exists() and not path.is_file():
                    raise ValueError(f"{path.name} is not a plain file")
                with path.open("rb") as file:
                    hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
            entries[key] = {"header": header, "stamp": stamp, "content": digest(*hashes)}
        except Exception as error:  # format libraries raise all kinds on damaged files
            entries[key] = {"problem": unreadable(error)}
    return entries
