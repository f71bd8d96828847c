"""Scanners' own formats, through OpenSlide. Their label and overview images are never asked for."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from PIL import Image

from fewlabel.core.extras import library
from fewlabel.readers.formats.pyramid import Level, Pyramid, Scale, on_white
from fewlabel.readers.formats.scale import from_openslide
from fewlabel.readers.formats.tiff import open_tiff, require_whole_grid
from fewlabel.readers.source import Region

SUFFIXES = (".svs", ".ndpi", ".scn", ".bif", ".mrxs", ".vms", ".vmu", ".svslide", ".czi")
IN_PARTS = (".mrxs", ".vms", ".vmu")
CACHE_BYTES = 128 << 20


class VendorSlide(Pyramid):
    slide = True

    def __init__(self, path: Path) -> None:
        self.path = path
        self._slide = slide = library("openslide").OpenSlide(path)
        slide.set_cache(_shared_cache())
        sizes = zip(slide.level_dimensions, slide.level_downsamples, strict=True)
        self.levels = [Level(width, height, step) for (width, height), step in sizes]
        self.scale = from_openslide(slide.properties) or Scale()
        self.companions = parts_of(path)
        left, top = (int(slide.properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
        self.origin = left, top

    def verify(self) -> None:
        if self._slide.properties.get("openslide.vendor") == "aperio":
            with open_tiff(self.path) as file:
                require_whole_grid(file.pages.first)

    def piece(self, level: int, part: Region) -> Image.Image:
        step = self.levels[level].step
        corner = round(part.x * step), round(part.y * step)
        return on_white(self._slide.read_region(corner, level, (part.width, part.height)))


@cache
def _shared_cache() -> Any:
    """Otherwise each open slide has one of its own."""
    return library("openslide").OpenSlideCache(CACHE_BYTES)


def is_vendors(path: Path) -> bool:
    return library("openslide").OpenSlide.detect_format(path) not in (None, "generic-tiff")


def parts_of(path: Path) -> tuple[str, ...]:
    """The other files of a slide that has several, relative to its folder."""
    with suppress(OSError):  # OpenSlide reports what is missing
        if path.suffix.lower() == ".mrxs":
            parts = (it for it in path.with_suffix("").iterdir() if it.suffix.lower() in (".dat", ".ini"))
            return tuple(sorted(f"{path.stem}/{part.name}" for part in parts))
        if path.suffix.lower() in IN_PARTS:  # an INI file that names its images
            values = {line.partition("=")[2].strip() for line in path.read_text("utf-8", "replace").splitlines()}
            return tuple(sorted(it.name for it in path.parent.iterdir() if it.name in values))
    return ()
