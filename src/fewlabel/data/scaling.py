"""The size and scale at which a model takes images."""

from collections.abc import Sequence
from statistics import median_low
from typing import Any

from fewlabel.core.errors import UnusableFile
from fewlabel.core.settings import Settings
from fewlabel.data.stain import USUAL_DENSITY
from fewlabel.readers.source import Header

USUAL_SIZE, LEAST_SIZE, USUAL_MPP = 224, 32, 0.5
MOST_WHOLE = 256  # a patch up to this size is taken as it is
MASK_SIZE, SLIDE_MASK_SIZE = 512, 256
SAME_SCALE, MOST_ENLARGEMENT = 1.05, 1.25
NO_SCALE = "Give --mpp, or an mpp column in the sheet"


def image_terms(headers: Sequence[Header], settings: Settings) -> dict[str, Any]:
    """The contract's `samples`, `mpp`, `coarsest` and `side` for these images. Whatever `settings` fixes is kept."""
    slides, patches = ([it for it in headers if it.slide == wanted] for wanted in (True, False))
    scales = [it.mpp for it in slides or patches if it.mpp]
    scaled_patches, masks = all(it.mpp for it in patches), settings.task == "mask"
    usual = median_low(scales) if scales else None
    mpp: float | None
    if slides:
        size = settings.size or (SLIDE_MASK_SIZE if masks else USUAL_SIZE)
        mpp = settings.mpp or (usual if usual and usual > SAME_SCALE * USUAL_MPP else USUAL_MPP)
        side = None if scaled_patches or masks else size
    else:
        mpp = (settings.mpp or usual) if scaled_patches else None
        short = median_low(round(min(it.width, it.height) * (it.mpp / mpp if mpp and it.mpp else 1)) for it in patches)
        size, side = _patch_sizes(short, settings.size, masks=masks)
        if mpp:  # a known scale is kept, rather than one size
            mpp, side = mpp if settings.mpp or not side else mpp * short / side, None
    coarsest = mpp and MOST_ENLARGEMENT * max(mpp, usual or 0)
    chosen = {"all_tiles": bool(settings.all_tiles), "stain": USUAL_DENSITY if settings.normalise_stain else None}
    return {"samples": size, "mpp": mpp, "coarsest": coarsest, "side": side, **chosen}


def _patch_sizes(short: int, size: int | None, *, masks: bool) -> tuple[int, int | None]:
    """The window, and the short side that patches are resized to. Masks need every pixel."""
    if masks:
        return size or min(max(short, LEAST_SIZE), MASK_SIZE), None
    if size or short <= MOST_WHOLE:
        return (whole := size or max(short, LEAST_SIZE)), whole
    return USUAL_SIZE, USUAL_SIZE * (2 if short >= 2 * USUAL_SIZE else 1)


def step_for(header: Header, size: int, mpp: float | None, coarsest: float | None, side: int | None) -> float:
    """How many of a file's pixels go to one of the model's. Raises `UnusableFile` if that would be a guess."""
    short = min(header.width, header.height)
    if not header.slide and (side or not mpp):
        return short / (side or short)
    if not header.mpp:
        if not header.slide and header.width == header.height == size:
            return 1  # a tile that was cut beforehand
        raise UnusableFile(f"no scale: {header.mpp_from or 'it states no microns per pixel'}. {NO_SCALE}")
    if not mpp:
        raise UnusableFile("no scale for the model: its training images stated none. Give theirs with --mpp")
    if header.mpp > (coarsest or mpp):
        raise UnusableFile(
            f"too coarse: it has {header.mpp:.3g} microns per pixel, and the model takes {mpp:.3g}. Train with a "
            "larger --mpp"
        )
    return round(size * mpp / header.mpp) / size  # so that a tile is a whole number of pixels
