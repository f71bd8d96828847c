"""SimCLR (Chen et al., arXiv 2002.05709): two views of one item should find each other in the batch."""

import torch
from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional

from fewlabel.augment.views import Views
from fewlabel.core.settings import Positive
from fewlabel.core.spanning import spanning
from fewlabel.data.batches import Batch
from fewlabel.nets.encoder import Encoder
from fewlabel.nets.layers import perceptron
from fewlabel.objectives.base import Pretraining, in_float32


def log_choices(vectors: Tensor, temperature: float) -> Tensor:
    """For each of `vectors` (count, dimensions), the log chance of its picking each other one by cosine similarity."""
    with in_float32(vectors):
        vectors = functional.normalize(vectors.float(), dim=1)
        similarity = (vectors / temperature) @ vectors.T
        similarity.diagonal().fill_(-torch.inf)
        return similarity.log_softmax(1)


def nt_xent(first: Tensor, second: Tensor, *, temperature: float = 0.5) -> Tensor:
    """The cross-entropy of picking each view's partner among all other views, computed in float32.

    `first` and `second` have shape (pairs, dimensions), with partners in the same row and any vector length.
    The result is ``log(2 * pairs - 1)`` where views cannot be told apart.
    """
    first, second = spanning(first), spanning(second)
    partner = torch.arange(2 * len(first), device=first.device).roll(len(first))
    return functional.nll_loss(log_choices(torch.cat([first, second]), temperature), partner)


class SimCLR(Pretraining):
    """The projector's hidden layer is the share `hidden` of the encoder's width, and at most 512."""

    def __init__(
        self,
        encoder: Encoder,
        views: Views,
        *,
        temperature: Positive = 0.5,
        hidden: Positive = 1.0,
        dimensions: PositiveInt = 128,
    ) -> None:
        super().__init__(encoder, views)
        self.temperature = temperature
        self.projector = perceptron(encoder.width, min(round(hidden * encoder.width), 512), dimensions, norm=False)

    def compared(self, x: Tensor) -> Tensor:
        return self.projector(self.encoder(x))

    def forward(self, batch: Batch) -> Tensor:
        return nt_xent(*self.compared(self.views.pair(batch)).chunk(2), temperature=self.temperature)
