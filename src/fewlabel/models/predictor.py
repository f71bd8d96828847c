"""What every candidate yields: features and a linear head, made of tensors only, with the scaling inside."""

import math
from collections.abc import Iterable
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, PositiveInt, field_validator
from torch import Tensor, nn

from fewlabel.core.errors import UserError
from fewlabel.core.progress import progress_bar
from fewlabel.core.settings import Strict
from fewlabel.data.contract import Contract
from fewlabel.data.part import Part
from fewlabel.data.windows import Rows, Windows
from fewlabel.nets.encoder import BODIES, Encoder
from fewlabel.nets.layers import Standardise
from fewlabel.nets.minirocket import MiniRocket
from fewlabel.train.device import tuned

# Time steps run at once. A CPU is fastest when the intermediate results stay in its cache.
STEPS_AT_ONCE = {"cpu": 32_000, "cuda": 512_000}


class Architecture(Strict):
    """Enough to build a predictor's empty shell. It names one of our networks, never code."""

    name: str
    crop: PositiveInt = 1  # of an encoder
    features: Annotated[int, Field(ge=0, le=100_000)] = 0  # of MiniRocket, like the stride
    stride: PositiveInt = 1

    @field_validator("name")
    @classmethod
    def _is_known(cls, name: str) -> str:
        if name not in (*BODIES, MiniRocket.name):
            raise ValueError(f"there is no network named {name!r}")
        return name


def scale_for(contract: Contract) -> Standardise:
    return Standardise(len(contract.channels), own_level=contract.kind in ("ecg", "eeg"))


def encoder_for(architecture: Architecture, contract: Contract) -> Encoder:
    if architecture.name not in BODIES or architecture.crop > contract.samples:
        raise UserError(f"{architecture.name} with crops of {architecture.crop} is no encoder for these windows.")
    return Encoder(architecture.name, scale_for(contract), architecture.crop)


class Predictor(nn.Module):
    """Windows (batch, channels, samples) in the contract's units, to raw outputs (batch, outputs)."""

    def __init__(self, architecture: Architecture, contract: Contract, outputs: int) -> None:
        super().__init__()
        self.architecture = architecture
        self.features: MiniRocket | Encoder
        if architecture.name == MiniRocket.name:
            self.features = MiniRocket(
                scale_for(contract), contract.samples, architecture.features, architecture.stride
            )
        else:
            self.features = encoder_for(architecture, contract)
        self.head = nn.Linear(self.features.width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x))


def windows_at_once(module: nn.Module, samples: int, device: torch.device) -> int:
    # MiniRocket holds some hundreds of values for each time step that it reads.
    rockets = [part.stride / 4 for part in module.modules() if isinstance(part, MiniRocket)]
    return math.ceil(STEPS_AT_ONCE[device.type] * min([1, *rockets]) / samples)


@torch.no_grad()
def item_means(module: nn.Module, windows: Windows, items: Rows, device: torch.device, title: str) -> Tensor:
    """The module's float32 output, averaged over the windows of each of the sorted `items`: (items, width)."""
    module.to(device).eval()
    wanted = windows.of(items)
    owners = np.searchsorted(items, windows.item)
    total = None
    # Neither TF32 nor kernels chosen by timing, so that another process or a CPU gives the same answers.
    exact = torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False)
    with tuned(device), exact, progress_bar(title, len(wanted)) as advance:
        for index, x in windows.chunks(wanted, windows_at_once(module, windows.samples, device)):
            output = module(x.to(device))
            total = output.new_zeros(len(items), output.shape[1]) if total is None else total
            total.index_add_(0, torch.from_numpy(owners[index]).to(device), output)
            advance(len(index))
    assert total is not None
    return total.div_(torch.from_numpy(np.bincount(owners[wanted])).to(device)[:, None])


def outputs_on(
    modules: Iterable[nn.Module], part: Part, contract: Contract, device: torch.device, title: str
) -> list[Tensor]:
    """Each module's `item_means` for all of `part`."""
    windows = Windows(part.signals, contract.samples)
    return [item_means(module, windows, windows.items, device, title) for module in modules]
