"""All that training needs in order to go on, as one safetensors file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from fewlabel.core.tensors import read_tensors, write_tensors
from fewlabel.train.device import generator_of
from fewlabel.train.team import Place


def _under(prefix: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


@dataclass(frozen=True)
class Checkpoint:
    path: Path | None
    objective: nn.Module
    optimisers: Sequence[torch.optim.Optimizer]
    device: torch.device

    def save(self, losses: Tensor) -> None:
        """Store the state after `len(losses)` steps."""
        if self.path is None:
            return
        tensors = {"losses": losses, f"random.{self.device.type}": generator_of(self.device).get_state()}
        tensors |= {f"objective.{name}": tensor for name, tensor in self.objective.state_dict().items()}
        for number, optimiser in enumerate(self.optimisers):
            for index, weight in enumerate(self._weights(optimiser)):
                state = optimiser.state.get(weight, {})
                tensors |= {f"optimiser.{number}.{index}.{name}": tensor for name, tensor in state.items()}
        write_tensors(self.path, tensors)

    def restore(self, place: Place) -> Tensor:
        """Go back to the first process's stored state, if it has one, and return the losses of the steps so far."""
        if not (tensors := place.agreed(read_tensors(self.path) if self.path and self.path.exists() else {})):
            return torch.zeros(0)
        self.objective.load_state_dict(_under("objective.", tensors))
        # Not load_state_dict, which would replace the learning-rate tensor with a copy that no schedule reaches.
        for number, optimiser in enumerate(self.optimisers):
            for index, weight in enumerate(self._weights(optimiser)):
                for name, tensor in _under(f"optimiser.{number}.{index}.", tensors).items():
                    # A fused optimiser walks raw memory, so moments need the layout of their weight.
                    like = torch.empty_like(weight) if tensor.ndim else torch.empty((), device=self.device)
                    optimiser.state[weight][name] = like.copy_(tensor)
        if (state := tensors.get(f"random.{self.device.type}")) is not None:
            generator_of(self.device).set_state(state)
        return tensors["losses"]

    @staticmethod
    def _weights(optimiser: torch.optim.Optimizer) -> list[Tensor]:
        return [weight for group in optimiser.param_groups for weight in group["params"]]
