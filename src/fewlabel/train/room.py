"""The largest batch that a GPU has room for."""

import copy

import torch
from torch import Tensor

from fewlabel.data.batches import BatchSource
from fewlabel.objectives.base import Objective
from fewlabel.train.device import mixed_precision, seeded

PEAK = 2.0  # times what the backward pass keeps: gradients in flight, views, and cuDNN's workspace
COPIES = 5  # of each weight: itself, its gradient, two moments, and the optimiser's scratch
USABLE = 0.9
SMALLEST = 2


def card_bytes(device: torch.device) -> int | None:
    """All that it has rather than what is free, so that a resumed run comes to the same batch."""
    return torch.cuda.get_device_properties(device).total_memory if device.type == "cuda" else None


def fitting_size(objective: Objective, source: BatchSource, processes: int = 1) -> int:
    """The source's batch size, halved until each process's share fits. Nothing that it is given changes."""
    total, size = card_bytes(source.device), source.size
    if not total or size <= 2 * SMALLEST * processes:
        return size
    small, double = (_kept_bytes(objective, source.resized(count)) for count in (SMALLEST, 2 * SMALLEST))
    resident = sum(it.windows.resident.nbytes for it in source.sides if it.windows.resident is not None)
    room = USABLE * total - resident - COPIES * sum(it.nbytes for it in objective.parameters())
    while size // processes >= 2 * SMALLEST and PEAK * (double - small) / SMALLEST * size / processes > room:
        size //= 2
    return size


def _kept_bytes(objective: Objective, source: BatchSource) -> int:
    """What the costliest phase keeps for its backward pass."""
    windows = {id(it.windows): it.windows for it in source.sides}
    trial, sizes = copy.deepcopy(objective, windows).to(source.device).train(), []
    for side in source.sides:
        side.pool = side.pool[: side.size]  # a whole epoch need not be shuffled for one batch
    source.fill(0)
    for phase in trial.phases():
        kept: dict[int, Tensor] = {}

        def keep(tensor: Tensor, kept: dict[int, Tensor] = kept) -> Tensor:
            kept[tensor.untyped_storage().data_ptr()] = (plain := tensor.detach())
            return plain

        hooks = torch.autograd.graph.saved_tensors_hooks(keep, lambda it: it)
        with seeded(0, source.device), torch.enable_grad(), mixed_precision(source.device), hooks:
            shared = phase.shared(source.batch)
            for update in phase.updates:
                update.loss(shared)
        sizes.append(sum(it.untyped_storage().nbytes() for it in kept.values()))
    return max(sizes)
