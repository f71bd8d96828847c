"""PNG, JPEG, BMP and WebP, which are decoded whole. An EXIF orientation is not applied, as in slide viewers."""

from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from fewlabel.readers.formats.pyramid import DECODED, Level, Pyramid, Scale, bytes_of, on_white
from fewlabel.readers.formats.recent import stamp_of
from fewlabel.readers.formats.scale import from_resolution
from fewlabel.readers.source import Region

KINDS = ("JPEG", "PNG", "BMP", "WEBP")  # whatever the suffix; Pillow hands some other kinds to outside programs


def open_picture(path: Path) -> Image.Image:
    """With only its header read."""
    try:
        return Image.open(path, formats=KINDS)
    except UnidentifiedImageError:
        raise ValueError("it is empty, damaged, or not an image. Copy or export it again") from None
    except Image.DecompressionBombError:
        most = 2 * (Image.MAX_IMAGE_PIXELS or 0)
        raise ValueError(f"it has over {most:,} pixels, which is the limit. Save it as a tiled TIFF") from None


class FlatImage(Pyramid):
    def __init__(self, path: Path) -> None:
        self.path = path
        with open_picture(path) as image:
            self.levels = [Level(*image.size, step=1)]
            across, down = image.info.get("dpi", (None, None))
        self.scale = from_resolution(across, down, "inch") or Scale()

    def verify(self) -> None:
        """Decoding passes over a PNG's checksums."""
        with open_picture(self.path) as image:
            image.verify()

    def resized(self, region: Region, width: int, height: int) -> Image.Image:
        if region != (0, 0, *self.levels[0][:2]):
            return super().resized(region, width, height)
        with open_picture(self.path) as image:
            drafted = image.draft(None, (2 * width, 2 * height))  # JPEG can skip detail that would be averaged away
            return _rgb(image).resize((width, height), Image.Resampling.BILINEAR, drafted[1] if drafted else None)

    def piece(self, level: int, part: Region) -> Image.Image:
        if (whole := DECODED.get(key := stamp_of(self.path))) is None:
            with open_picture(self.path) as image:
                whole = DECODED.put(key, _rgb(image).copy(), bytes_of(image))
        return whole.crop((part.x, part.y, part.x + part.width, part.y + part.height))


def _rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which Pillow would clip
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    return on_white(image)
