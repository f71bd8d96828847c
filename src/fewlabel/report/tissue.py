"""The private page that shows what was taken for tissue on each slide."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from fewlabel.core.errors import UserError
from fewlabel.data.survey import Survey
from fewlabel.data.tissue import Tissue
from fewlabel.readers.source import ImageFile, Region
from fewlabel.report.page import write_page
from fewlabel.report.pictures import painted, picture

TITLE = "fewlabel tissue overlays"
OUTLINE, SHADE, SHADED = (0, 40, 20), (120, 128, 140), 0.3


def overlay(source: ImageFile, tissue: Tissue, places: NDArray[np.int64], side: int, *, px: int) -> str:
    """A data URI, `px` on its longer side: the tissue outlined, and what lies in no tile greyed."""
    zoom = px / max(tissue.mask.shape)
    height, width = (max(round(length * zoom), 1) for length in tissue.mask.shape)
    if zoom > 1:  # a small slide, which is quick to read again in more detail
        down, across = (round(length * tissue.step) for length in tissue.mask.shape)
        pixels = source.pixels(Region(0, 0, across, down), width, height)
    else:
        pixels = np.array(Image.fromarray(tissue.thumbnail).resize((width, height)))
    opaque = np.full((len(places), 4), 255, np.uint8)
    untiled = painted(np.zeros_like(pixels), tissue.step / zoom, places, side, opaque)[..., 0] == 0
    pixels[untiled] = (1 - SHADED) * pixels[untiled] + SHADED * np.array(SHADE)
    mask = Image.fromarray(tissue.mask).convert("L").resize((width, height), Image.Resampling.BILINEAR)
    pixels[(np.asarray(mask.filter(ImageFilter.MaxFilter(5))) > 127) & (np.asarray(mask) <= 127)] = OUTLINE
    return picture(pixels)


def require_our_page(path: Path) -> None:
    """Refuse `path` unless it is new, or an earlier page of this kind."""
    if path.is_file():
        with path.open("rb") as file:
            if f"<title>{TITLE}</title>".encode() in file.read(2048):
                return
    if path.exists():
        raise UserError(f"{path} exists, and is not an earlier output of this command. Give --out a new file name.")


def write_tissue_page(path: Path, slides: Sequence[tuple[str, Survey]]) -> None:
    """Each slide under its file's name, those with a problem first."""
    ordered = sorted(slides, key=lambda slide: not slide[1].problem)
    write_page(path, "tissue.html", title=TITLE, slides=ordered)
