"""What the processes that divide a batch exchange in a step. Outside such a step, all of it changes nothing."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, distributed

_processes = 1


@contextmanager
def divided_among(processes: int) -> Iterator[None]:
    global _processes
    before, _processes = _processes, processes
    try:
        yield
    finally:
        _processes = before


def spanning(x: Tensor, dim: int = 0) -> Tensor:
    """Every process's `x`, joined along `dim` in the order of the batch. Gradients go back to their own process."""
    return x if _processes == 1 else _Gathered.apply(x.movedim(dim, 0)).movedim(0, dim)


def average_(tensors: Sequence[Tensor]) -> None:
    """Make each the mean of all processes', in one exchange."""
    if _processes > 1 and tensors:
        flat = torch.cat([it.flatten() for it in tensors]).div_(_processes)
        distributed.all_reduce(flat)
        pieces = flat.split([it.numel() for it in tensors])
        torch._foreach_copy_(list(tensors), [piece.view(it.shape) for piece, it in zip(pieces, tensors, strict=True)])


class _Gathered(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, x: Tensor) -> Tensor:
        joined = x.new_empty(_processes * len(x), *x.shape[1:])
        distributed.all_gather(list(joined.chunk(_processes)), x.contiguous())
        return joined

    @staticmethod
    def backward(_: Any, gradient: Tensor) -> Tensor:
        summed = gradient.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(summed)
        return summed.chunk(_processes)[distributed.get_rank()]
