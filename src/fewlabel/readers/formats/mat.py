"""MATLAB files: up to version 7 through SciPy, and 7.3, which is HDF5, through h5py."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewlabel.readers.formats.arrays import Stored
from fewlabel.readers.formats.hdf5 import nodes, opened
from fewlabel.readers.formats.variables import ArrayFile, Variables, held

NUMBERS = {"double", "single", *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64))}


class MatFile(ArrayFile):
    records_first = False  # EEGLAB and others put trials last

    def variables(self) -> Variables:
        from scipy.io.matlab import matfile_version

        with self.path.open("rb") as file:
            is_hdf5 = matfile_version(file)[0] == 2
        return dict(self._newer() if is_hdf5 else self._older())

    def _older(self) -> Iterator[tuple[str, Stored]]:
        from scipy.io import loadmat, whosmat

        for name, shape, kind in whosmat(self.path):
            if kind in NUMBERS:
                yield name, Stored(shape, np.dtype(kind), partial(self._older_numbers, name))
            elif kind in ("struct", "cell", "char", "logical"):
                yield from _flattened(name, loadmat(self.path, variable_names=[name], simplify_cells=True)[name])

    def _older_numbers(self, name: str) -> NDArray[Any]:
        from scipy.io import loadmat

        values = loadmat(self.path, variable_names=[name])[name]
        if np.iscomplexobj(values):
            raise ValueError(f"{name} holds complex numbers. Save their real and imaginary parts as channels")
        return values

    def _newer(self) -> Iterator[tuple[str, Stored]]:
        """MATLAB writes the axes in reverse, text as numbers, and a cell as references."""
        with opened(self.path) as file:
            for name, node in nodes(file).items():
                if name.startswith("#") or not hasattr(node, "dtype") or "MATLAB_empty" in node.attrs:
                    continue
                if _class_of(node) in {*NUMBERS, "logical"}:
                    yield name, Stored(node.shape[::-1], node.dtype, partial(self._newer_numbers, name))
                elif _class_of(node) == "char":
                    yield name, held(_lines(node))
                elif _class_of(node) == "cell":
                    cells = [file[reference] for reference in node[...].ravel()]
                    if all(_class_of(cell) == "char" for cell in cells):
                        yield name, held(["".join(_lines(cell)) for cell in cells])

    def _newer_numbers(self, name: str) -> NDArray[Any]:
        with opened(self.path) as file:
            return file[name][...].T


def _flattened(name: str, value: Any) -> Iterator[tuple[str, Stored]]:
    """A struct's fields, or a list's entries, each under its own path. A cell of texts stays one array."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        value = [entry if np.size(entry) else "" for entry in value.ravel()]
    if isinstance(value, list) and not all(np.isscalar(entry) for entry in value):
        # Each under its own parent, so that recordings of one length are not taken for channels.
        value = {f"{number}/signal" if isinstance(it, np.ndarray) else number: it for number, it in enumerate(value, 1)}
    if isinstance(value, dict):
        for field, entry in value.items():
            yield from _flattened(f"{name}/{field}", entry)
    else:
        yield name, held(value)


def _class_of(node: Any) -> str:
    kind = node.attrs.get("MATLAB_class", "")
    return kind.decode() if isinstance(kind, bytes) else kind


def _lines(node: Any) -> list[str]:
    if "MATLAB_empty" in node.attrs:
        return [""]
    return [line.astype("<u2").tobytes().decode("utf-16-le") for line in np.atleast_2d(node[...].T)]
