"""Whether pretraining left an encoder that tells its inputs apart. A falling loss does not show that."""

from typing import TypedDict

import torch
from torch import Tensor
from torch.nn import functional

NO_SPREAD, LITTLE_SPREAD = 1e-4, 0.05
ONE_DIRECTION = 1.5
LEAST_KEPT = 0.5  # of an untrained network's figure, which data with few degrees of freedom keep low too


class Variety(TypedDict):
    """`spread` is the vectors' deviation once they have unit length; `rank` is how many directions they use."""

    spread: float
    rank: float


class Health(TypedDict):
    """The variety of the encoder's features and of what the loss compared, before and after pretraining."""

    untrained: dict[str, Variety]
    trained: dict[str, Variety]
    collapsed: bool


def variety(vectors: Tensor) -> Variety:
    """Of `vectors` (count, width). The rank is the exponential of their singular values' entropy (arXiv 2210.02885)."""
    vectors = functional.normalize(vectors.to("cpu", torch.float64), dim=1)  # losses compare directions alone
    centred = vectors - vectors.mean(0)
    if not 0 < centred.norm() < torch.inf:
        return {"spread": 0.0, "rank": 0.0}
    values = torch.linalg.svdvals(centred)
    entropy = torch.special.entr(values / values.sum()).sum()
    return {"spread": float(centred.norm() / vectors.norm()), "rank": float(entropy.exp())}


def health(untrained: dict[str, Variety], trained: dict[str, Variety]) -> Health:
    collapsed = any(
        after["spread"] < max(min(LITTLE_SPREAD, LEAST_KEPT * untrained[name]["spread"]), NO_SPREAD)
        or after["rank"] < min(ONE_DIRECTION, LEAST_KEPT * untrained[name]["rank"])
        for name, after in trained.items()
    )
    return {"untrained": untrained, "trained": trained, "collapsed": collapsed}
