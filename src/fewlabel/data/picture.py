"""A decoded image: a patch at the model's scale, or the places of a slide's tiles, which are read when needed."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from fewlabel.data.spacing import evenly
from fewlabel.data.stain import restained
from fewlabel.readers.marks import Marks
from fewlabel.readers.source import ImageFile, Region

WHITE = 255

Pixels = NDArray[np.uint8]
Places = NDArray[np.int32]


@dataclass(frozen=True, eq=False, slots=True)
class Picture:
    """Positions are in the model's pixels, each of which is `step` of the file's. `frame` is the file's own size.

    `places` (windows, 2) has the x and y of each window's corner. A patch has its `pixels` (height, width, 3); a slide
    has none, and is read from `source`. `marks` label its pixels, and `gains` normalise their stain. `lost` collects
    the tiles that could not be read, for all the pieces of one slide.
    """

    source: ImageFile
    frame: tuple[int, int]
    step: float
    places: Places
    pixels: Pixels | None = None
    marks: Marks | None = None
    gains: tuple[float, ...] = ()
    lost: set[Region] = field(default_factory=set)

    @property
    def is_slide(self) -> bool:
        return self.pixels is None

    @property
    def size(self) -> tuple[int, int]:
        """Its width and height."""
        return max(round(self.frame[0] / self.step), 1), max(round(self.frame[1] / self.step), 1)

    def at(self, rows: NDArray[np.intp] | slice) -> Self:
        """With only those windows."""
        return replace(self, places=self.places[rows])

    def thinned(self, most: int) -> Self:
        return self.at(evenly(len(self.places), most))

    def rescaled(self, factor: float, side: int) -> Self:
        """A slide whose tiles cover `factor` times the width, around the same centres."""
        corners = (self.places + side / 2) / factor - side / 2
        return replace(self, step=self.step * factor, places=corners.round().astype(np.int32))

    def region(self, x: int, y: int, side: int) -> Region:
        """A window, in the file's own pixels."""
        return Region(*(round(it * self.step) for it in (x, y, side, side)))

    def window(self, x: int, y: int, side: int) -> Pixels:
        """(side, side, 3). A patch that is too small is mirrored to fill it."""
        return restained(self._window(x, y, side), self.gains)

    def _window(self, x: int, y: int, side: int) -> Pixels:
        if self.pixels is not None:
            piece = self.pixels[y : y + side, x : x + side]
            short = [(0, side - length) for length in piece.shape[:2]]
            return piece if piece.shape[:2] == (side, side) else np.pad(piece, [*short, (0, 0)], "symmetric")
        try:
            return self.source.pixels(region := self.region(x, y, side), side, side)
        except Exception as error:  # format libraries raise all kinds on damaged files
            if isinstance(error, MemoryError) or getattr(error, "errno", None):  # the machine's fault, not the tile's
                raise
            self.lost.add(region)
            return np.full((side, side, 3), WHITE, np.uint8)
