"""A cohort held as arrays."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewlabel.readers.sheet import as_text, cleaned, join_indicators
from fewlabel.readers.source import MOST_CHANNELS, Channel, Header, Source, require_at_most, require_holdable

COLUMNS = ("label", "patient", "split", "domain")
MOST_NAMELESS_CHANNELS = 32  # with still fewer samples, the axes are probably swapped


@dataclass(frozen=True)
class Stored:
    """An array in a file, which is read only when NumPy asks for its values."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    load: Callable[[], NDArray[Any]]

    def __array__(self, dtype: np.dtype[Any] | None = None, copy: bool | None = None) -> NDArray[Any]:
        require_holdable(math.prod(self.shape))
        return np.asarray(self.load(), dtype)


class Arrays(Source):
    """`x`, (items, channels, time) or (items, time), and optionally `channels`, `rate`, `unit` and `COLUMNS`."""

    def __init__(self, arrays: Mapping[str, Any]) -> None:
        self.arrays = arrays

    def describe(self) -> Header:
        if "x" not in self.arrays:
            raise ValueError("there is no array named x, of shape (items, channels, time)")
        shape, dtype = self._shape_and_dtype()
        if len(shape) not in (2, 3) or 0 in shape or dtype.kind not in "fiu":
            raise ValueError(f"x must hold numbers in the shape (items, channels, time), but is {dtype} {shape}")
        count = shape[1] if len(shape) == 3 else 1
        require_holdable(math.prod(shape))
        require_at_most(count, MOST_CHANNELS, "channels")
        if count > max(shape[-1], MOST_NAMELESS_CHANNELS) and "channels" not in self.arrays:
            raise ValueError(
                f"x has shape {shape}, which means {count} channels of {shape[-1]} samples. Put time last with "
                "x.transpose(0, 2, 1) or, if the shape is right, name the channels"
            )
        names, units = (self._for_each_channel(key, count) for key in ("channels", "unit"))
        rate = float(np.asarray(self.arrays["rate"]).item()) if "rate" in self.arrays else None
        if rate is not None and not 0 < rate < np.inf:
            raise ValueError(f"rate must be a positive number of samples a second, but is {rate}")
        channels = tuple(Channel(name, unit, rate) for name, unit in zip(names, units, strict=True))
        return Header(channels, shape[-1], records=shape[0])

    def read(self, channels: Sequence[int]) -> Sequence[NDArray[Any]]:
        x = np.asarray(self.arrays["x"])
        return [x[:, channel] if x.ndim == 3 else x for channel in channels]

    def columns(self) -> pd.DataFrame:
        items = self._shape_and_dtype()[0][0]
        table = pd.DataFrame(index=range(items))
        for name in (name for name in COLUMNS if name in self.arrays):
            if isinstance(given := self.arrays[name], Stored):
                require_at_most(math.prod(given.shape), items * MOST_CHANNELS, f"values of {name}")
            values = pd.DataFrame(given if isinstance(given, pd.DataFrame) else np.asarray(given, object), dtype=object)
            # Numbers for names would make the classes of a 0/1 table look like measurements.
            digits = len(str(values.shape[1] - 1))
            names = [it if isinstance(it, str) else f"class_{it:0{digits}}" for it in values]
            values = values.map(as_text).set_axis(names, axis=1)
            if len(values) != items or (values.shape[1] > 1 and name != "label"):
                raise ValueError(f"{name} has shape {np.shape(given)}, but x has {items} items")
            table[name] = np.asarray(join_indicators(values) if values.shape[1] > 1 else values.iloc[:, 0])
        return table.assign(**{name: cleaned(name, table[name]) for name in table})

    def _shape_and_dtype(self) -> tuple[tuple[int, ...], np.dtype[Any]]:
        x = given if isinstance(given := self.arrays["x"], Stored) else np.asarray(given)
        return x.shape, x.dtype

    def _for_each_channel(self, key: str, count: int) -> list[str]:
        values = np.asarray(self.arrays.get(key, ""))
        if values.ndim and values.shape != (count,):
            raise ValueError(f"{key} has shape {values.shape}, but x has {count} channels on its second axis")
        return [as_text(value) for value in np.broadcast_to(values, count)]
