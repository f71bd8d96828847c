"""A sample of the annotated pixels, on which a segmentation's candidates are compared and blended."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fewlabel.core.errors import UserError
from fewlabel.data.spacing import evenly
from fewlabel.data.windows import Rows, Windows
from fewlabel.readers.marks import UNMARKED

MOST_PIXELS, SAMPLED_PIXELS = 80_000_000, 400_000


@dataclass(frozen=True)
class PixelSample:
    """Each pixel's `window`, its `spot` in that window's flattened pixels, and its class.

    `object_size` is about how many pixels lie between two changes of class along a row.
    """

    window: Rows
    spot: Rows
    classes: Rows
    object_size: float

    @classmethod
    def of(cls, windows: Windows, seed: int) -> Self:
        """The windows' fourth channel has the classes."""
        rows, rng = evenly(len(windows), MOST_PIXELS // windows.samples**2), np.random.default_rng(seed)
        pieces, changes, known = [], 0, 0
        for index, x in windows.chunks(rows, 8):
            for row, classes in zip(index, x[:, 3].cpu().numpy(), strict=True):
                marked = classes != UNMARKED
                spots = rng.integers(classes.size, size=min(SAMPLED_PIXELS // len(rows), classes.size))
                spots = spots[marked.flat[spots]]
                pieces.append((np.full(len(spots), row), spots, classes.flat[spots].astype(np.intp)))
                changes += int(((classes[:, 1:] != classes[:, :-1]) & marked[:, 1:] & marked[:, :-1]).sum())
                known += int(marked.sum())
        if not pieces or len(set(np.concatenate([it[2] for it in pieces]).tolist())) < 2:
            raise UserError(
                "The masks mark almost nothing where there is tissue. Check that they are in the images' own pixels, "
                "at full resolution."
            )
        window, spot, found = map(np.concatenate, zip(*pieces, strict=True))
        return cls(window, spot, found, known / max(changes, 1))

    def picked(self, outputs: Tensor, window: int) -> Tensor:
        """Of one window's `outputs` (height, width, outputs), the rows of its sampled pixels."""
        return outputs.flatten(0, 1)[torch.from_numpy(self.spot[self.window == window])]
