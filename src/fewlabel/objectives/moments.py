"""Adaptation that shrinks a distance between the two domains' features."""

from typing import Any

import torch
from pydantic import NonNegativeFloat
from torch import Tensor

from fewlabel.core.spanning import spanning
from fewlabel.data.batches import Batch
from fewlabel.objectives.adaptation import Adaptation
from fewlabel.objectives.base import in_float32

BANDWIDTHS = (0.25, 0.5, 1, 2, 4)  # times the mean squared distance


def coral(source: Tensor, target: Tensor) -> Tensor:
    """The squared distance between the covariances of two (count, width) batches, over 4 width squared."""
    with in_float32(source):
        first, second = ((it.float() - it.float().mean(0)) / (len(it) - 1) ** 0.5 for it in (source, target))
        # By inner products between items, since a batch is far shorter than the features are wide.
        own, other, across = ((a @ b.T).square().sum() for a, b in ((first, first), (second, second), (first, second)))
        return (own + other - 2 * across) / (4 * source.shape[1] ** 2)


def mmd(source: Tensor, target: Tensor) -> Tensor:
    """The squared maximum mean discrepancy of two (count, width) batches, under a sum of five Gaussian kernels."""
    with in_float32(source):
        both, count = torch.cat([source, target]).float(), len(source)
        both = both - both.mean(0)
        lengths = both.square().sum(1)
        distances = (lengths + lengths[:, None] - 2 * both @ both.T).clamp(min=0)
        typical = (distances.detach().sum() / (len(both) * (len(both) - 1))).clamp(min=1e-8)
        kernel = torch.stack([(-distances / (factor * typical)).exp() for factor in BANDWIDTHS]).sum(0)
        return kernel[:count, :count].mean() + kernel[count:, count:].mean() - 2 * kernel[:count, count:].mean()


class DeepCORAL(Adaptation):
    """Sun and Saenko, arXiv 1607.01719."""

    distance = staticmethod(coral)

    def __init__(self, *parts: Any, weight: NonNegativeFloat = 1.0) -> None:
        super().__init__(*parts)
        self.weight = weight

    def forward(self, batch: Batch) -> Tensor:
        source, target = self.features(batch)
        return self.source_loss(source, batch) + self.weight * self.distance(spanning(source), spanning(target))


class MMD(DeepCORAL):
    """Tzeng et al., arXiv 1412.3474."""

    distance = staticmethod(mmd)
