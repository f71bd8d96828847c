"""Networks and windows, packed for another process of the same job. They never touch a disk."""

import io
import os
import pickle
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from fewlabel.core.errors import UserError
from fewlabel.core.garbage import accumulating
from fewlabel.data.windows import Windows


def own_card() -> torch.device:
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", "0")))


@accumulating()
def packed(content: object) -> bytes:
    """What lies in the cache goes as its place there, and what lies on a GPU will be on the receiver's own."""
    parcel = io.BytesIO()
    _Packer(parcel, pickle.HIGHEST_PROTOCOL).dump(content)
    return parcel.getvalue()


@accumulating()
def unpacked(parcel: bytes) -> Any:
    return pickle.loads(parcel)


class _Packer(pickle.Pickler):
    def reducer_override(self, it: Any) -> Any:
        if isinstance(it, Windows):
            return object.__new__, (type(it),), {k: v for k, v in vars(it).items() if k not in ("resident", "sample")}
        if isinstance(it, torch.device) and it.type == "cuda":
            return own_card, ()
        if type(it) is torch.Tensor and it.is_cuda:
            return torch.Tensor.to, (it.detach().cpu(), it.device)
        if isinstance(it, np.ndarray) and it.size:
            whole: Any = it
            while isinstance(whole.base, np.ndarray):
                whole = whole.base
            if isinstance(whole, np.memmap):
                start = whole.offset + it.ctypes.data - whole.ctypes.data
                return _stored, (str(whole.filename), start, it.shape, it.strides, it.dtype)
        return NotImplemented


def _stored(path: str, start: int, shape: tuple[int, ...], strides: tuple[int, ...], dtype: Any) -> NDArray[Any]:
    return np.ndarray(shape, dtype, _mapped(path), start, strides)


@lru_cache(maxsize=512)
def _mapped(path: str) -> NDArray[np.uint8]:
    try:
        return np.memmap(path, np.uint8, "r")
    except FileNotFoundError:
        raise UserError(
            f"This machine cannot see {path}. Set FEWLABEL_CACHE to a folder that all the machines share."
        ) from None
