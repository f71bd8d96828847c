"""scikit-learn's `y` as the labels of a cohort, and back."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.utils.validation import column_or_1d

from fewlabel.core.errors import UserError, some
from fewlabel.core.settings import TaskKind
from fewlabel.models.model import Model
from fewlabel.readers.sheet import NO_FINDING


@dataclass(frozen=True)
class Classes:
    """Training sees `codes`, an item's places among `values`, since a sheet's text would join "AF" and "af"."""

    task: TaskKind
    values: NDArray[Any]
    names: list[str]
    codes: list[str]

    @classmethod
    def of(cls, y: ArrayLike) -> Self:
        y = y.toarray() if sparse.issparse(y) else y  # type: ignore[union-attr]
        cells = np.asarray(y, object)
        if cells.ndim == 2 and cells.shape[1] > 1:
            return cls._of_table(pd.DataFrame(y))
        cells = column_or_1d(cells, warn=True)
        known = np.array([not (pd.isna(it) or it == "") for it in cells], bool)
        # NumPy would spell a list's NaN as text, and make a column of whole numbers with blanks into floats.
        own = isinstance(dtype := getattr(y, "dtype", None), np.dtype) and dtype.kind != "O"
        given = np.ravel(y)[known] if own else pd.Series(cells[known]).infer_objects().to_numpy()
        if given.dtype.kind == "f" and not (np.isfinite(given).all() and (given % 1 == 0).all()):
            raise UserError(f"y has continuous values ({some(given, 3)}), which are no classes. Use Regressor.")
        try:
            values, places = np.unique(given, return_inverse=True)
        except TypeError:
            raise UserError("y mixes labels that cannot be sorted, such as text and numbers. Give one type.") from None
        if len(values) < 2:
            raise UserError(f"y has {'one class' if len(values) else 'no label'}. Label some items that differ.")
        codes = np.full(len(cells), "", object)
        codes[known] = places.astype(str)
        return cls("class", values, [it.decode() if isinstance(it, bytes) else str(it) for it in values], list(codes))

    @classmethod
    def _of_table(cls, table: pd.DataFrame) -> Self:
        blank = table.isna().all(axis=1).to_numpy()
        if not table[~blank].isin([0, 1]).all(axis=None):
            raise UserError("A y with several columns must hold 0 and 1, or only NaN in the row of an unlabelled item.")
        codes = [";".join(map(str, np.flatnonzero(row))) or NO_FINDING for row in table.isin([1]).to_numpy()]
        names = [it if isinstance(it, str) else f"class_{it}" for it in table]
        return cls("multilabel", np.arange(len(names)), names, np.where(blank, "", codes).tolist())

    def named(self, model: Model) -> tuple[Model, list[int]]:
        """A model that learnt the codes, with the classes' own names, and the place of each among `values`."""
        places = [int(code) for code in model.task.classes]
        task = model.task.replaced(classes=[self.names[it] for it in places])
        return Model(model.manifest.replaced(task=task), model.predictors, model.gauge), places


def numbers_in(y: ArrayLike | None) -> list[float]:
    """NaN where an item is unlabelled."""
    if y is None:
        raise UserError("Regressor requires y to be passed, but the target y is None.")
    try:
        numbers = (
            pd.Series(column_or_1d(np.asarray(y, object), warn=True)).astype("Float64").to_numpy(float, na_value=np.nan)
        )
    except (TypeError, ValueError) as error:
        raise UserError(f"y must have one number for each item: {error}") from None
    if np.isinf(numbers).any():
        raise UserError(f"y is infinite in rows {some(np.flatnonzero(np.isinf(numbers)))}. Mend them, or give NaN.")
    return numbers.tolist()
