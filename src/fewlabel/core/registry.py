"""Classes by name. A file of settings or a saved model can only choose among them, and never brings code."""

from collections.abc import Iterator, Mapping
from pkgutil import resolve_name

from fewlabel.core.errors import UserError


def taken(name: str) -> UserError:
    return UserError(f"{name} is the name of one of fewlabel's own. Give yours another.")


class Registry[Entry](Mapping[str, Entry]):
    """Ours are given as ``module:Class`` in `package`, and imported on use, so that listing them needs no torch."""

    def __init__(self, package: str, ours: Mapping[str, str]) -> None:
        self.package, self.ours = package, ours
        self.added: dict[str, Entry] = {}

    def add(self, name: str, entry: Entry) -> None:
        """A user's own. It replaces an earlier one of theirs, as when a notebook's cell runs again."""
        if name in self.ours:
            raise taken(name)
        self.added[name] = entry

    def __getitem__(self, name: str) -> Entry:
        return self.added[name] if name in self.added else resolve_name(f"{self.package}.{self.ours[name]}")

    def __contains__(self, name: object) -> bool:
        return name in self.ours or name in self.added

    def __iter__(self) -> Iterator[str]:
        return iter([*self.ours, *self.added])

    def __len__(self) -> int:
        return len(self.ours) + len(self.added)
