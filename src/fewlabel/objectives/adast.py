"""ADAST (Eldele et al., arXiv 2107.04470): adversarial alignment through unshared attention, then self-training."""

from collections.abc import Sequence
from functools import partial
from typing import Annotated, Any, NamedTuple

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn
from torch.nn import functional

from fewlabel.core.errors import UserError
from fewlabel.core.settings import Positive
from fewlabel.data.batches import Batch
from fewlabel.nets.adast import ADASTBody, Attention
from fewlabel.objectives.adaptation import Adaptation
from fewlabel.objectives.adversarial import Discriminator
from fewlabel.objectives.base import Phase, Update, in_float32
from fewlabel.objectives.supervised import label_loss

FAST_SHARE = 2 / 3  # of the warm-up
COLUMNS_AT_ONCE = 1024


def similarity(first: Tensor, second: Tensor, *, matrix: bool = False) -> Tensor:
    """Of two classifiers' weights (classes, width): the size of their inner product.

    If `matrix`, the authors' code's form instead: the summed sizes of the inner products of all pairs of columns.
    """
    with in_float32(first):
        if matrix:
            return torch.stack([(part.T @ second).abs().sum() for part in first.split(COLUMNS_AT_ONCE, 1)]).sum()
        return (first * second).sum().abs()


class Passed(NamedTuple):
    """Each domain's features, with the source's labels and the guesses at the target's."""

    source: Tensor
    target: Tensor
    labels: Tensor
    guesses: Tensor


class ADAST(Adaptation):
    """A warm-up, then `rounds` of self-training, each as long as it. The encoder's attention is the target's.

    An encoder without attention switches that part off. While self-training, the source's loss has `source_weight`
    and the target's `target_weight`; `penalty` weighs the classifiers' similarity. Late in the warm-up, all but the
    discriminator slow down to `pace` times the rate.
    """

    guesses: Tensor

    def __init__(
        self,
        *parts: Any,
        dual_classifiers: bool = True,
        self_training: bool = True,
        rounds: Annotated[int, Field(ge=1, le=100)] = 1,
        source_weight: NonNegativeFloat = 0.1,
        target_weight: NonNegativeFloat = 1e-2,
        penalty: NonNegativeFloat = 1e-3,
        matrix_penalty: bool = False,
        pace: Positive = 0.1,
    ) -> None:
        super().__init__(*parts)
        if not isinstance(body := self.encoder.body, ADASTBody):
            raise UserError("ADAST needs the encoder adast-attention, or adast to go without attention.")
        self.source_attention = Attention(body.depth) if isinstance(body.attention, Attention) else nn.Identity()
        self.head.reset_parameters()
        second = [nn.Linear(self.head.in_features, self.head.out_features)] if dual_classifiers else []
        self.classifiers = nn.ModuleList([self.head, *second])
        self.discriminator = Discriminator(body.width)
        self.self_training, self.rounds, self.pace = self_training, rounds, pace
        self.weights = (source_weight, target_weight) if self_training else (1.0, 0.0)
        self.penalty, self.matrix_penalty = penalty, matrix_penalty
        self.register_buffer("guesses", torch.zeros(len(self.unlabelled), self.head.out_features))

    def phases(self) -> Sequence[Phase]:
        def phase(weights: tuple[float, float], pace: float, share: float) -> Phase:
            main = Update(
                [self.encoder, self.source_attention, self.classifiers], partial(self._main, *weights), [pace] * 3
            )
            return Phase([Update([self.discriminator], self._discriminate), main], share, self._passed)

        warm_up = [phase((1, 0), 1, FAST_SHARE), phase((1, 0), self.pace, 1 - FAST_SHARE)]
        return warm_up + [phase(self.weights, self.pace, 1) for _ in range(self.rounds)]

    @torch.no_grad()
    def before_phase(self, index: int) -> None:
        if self.self_training and index >= 2:
            self.eval()
            outputs = torch.cat([self._mean_outputs(self.encoder(x)) for x in self.target_windows()])
            if self.kind == "class":
                outputs = functional.one_hot(outputs.argmax(1), outputs.shape[1])
            self.guesses.copy_(outputs > 0 if self.kind == "multilabel" else outputs)

    @torch.no_grad()
    def finish(self) -> None:
        """The mean of two linear classifiers is one."""
        for name, own in self.head.named_parameters():
            own.copy_(torch.stack([it.get_parameter(name) for it in self.classifiers]).mean(0))

    def features(self, batch: Batch) -> tuple[Tensor, Tensor]:
        assert batch.other is not None
        encoder = self.encoder.of_signals("ADAST")
        steps = encoder.body.steps(encoder.scale(self.views(batch.x)))
        return self.source_attention(steps).flatten(1), self.encoder(self.views(batch.other.x))

    def _mean_outputs(self, features: Tensor) -> Tensor:
        return torch.stack([classifier(features) for classifier in self.classifiers]).mean(0)

    def _passed(self, batch: Batch) -> Passed:
        assert batch.target is not None
        assert batch.other is not None
        assert batch.other.index is not None
        return Passed(*self.features(batch), batch.target, self.guesses.index_select(0, batch.other.index))

    def _discriminate(self, passed: Passed) -> Tensor:
        return self.discriminator.loss(passed.source.detach(), passed.target.detach())

    def _main(self, source_weight: float, target_weight: float, passed: Passed) -> Tensor:
        source, target, labels, guesses = passed
        loss = self.discriminator.loss(target, source) + source_weight * self._label_loss(source, labels)
        if target_weight:
            loss = loss + target_weight * self._label_loss(target, guesses)
        if len(self.classifiers) > 1:
            weights = (it.get_parameter("weight") for it in self.classifiers)
            loss = loss + self.penalty * similarity(*weights, matrix=self.matrix_penalty)
        return loss

    def _label_loss(self, features: Tensor, targets: Tensor) -> Tensor:
        """The sum for two classifiers, so twice that of a lone one."""
        return 2 * torch.stack([label_loss(self.kind, it(features), targets) for it in self.classifiers]).mean()
