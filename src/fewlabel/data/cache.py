"""The folder where decoded recordings are kept, its index, and its limit."""

import json
import os
import re
import sqlite3
import time
import uuid
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import platformdirs
from numpy.typing import NDArray

from fewlabel.core.errors import PassingError, UserError
from fewlabel.core.files import SCRATCH

LOCK_SECONDS = 120
USUAL_GB = 50
IN_USE_SECONDS = 3600  # another job may be about to open, or still be writing, a file that was touched so lately
INDEX, INDEX_KIB = "index.sqlite", 32_000  # and how much of it may be held in memory
SHARD = re.compile(r"[0-9a-f]{32}\.bin")


class Cache(NamedTuple):
    """`size` and `limit` are in bytes."""

    folder: Path
    size: int
    limit: float


def cache_folder() -> Path:
    folder = Path(os.environ.get("FEWLABEL_CACHE") or platformdirs.user_cache_dir("fewlabel")).absolute()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds patients' signals
    return folder


def state() -> Cache:
    return Cache(cache_folder(), sum(it.st_size for it in _files().values()), _limit())


def _limit() -> float:
    with suppress(ValueError):
        if (gigabytes := float(os.environ.get("FEWLABEL_CACHE_GB") or USUAL_GB)) >= 0:
            return gigabytes * 1e9
    raise UserError("FEWLABEL_CACHE_GB must be a number of gigabytes, such as 200 or 0.5.")


def new_shard() -> Path:
    return cache_folder() / f"{uuid.uuid4().hex}.bin"


def open_shard(name: str) -> NDArray[np.uint8]:
    """A lost or cut shard comes back empty or short, so that its recordings are decoded again."""
    with suppress(FileNotFoundError, ValueError):  # an empty file cannot be mapped
        os.utime(path := cache_folder() / name)
        return np.asarray(np.memmap(path, np.uint8, "r"))
    return np.zeros(0, np.uint8)


def trim(keep: Collection[str]) -> None:
    """Delete what killed jobs left, and the shards used longest ago until the rest are within the limit."""
    folder, files, limit = cache_folder(), _files(), _limit()
    size = sum(it.st_size for it in files.values())
    idle = {name: it for name, it in files.items() if time.time() - it.st_mtime > IN_USE_SECONDS}
    dropped = []
    for name in sorted(idle.keys() - keep, key=lambda name: (not SCRATCH.fullmatch(name), idle[name].st_mtime)):
        if size > limit or SCRATCH.fullmatch(name):
            with suppress(OSError):  # on Windows, one that is mapped
                (folder / name).unlink()
                size -= idle[name].st_size
                dropped.append(name)
    if dropped:
        with _index() as index:
            query = "DELETE FROM entries WHERE json_extract(value, '$.shard') IN (SELECT value FROM json_each(?))"
            index.execute(query, [json.dumps(dropped)])


def clear() -> None:
    for name in (*_files(), INDEX):
        (cache_folder() / name).unlink(missing_ok=True)


def _files() -> dict[str, os.stat_result]:
    """Ours alone, since the user may keep other things in the folder."""
    found = {}
    for path in cache_folder().iterdir():
        if SHARD.fullmatch(path.name) or SCRATCH.fullmatch(path.name):
            with suppress(FileNotFoundError):
                found[path.name] = path.stat()
    return found


@contextmanager
def _index() -> Iterator[sqlite3.Connection]:
    path = cache_folder() / INDEX
    try:
        with suppress(FileExistsError):
            path.touch(0o600, exist_ok=False)
        with closing(sqlite3.connect(path, timeout=LOCK_SECONDS)) as index, index:
            index.execute("CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value TEXT)")
            index.execute(f"PRAGMA cache_size = -{INDEX_KIB}")
            yield index
    except sqlite3.Error as error:
        raise PassingError(
            f"The cache in {path.parent} cannot be used ({error}). Run `fewlabel cache --clear` or set FEWLABEL_CACHE, "
            "then repeat the command."
        ) from None


def recall(keys: Iterable[str]) -> dict[str, Any]:
    """The entries that the index has for these keys."""
    query = "SELECT entries.key, entries.value FROM json_each(?) AS wanted JOIN entries ON entries.key = wanted.value"
    with _index() as index:
        rows = index.execute(query, [json.dumps(list(keys))]).fetchall()
    return dict(zip((key for key, _ in rows), json.loads(f"[{','.join(value for _, value in rows)}]"), strict=True))


def remember(entries: Mapping[str, Any]) -> None:
    with _index() as index:
        rows = [(key, json.dumps(value)) for key, value in entries.items()]
        index.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?)", rows)
