"""The form that the training loop expects of every method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from fewlabel.augment.views import Views
from fewlabel.data.batches import Batch
from fewlabel.nets.encoder import Encoder


@dataclass(frozen=True)
class Update:
    """One optimiser step: `loss`, of what its phase shares, is minimised over the parameters of `modules`.

    `paces`, if given, has each module's share of the learning rate.
    """

    modules: Sequence[nn.Module]
    loss: Callable[[Any], Tensor]
    paces: Sequence[float] = ()

    def paced(self) -> list[tuple[nn.Module, float]]:
        return list(zip(self.modules, self.paces or [1.0] * len(self.modules), strict=True))


@dataclass(frozen=True)
class Phase:
    """A stretch of training whose every step runs `updates` in order. Phases divide the steps by `share`.

    The losses are given the batch, or what `shared` makes of it once for them all. Only one may go back through that.
    """

    updates: Sequence[Update]
    share: float = 1.0
    shared: Callable[[Batch], Any] = lambda batch: batch


class Objective(nn.Module):
    """Says what to minimise. Most objectives only define `forward`, from a `Batch` to a scalar loss.

    Losses and `after_step` may be captured in a CUDA graph. They must keep shapes static, read no tensor on the
    host, and use no host random numbers or CPU tensors. State that changes belongs in parameters and buffers,
    where checkpoints find it. A loss that is no mean over single items passes what it compares through `spanning`.
    """

    def size_for(self, windows: int, batch_size: int) -> None:
        """Runs before training, so that queues and the like can be fitted to the data."""

    def phases(self) -> Sequence[Phase]:
        return [Phase([Update([self], self)])]

    def before_phase(self, index: int) -> None:
        """Runs on the host before each phase, free of the limits on a step."""

    def after_step(self, progress: Tensor) -> None:
        """Runs on the device after each step, without gradients. `progress` goes from 0 to 1."""


class Pretraining(Objective):
    """An objective that teaches `encoder` from `views` alone. Its own settings are keyword arguments."""

    def __init__(self, encoder: Encoder, views: Views) -> None:
        super().__init__()
        self.encoder = encoder
        self.views = views

    def compared(self, x: Tensor) -> Tensor:
        """For crops `x`, the vectors (batch, dimensions) that the loss compares. Collapse shows first in these."""
        return self.encoder(x)


def in_float32(like: Tensor) -> torch.autocast:
    """A block in which mixed precision is off, as sums of exponentials need."""
    return torch.autocast("cuda" if like.is_cuda else "cpu", enabled=False)
