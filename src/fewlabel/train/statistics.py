"""Batch norm where processes divide the batch."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn


@contextmanager
def spanning_statistics(network: nn.Module, device: torch.device) -> Iterator[list[Tensor]]:
    """On GPUs, a batch's statistics span the processes. torch cannot do that on CPUs, where each has its own.

    Yields the running statistics that would therefore drift apart, unless they are averaged.
    """
    norms = [it for it in network.modules() if isinstance(it, nn.BatchNorm1d | nn.BatchNorm2d)]
    synced: dict[type, Any] = dict.fromkeys((nn.BatchNorm1d, nn.BatchNorm2d), nn.SyncBatchNorm)
    if timm := sys.modules.get("timm.layers"):
        synced[timm.BatchNormAct2d] = timm.SyncBatchNormAct
    # Only a norm's class changes, so that optimisers, checkpoints and other references still find its tensors.
    swapped = {it: type(it) for it in norms if type(it) in synced and device.type == "cuda"}
    for norm, kind in swapped.items():
        norm.__class__ = synced[kind]
        vars(norm)["process_group"] = None
    try:
        yield [it for norm in norms if norm not in swapped for it in norm.buffers(False) if it.is_floating_point()]
    finally:
        for norm, kind in swapped.items():
            norm.__class__ = kind
