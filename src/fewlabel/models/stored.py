"""A network on disk: plain data in `NAME.json`, tensors in `NAME.safetensors`."""

import hashlib
from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from pydantic import TypeAdapter, ValidationError
from safetensors import SafetensorError
from torch import Tensor, nn
from torch.nn.modules.module import (
    register_module_buffer_registration_hook,
    register_module_parameter_registration_hook,
)

from fewlabel.core.errors import UserError
from fewlabel.core.files import require_format, write_json
from fewlabel.core.settings import Strict
from fewlabel.core.tensors import read_tensors, write_tensors

SPARE_BYTES, PRUNED_BYTES, SPARE_TENSORS = 500_000_000, 4_000_000_000, 20_000


def store(module: nn.Module, manifest: Strict, folder: Path, name: str) -> None:
    write_tensors(folder / f"{name}.safetensors", module.state_dict())
    write_json(folder / f"{name}.json", manifest.model_dump(mode="json"))


def weights_digest(weights: nn.Module | Mapping[str, Tensor]) -> str:
    content = hashlib.sha256()
    for tensor in (weights.state_dict() if isinstance(weights, nn.Module) else weights).values():
        content.update(tensor.cpu().numpy().tobytes())
    return content.hexdigest()


def read_versioned[Plain: Strict](kind: type[Plain], path: Path) -> Plain:
    """A JSON file, whose `format` must be the one that `kind` has."""
    try:
        content = TypeAdapter(dict[str, object]).validate_json(path.read_bytes())
    except ValidationError:
        raise UserError(f"{path} is not valid JSON. Copy its folder again.") from None
    require_format(content, kind.model_fields["format"].default, path)
    return kind.checked(content, path)


def loaded[Network: nn.Module](build: Callable[[], Network], path: Path, *, pruned: bool) -> Network:
    """The network with its stored weights. A description may come from anyone, so it is built no larger than they are.

    A `pruned` one is first built whole.
    """
    try:
        weights = read_tensors(path)
        spare = PRUNED_BYTES if pruned else SPARE_BYTES
        room = [2 * sum(it.nbytes for it in weights.values()) + spare, 2 * len(weights) + SPARE_TENSORS]

        def count(module: nn.Module, name: str, tensor: Tensor | None) -> None:
            room[:] = room[0] - (0 if tensor is None else tensor.nbytes), room[1] - 1
            if min(room) < 0:
                raise RuntimeError("its description is of a far larger network")

        with (
            register_module_parameter_registration_hook(count),
            register_module_buffer_registration_hook(count),
            torch.random.fork_rng([]),  # the weights drawn here are all overwritten
        ):
            network = build()
        network.load_state_dict(weights)
    except (OSError, SafetensorError, RuntimeError) as error:
        cause = " ".join(str(error).split())[:200]
        raise UserError(f"{path} is damaged, or another model's ({cause}). Copy its folder again.") from None
    return network
