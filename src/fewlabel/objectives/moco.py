"""MoCo (He et al., arXiv 1911.05722): a view should find its partner among a queue of a slow network's outputs."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from fewlabel.augment.views import Views
from fewlabel.core.settings import Positive, Share
from fewlabel.core.spanning import spanning
from fewlabel.data.batches import Batch
from fewlabel.nets.encoder import Encoder
from fewlabel.nets.layers import perceptron
from fewlabel.objectives.base import Pretraining, in_float32
from fewlabel.objectives.memory import Follower, Queue

DIMENSIONS = 128


def info_nce(queries: Tensor, keys: Tensor, negatives: Tensor, *, temperature: float) -> Tensor:
    """The cross-entropy of each query's picking the key in its row, rather than one of `negatives`, in float32.

    `queries` and `keys` are (pairs, dimensions), of any length; `negatives` is (count, dimensions), of unit length.
    """
    with in_float32(queries):
        queries = functional.normalize(queries.float(), dim=1) / temperature
        own = (queries * functional.normalize(keys.float(), dim=1)).sum(1)
        return (torch.logaddexp(own, (queries @ negatives.T).logsumexp(1)) - own).mean()


class MoCo(Pretraining):
    """The queue holds at most `queue` keys, and half as many as there are windows, so that few are a query's own."""

    def __init__(
        self,
        encoder: Encoder,
        views: Views,
        *,
        temperature: Positive = 0.07,
        momentum: Share = 0.99,
        queue: PositiveInt = 4096,
    ) -> None:
        super().__init__(encoder, views)
        self.temperature = temperature
        self.momentum = momentum
        self.online = nn.Sequential(encoder, perceptron(encoder.width, min(encoder.width, 512), DIMENSIONS, norm=False))
        self.follower = Follower(self.online)
        self.queue = Queue(queue, DIMENSIONS)

    def size_for(self, windows: int, batch_size: int) -> None:
        self.queue.vectors = self.queue.vectors[: windows // 2].clone()

    def compared(self, x: Tensor) -> Tensor:
        return self.online(x)

    def forward(self, batch: Batch) -> Tensor:
        first, second = self.views.pair(batch).chunk(2)
        self._keys = functional.normalize(self.follower(second).float(), dim=1)
        return info_nce(self.online(first), self._keys, self.queue.vectors, temperature=self.temperature)

    def after_step(self, progress: Tensor) -> None:
        self.queue.push(spanning(self._keys))
        self.follower.follow(self.online, self.momentum)
