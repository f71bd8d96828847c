"""Patches and slides as pictures in a page."""

import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from fewlabel.core.files import atomic
from fewlabel.data.tissue import overview
from fewlabel.readers.source import Header, ImageFile
from fewlabel.report.page import embedded

MOST_PX = 1200


def picture(pixels: NDArray[np.uint8], most_px: int = MOST_PX) -> str:
    """A data URI of (h, w, 3) pixels, shrunk if a side is over `most_px`."""
    image, file = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((most_px, most_px))
    image.save(file, "JPEG", quality=85, subsampling=0)  # thin coloured lines keep their colour
    return embedded(file.getvalue(), "jpeg")


def write_png(path: Path, pixels: NDArray[np.uint8]) -> None:
    with atomic(path) as scratch:
        Image.fromarray(pixels).save(scratch, "PNG", compress_level=1)


def thumbnail(source: ImageFile, header: Header, most_px: int = MOST_PX) -> tuple[NDArray[np.uint8], float]:
    """The whole image, (h, w, 3) with no side over `most_px`, and the full-resolution pixels to one of its own."""
    step = max(max(header.width, header.height) / most_px, 1.0)
    return overview(source, header, step), step


def painted(
    thumbnail: NDArray[np.uint8], step: float, places: NDArray[np.int64], side: int, colours: NDArray[np.uint8]
) -> NDArray[np.uint8]:
    """A copy of `thumbnail` under tiles of (n, 4) RGBA `colours`. `places` (n, 2) and `side` are at full resolution."""
    layer = np.zeros((*thumbnail.shape[:2], 4), np.uint8)
    starts = np.rint(places / step).astype(int).clip(0)
    ends = np.maximum(np.rint((places + side) / step).astype(int), starts + 1)  # the smallest tile still shows
    for (left, top), (right, bottom), colour in zip(starts.tolist(), ends.tolist(), colours, strict=True):
        layer[top:bottom, left:right] = colour
    image, paint = Image.fromarray(thumbnail), Image.fromarray(layer)
    image.paste(paint, mask=paint)
    return np.array(image)


def stamped(pixels: NDArray[np.uint8], stamps: Mapping[str, NDArray[np.floating]]) -> NDArray[np.uint8]:
    """A copy with each text at its x and y, large enough to read on a phone."""
    image, size = Image.fromarray(pixels), max(pixels.shape[1] // 26, 12)
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(size)
    for text, (x, y) in stamps.items():
        pen.text((x, y), text, "black", font, anchor="mm", stroke_width=size // 8, stroke_fill="white")
    return np.array(image)
