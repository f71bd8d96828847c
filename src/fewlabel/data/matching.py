"""Which file each row of a sheet means."""

import difflib
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path

from fewlabel.core.errors import UserError, some
from fewlabel.readers.formats import FORMATS

WFDB_FILES = {".hea", ".dat", ".mat"}  # a sheet may name a record by any of its files
EXTENSIONS = {*FORMATS, *WFDB_FILES}
ODD_PATH = re.compile(r"\\|/(/|\.|$)|^\.")


def _normal(name: str) -> str:
    """Forward slashes, and accents stored one way."""
    if name.isascii() and not ODD_PATH.search(name):
        return name.removeprefix("/")
    path = "/".join(part for part in name.replace("\\", "/").split("/") if part not in ("", "."))
    return unicodedata.normalize("NFC", path)


def _split(name: str) -> tuple[str, str]:
    """The normal path without its extension, and that in lower case. It is empty unless it is a format's."""
    stem, dot, extension = _normal(name).rpartition(".")
    return (stem, dot + extension.lower()) if dot + extension.lower() in EXTENSIONS else (stem + dot + extension, "")


class FileMatcher:
    """Finds files, given by their paths under the data folder, from a path or any unique ending of one."""

    def __init__(self, files: Mapping[str, Path | None]) -> None:
        self.files, self.names = files, list(files)
        self.extensions = []
        self.exact = defaultdict(list)
        for index, name in enumerate(files):
            stem, extension = _split(name)
            self.extensions.append(WFDB_FILES if extension == ".hea" else {extension})
            self.exact[stem].append(index)

    @cached_property
    def by_base_name(self) -> dict[str, list[tuple[str, int]]]:
        """Each file's whole path and position. A sheet of exact paths never needs it."""
        found = defaultdict(list)
        for index, (name, path) in enumerate(self.files.items()):
            whole = "/" + _split(str(path or name))[0].casefold()
            found[whole.rpartition("/")[2]].append((whole, index))
        return found

    def candidates(self, name: str) -> list[int]:
        """The positions of the files that `name` fits. Letter case matters only where it tells files apart."""
        stem, extension = _split(name)
        # What looks like an extension may be part of the name, as in `a.edf` for `a.edf.npy`.
        return self._fitting(stem, extension) or (self._fitting(_normal(name), "") if extension else [])

    def _fitting(self, stem: str, extension: str) -> list[int]:
        if exact := self._of_format(self.exact.get(stem, ()), extension):
            return exact
        ending = "/" + stem.casefold()
        named = self.by_base_name.get(ending.rpartition("/")[2], [])
        return self._of_format([index for whole, index in named if whole.endswith(ending)], extension)

    def _of_format(self, found: Sequence[int], extension: str) -> list[int]:
        return [index for index in found if extension in self.extensions[index]] if extension else list(found)

    def find(self, name: str) -> int | None:
        found = self.candidates(name)
        if len(found) > 1:
            raise UserError(f"{name!r} could be any of {some(self.names[index] for index in found)}. Give its path.")
        return found[0] if found else None

    def nearest(self, name: str) -> str | None:
        """A file that `name` may be a slip for."""
        base = _split(name)[0].casefold().rpartition("/")[2]
        padded = [other for other in self.by_base_name if other.lstrip("0") == base.lstrip("0")]
        close = padded or difflib.get_close_matches(base, list(self.by_base_name)[:5000], 1)
        return self.names[self.by_base_name[close[0]][0][1]] if close else None
