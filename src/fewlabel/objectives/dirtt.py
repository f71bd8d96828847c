"""DIRT-T (Shu et al., arXiv 1802.08735): align the domains, then move the boundaries out of the target's clusters."""

from collections.abc import Sequence
from typing import Any

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional

from fewlabel.core.settings import Positive, Share
from fewlabel.data.batches import Batch
from fewlabel.objectives.adaptation import Adaptation
from fewlabel.objectives.adversarial import Discriminator
from fewlabel.objectives.base import Phase, Update
from fewlabel.objectives.memory import Follower

REFINING_SHARE, REFINING_PACE = 0.2, 0.1
PROBE = 0.1  # of the radius: the step that finds the worst direction, large enough to survive bfloat16

Passed = tuple[Batch, list[tuple[Tensor, Tensor]]]  # with each domain's views and their features


def divergence(first: Tensor, second: Tensor) -> Tensor:
    """The mean Kullback-Leibler divergence between log chances of shape (items, questions, answers)."""
    return (first.exp() * (first - second)).sum(-1).mean()


class DIRTT(Adaptation):
    """`radius` is the length of the adversarial change to a crop, in its channels' deviations.

    The weights are those of the alignment, of the target's entropy and smoothness, and of the pull to the teacher.
    """

    needs_classes = True

    def __init__(
        self,
        *parts: Any,
        weight: NonNegativeFloat = 0.01,
        target_weight: NonNegativeFloat = 0.01,
        teacher_weight: NonNegativeFloat = 0.01,
        radius: Positive = 3.5,
        momentum: Share = 0.998,
    ) -> None:
        super().__init__(*parts)
        self.weight, self.target_weight, self.teacher_weight = weight, target_weight, teacher_weight
        self.radius, self.momentum = radius, momentum
        self.network = nn.Sequential(self.encoder, self.head)
        self.teacher = Follower(self.network)
        self.discriminator = Discriminator(self.encoder.width)

    def phases(self) -> Sequence[Phase]:
        aligning = [Update([self.discriminator], self._discriminate), Update([self.network], self._align)]
        refining = [Update([self.network], self._refine, [REFINING_PACE])]
        return [Phase(aligning, 1 - REFINING_SHARE, self._passed), Phase(refining, REFINING_SHARE)]

    def before_phase(self, index: int) -> None:
        self.teacher.follow(self.network, 0.0)

    def after_step(self, progress: Tensor) -> None:
        self.teacher.follow(self.network, self.momentum)

    def _passed(self, batch: Batch) -> Passed:
        assert batch.other is not None
        return batch, [(x, self.encoder(x)) for x in (self.views(batch.x), self.views(batch.other.x))]

    def _discriminate(self, passed: Passed) -> Tensor:
        return self.discriminator.loss(*(features.detach() for _, features in passed[1]))

    def _align(self, passed: Passed) -> Tensor:
        batch, ((x, source), (other, target)) = passed
        labelled = self.source_loss(source, batch) + self._roughness(x, self.log_chances(self.head(source)))
        clustered = self._unclustered(other, self.log_chances(self.head(target)))
        return labelled + self.weight * self.discriminator.loss(target, source) + self.target_weight * clustered

    def _refine(self, batch: Batch) -> Tensor:
        assert batch.other is not None
        x = self.views(batch.other.x)
        own, taught = self.log_chances(self.network(x)), self.log_chances(self.teacher(x))
        return self.target_weight * self._unclustered(x, own) + self.teacher_weight * divergence(taught, own)

    def _unclustered(self, x: Tensor, chances: Tensor) -> Tensor:
        return self._roughness(x, chances) - (chances.exp() * chances).sum(-1).mean()

    def _roughness(self, x: Tensor, chances: Tensor) -> Tensor:
        """How far the answers move under the change of the given radius that moves them most."""

        def moved(direction: Tensor, length: float) -> Tensor:
            step = functional.normalize(direction.flatten(1), dim=1, eps=1e-30).view_as(direction)
            changed = x + length * step * self.encoder.of_signals("DIRT-T").scale.deviation[:, None]
            return divergence(chances.detach(), self.log_chances(self.network(changed)))

        start = torch.randn(x.shape, device=x.device, requires_grad=True)
        (worst,) = torch.autograd.grad(moved(start, PROBE * self.radius), start)
        return moved(worst, self.radius)
