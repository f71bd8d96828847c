"""A mask file's codes: decoded whole, or piece by piece for a large TIFF."""

from collections import Counter
from collections.abc import Callable, Iterator
from hashlib import blake2b
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewlabel.readers.formats.tiff import MAGIC, open_tiff
from fewlabel.readers.formats.tiff_colours import JPEG
from fewlabel.readers.marks.codes import Codes, coded

MOST_PIXELS = 500_000_000  # decoded at once
WHOLE_TIFF_PIXELS = 16_000_000
MOST_PIECES = 5_000_000


class Whole:
    def __init__(self, pixels: NDArray[Any], lossy: bool = False) -> None:
        if pixels.ndim == 3 and pixels.shape[2] in (2, 4) and pixels[..., -1].min() == 0:
            visible = pixels[..., -1] > 0
            if not pixels[visible][:, :-1].any():  # black paint on a clear layer
                pixels = pixels[..., -1] if visible.any() else pixels
        self.codes, self.lossy = coded(pixels, lossy), lossy
        self.size = self.codes.shape[1], self.codes.shape[0]
        self.nbytes = self.codes.nbytes

    def pieces(self) -> Iterator[tuple[Codes, int]]:
        """Codes that together cover the mask, each with how often it occurs."""
        rows = max(2, 4_000_000 // self.size[0])
        return ((self.codes[top : top + rows], 1) for top in range(0, self.size[1], rows))

    def at(self, columns: NDArray[np.intp], rows: NDArray[np.intp]) -> Codes:
        return self.codes[rows, columns[0] : columns[-1] + 1][:, columns - columns[0]]


class Pieced:
    """A TIFF's tiles or strips. Its reduced levels are never read, since averaging makes up classes."""

    def __init__(self, path: Path, page: Any) -> None:
        self.path, self.size = path, (page.imagewidth, page.imagelength)
        self.lossy = page.compression in JPEG
        self._height, self._width = page.chunks[:2]
        _require_decodable(self._width, self._height)
        self._across = -(-self.size[0] // self._width)
        self._count = self._across * -(-self.size[1] // self._height)
        if not self._count == len(page.dataoffsets) <= MOST_PIECES:
            raise ValueError(f"its tiles are incomplete, or over {MOST_PIECES:,}. Save it again at a smaller size")
        self._spans = np.array([page.dataoffsets, page.databytecounts]).T
        self._decode, self._tables = page.decode, page.jpegtables
        self.nbytes = 100 * self._count  # tifffile keeps the spans too, as Python integers

    def pieces(self) -> Iterator[tuple[Codes, int]]:
        # Most tiles of a slide's mask are copies of a few plain ones, and each of those is decoded once.
        counts: Counter[object] = Counter()
        example = {}
        for piece in range(self._count):
            key = self._key(piece, self._stored(piece))
            counts[key] += 1
            example[key] = piece
        return ((self._codes(piece, self._stored(piece)), counts[key]) for key, piece in example.items())

    def at(self, columns: NDArray[np.intp], rows: NDArray[np.intp]) -> Codes:
        result = np.empty((len(rows), len(columns)), np.int64)
        last: object = None
        for down, own_rows, ys in _by_piece(rows, self._height):
            for across, own_columns, xs in _by_piece(columns, self._width):
                piece = down * self._across + across
                stored = self._stored(piece)
                if (key := self._key(piece, stored)) != last:
                    last, codes = key, self._codes(piece, stored)
                result[own_rows, own_columns] = codes[ys[:, None], xs]
        return result

    def _stored(self, piece: int) -> bytes:
        offset, length = self._spans[piece].tolist()
        with self.path.open("rb", buffering=0) as file:
            file.seek(offset)
            return file.read(length)

    def _shape(self, piece: int) -> tuple[int, int]:
        down, across = divmod(piece, self._across)
        return (
            min(self._height, self.size[1] - down * self._height),
            min(self._width, self.size[0] - across * self._width),
        )

    def _key(self, piece: int, stored: bytes) -> object:
        return blake2b(stored, digest_size=16).digest(), self._shape(piece)

    def _codes(self, piece: int, stored: bytes) -> Codes:
        height, width = self._shape(piece)
        if not self._spans[piece, 1]:  # writers may leave empty tiles out
            return np.zeros((height, width), np.uint8)
        return coded(self._decode(stored, piece, jpegtables=self._tables)[0][0, :height, :width], self.lossy)


def _by_piece(places: NDArray[np.intp], side: int) -> Iterator[tuple[int, slice, NDArray[np.intp]]]:
    """For ascending places: each piece's number, which of the places are in it, and where."""
    pieces, starts = np.unique(places // side, return_index=True)
    for piece, start, end in zip(pieces.tolist(), starts, [*starts[1:], len(places)], strict=True):
        yield piece, slice(start, end), places[start:end] - piece * side


def open_raster(path: Path) -> Whole | Pieced:
    """The format is told by content, since a renamed JPEG is still one. As for images, EXIF turns nothing."""
    with path.open("rb") as file:
        start = file.read(8)
    if start.startswith(MAGIC):
        return _tiff(path)
    if start.startswith(b"\x93NUMPY"):
        pixels = np.load(path, mmap_mode="r", allow_pickle=False)
        _require_one_plane(pixels.shape)
        return Whole(np.array(pixels[0] if pixels.ndim == 3 and len(pixels) == 1 else pixels))
    return _picture(path, start)


def _picture(path: Path, start: bytes) -> Whole:
    from PIL import BmpImagePlugin, GifImagePlugin, Image, JpegImagePlugin, PngImagePlugin

    # `Image.open` has a size limit for photographs, which a slide's mask passes. Ours is checked below.
    formats: dict[bytes, Callable[[Path], Image.Image]] = {
        b"\x89PNG": PngImagePlugin.PngImageFile,
        b"\xff\xd8": JpegImagePlugin.JpegImageFile,
        b"GIF8": GifImagePlugin.GifImageFile,
        b"BM": BmpImagePlugin.BmpImageFile,
    }
    opener = next((opener for signature, opener in formats.items() if start.startswith(signature)), None)
    if opener is None:
        raise ValueError("it is not PNG, TIFF, BMP, GIF, JPEG or .npy, nor named .geojson or .xml. Save it as one")
    with opener(path) as image:
        _require_decodable(*image.size)
        return Whole(np.asarray(image.convert("RGB") if image.mode == "CMYK" else image), image.format == "JPEG")


def _tiff(path: Path) -> Whole | Pieced:
    with open_tiff(path) as file:
        series = file.series[0]
        page = series.keyframe
        if series.size != page.size or page.imagedepth > 1 or page.samplesperpixel > 4:
            raise ValueError("it is a stack of planes. Save one plane, with each pixel's class")
        if page.imagewidth * page.imagelength > WHOLE_TIFF_PIXELS and page.axes[0] != "S":
            return Pieced(path, page)
        _require_decodable(page.imagewidth, page.imagelength)
        pixels = page.asarray(maxworkers=1)
        return Whole(np.moveaxis(pixels, 0, 2) if page.axes[0] == "S" else pixels, page.compression in JPEG)


def _require_one_plane(shape: tuple[int, ...]) -> None:
    plane = shape[1:] if len(shape) == 3 and shape[0] == 1 else shape
    if len(plane) < 2 or 0 in plane or plane[2:] not in ((), (1,), (3,)):
        raise ValueError(f"its shape is {shape}. Save an array of (height, width), with each pixel's class")
    _require_decodable(plane[1], plane[0])


def _require_decodable(width: int, height: int) -> None:
    if width * height > MOST_PIXELS:
        raise ValueError(
            f"it has {width * height:,} pixels in one piece, and the limit is {MOST_PIXELS:,}. "
            "Save it smaller, or as a tiled TIFF"
        )
