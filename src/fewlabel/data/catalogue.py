"""Each file's header and content hash, looked up by path, size and time where possible."""

import hashlib
import json
import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from fewlabel.core.errors import UnusableFile, unusable_as
from fewlabel.core.seeds import digest
from fewlabel.data.cache import recall, remember
from fewlabel.data.workers import in_chunks
from fewlabel.readers.source import Channel, Header, ImageFile, Source, require_plausible

VERSION = 3  # raise it when the form of an entry changes
BYTES_AT_ONCE = 2**20


class Listing(NamedTuple):
    """A file as far as its header tells. `header` is None if there is a `problem`."""

    source: Source
    header: Header | None
    content: str = ""  # a hash of the file and its companions; empty for data in memory
    problem: str = ""
    companions: Sequence[str] = ()  # here rather than in its header, which like files can then share

    @property
    def image(self) -> tuple[ImageFile, Header]:
        """Of a file that is known to be a readable image."""
        assert isinstance(self.source, ImageFile)
        assert self.header is not None
        return self.source, self.header


def catalogue(sources: Sequence[Source]) -> list[Listing]:
    """Most files share their header, so the index holds each once, and a file's entry has its key."""
    place = cache(partial(digest, "files", VERSION))
    paths = [str(source.path).rpartition(os.sep) for source in sources]
    keys = [place(source.version, folder) + name for source, (folder, _, name) in zip(sources, paths, strict=True)]
    known = recall(keys)
    known |= recall({it["header"] for it in known.values()})

    def is_fresh(entry: dict[str, Any] | None, folder: str, name: str) -> bool:
        return bool(entry and entry["header"] in known and entry["stamp"] == _stamp(folder, name, *entry["companions"]))

    stale = [
        (key, source)
        for key, source, (folder, _, name) in zip(keys, sources, paths, strict=True)
        if not is_fresh(known.get(key), folder, name)
    ]
    for entries in in_chunks(_describe, stale, "Reading headers"):
        known |= entries
        remember({key: entry for key, entry in entries.items() if "problem" not in entry})

    header = cache(lambda key: _header(known[key]["text"]))
    return [
        Listing(source, None, problem=it["problem"])
        if "problem" in it
        else Listing(source, header(it["header"]), it["content"], companions=it["companions"])
        for source, it in zip(sources, map(known.__getitem__, keys), strict=True)
    ]


def _header(text: str) -> Header:
    plain = Header(*json.loads(text))
    return plain._replace(
        channels=tuple(Channel(*it) for it in plain.channels),
        gaps=tuple((at, seconds) for at, seconds in plain.gaps),
        lengths=tuple(plain.lengths),
        companions=(),
    )


def _stamp(folder: str, *names: str) -> str:
    """Paths stay text here, since making a `Path` takes longer than looking at a file."""
    stamp = ""
    with suppress(OSError):
        for name in names:
            status = os.stat(f"{folder}{os.sep}{name}")  # noqa: PTH116
            stamp += f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} "
    return stamp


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
    """The index's entries for these files, and for their headers."""
    entries: dict[str, dict[str, Any]] = {}

    @cache
    def entered(header: Header) -> str:
        text = json.dumps(header)
        entries[key := digest("header", VERSION, text)] = {"text": text}
        return key

    for key, source in jobs:
        try:
            with unusable_as():
                require_plausible(header := source.describe())
                folder, _, name = str(source.path).rpartition(os.sep)
                entries[key] = {
                    "header": entered(header._replace(companions=())),
                    "companions": header.companions,
                    "stamp": _stamp(folder, name, *header.companions),
                    "content": digest(*(content_of(f"{folder}{os.sep}{it}") for it in (name, *header.companions))),
                }
        except UnusableFile as error:
            entries[key] = {"problem": str(error)}
    return entries
