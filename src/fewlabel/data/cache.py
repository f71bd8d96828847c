"""The folder where decoded recordings are kept, and its index."""

import json
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import platformdirs

from fewlabel.core.errors import UserError

LOCK_SECONDS = 120


def cache_folder() -> Path:
    folder = Path(os.environ.get("FEWLABEL_CACHE") or platformdirs.user_cache_dir("fewlabel")).absolute()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)  # it holds patients' signals
    return folder


@contextmanager
def _index() -> Iterator[sqlite3.Connection]:
    folder = cache_folder()
    try:
        with closing(sqlite3.connect(folder / "index.sqlite", timeout=LOCK_SECONDS)) as index, index:
            index.execute("CREATE TABLE IF NOT EXISTS entries (key TEXT PRIMARY KEY, value TEXT)")
            yield index
    except sqlite3.Error as error:
        raise UserError(f"The cache in {folder} cannot be used ({error}). Delete it, or set FEWLABEL_CACHE.") from None


def recall(keys: Iterable[str]) -> dict[str, Any]:
    """The entries that the index has for these keys."""
    query = "SELECT key, value FROM entries WHERE key IN (SELECT value FROM json_each(?))"
    with _index() as index:
        rows = index.execute(query, [json.dumps(list(keys))]).fetchall()
    return dict(zip((key for key, _ in rows), json.loads(f"[{','.join(value for _, value in rows)}]"), strict=True))


def remember(entries: Mapping[str, Any]) -> None:
    with _index() as index:
        rows = [(key, json.dumps(value)) for key, value in entries.items()]
        index.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?)", rows)
