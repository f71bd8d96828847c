"""The folder beside a table of predictions that holds a picture for each image."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path, PurePosixPath

from fewlabel.core.errors import UserError

OUTPUT_MARKER = ".fewlabel"  # so that the pictures are never taken for data


def require_ours(folder: Path) -> None:
    if folder.exists() and not (folder / OUTPUT_MARKER).exists() and (folder.is_file() or any(folder.iterdir())):
        raise UserError(f"{folder} exists, and is not an earlier output of this command. Give --out another name.")


@contextmanager
def replacing(folder: Path) -> Iterator[None]:
    """The block may overwrite the folder's files, unless someone has corrected or added one since the last."""
    require_ours(folder)
    marker = folder / OUTPUT_MARKER
    sealed = marker.stat().st_mtime_ns if marker.exists() else 0
    if changed := next((it for it in folder.rglob("*") if it.is_file() and it.stat().st_mtime_ns > sealed), None):
        raise UserError(f"{changed} was changed after it was written, and would be lost. Give --out another name.")
    try:
        yield
    finally:
        if marker.exists():
            marker.touch()


def picture_paths(folder: Path, files: Iterable[str]) -> list[Path]:
    """Claim the folder, and give a PNG in it for each file. No two are alike, even to a disk that ignores case."""
    require_ours(folder)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / OUTPUT_MARKER).touch()
    paths, taken = [], set()
    for file in files:
        parts = [it for it in PurePosixPath(file.replace("\\", "/").replace(":", "")).parts if it.strip("./")]
        *folders, name = parts
        stem = "/".join([*folders, name.rpartition(".")[0] or name])
        free = next(it for it in chain([stem], (f"{stem}-{copy}" for copy in count(2))) if it.casefold() not in taken)
        taken.add(free.casefold())
        paths.append(folder / f"{free}.png")
    return paths
