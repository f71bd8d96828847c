"""Finding the data files under a folder."""

import os
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from fewlabel.core.errors import UserError
from fewlabel.readers import FORMATS
from fewlabel.readers.source import Source

RUN_MARKER = "run.json"


class Discovery(NamedTuple):
    sources: dict[str, Source]  # by path under the folder, with forward slashes
    others: list[str]  # every other file, and each run folder


def discover(data: Path, include: Sequence[str] = (), exclude: Sequence[str] = ()) -> Discovery:
    """The files of the most common format under `data`, narrowed by shell-style patterns on their paths or names."""
    if data.is_dir():
        root, names = data, _walk(data)
    else:
        spellings = [data, *(data.with_name(data.name + suffix) for suffix in FORMATS), data.with_suffix(".hea")]
        files = [path for path in spellings if path.is_file()]
        if not files:
            raise UserError(f"{data} does not exist. Give a folder of recordings, or one file.")
        root, names = data.parent, [path.name for path in files]

    by_format = defaultdict(list)
    for name in names:
        suffix = name[name.rfind(".") :].lower()
        if suffix in FORMATS and (not include or _matches(name, include)) and not (exclude and _matches(name, exclude)):
            by_format[suffix].append(name)
    if not by_format:
        narrowed = " that --include and --exclude let through" if include or exclude else ""
        raise UserError(f"{data} holds no recordings{narrowed}. These formats are read: {', '.join(FORMATS)}.")
    suffix, kept = max(by_format.items(), key=lambda entry: len(entry[1]))
    sources = {name: FORMATS[suffix](root / name) for name in kept}
    return Discovery(sources, [name for name in names if name not in sources])


def _matches(name: str, patterns: Sequence[str]) -> bool:
    path = PurePosixPath(name)
    spellings = [name, str(path.with_suffix("")), path.name, path.stem, *map(str, path.parents[:-1])]
    return any(fnmatchcase(spelling, pattern.rstrip("/")) for pattern in patterns for spelling in spellings)


def _is_clutter(folder: str) -> bool:
    return folder.startswith((".", "__MACOSX"))


def _walk(root: Path) -> list[str]:
    names: list[str] = []
    visited = set()  # links may lead in a circle
    inside = root.resolve()
    for folder, folders, files in os.walk(root, followlinks=True):
        prefix = "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
        real = Path(folder).resolve()
        # A link to a folder that the walk reaches anyway would list its files twice, or under the wrong name.
        reached = real.is_relative_to(inside) and not any(map(_is_clutter, real.relative_to(inside).parts))
        if real in visited or (reached and real != inside / prefix):
            folders.clear()
        elif prefix and RUN_MARKER in files:
            folders.clear()
            names.append(prefix)
        else:
            visited.add(real)
            folders[:] = sorted(name for name in folders if not _is_clutter(name))
            names += [prefix + name for name in files if not name.startswith(".")]
    return sorted(names)
