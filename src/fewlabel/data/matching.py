"""Which file each row of a sheet means."""

import difflib
import unicodedata
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from fewlabel.core.errors import UserError, some

# A sheet may name a record by any of its files.
EXTENSIONS = {"hea", "dat", "mat", "npz"}


def _normal(name: str) -> str:
    """Forward slashes, no extension, and accents stored one way."""
    path = "/".join(part for part in name.replace("\\", "/").split("/") if part not in ("", "."))
    stem, dot, extension = unicodedata.normalize("NFC", path).rpartition(".")
    return stem if dot and extension.lower() in EXTENSIONS else stem + dot + extension


class FileMatcher:
    """Finds files, given by their paths under the data folder, from a path or any unique ending of one."""

    def __init__(self, files: Mapping[str, Path | None]) -> None:
        self.names = list(files)
        self.exact = {_normal(name): index for index, name in enumerate(files)}
        self.by_base_name = defaultdict(list)
        for index, (name, path) in enumerate(files.items()):
            whole = "/" + _normal(str(path or name)).casefold()
            self.by_base_name[whole.rpartition("/")[2]].append((whole, index))

    def candidates(self, name: str) -> list[int]:
        """The positions of the files that `name` fits. Letter case matters only where it tells files apart."""
        path = _normal(name)
        if path in self.exact:
            return [self.exact[path]]
        ending = "/" + path.casefold()
        return [
            index for whole, index in self.by_base_name.get(ending.rpartition("/")[2], []) if whole.endswith(ending)
        ]

    def find(self, name: str) -> int | None:
        found = self.candidates(name)
        if len(found) > 1:
            raise UserError(f"{name!r} could be any of {some(self.names[index] for index in found)}. Give its path.")
        return found[0] if found else None

    def nearest(self, name: str) -> str | None:
        """A file that `name` may be a slip for."""
        base = _normal(name).casefold().rpartition("/")[2]
        padded = [other for other in self.by_base_name if other.lstrip("0") == base.lstrip("0")]
        close = padded or difflib.get_close_matches(base, list(self.by_base_name)[:5000], 1)
        return self.names[self.by_base_name[close[0]][0][1]] if close else None
