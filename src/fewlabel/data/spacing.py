"""Evenly spaced windows from one end of a length to the other.

In whole numbers, and alike for arrays and tensors, so that an exported model cuts an item just as `predict` does.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# So small a share of a window is not worth another window.
SIGNAL_SPARE, PATCH_SPARE = 0.02, 0.1


def hops_over[Lengths: Any](length: Lengths, side: int, overlap: int = 0, spare: float = 0.0) -> Lengths:
    """How many windows follow the first."""
    stride = side - overlap
    return (length - side - int(spare * stride) + stride - 1).clip(min=0) // stride


def start_of[Lengths: Any](place: Lengths, hops: Lengths, length: Lengths, side: int) -> Lengths:
    return place * (length - side).clip(min=0) // hops.clip(min=1)


def starts(length: int, side: int, overlap: int = 0, spare: float = 0.0) -> NDArray[np.int32]:
    hops = hops_over(whole := np.array(length), side, overlap, spare)
    return start_of(np.arange(hops + 1), hops, whole, side).astype(np.int32)


def evenly(count: int, most: int) -> NDArray[np.intp]:
    """At most so many positions among `count`, evenly spaced."""
    kept = min(count, most)
    return np.arange(kept) * count // max(kept, 1)
