"""Patches and slides. Which reader opens a file depends on its content."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fewlabel.readers.formats import tiff, vendor
from fewlabel.readers.formats.picture import FlatImage
from fewlabel.readers.formats.pyramid import Pyramid
from fewlabel.readers.formats.recent import Recent, stamp_of
from fewlabel.readers.source import Header, ImageFile, Region

PICTURES = (".png", ".jpg", ".jpeg", ".bmp", ".webp")
TIFFS = (".tif", ".tiff", ".btf")
SUFFIXES = (*PICTURES, *TIFFS, *vendor.SUFFIXES)
OPEN_SLIDES: Recent[Pyramid] = Recent(16)


class PatchOrSlide(ImageFile):
    version = 2

    def describe(self) -> Header:
        (image := _opened(self.path)).verify()
        return image.header()

    def pixels(self, region: Region, width: int, height: int) -> NDArray[np.uint8]:
        stamp, region = stamp_of(self.path), Region(*map(int, region))
        if (image := OPEN_SLIDES.get(stamp) or _opened(self.path)).slide:
            OPEN_SLIDES.put(stamp, image)
        try:
            return np.array(image.resized(region, width, height))
        except Exception:
            OPEN_SLIDES.drop(stamp)
            if not isinstance(image, vendor.VendorSlide):
                raise
        # After one error OpenSlide fails every read, so the fault may lie in a region that another thread asked for.
        return np.array(_opened(self.path).resized(region, width, height))


def _opened(path: Path) -> Pyramid:
    with path.open("rb") as file:
        is_tiff = file.read(4) in tiff.MAGIC
    named_as_slide = path.suffix.lower() in vendor.SUFFIXES
    if named_as_slide and vendor.is_vendors(path):
        return vendor.VendorSlide(path)
    if not is_tiff:
        if named_as_slide:
            raise ValueError("it is damaged, lacks its other files, or is no slide that OpenSlide reads. Copy it again")
        return FlatImage(path)
    with tiff.open_tiff(path) as file:
        if not file.pages:
            raise ValueError("it is truncated, or holds no image. Copy it again")
        first = file.pages.first
        if (first.is_tiled or first.is_bif or first.is_ndpi) and not file.is_ome and vendor.is_vendors(path):
            return vendor.VendorSlide(path)
        if first.is_ndpi or (first.is_tiled and first.is_svs):
            raise ValueError("it is a truncated or damaged slide. Copy it again")
        return tiff.Tiff(path, file)
