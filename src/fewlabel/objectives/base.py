"""The form that the training loop expects of every method."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from torch import Tensor, nn

from fewlabel.data.batches import Batch


@dataclass(frozen=True)
class Update:
    """One optimiser step: `loss` is minimised over the parameters of `modules`."""

    modules: Sequence[nn.Module]
    loss: Callable[[Batch], Tensor]


@dataclass(frozen=True)
class Phase:
    """A stretch of training whose every step runs `updates` in order. Phases divide the steps by `share`."""

    updates: Sequence[Update]
    share: float = 1.0


class Objective(nn.Module):
    """Says what to minimise. Most objectives only define `forward`, from a `Batch` to a scalar loss.

    Losses and `after_step` may be captured in a CUDA graph. They must keep shapes static, read no tensor on the
    host, and use no host random numbers or CPU tensors. State that changes belongs in parameters and buffers,
    where checkpoints find it.
    """

    def phases(self) -> Sequence[Phase]:
        return [Phase([Update([self], self)])]

    def before_phase(self, index: int) -> None:
        """Runs on the host before each phase, free of the limits on a step."""

    def after_step(self, progress: Tensor) -> None:
        """Runs on the device after each step, without gradients. `progress` goes from 0 to 1."""
