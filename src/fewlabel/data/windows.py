"""Items of any size, seen as windows of one size."""

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fewlabel.core.ahead import ahead
from fewlabel.data.recording import Recording
from fewlabel.data.spacing import SIGNAL_SPARE, evenly, hops_over, start_of

Rows = NDArray[np.intp]

SAMPLED_VALUES = 12_000_000
VALUES_AT_ONCE = 32_000_000
MOST_HOST_BYTES = 3_200_000_000  # that are taken to fit in memory
HOST = torch.device("cpu")


class Windows:
    """The windows that cover some items, without copying them. Each has the `shape` (channels, *space).

    `item[i]` is the item that window `i` comes from. Batches draw them with their `chances`, or else all alike.
    They are `lazy` if reading one takes long enough to be worth keeping it.
    """

    items: Rows
    item: Rows
    samples: int
    shape: tuple[int, ...]
    dtype = torch.float32
    lazy = False
    chances: NDArray[np.float64] | None = None
    resident: Tensor | None = None

    def __len__(self) -> int:
        return len(self.item)

    @property
    def values(self) -> int:
        return len(self) * math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.values * self.dtype.itemsize

    @cached_property
    def sample(self) -> Tensor:
        """Evenly spaced windows, enough for statistics."""
        return self.take(torch.from_numpy(evenly(len(self), math.ceil(SAMPLED_VALUES / math.prod(self.shape))))).cpu()

    def of(self, items: Rows) -> Rows:
        """The windows of these items."""
        return np.flatnonzero(np.isin(self.item, items))

    def apart(self) -> Self:
        """The same windows, each an item of its own."""
        windows = copy.copy(self)
        windows.item = windows.items = np.arange(len(self))
        return windows

    def beside(self, windows: Rows, side: Rows) -> Rows:
        """Each window's neighbour in time on its `side` (-1 or 1), or else on the other, or else the window itself."""
        raise NotImplementedError

    def widened(self, context: int) -> Windows:
        """The same windows, each with so many samples of its recording before and after it. Images have none."""
        return self

    def blank(self, count: int, device: torch.device) -> Tensor:
        """Room for so many windows, with their channels last in memory."""
        return torch.zeros(count, *self.shape[1:], self.shape[0], dtype=self.dtype, device=device).movedim(-1, 1)

    def keep_on(self, device: torch.device) -> None:
        """Copy all windows to `device`, so that batches are gathered there."""
        resident = self.blank(len(self), device)
        for index, x in self.chunks(np.arange(len(self)), math.ceil(VALUES_AT_ONCE / math.prod(self.shape))):
            resident[index[0] : index[-1] + 1] = x
        self.resident = resident.movedim(1, -1)

    def take(self, index: Tensor) -> Tensor:
        """Those windows, as (len(index), *shape): on the device if resident, else on the host."""
        if self.resident is None:
            return self._read(index.numpy())
        return self.resident.index_select(0, index.to(self.resident.device)).movedim(-1, 1)

    def chunks(self, windows: Rows, size: int, device: torch.device = HOST) -> Iterator[tuple[Rows, Tensor]]:
        """Those windows in order, `size` at a time, with their numbers. They are read for use on `device`."""
        pieces = [windows[start : start + size] for start in range(0, len(windows), size)]
        return zip(pieces, self.streamed(map(torch.from_numpy, pieces), device), strict=True)

    def streamed(self, indexes: Iterable[Tensor], device: torch.device) -> Iterator[Tensor]:
        """What `take` gives for each. Where `device` would wait for them, they are read ahead, ready to be sent."""
        waits = device.type == "cuda" or self.lazy or self.nbytes > MOST_HOST_BYTES
        if self.resident is not None or not waits:
            return map(self.take, indexes)
        return ahead(lambda it: self.take(it).pin_memory() if device.type == "cuda" else self.take(it), indexes)

    def _read(self, index: Rows) -> Tensor:
        raise NotImplementedError


class SignalWindows(Windows):
    """A long stretch gives evenly spaced windows from its first sample to its last, so none spans a gap.

    One shorter than a window is repeated to fill it.
    """

    _around: list[tuple[NDArray[np.float32], int]]

    def __init__(self, recordings: Sequence[Recording], samples: int) -> None:
        self.items = np.arange(len(recordings))
        self.samples = samples
        self._recordings, self._context = recordings, 0
        self._stretches = [stretch.values for recording in recordings for stretch in recording.stretches]
        self.shape = (self._stretches[0].shape[1], samples)
        lengths = np.array([len(values) for values in self._stretches])
        counts = hops_over(lengths, samples, spare=SIGNAL_SPARE) + 1
        self._stretch = np.arange(len(counts)).repeat(counts)
        self.item = self.items.repeat([len(recording.stretches) for recording in recordings])[self._stretch]
        place = np.arange(counts.sum()) - (counts.cumsum() - counts)[self._stretch]
        self._start = start_of(place, counts[self._stretch] - 1, lengths[self._stretch], samples)

    def beside(self, windows: Rows, side: Rows) -> Rows:
        found = windows
        for other in (windows - side, windows + side):
            other = other.clip(0, len(self) - 1)
            found = np.where((self._stretch[other] == self._stretch[windows]) & (other != windows), other, found)
        return found

    def widened(self, context: int) -> Self:
        """Where the recording ends or has a gap, the window itself is repeated."""
        if not context:
            return self
        wide = copy.copy(self)
        vars(wide).pop("sample", None)
        wide._context, wide.samples, wide.resident = context, self.samples + 2 * context, None
        wide.shape = (self.shape[0], wide.samples)
        wide._around = [it.around(stretch) for it in self._recordings for stretch in it.stretches]
        return wide

    def _read(self, index: Rows) -> Tensor:
        x, context = np.empty((len(index), self.samples, self.shape[0]), dtype=np.float32), self._context
        own = self.samples - 2 * context
        for row, (stretch, start) in enumerate(
            zip(self._stretch[index].tolist(), self._start[index].tolist(), strict=True)
        ):
            values, first = self._stretches[stretch], start
            piece = values[start : start + own]
            if context:
                values, offset = self._around[stretch]
                first += offset - context
            found = values[max(first, 0) : first + self.samples]
            if len(found) < self.samples:
                x[row] = piece[(np.arange(self.samples) - context) % len(piece)]
            x[row, max(-first, 0) :][: len(found)] = found
        return torch.from_numpy(x).mT
