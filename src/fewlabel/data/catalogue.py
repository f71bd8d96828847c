"""Each file's header and content hash, looked up by path, size and time where possible."""

import hashlib
import json
import os
import stat
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from fewlabel.core.errors import UnusableFile, unusable_as
from fewlabel.core.seeds import digest
from fewlabel.data.cache import recall, remember
from fewlabel.data.workers import in_chunks
from fewlabel.readers.source import Channel, Header, ImageFile, Source, require_plausible

VERSION = 2  # raise it when the form of an entry changes
BYTES_AT_ONCE = 2**20


class Listing(NamedTuple):
    """A file as far as its header tells. `header` is None if there is a `problem`."""

    source: Source
    header: Header | None
    content: str = ""  # a hash of the file and its companions; empty for data in memory
    problem: str = ""

    @property
    def image(self) -> tuple[ImageFile, Header]:
        """Of a file that is known to be a readable image."""
        assert isinstance(self.source, ImageFile)
        assert self.header is not None
        return self.source, self.header


def catalogue(sources: Sequence[Source]) -> list[Listing]:
    keys = [digest("header", VERSION, source.version, source.path) for source in sources]
    known = recall(keys)
    stale = [
        (key, source)
        for key, source in zip(keys, sources, strict=True)
        if key not in known or known[key]["stamp"] != _stamp(_paths(source, known[key]["companions"]))
    ]
    for entries in in_chunks(_describe, stale, "Reading headers"):
        known |= entries
        remember({key: entry for key, entry in entries.items() if "problem" not in entry})

    header = cache(_header)  # most files share theirs
    return [
        Listing(source, None, problem=it["problem"])
        if "problem" in it
        else Listing(source, header(it["header"])._replace(companions=tuple(it["companions"])), it["content"])
        for source, it in zip(sources, map(known.__getitem__, keys), strict=True)
    ]


def _header(text: str) -> Header:
    plain = Header(*json.loads(text))
    return plain._replace(
        channels=tuple(Channel(*it) for it in plain.channels),
        gaps=tuple((at, seconds) for at, seconds in plain.gaps),
        lengths=tuple(plain.lengths),
    )


def _paths(source: Source, companions: Sequence[str]) -> list[str]:
    """As text, since making a `Path` takes longer than looking at a file."""
    path = str(source.path)
    return [path, *(path[: path.rindex(os.sep) + 1] + name for name in companions)]


def _stamp(paths: Sequence[str]) -> list[int] | None:
    try:
        return [number for it in map(os.stat, paths) for number in (it.st_size, it.st_mtime_ns, it.st_ctime_ns)]
    except OSError:
        return None


def content_of(path: str) -> str:
    status = os.stat(path)  # noqa: PTH116
    if not stat.S_ISREG(status.st_mode):
        raise ValueError(f"{Path(path).name} is not a plain file")
    content = hashlib.sha256()
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        while block := file.read(min(status.st_size, BYTES_AT_ONCE)):
            content.update(block)
    return content.hexdigest()


def _describe(jobs: Sequence[tuple[str, Source]]) -> dict[str, dict[str, Any]]:
    entries: dict[str, dict[str, Any]] = {}
    as_text = cache(json.dumps)
    for key, source in jobs:
        try:
            with unusable_as():
                require_plausible(header := source.describe())
                paths = _paths(source, header.companions)
                entries[key] = {
                    "header": as_text(header._replace(companions=())),
                    "companions": header.companions,
                    "stamp": _stamp(paths),
                    "content": digest(*map(content_of, paths)),
                }
        except UnusableFile as error:
            entries[key] = {"problem": str(error)}
    return entries
