"""A user's own network as the body of an encoder."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from fewlabel.core.errors import UserError
from fewlabel.nets.layers import Body


class OwnBody(Body):
    """`build(channels, samples)` gives a module from (batch, channels, samples) to (batch, features)."""

    def __init__(self, build: Callable[[int, int], nn.Module], channels: int, samples: int) -> None:
        super().__init__()
        self.network = build(channels, samples)
        with torch.no_grad():
            trial = self.network.eval()(torch.zeros(2, channels, samples))
        if not (isinstance(trial, Tensor) and trial.ndim == 2 and len(trial) == 2):
            found = tuple(trial.shape) if isinstance(trial, Tensor) else f"a {type(trial).__name__}"
            raise UserError(
                f"An encoder must give (batch, features), but for {(2, channels, samples)} {build.__name__} gives "
                f"{found}. Pool over time, or flatten."
            )
        self.width = self.depth = trial.shape[1]
        self.length = 1
        self.train()

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x.contiguous())  # ours are held time-major, which `view` would refuse
