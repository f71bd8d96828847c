"""Training batches, written into buffers that never move."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count, tee

import numpy as np
import torch
from torch import Tensor

from fewlabel.data.windows import Rows, Windows

STEPS_PER_SHUFFLE = 256  # the order goes to the device in blocks, since each copy makes the host wait


@dataclass(frozen=True)
class Batch:
    """`x` has shape (batch, channels, *space), in the contract's units; `target` is (batch, outputs).

    `neighbour` has, for each of `x`, a window next to it in time, or itself if there is none. `index` has
    each one's number among the windows. `other` is a batch of a second domain.
    """

    x: Tensor
    target: Tensor | None = None
    neighbour: Tensor | None = None
    index: Tensor | None = None
    other: Batch | None = None


class BatchSource:
    """Fills `batch` with windows of the recordings `items`, shuffled anew each epoch.

    `targets` has a row for every recording in `windows`. What a step gets depends only on the seed and the step's
    number, so a resumed run needs no saved order. A batch shrinks to fit, rather than hold a window twice,
    unless it `repeats`. An `other` source is filled along with this one.
    """

    def __init__(
        self,
        windows: Windows,
        items: Rows,
        size: int,
        device: torch.device,
        seed: int,
        targets: Tensor | None = None,
        *,
        neighbours: bool = False,
        repeats: bool = False,
        other: BatchSource | None = None,
    ) -> None:
        self.windows, self.device, self.seed, self.neighbours, self.other = windows, device, seed, neighbours, other
        pool = windows.of(items)
        self.pool = np.resize(pool, max(len(pool), size if repeats else 2))  # batch norm needs two
        self.size = min(size, len(self.pool))
        self.targets = None if targets is None else targets[windows.item].to(device)
        self._own = slice(0, self.size)
        self._next_step = -1

    @cached_property
    def batch(self) -> Batch:
        x = self.windows.blank(self._own.stop - self._own.start, self.device)
        return Batch(
            x,
            None if self.targets is None else self.targets.new_zeros(len(x), self.targets.shape[1]),
            x.clone() if self.neighbours else None,
            torch.zeros(len(x), dtype=torch.long, device=self.device),
            self.other.batch if self.other else None,
        )

    @property
    def sides(self) -> list[BatchSource]:
        """It, and the other domain's."""
        return [self, self.other] if self.other else [self]

    def resized(self, most: int, process: int = 0, processes: int = 1) -> BatchSource:
        """A new source with batches of at `most` that size, which `processes` divide evenly. It fills one's share."""
        source, share = copy.copy(self), min(self.size, most) // processes
        for name in ("batch", "_filled"):
            vars(source).pop(name, None)
        source.size, source._own = share * processes, slice(share * process, share * (process + 1))
        source.other, source._next_step = self.other and self.other.resized(most, process, processes), -1
        return source

    def fill(self, step: int) -> None:
        if step != self._next_step:
            vars(self).pop("_filled", None)
            indexes, wanted = tee(copy.copy(self)._order(step))  # a cycle through it would keep its buffers alive
            self._filled = zip(indexes, self.windows.streamed(wanted, self.device), strict=True)
        self._next_step, batch, (index, x) = step + 1, self.batch, next(self._filled)
        batch.x.copy_(x[: len(batch.x)], non_blocking=True)
        if batch.neighbour is not None:
            batch.neighbour.copy_(x[len(batch.x) :], non_blocking=True)
        assert batch.index is not None
        batch.index.copy_(index[: len(batch.x)], non_blocking=True)
        if self.targets is not None:
            torch.index_select(self.targets, 0, batch.index, out=batch.target)
        if self.other:
            self.other.fill(step)

    def _order(self, first: int) -> Iterator[Tensor]:
        """For each step from the `first`, the numbers of its windows, followed by those of any neighbours."""
        steps_per_epoch = len(self.pool) // self.size
        epochs = math.ceil(STEPS_PER_SHUFFLE / steps_per_epoch)
        start, skipped = divmod(first, epochs * steps_per_epoch)
        for block in count(start):
            rng = np.random.default_rng([self.seed, block])
            shuffled = rng.permuted(np.tile(self.pool, (epochs, 1)), axis=1)
            steps = shuffled[:, : steps_per_epoch * self.size].reshape(-1, self.size)
            if self.windows.chances is not None:  # the first of a weighted shuffle, so that none comes twice in a batch
                chances = self.windows.chances[self.pool]
                steps = np.stack(
                    [rng.choice(self.pool, self.size, replace=False, p=chances / chances.sum()) for _ in steps]
                )
            parts = (
                [steps, self.windows.beside(steps, rng.choice([-1, 1], steps.shape))] if self.neighbours else [steps]
            )
            order = torch.from_numpy(np.hstack([it[:, self._own] for it in parts]))
            order = order if self.windows.resident is None else order.to(self.windows.resident.device)
            yield from order[skipped if block == start else 0 :]
