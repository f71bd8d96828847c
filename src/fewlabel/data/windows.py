"""Recordings of any length, seen as windows of one length."""

import copy
import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fewlabel.data.recording import Recording

Rows = NDArray[np.intp]

SPARE = 0.02  # so small a share of a window is not worth another window
SAMPLED_VALUES = 12_000_000


class Windows:
    """The windows that cover some recordings, each of shape (time, channels), without copying them.

    A long stretch gives evenly spaced windows from its first sample to its last, so none spans a gap. One shorter
    than a window is repeated to fill it. `item[i]` is the recording that window `i` comes from.
    """

    def __init__(self, recordings: Sequence[Recording], samples: int) -> None:
        self.items = np.arange(len(recordings))
        self.samples = samples
        self._stretches = [stretch.values for recording in recordings for stretch in recording.stretches]
        self.channels = self._stretches[0].shape[1]
        lengths = np.array([len(values) for values in self._stretches])
        counts = np.ceil(lengths / samples - SPARE).astype(int)
        self._stretch = np.arange(len(counts)).repeat(counts)
        self.item = self.items.repeat([len(recording.stretches) for recording in recordings])[self._stretch]
        place = np.arange(counts.sum()) - (counts.cumsum() - counts)[self._stretch]
        self._start = (lengths - samples).clip(min=0)[self._stretch] * place // (counts - 1).clip(min=1)[self._stretch]
        self.resident: Tensor | None = None

    def __len__(self) -> int:
        return len(self.item)

    @property
    def nbytes(self) -> int:
        return 4 * len(self) * self.samples * self.channels

    @cached_property
    def sample(self) -> Tensor:
        """Evenly spaced windows, (count, channels, time), enough for statistics."""
        count = min(len(self), math.ceil(SAMPLED_VALUES / (self.samples * self.channels)))
        return self.take(torch.arange(count) * len(self) // count).cpu()

    def of(self, items: Rows) -> Rows:
        """The windows of these recordings."""
        return np.flatnonzero(np.isin(self.item, items))

    def apart(self) -> "Windows":
        """The same windows, each an item of its own."""
        windows = copy.copy(self)
        windows.item = windows.items = np.arange(len(self))
        return windows

    def beside(self, windows: Rows, side: Rows) -> Rows:
        """Each window's neighbour in time on its `side` (-1 or 1), or else on the other, or else the window itself."""
        found = windows
        for other in (windows - side, windows + side):
            other = other.clip(0, len(self) - 1)
            found = np.where((self._stretch[other] == self._stretch[windows]) & (other != windows), other, found)
        return found

    def keep_on(self, device: torch.device) -> None:
        """Copy all windows to `device`, so that batches are gathered there."""
        resident = torch.empty(len(self), self.samples, self.channels, device=device)
        for index, x in self.chunks(np.arange(len(self)), 1024):
            resident[index[0] : index[-1] + 1] = x.mT
        self.resident = resident

    def take(self, index: Tensor) -> Tensor:
        """Those windows, as (len(index), channels, samples): on the device if resident, else on the host."""
        if self.resident is not None:
            return self.resident.index_select(0, index.to(self.resident.device)).mT
        x = np.empty((len(index), self.samples, self.channels), dtype=np.float32)
        wanted = index.numpy()
        for row, (stretch, start) in enumerate(
            zip(self._stretch[wanted].tolist(), self._start[wanted].tolist(), strict=True)
        ):
            piece = self._stretches[stretch][start : start + self.samples]
            x[row] = piece if len(piece) == self.samples else np.resize(piece, x.shape[1:])
        return torch.from_numpy(x).mT

    def chunks(self, windows: Rows, size: int) -> Iterator[tuple[Rows, Tensor]]:
        """Those windows in order, `size` at a time, with their numbers."""
        for start in range(0, len(windows), size):
            index = windows[start : start + size]
            yield index, self.take(torch.from_numpy(index))
