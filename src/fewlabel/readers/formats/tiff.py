"""Plain, pyramidal and OME-TIFF. Only the tiles or strips that a region touches are decoded."""

import logging
import math
import re
import threading
from contextlib import nullcontext
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image

from fewlabel.core.extras import library
from fewlabel.readers.formats.pyramid import DECODED, PIECE, Level, Pyramid, Scale, bytes_of, white
from fewlabel.readers.formats.recent import stamp_of
from fewlabel.readers.formats.scale import Ome, from_aperio, from_resolution
from fewlabel.readers.formats.tiff_colours import Colours
from fewlabel.readers.source import Region

MAGIC = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
SCALED_SLIDE, ANY_SLIDE = 1024, 4096  # the longer side from which a flat image is a slide, with a scale and without
MOST_SEGMENT_PIXELS = 150_000_000
BAND_PIXELS = 1 << 18  # uncompressed strips are read in bands of about this size
ASIDE = re.compile(r"(?<![a-z])(label|macro|overview|thumbnail|preview)(image)?(?![a-z])", re.IGNORECASE)
UNITS = {2: "inch", 3: "cm", 4: "mm", 5: "um"}  # values of ResolutionUnit


def open_tiff(path: Path) -> Any:
    library("imagecodecs")
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # what matters is raised, and listed with its file
    return library("tifffile").TiffFile(path, _multifile=False)


def require_whole_grid(page: Any) -> None:
    """With a damaged width, both tifffile and OpenSlide would shear the image."""
    listed = page.tags.get("TileOffsets") or page.tags.get("StripOffsets")
    if listed and listed.count != math.prod(page.chunked):
        raise ValueError("its size and its number of tiles or strips disagree. Export it again")


class Tiff(Pyramid):
    """It holds no open file, so threads do not share a position in one."""

    def __init__(self, path: Path, tiff: Any) -> None:
        self.path, self.stamp = path, stamp_of(path)
        series = _main_series(tiff)
        page = series.keyframe
        width, height = page.imagewidth, page.imagelength
        ome = Ome(tiff.ome_metadata, width, height)
        bits = int(ome.pixels.get("SignificantBits", 0))
        self._grids = [_Grid(level, bits, tiff.filehandle.size) for level in series.levels]
        self.levels = [Level(it.width, it.height, _step(width, it.width), it.in_strips) for it in self._grids]
        unit = UNITS.get(page.resolutionunit) or str((tiff.imagej_metadata or {}).get("unit", ""))
        across, down = page.resolution if "XResolution" in page.tags else (None, None)
        self.scale = (
            from_aperio(page.description) or ome.scale() or from_resolution(across, down, unit, ome.power) or Scale()
        )
        side = max(width, height)
        self.slide = len(self.levels) > 1 or side > ANY_SLIDE or (self.scale != Scale() and side >= SCALED_SLIDE)

    def piece(self, level: int, part: Region) -> Image.Image:
        grid, image = self._grids[level], white(part.width, part.height)
        with self.path.open("rb") as file:
            for row in range(part.y // grid.down, math.ceil((part.y + part.height) / grid.down)):
                for column in range(part.x // grid.across, math.ceil((part.x + part.width) / grid.across)):
                    with grid.turn:
                        if (segment := DECODED.get(key := (self.stamp, level, row, column))) is None:
                            if (segment := grid.segment(file, row, column)) is None:
                                continue
                            if self.slide or part[2:] != (grid.width, grid.height):  # a whole patch is read once
                                DECODED.put(key, segment, bytes_of(segment))
                    image.paste(segment, (column * grid.across - part.x, row * grid.down - part.y))
        return image


class _Grid:
    """One level's segments, of `across` x `down` pixels. Its channels may lie together, in planes or in pages."""

    def __init__(self, series: Any, bits: int, file_bytes: int) -> None:
        page = series.keyframe
        sizes = zip(series.axes, series.shape, strict=True)
        if (planes := math.prod(size for axis, size in sizes if axis not in "YXSC")) > 1:
            raise ValueError(f"it is a stack of {planes:,} images. Export the one that is wanted")
        self._pages = list(series)
        if any(it is None or np.add(it.dataoffsets, it.databytecounts).max() > file_bytes for it in self._pages):
            raise ValueError("it is truncated. Copy it again")
        self._page, self._decode = page, page.decode
        self._colours = Colours(page, len(self._pages) * page.samplesperpixel, bits)
        self.width, self.height, self.in_strips = page.imagewidth, page.imagelength, not page.is_tiled
        self._raw = page.parent.byteorder + page.dtype.char if self.in_strips and page.is_final else None
        if self._raw:
            self.across, self.down = self.width, max(BAND_PIXELS // self.width, 1)
        else:
            self.across, self.down = page.tilewidth or self.width, page.tilelength or page.rowsperstrip
        require_whole_grid(page)
        if (pixels := self.across * self.down) > MOST_SEGMENT_PIXELS:
            raise ValueError(
                f"{pixels:,} of its pixels are compressed as one, and the limit is {MOST_SEGMENT_PIXELS:,}. "
                "Save it as a tiled TIFF"
            )
        self.turn = threading.Lock() if pixels > PIECE**2 else nullcontext()  # or each thread would decode a copy

    def segment(self, file: BinaryIO, row: int, column: int) -> Image.Image | None:
        """None where nothing was scanned."""
        read = self._band if self._raw else self._decoded
        planes = [read(file, page, plane, row, column) for page in self._pages for plane in range(self._page.shaped[0])]
        if any(plane is None for plane in planes):
            return None
        return self._colours.rgb(planes[0] if len(planes) == 1 else np.concatenate(planes, axis=-1))

    def _decoded(self, file: BinaryIO, page: Any, plane: int, row: int, column: int) -> Any:
        index = (plane * math.ceil(self.height / self.down) + row) * math.ceil(self.width / self.across) + column
        if not (page.dataoffsets[index] and page.databytecounts[index]):
            return None
        file.seek(page.dataoffsets[index])
        data = file.read(page.databytecounts[index])
        return self._decode(data, index, jpegtables=page.jpegtables, jpegheader=self._page.jpegheader)[0][0]

    def _band(self, file: BinaryIO, page: Any, plane: int, row: int, column: int) -> Any:
        top, samples = row * self.down, self._page.shaped[-1]
        row_bytes = self.width * samples * self._page.dtype.itemsize
        file.seek(page.dataoffsets[0] + (plane * self.height + top) * row_bytes)
        data = file.read(min(self.down, self.height - top) * row_bytes)
        return np.frombuffer(data, self._raw).reshape(-1, self.width, samples)


def _main_series(tiff: Any) -> Any:
    """The largest image in the file, leaving aside its label and overviews."""

    def area(series: Any) -> int:
        return series.keyframe.imagewidth * series.keyframe.imagelength

    scenes = [it for it in tiff.series if not ASIDE.search(it.name)] or tiff.series
    main = max(scenes, key=area)
    rivals = [it for it in scenes if 2 * area(it) > area(main) or (tiff.is_ome and it.is_pyramidal)]
    if len(rivals) > 1:
        raise ValueError(f"it holds {len(rivals):,} separate images. Export each to a file of its own")
    return main


def _step(full: int, reduced: int) -> float:
    """A level's width was rounded, so a whole factor that explains it is the true one."""
    whole = round(full / reduced)
    return whole if abs(full / whole - reduced) < 1 else full / reduced
