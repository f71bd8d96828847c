"""A cohort in one `.npz` file, with the arrays of `Arrays`."""

import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from fewlabel.readers.arrays import Arrays


class _Members(Mapping[str, NDArray[Any]]):
    """The file's arrays, each read when asked for. No handle stays open."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __getitem__(self, name: str) -> NDArray[Any]:
        with np.load(self.path, allow_pickle=False) as file:
            try:
                return file[name]
            except ValueError as error:
                raise ValueError(f"{name} is not an array of plain numbers or text ({error})") from error

    def __iter__(self) -> Iterator[str]:
        with zipfile.ZipFile(self.path) as archive:
            return iter([name.removesuffix(".npy") for name in archive.namelist()])

    def __contains__(self, name: object) -> bool:
        return any(name == member for member in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


class NpzCohort(Arrays):
    path: Path

    def __init__(self, path: Path) -> None:
        self.path = path.absolute()
        super().__init__(_Members(self.path))

    def _shape_and_dtype(self) -> tuple[tuple[int, ...], np.dtype[Any]]:
        with zipfile.ZipFile(self.path) as archive, archive.open("x.npy") as member:
            read_header = npy.read_array_header_1_0 if npy.read_magic(member) == (1, 0) else npy.read_array_header_2_0
            shape, _, dtype = read_header(member)
        return shape, dtype
