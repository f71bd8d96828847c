"""What pixel labels look like from above."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewlabel.core.errors import unusable_as
from fewlabel.readers.source import Region

UNMARKED = 255
MOST_CLASSES = 254
UNUSABLE_MASK, UNUSABLE_DRAWING = "unusable mask", "unusable annotations"

Centres = NDArray[np.float64]  # ascending positions along one axis, in pixels at full resolution


class Stamp(NamedTuple):
    """A file as it was when it was first read."""

    path: Path
    size: int
    time: int

    @classmethod
    def of(cls, path: Path) -> Stamp:
        if not path.is_file():
            raise ValueError("it does not exist, or is not a file. Check the path")
        status = path.stat()
        return cls(path.absolute(), status.st_size, status.st_mtime_ns)

    def unchanged(self) -> Path:
        if Stamp.of(self.path) != self:
            raise ValueError("it changed while in use. Run the command again")
        return self.path


class Marks(ABC):
    """One file's labels. It holds no pixels or shapes, can be pickled, and serves several threads at once."""

    classes: tuple[str, ...]  # those in this file
    drawn: bool  # polygons rather than an image
    size: tuple[int, int] | None = None  # a mask's width and height
    bounds: Region | None = None  # of all polygons
    # The mask numbers its objects, and is read as "0" and "1". One with very few objects looks like one of classes,
    # so a set's other masks are best read as this one is.
    instances: bool = False
    informal: frozenset[str] = frozenset()  # those of `classes` that are only shapes' own names, in free text

    def indexes(self, region: Region, width: int, height: int, frame: tuple[int, int]) -> NDArray[np.uint8]:
        """(height, width) positions in `classes` at the pixels' centres; UNMARKED off the polygons or the image.

        `region` is in the pixels of an image whose width and height are `frame`. A mask is stretched over it.
        """
        xs = region.x + (np.arange(width) + 0.5) * (region.width / width)
        ys = region.y + (np.arange(height) + 0.5) * (region.height / height)
        columns, rows = slice(*np.searchsorted(xs, [0, frame[0]])), slice(*np.searchsorted(ys, [0, frame[1]]))
        result = np.full((height, width), UNMARKED, np.uint8)
        if result[rows, columns].size:
            with unusable_as(UNUSABLE_DRAWING if self.drawn else UNUSABLE_MASK):
                result[rows, columns] = self._at(xs[columns], ys[rows], frame)
        return result

    @abstractmethod
    def _at(self, xs: Centres, ys: Centres, frame: tuple[int, int]) -> NDArray[np.uint8]:
        """(ys, xs) indexes, for centres that all lie in the frame."""


class NoMarks(Marks):
    """Of an image that was examined, and in which nothing was found."""

    classes, drawn = (), True

    def _at(self, xs: Centres, ys: Centres, frame: tuple[int, int]) -> NDArray[np.uint8]:
        return np.full((len(ys), len(xs)), UNMARKED, np.uint8)
