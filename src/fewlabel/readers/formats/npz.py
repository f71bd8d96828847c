"""NumPy's `.npy` and `.npz` files. Nothing is unpickled."""

import zipfile
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from fewlabel.readers.formats.arrays import Stored
from fewlabel.readers.formats.variables import ArrayFile, Variables


class NpyFile(ArrayFile):
    def variables(self) -> Variables:
        with self.path.open("rb") as file:
            shape, dtype = _shape_and_dtype(file)
        if dtype.hasobject:
            raise ValueError("it holds Python objects, which are never unpickled. Save an array of plain numbers")
        array = np.load(self.path, mmap_mode="r")
        if dtype.names:
            return {name: Stored(array[name].shape, array[name].dtype, array[name].view) for name in dtype.names}
        return {"signal": Stored(shape, dtype, array.view)}


class NpzFile(ArrayFile):
    def variables(self) -> Variables:
        variables = {}
        with zipfile.ZipFile(self.path) as archive:
            for name in (name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")):
                with archive.open(f"{name}.npy") as member:
                    variables[name] = Stored(*_shape_and_dtype(member), partial(self._load, name))
        return variables

    def _load(self, name: str) -> NDArray[Any]:
        with np.load(self.path, allow_pickle=False) as file:
            try:
                return file[name]
            except ValueError as error:
                raise ValueError(f"{name} is not an array of plain numbers or text ({error})") from error


def holds_embeddings(path: Path) -> bool:
    """Whether `fewlabel embed` wrote this file."""
    if path.is_file():  # opening a pipe would wait for ever
        with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return {"embedding.npy", "file.npy", "problem.npy"} <= set(archive.namelist())
    return False


def _shape_and_dtype(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype[Any]]:
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    return shape, dtype
