"""Adaptation against a discriminator that tries to tell the two domains' features apart."""

from collections.abc import Sequence
from typing import Any

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional

from fewlabel.core.settings import Positive
from fewlabel.data.batches import Batch
from fewlabel.objectives.adaptation import Adaptation
from fewlabel.objectives.base import Phase, Update
from fewlabel.objectives.memory import Follower

HIDDEN = 100
WIDEST_PRODUCT = 65_536


class Discriminator(nn.Sequential):
    def __init__(self, width: int) -> None:
        super().__init__(
            nn.Linear(width, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, HIDDEN), nn.ReLU(), nn.Linear(HIDDEN, 1)
        )

    def loss(self, ones: Tensor, zeros: Tensor) -> Tensor:
        """The cross-entropy of calling the first features 1 and the second 0, as a mean over both."""
        outputs = self(torch.cat([ones, zeros])).float()
        return functional.softplus(torch.cat([-outputs[: len(ones)], outputs[len(ones) :]])).mean()


def reversed_gradient(x: Tensor, strength: Tensor | float) -> Tensor:
    """`x` itself, whose gradient is multiplied by minus `strength` on its way back."""
    return x.detach() - strength * (x - x.detach())


class DANN(Adaptation):
    """Ganin et al., arXiv 1505.07818. The reversal's strength rises from 0 to `weight` over training."""

    strength: Tensor

    def __init__(self, *parts: Any, weight: NonNegativeFloat = 1.0) -> None:
        super().__init__(*parts)
        self.weight = weight
        self.discriminator = Discriminator(self.shown_width())
        self.register_buffer("strength", torch.zeros(()))

    def shown_width(self) -> int:
        return self.encoder.width

    def shown(self, features: Tensor) -> Tensor:
        """What the discriminator sees."""
        return features

    def forward(self, batch: Batch) -> Tensor:
        both = self.features(batch)
        confusion = self.discriminator.loss(*(reversed_gradient(self.shown(it), self.strength) for it in both))
        return self.source_loss(both[0], batch) + confusion

    def after_step(self, progress: Tensor) -> None:
        self.strength.copy_(self.weight * (2 * (10 * progress).sigmoid() - 1))


class CDAN(DANN):
    """Long et al., arXiv 1705.10667: DANN on the outer product of features and class probabilities."""

    needs_classes = True

    def shown_width(self) -> int:
        if (width := self.encoder.width * self.head.out_features) <= WIDEST_PRODUCT:
            return width
        # The paper's stand-in for too wide a product: that of two random maps, element by element.
        self.register_buffer("mixing", torch.randn(self.head.out_features, self.encoder.width))
        return self.encoder.width

    def shown(self, features: Tensor) -> Tensor:
        outputs = self.head(features).detach()
        chances = outputs.softmax(-1) if self.kind == "class" else outputs.sigmoid()
        if hasattr(self, "mixing"):
            return features * (chances @ self.get_buffer("mixing"))
        return (chances[:, :, None] * features[:, None]).flatten(1)


class ADDA(Adaptation):
    """Tzeng et al., arXiv 1702.05464: half of the steps on the source, then the encoder mimics its frozen self.

    It does so at `pace` times the rate.
    """

    def __init__(self, *parts: Any, pace: Positive = 0.1) -> None:
        super().__init__(*parts)
        self.pace = pace
        self.frozen = Follower(self.encoder)
        self.discriminator = Discriminator(self.encoder.width)

    def phases(self) -> Sequence[Phase]:
        mimicry = [Update([self.discriminator], self._discriminate), Update([self.encoder], self._fool, [self.pace])]
        return [Phase([Update([self.encoder, self.head], self)]), Phase(mimicry, shared=self.features)]

    def before_phase(self, index: int) -> None:
        self.frozen.follow(self.encoder, 0.0)

    def forward(self, batch: Batch) -> Tensor:
        return self.source_loss(self.encoder(self.views(batch.x)), batch)

    def features(self, batch: Batch) -> tuple[Tensor, Tensor]:
        assert batch.other is not None
        # Dropout would tell the two apart, since the frozen encoder has none.
        for layer in self.encoder.modules():
            if isinstance(layer, nn.Dropout):
                layer.eval()
        target = self.encoder(self.views(batch.other.x))
        return self.frozen(self.views(batch.x)), target

    def _discriminate(self, features: tuple[Tensor, Tensor]) -> Tensor:
        return self.discriminator.loss(features[0], features[1].detach())

    def _fool(self, features: tuple[Tensor, Tensor]) -> Tensor:
        return self.discriminator.loss(features[1], features[1][:0])
