"""Where a slide has tissue, and the tiles that cover it."""

import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fewlabel.core.errors import UnusableFile
from fewlabel.data.tissue_colour import pen_marks, stained
from fewlabel.readers.formats.picture import open_picture
from fewlabel.readers.source import Header, ImageFile, Region

THUMBNAIL_MPP = 16.0
LEAST_THUMBNAIL_SIDE, MOST_THUMBNAIL_PIXELS = 32, 4096**2
LEAST_SHARE = 0.5  # of a tile that is kept
MASK_SUFFIX = ".tissue.png"
SAME_SHAPE = 0.05  # how far a mask's proportions may be from its slide's


class Tissue(NamedTuple):
    thumbnail: NDArray[np.uint8]  # (h, w, 3)
    mask: NDArray[np.bool_]  # (h, w)
    step: float  # full-resolution pixels to one of these


class Tiling(NamedTuple):
    places: NDArray[np.int64]  # (n, 2): each tile's left and top at full resolution, row by row
    side: int
    rejected: dict[str, int]  # the grid's other tiles, by reason


def overview(source: ImageFile, header: Header, step: float) -> NDArray[np.uint8]:
    """The whole image, (h, w, 3), at `step` full-resolution pixels to one."""
    width, height = (math.ceil(round(side / step, 6)) for side in (header.width, header.height))
    return source.pixels(Region(0, 0, round(width * step), round(height * step)), width, height)


def find_tissue(source: ImageFile, header: Header) -> Tissue:
    """On a slide whose scale is known. The user's mask, if there is one, stands in for detection."""
    mpp = header.mpp
    assert mpp is not None
    step = min(round(THUMBNAIL_MPP / mpp), max(header.width, header.height) // LEAST_THUMBNAIL_SIDE)
    step = max(step, math.ceil(math.sqrt(header.width * header.height / MOST_THUMBNAIL_PIXELS)))
    thumbnail = overview(source, header, step)
    # The last row and column may lie partly outside the slide, and that white is not glass.
    if header.height % step and header.height > step:
        thumbnail[-1] = thumbnail[-2]
    if header.width % step and header.width > step:
        thumbnail[:, -1] = thumbnail[:, -2]
    if path := own_mask(source.path):
        return Tissue(thumbnail, _read_mask(path, header, thumbnail.shape[1], thumbnail.shape[0]), step)
    return Tissue(thumbnail, stained(thumbnail, step * mpp), step)


def all_tiles(header: Header, side: int) -> Tiling:
    """Every whole tile of `side` full-resolution pixels."""
    return Tiling(_places(np.ones((header.height // side, header.width // side), bool), side), side, {})


def tiles_on(tissue: Tissue, header: Header, side: int) -> Tiling:
    """Those of `all_tiles` that are at least half tissue."""
    grid = header.height // side, header.width // side
    shares = _shares(tissue.mask, grid, side / tissue.step)
    inked = _shares(pen_marks(tissue.thumbnail) & ~tissue.mask, grid, side / tissue.step)
    kept = shares >= LEAST_SHARE
    pen = ~kept & (inked > shares)
    reasons = {"glass": ~pen & (shares == 0), "too little tissue": ~kept & ~pen & (shares > 0), "pen or dirt": pen}
    rejected = {reason: int(tiles.sum()) for reason, tiles in reasons.items() if tiles.any()}
    return Tiling(_places(kept, side), side, rejected)


def own_mask(path: Path) -> Path | None:
    """The user's mask beside a slide. That of `a.ome.tif` is `a.ome.tissue.png` or `a.tissue.png`."""
    masks = (path.with_name(stem + MASK_SUFFIX) for stem in (path.stem, path.stem.removesuffix(".ome"), path.name))
    return next((mask for mask in masks if mask.is_file()), None)


def _read_mask(path: Path, header: Header, width: int, height: int) -> NDArray[np.bool_]:
    try:
        with open_picture(path) as image:
            marked = _marked(image)
    except (OSError, ValueError, SyntaxError) as error:
        raise UnusableFile(f"unreadable tissue mask: {path.name}: {error}") from None
    rows, columns = marked.shape
    if abs(columns * header.height / header.width - rows) > max(SAME_SHAPE * rows, 1, header.height / header.width):
        raise UnusableFile(
            f"tissue mask of another shape: {path.name} is {columns} x {rows} and the slide is {header.width} x "
            f"{header.height}. Draw the mask over the whole slide"
        )
    return np.asarray(Image.fromarray(marked).convert("L").resize((width, height), Image.Resampling.BOX)) > 127


def _marked(image: Image.Image) -> NDArray[np.bool_]:
    """What is neither zero nor transparent. With a palette, zero is black if that is used, and else its first entry."""
    if len(image.getbands()) == 1 and image.mode != "P":
        return np.asarray(image) != 0
    colours = np.asarray(image.convert("RGBA"))
    opaque = colours[..., 3] > 0
    if not opaque.all() and not colours[opaque, :3].any():  # drawn in black on a clear layer
        return opaque
    marked = colours[..., :3].any(axis=-1) & opaque
    return np.asarray(image) != 0 if image.mode == "P" and marked.all() else marked


def _shares(mask: NDArray[np.bool_], grid: tuple[int, int], side: float) -> NDArray[np.float64]:
    """The mean of `mask` over each square of a (rows, columns) grid, whose `side` need not be whole pixels."""
    from scipy.sparse import csr_array

    def cover(tiles: int, pixels: int) -> NDArray[np.float32]:
        edges = np.clip(np.arange(tiles + 1)[:, None] * side - np.arange(pixels), 0, 1)
        return (np.diff(edges, axis=0) / side).astype(np.float32)

    down, across = (csr_array(cover(tiles, pixels)) for tiles, pixels in zip(grid, mask.shape, strict=True))
    return (across @ (down @ mask.astype(np.float32)).T).T.astype(np.float64).round(4)


def _places(kept: NDArray[np.bool_], side: int) -> NDArray[np.int64]:
    return np.argwhere(kept)[:, ::-1].astype(np.int64) * side
