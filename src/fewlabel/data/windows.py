"""Recordings of any length, seen as windows of one length."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Rows = NDArray[np.intp]


class Windows:
    """The windows that cover some recordings, each of shape (time, channels), without copying them.

    A long recording gives evenly spaced windows from its first sample to its last. One shorter than a window is
    repeated to fill it. `item[i]` is the recording that window `i` comes from.
    """

    def __init__(self, recordings: Sequence[NDArray[np.float32]], samples: int) -> None:
        self.recordings = recordings
        self.samples = samples
        self.channels = recordings[0].shape[1]
        counts = [math.ceil(len(recording) / samples) for recording in recordings]
        self.item = np.repeat(np.arange(len(recordings)), counts)
        self.start = [
            max(len(recording) - samples, 0) * index // max(count - 1, 1)
            for recording, count in zip(recordings, counts, strict=True)
            for index in range(count)
        ]
        self.resident: Tensor | None = None

    def __len__(self) -> int:
        return len(self.item)

    @property
    def nbytes(self) -> int:
        return 4 * len(self) * self.samples * self.channels

    def of(self, items: Rows) -> Rows:
        """The windows of these recordings."""
        return np.flatnonzero(np.isin(self.item, items))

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
        for row, window in enumerate(index.tolist()):
            piece = self.recordings[self.item[window]][self.start[window] :][: self.samples]
            x[row] = piece if len(piece) == self.samples else np.resize(piece, x.shape[1:])
        return torch.from_numpy(x).mT

    def chunks(self, windows: Rows, size: int) -> Iterator[tuple[Rows, Tensor]]:
        """Those windows in order, `size` at a time, with their numbers."""
        for start in range(0, len(windows), size):
            index = windows[start : start + size]
            yield index, self.take(torch.from_numpy(index))
