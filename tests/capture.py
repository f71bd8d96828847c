"""The check that a step could be captured as a CUDA graph, which needs no GPU."""

import random

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from fewlabel.data.batches import Batch


class NoHostTensors(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, arguments=(), options=None):
        result = operation(*arguments, **(options or {}))
        tensors = [leaf for leaf in tree_leaves((arguments, options, result)) if isinstance(leaf, torch.Tensor)]
        if not all(tensor.is_meta for tensor in tensors):
            raise RuntimeError(f"{operation} uses a host tensor")
        return result


def require_capturable(objective, targets=False, x=None):
    """Meta tensors hold no values, so any read on the host fails. `x` is a batch of 8, by default of signals."""

    def host_random_state():
        legacy = np.random.get_state()  # noqa: NPY002
        return torch.get_rng_state().tolist(), legacy[1].tolist(), legacy[2], random.getstate()

    objective.to("meta")
    x = torch.empty(8, 64, 3, device="meta").mT if x is None else x.to("meta")
    target, index = torch.empty(8, 3, device="meta") if targets else None, torch.empty(8, dtype=int, device="meta")
    batch = Batch(x, target, x, index, Batch(x, target, x, index))
    before = host_random_state()
    with NoHostTensors():
        for phase in objective.phases():
            shared = phase.shared(batch)
            for update in phase.updates:
                update.loss(shared).backward()
        with torch.no_grad():
            objective.after_step(torch.empty((), device="meta"))
    if host_random_state() != before:
        raise RuntimeError("the step drew host random numbers")
