"""RGB from a TIFF's samples, in any of its colour modes and depths."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fewlabel.readers.formats.pyramid import on_white

WHITE_IS_ZERO, GREY, RGB, PALETTE, CMYK, YCBCR = 0, 1, 2, 3, 5, 6  # values of PhotometricInterpretation
PREMULTIPLIED, ALPHA = 1, 2  # values of ExtraSamples
JPEG = (6, 7, 33007, 34892)  # values of Compression
MAX_SAMPLE_VALUE = 281
OVERSHOOT = 1.5  # floats may pass 1 a little after filtering


class Colours:
    """For a tifffile page whose pixels have `samples` values, of which `bits` are in use if that is stated."""

    def __init__(self, page: Any, samples: int, bits: int | None) -> None:
        kind, extra = page.photometric, tuple(page.extrasamples)
        alpha = extra[0] if extra and extra[0] in (PREMULTIPLIED, ALPHA) else 0
        if kind in (WHITE_IS_ZERO, GREY) and samples - bool(alpha) in (1, 3):
            self.mode = "L" if samples < 3 else "RGB"
        elif kind in (RGB, YCBCR) and samples <= 4:
            decoded = kind == RGB or (page.compression in JPEG and page.planarconfig == 1)
            self.mode = "RGB" if decoded else "YCbCr"
        elif kind in (PALETTE, CMYK) and samples - len(extra) == (1 if kind == PALETTE else 4):
            self.mode = "P" if kind == PALETTE else "CMYK"
        else:
            raise ValueError(f"its {samples} channels are not grey, RGB or CMYK. Export it as RGB")
        if alpha and self.mode in ("L", "RGB"):
            self.mode += "a" if alpha == PREMULTIPLIED else "A"
        if page.dtype is None or page.dtype.kind not in "buf" or (page.dtype.kind == "u" and page.dtype.itemsize > 2):
            raise ValueError(f"its values are of type {page.dtype}, in which white is not defined. Save it with 8 bits")
        self.inverted = np.array([255 * (kind == WHITE_IS_ZERO and it not in "aA") for it in self.mode], np.uint8)
        self.top = 1 if page.dtype.kind == "f" else 2 ** min(bits or 16, int(np.max(page.bitspersample))) - 1
        if self.top > 255 and (stated := int(np.max(page.tags.valueof(MAX_SAMPLE_VALUE, 0)))) >= 255:
            self.top = stated
        if self.mode == "P":
            colours = page.colormap.T
            self.palette = (colours >> 8 if colours.max() > 255 else colours).astype(np.uint8)

    def rgb(self, values: NDArray[Any]) -> Image.Image:
        """From (height, width, samples)."""
        if self.mode == "P":
            return Image.fromarray(self.palette[values[..., 0].astype(np.uint16)])
        values = values[..., : Image.getmodebands(self.mode)]
        if values.dtype.kind == "f" and (values > OVERSHOOT).any():
            raise ValueError("its values are floats that do not lie between 0 and 1. Save it with 8 bits")
        if values.dtype != np.uint8 or self.top != 255:
            values = np.nan_to_num(values * np.float32(255 / self.top), nan=255).round().clip(0, 255).astype(np.uint8)
        data = np.ascontiguousarray(values ^ self.inverted if self.inverted.any() else values)
        image = Image.frombytes(self.mode, (data.shape[1], data.shape[0]), data.data)
        return on_white(image.convert("LA") if self.mode == "La" else image)
