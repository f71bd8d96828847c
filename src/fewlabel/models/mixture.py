"""Weighted predictors with their answers on a target, which `adapt` mixes before it settles on a model."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from fewlabel.measure.metrics import Array
from fewlabel.models.decision import blended
from fewlabel.models.model import Member, Model
from fewlabel.models.outputs import jointly


class Share(NamedTuple):
    member: Member
    predictor: nn.Module
    outputs: Tensor  # raw, on the target

    def times(self, factor: float) -> Share:
        return self._replace(member=self.member.replaced(weight=factor * self.member.weight))


def shares_of(
    members: Iterable[Member], predictors: Sequence[nn.Module], run: Callable[[nn.Module], Tensor]
) -> list[Share]:
    """`run` gives a module's outputs on the target."""
    return [Share(*it) for it in zip(members, predictors, jointly(predictors, run), strict=True)]


@dataclass(frozen=True)
class Mixture:
    shares: Sequence[Share]
    offset: Tensor
    thresholds: Array

    @property
    def outputs(self) -> Tensor:
        return blended([it.outputs for it in self.shares], [it.member.weight for it in self.shares], self.offset)

    def lerp(self, other: Mixture, share: float) -> Mixture:
        """With that `share` of the `other`."""
        sides = (self, 1 - share), (other, share)
        shares = [it.times(factor) for side, factor in sides if factor for it in side.shares]
        return Mixture(
            shares,
            torch.lerp(self.offset, other.offset, share),
            (1 - share) * self.thresholds + share * other.thresholds,
        )

    def without(self, candidates: Collection[str]) -> tuple[Mixture, float]:
        """The others, which make up for those, and the share of the weight that those had."""
        kept = [it for it in self.shares if it.member.candidate not in candidates]
        left = sum(it.member.weight for it in kept) / sum(it.member.weight for it in self.shares)
        return replace(self, shares=[it.times(1 / left) for it in kept]), 1 - left

    def in_place_of(self, model: Model) -> Model:
        manifest = model.manifest.replaced(
            members=[it.member for it in self.shares], offset=self.offset.tolist(), thresholds=self.thresholds.tolist()
        )
        return Model(manifest, [it.predictor for it in self.shares], model.gauge)
