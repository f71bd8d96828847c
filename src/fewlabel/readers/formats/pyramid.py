"""An image as levels that are read in pieces, and any region of it at any size."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from PIL import Image

from fewlabel.readers.formats.recent import Recent
from fewlabel.readers.source import RGB, Header, Region

TOLERANCE = 1.05  # a level this much coarser than wanted will do
PIECE = 2048  # the side of the most that is read at once
MOST_AVERAGED = 256  # pixels to a side, so that a piece holds whole blocks of them
DECODED: Recent[Image.Image] = Recent(256 << 20)  # tiles, strips and large patches, weighed in bytes


class Level(NamedTuple):
    width: int
    height: int
    step: float  # full-resolution pixels to one of its own
    in_strips: bool = False  # whole rows are decoded together


class Scale(NamedTuple):
    mpp: float | None = None
    origin: str = ""


class Pyramid(ABC):
    """An open image file."""

    levels: Sequence[Level]
    scale: Scale
    slide = False
    origin = (0, 0)
    companions: tuple[str, ...] = ()

    @abstractmethod
    def piece(self, level: int, part: Region) -> Image.Image:
        """RGB. `part` is in the level's own pixels, and lies inside it."""

    def verify(self) -> None:  # noqa: B027
        """Raise for damage that reading pixels would pass over."""

    def header(self) -> Header:
        width, height, *_ = self.levels[0]
        return Header(
            RGB,
            width * height,
            companions=self.companions,
            width=width,
            height=height,
            levels=len(self.levels),
            mpp=self.scale.mpp,
            mpp_from=self.scale.origin,
            slide=self.slide,
            left=self.origin[0],
            top=self.origin[1],
        )

    def resized(self, region: Region, width: int, height: int) -> Image.Image:
        wanted = min(region.width / width, region.height / height)
        level = max((at for at, it in enumerate(self.levels) if it.step <= wanted * TOLERANCE), default=0)
        step = self.levels[level].step
        x, y, across, down = (value / step for value in region)
        # What is too large to hold is first averaged in blocks, a piece at a time.
        block = min(max(int(wanted / step), 1), MOST_AVERAGED) if across * down > PIECE**2 else 1
        left, top = math.floor(x), math.floor(y)
        columns, rows = math.ceil((x + across - left) / block), math.ceil((y + down - top) / block)
        image = self._averaged(level, left, top, columns, rows, block)
        box = (x - left) / block, (y - top) / block, (x + across - left) / block, (y + down - top) / block
        return image.resize((width, height), Image.Resampling.BILINEAR, box)

    def _averaged(self, level: int, left: int, top: int, columns: int, rows: int, block: int) -> Image.Image:
        """An image of columns x rows means, each of block x block of the level's pixels."""
        if block == 1 and columns * rows <= PIECE**2:
            return self._padded(level, Region(left, top, columns, rows))
        across = columns if self.levels[level].in_strips else min(PIECE // block, columns)
        down = max((PIECE // block) ** 2 // across, 1)
        image = white(columns, rows)
        for row in range(0, rows, down):
            for column in range(0, columns, across):
                size = min(across, columns - column) * block, min(down, rows - row) * block
                piece = self._padded(level, Region(left + column * block, top + row * block, *size))
                image.paste(piece.reduce(block), (column, row))
        return image

    def _padded(self, level: int, part: Region) -> Image.Image:
        left, top = max(part.x, 0), max(part.y, 0)
        right = min(part.x + part.width, self.levels[level].width)
        bottom = min(part.y + part.height, self.levels[level].height)
        inside = Region(left, top, right - left, bottom - top)
        if inside == part:
            return self.piece(level, part)
        image = white(part.width, part.height)
        if inside.width > 0 and inside.height > 0:
            image.paste(self.piece(level, inside), (left - part.x, top - part.y))
        return image


def white(width: int, height: int) -> Image.Image:
    return Image.new("RGB", (width, height), "white")


def on_white(image: Image.Image) -> Image.Image:
    """RGB, from any 8-bit mode."""
    if not image.has_transparency_data:
        return image if image.mode == "RGB" else image.convert("RGB")
    layer, ground = image if image.mode == "RGBA" else image.convert("RGBA"), white(*image.size)
    ground.paste(layer, mask=layer)
    return ground


def bytes_of(image: Image.Image) -> int:
    return 4 * image.width * image.height  # Pillow pads RGB
