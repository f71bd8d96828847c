"""Finding the data files under a folder."""

import os
import re
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import cache
from itertools import filterfalse
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from fewlabel.core.errors import UserError
from fewlabel.core.maps import OUTPUT_MARKER
from fewlabel.readers.family import recordings_among
from fewlabel.readers.formats import FORMATS, source_of, suffix_of
from fewlabel.readers.source import Source

RUN_MARKER = "run.json"


class Discovery(NamedTuple):
    sources: dict[str, Source]  # by path under `root`, with forward slashes
    others: list[str]  # every other file but the `sheets`, and each folder that fewlabel wrote
    root: Path  # the folder itself, or that of a single file


def discover(
    data: Path, include: Sequence[str] = (), exclude: Sequence[str] = (), sheets: Sequence[Path] = ()
) -> Discovery:
    """The recordings of one family of formats under `data`, narrowed by shell-style patterns on their paths or names.

    `sheets` are known not to be recordings: label sheets, and the masks that they name.
    """
    root, names = (data, _walk(data)) if data.is_dir() else (data.parent, _files_meant_by(data))
    names = list(filterfalse(_among(sheets, root), names))
    kept = [
        name
        for name in names
        if suffix_of(name) in FORMATS
        and (not include or _matches(name, include))
        and not (exclude and _matches(name, exclude))
    ]
    if data.is_dir() or len(kept) > 1:  # a file that is asked for by name is read, whatever it looks like
        kept = recordings_among(root, kept)
    if not kept:
        narrowed = " that --include and --exclude let through" if include or exclude else ""
        raise UserError(
            f"{data} holds no recordings{narrowed}. These formats are read: {', '.join(FORMATS)}. "
            "To see why a file is passed over, give it alone to `fewlabel inspect`."
        )
    if garbled := [name for name in kept if not name.isascii() and re.search("[\ud800-\udfff]", name)]:
        raise UserError(f"{root / garbled[0]!s} has a name that is not UTF-8, so no sheet could name it. Rename it.")
    folder = root.absolute()
    sources = {name: source_of(folder / name) for name in kept}
    return Discovery(sources, [name for name in names if name not in sources], root)


def _among(paths: Sequence[Path], root: Path) -> Callable[[str], bool]:
    """Whether a name under `root` leads to one of those files. There may be very many, so folders are resolved once."""
    real_folder = cache(os.path.realpath)

    def real(path: str) -> tuple[str, str]:
        folder, name = os.path.split(os.path.realpath(path) if os.path.islink(path) else path)  # noqa: PTH114
        return real_folder(folder), name

    known = {real(str(path)) for path in paths}
    base_names = {name for _, name in known} | {path.name for path in paths}
    return lambda name: name.rpartition("/")[2] in base_names and real(f"{root}/{name}") in known


def _files_meant_by(data: Path) -> list[str]:
    """The file itself, the header of a WFDB signal file, or the files that have this name before their suffix."""
    header = data.with_suffix(".hea")
    if data.is_file():
        is_part = suffix_of(data.name) not in FORMATS or suffix_of(data.name) == ".mat"
        return [data.name, header.name] if is_part and header.is_file() else [data.name]
    spellings = [data.with_name(data.name + case(suffix)) for suffix in FORMATS for case in (str.lower, str.upper)]
    # Keyed on the lower case, since some file systems answer to both.
    files = {path.name.lower(): path.name for path in reversed([*spellings, header]) if path.is_file()}
    if not files:
        raise UserError(f"{data} does not exist. Give a folder of recordings, or one file.")
    return sorted(files.values())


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
        elif prefix and (RUN_MARKER in files or OUTPUT_MARKER in files):
            folders.clear()
            names.append(prefix)
        else:
            visited.add(real)
            folders[:] = sorted(name for name in folders if not _is_clutter(name))
            names += [prefix + name for name in files if not name.startswith(".")]
    return sorted(names)
