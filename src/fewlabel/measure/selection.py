"""Which features to keep, chosen without labels."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewlabel.data.spacing import evenly
from fewlabel.data.windows import Rows

MOST_ITEMS = 20_000
CONSTANT = 1e-5  # a deviation under this share of a feature's size is rounding
REDUNDANT = 1e-6  # of a feature's variance is left once those already chosen have explained it


class Selection(NamedTuple):
    """The `features` in the order chosen, and the share of all features' variance that they `explained`."""

    features: Rows
    explained: float


def informative_features(vectors: NDArray[np.floating], rows: Rows, count: int) -> Selection:
    """Greedy column-subset selection on those `rows` of `vectors` (items, width).

    Each step takes the feature that explains, by linear regression, the most of what is still unexplained in all of
    them, each scaled to variance 1. Constant and redundant features are never taken, so fewer than `count` may come.
    """
    x = vectors[rows[evenly(len(rows), MOST_ITEMS)]].astype(float)
    varying = np.flatnonzero(x.std(0) > CONSTANT * np.abs(x).max(0))
    x = x[:, varying]
    x = (x - x.mean(0)) / x.std(0)
    unexplained = x.T @ x / len(x)
    chosen: list[int] = []
    while len(chosen) < count and (useful := unexplained.diagonal() > REDUNDANT).any():
        gains = np.einsum("ij,ij->i", unexplained, unexplained) / unexplained.diagonal().clip(min=REDUNDANT)
        chosen.append(best := int(np.where(useful, gains, -1).argmax()))
        unexplained -= np.outer(unexplained[best], unexplained[best] / unexplained[best, best])
    return Selection(varying[chosen], float(1 - unexplained.trace() / max(len(varying), 1)))
