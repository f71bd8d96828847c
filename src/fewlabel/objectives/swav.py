"""SwAV (Caron et al., arXiv 2006.09882): each view predicts the prototypes that the other is assigned to."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from fewlabel.augment.views import Views
from fewlabel.core.settings import Positive
from fewlabel.core.spanning import spanning
from fewlabel.data.batches import Batch
from fewlabel.nets.encoder import Encoder
from fewlabel.nets.layers import perceptron
from fewlabel.objectives.base import Pretraining, in_float32
from fewlabel.objectives.memory import Queue

HIDDEN, DIMENSIONS = 512, 128


@torch.no_grad()
def sinkhorn(scores: Tensor, *, epsilon: float = 0.05, iterations: int = 3) -> Tensor:
    """Codes for `scores` (..., samples, prototypes): each row sums to 1, and the prototypes get nearly equal use."""
    logs = scores.float() / epsilon
    for _ in range(iterations):
        logs = logs.log_softmax(-2).log_softmax(-1)
    return logs.exp()


def swapped_loss(scores: Tensor, earlier: Tensor, *, temperature: float = 0.1, epsilon: float = 0.05) -> Tensor:
    """The cross-entropy of each view's `scores` (2, samples, prototypes) against the other view's codes.

    `earlier` (count, prototypes) has scores of past samples, which only help to spread the codes.
    """
    codes = sinkhorn(torch.cat([scores, earlier.expand(2, -1, -1)], dim=1), epsilon=epsilon)[:, : scores.shape[1]]
    return functional.cross_entropy(scores.float().flatten(0, 1) / temperature, codes.flip(0).flatten(0, 1))


class SwAV(Pretraining):
    """Prototypes stay fixed for the first epoch. A queue makes up the numbers where they outnumber the batch."""

    steps_taken: Tensor

    def __init__(
        self,
        encoder: Encoder,
        views: Views,
        *,
        prototypes: PositiveInt = 100,
        temperature: Positive = 0.1,
        epsilon: Positive = 0.05,
    ) -> None:
        super().__init__(encoder, views)
        self.temperature = temperature
        self.epsilon = epsilon
        self.projector = perceptron(encoder.width, HIDDEN, DIMENSIONS)
        self.prototypes = nn.Parameter(functional.normalize(torch.randn(prototypes, DIMENSIONS), dim=1))
        self.queue = Queue(prototypes, DIMENSIONS)
        self.frozen_steps = 0
        self.register_buffer("steps_taken", torch.zeros((), dtype=torch.long))

    def size_for(self, windows: int, batch_size: int) -> None:
        self.frozen_steps = windows // batch_size
        # With more prototypes than windows, the even use that the codes demand would drown every preference.
        self.prototypes = nn.Parameter(self.prototypes.data[:windows].clone())
        self.queue.vectors = self.queue.vectors[: max(len(self.prototypes) - batch_size, 0)].clone()

    def compared(self, x: Tensor) -> Tensor:
        """Each crop's chance of each prototype: all alike if few prototypes are used, or none is preferred."""
        return (self._projected(x) @ self.prototypes.T / self.temperature).softmax(1)

    def forward(self, batch: Batch) -> Tensor:
        vectors = spanning(self._projected(self.views.pair(batch)).unflatten(0, (2, -1)), 1)
        self._latest = vectors[0].detach()
        prototypes = torch.where(self.steps_taken < self.frozen_steps, self.prototypes.detach(), self.prototypes).T
        with in_float32(vectors):
            scores, earlier = vectors @ prototypes, self.queue.vectors @ prototypes.detach()
            return swapped_loss(scores, earlier, temperature=self.temperature, epsilon=self.epsilon)

    def after_step(self, progress: Tensor) -> None:
        self.prototypes.copy_(functional.normalize(self.prototypes, dim=1))
        self.queue.push(self._latest)
        self.steps_taken += 1

    def _projected(self, x: Tensor) -> Tensor:
        return functional.normalize(self.projector(self.encoder(x)).float(), dim=1)
