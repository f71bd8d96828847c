"""Named tensors on disk. Nothing is ever pickled."""

from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor

from fewlabel.core.files import write_bytes


def write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    # Copies, because the format takes neither shared memory nor channels-last strides.
    plain = {name: value.detach().cpu().clone(memory_format=torch.contiguous_format) for name, value in tensors.items()}
    write_bytes(path, safetensors.torch.save(plain))


def read_tensors(path: Path) -> dict[str, Tensor]:
    if not path.is_file():  # a pipe or a device would never end
        raise FileNotFoundError(f"{path.name} is missing, or is not a plain file")
    return safetensors.torch.load(path.read_bytes())
