"""What objectives carry from step to step: a slow copy of a network, and a queue of its outputs."""

import copy
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional


class Follower(nn.Module):
    """A moving average of a network, which gets no gradient.

    It averages the normalisation statistics too, and always uses them (arXiv 2101.08482). With a batch's own
    statistics, an output would tell which batch it came from, and a queue's negatives could be told by that alone.
    """

    def __init__(self, leader: nn.Module) -> None:
        super().__init__()
        self.network = copy.deepcopy(leader).requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    @torch.no_grad()
    def forward(self, x: Tensor) -> Tensor:
        return self.network(x)

    @torch.no_grad()
    def follow(self, leader: nn.Module, momentum: Tensor | float) -> None:
        """Keep the share `momentum` of each value, and take the rest from `leader`."""
        own, theirs = (
            [*it.parameters(), *filter(torch.is_floating_point, it.buffers())] for it in (self.network, leader)
        )
        gaps = torch._foreach_sub(own, theirs)
        torch._foreach_mul_(gaps, momentum)
        torch._foreach_copy_(own, theirs)
        torch._foreach_add_(own, gaps)


class Queue(nn.Module):
    """The last `size` vectors pushed, as `vectors` (size, dimensions), in no order. It starts full of random ones."""

    vectors: Tensor
    pushed: Tensor

    def __init__(self, size: int, dimensions: int) -> None:
        super().__init__()
        self.register_buffer("vectors", functional.normalize(torch.randn(size, dimensions), dim=1))
        self.register_buffer("pushed", torch.zeros((), dtype=torch.long))

    @torch.no_grad()
    def push(self, vectors: Tensor) -> None:
        if size := len(self.vectors):
            vectors = vectors[-size:]
            self.vectors.index_copy_(
                0, (self.pushed + torch.arange(len(vectors), device=vectors.device)) % size, vectors
            )
            self.pushed += len(vectors)
