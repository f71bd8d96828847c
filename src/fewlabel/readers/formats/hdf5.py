"""HDF5 files. No link, virtual dataset or external storage leads out of the file."""

import math
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from fewlabel.readers.formats import tracings
from fewlabel.readers.formats.arrays import Stored
from fewlabel.readers.formats.variables import ArrayFile, Variables, held
from fewlabel.readers.source import Header

MOST_OBJECTS = 10_000


class Hdf5File(ArrayFile):
    def variables(self) -> Variables:
        variables = {}
        with opened(self.path) as file:
            for name, node in nodes(file).items():
                if hasattr(node, "dtype"):
                    for field in node.dtype.names or [None]:
                        dtype = node.dtype[field] if field else node.dtype
                        load = partial(self._load, name, field)
                        variables[f"{name}/{field}" if field else name] = Stored(node.shape, dtype, load)
                for key in node.attrs:
                    with suppress(OSError, TypeError):  # a type that NumPy lacks
                        variables[f"{name}/{key}".lstrip("/")] = held(node.attrs[key])
        return variables

    def describe(self) -> Header:
        with opened(self.path) as file:
            return super().describe() if (found := _tracings(file)) is None else tracings.describe(found)

    def read(self, channels: Sequence[int]) -> Sequence[NDArray[Any]]:
        with opened(self.path) as file:
            return super().read(channels) if (found := _tracings(file)) is None else tracings.read(found, channels)

    def _load(self, name: str, field: str | None) -> NDArray[Any]:
        with opened(self.path) as file:
            if (node := file[name]).size and not _is_written(node):
                raise ValueError(f"parts of {name} were never written, and would read as zeros. Write it again")
            return node[field or ...]


def _is_written(dataset: Any) -> bool:
    if not dataset.chunks:
        return dataset.id.get_storage_size() > 0
    grid = (math.ceil(length / each) for length, each in zip(dataset.shape, dataset.chunks, strict=True))
    return dataset.id.get_num_chunks() >= math.prod(grid)


def opened(path: Path) -> Any:
    import h5py

    return h5py.File(path, "r", locking=False)  # locks fail on many network drives


def nodes(file: Any) -> dict[str, Any]:
    """The groups and datasets by path, with the root as the empty one. A visit follows no soft or external link."""
    found = {"": file}

    def add(name: str, node: Any) -> None:
        if getattr(node, "is_virtual", False) or getattr(node, "external", None):
            raise ValueError(f"{name} keeps its values in other files, which are not followed. Store them in this one")
        if len(found) > MOST_OBJECTS:
            raise ValueError(f"it holds over {MOST_OBJECTS:,} arrays and groups. Stack the records in one array")
        if getattr(node, "shape", ()) is not None:  # None is a dataset with no values
            found[name] = node

    file.visititems(add)
    return found


def _tracings(file: Any) -> Any:
    dataset = nodes(file).get("tracings")
    return dataset if getattr(dataset, "shape", ())[1:] == tracings.SHAPE else None
