"""Tissue told from glass and pen by its colour, in a slide's thumbnail."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

Mask = NDArray[np.bool_]

# Saturations, from 0 to 1.
FAINTEST, STRONGEST = 0.04, 0.2  # the range of the threshold
CLEAR, TINTED = 0.06, 0.12  # the most that glass shows, as a rule and at worst
ABOVE_GLASS, FAT_ABOVE_GLASS = 0.03, 0.008
SHADE = 0.94  # of the glass's brightness; below it, half the saturation will do
SOME_GLASS = 0.02  # a share of the slide
# Areas, in square microns.
SMALLEST_ISLAND = 112**2  # a tile of 224 pixels at 0.5 µm
LARGEST_GAP = 500**2  # an enclosed gap up to this size counts as tissue, whatever it holds
# Inks: the range of hue in degrees, and a saturation that haematoxylin, eosin and DAB do not reach at that hue.
INKS = {"green": (70, 190, 0.3), "blue": (190, 230, 0.45), "navy": (230, 250, 0.65), "red": (352, 368, 0.8)}
BLACK, DARK, GREYISH = 0.1, 0.35, 0.35  # black ink is under the first brightness, or under the second and greyish
FADING = 30  # pixels over which a stroke may fade
DISC = np.hypot(*np.mgrid[-2:3, -2:3]) <= 2


def stained(thumbnail: NDArray[np.uint8], mpp: float) -> Mask:
    """The (h, w) tissue in an (h, w, 3) thumbnail of `mpp` microns per pixel."""
    from scipy import ndimage

    _, stain, brightness = _hsv(thumbnail)
    pen = pen_marks(thumbnail)
    if pen.all():
        return ~pen
    if not stain.any():  # a grey image, where only darkness tells
        stain = np.maximum(np.uint8(np.percentile(brightness, 99)), brightness) - brightness
    threshold, glass = _threshold(stain[~pen], brightness[~pen])
    coloured = stain > 255 * threshold
    if (clear := ~coloured & ~pen).any():  # a weak counterstain is more grey than blue
        coloured |= (brightness < SHADE * np.median(brightness[clear])) & (stain > 255 * (glass + threshold) / 2)
    # A 5 x 5 median passes the threshold just where most of the 25 pixels do, and counting those is much quicker.
    mask = ndimage.uniform_filter((coloured & ~pen) * np.uint8(255), 5) > 127
    mask = ndimage.binary_erosion(ndimage.binary_dilation(mask, DISC), DISC, border_value=1)

    # Fat is nearly as pale as glass, so it is known by lying within tissue.
    gaps, count = ndimage.label(~mask)
    sizes = np.bincount(gaps.ravel(), minlength=count + 1)
    stains = np.bincount(gaps[~pen], stain[~pen], minlength=count + 1) / 255 / sizes.clip(1)
    filled = (sizes * mpp**2 <= LARGEST_GAP) | (stains > glass + FAT_ABOVE_GLASS)
    filled[np.r_[gaps[0], gaps[-1], gaps[:, 0], gaps[:, -1]]] = False
    mask = (mask | filled[gaps]) & ~pen

    islands, _ = ndimage.label(mask)
    large = np.bincount(islands.ravel()) * mpp**2 >= min(SMALLEST_ISLAND, mask.size * mpp**2 / 16)
    return mask & large[islands]


def pen_marks(thumbnail: NDArray[np.uint8]) -> Mask:
    """(h, w): strokes of ink, with their faint edges."""
    from scipy import ndimage

    hue, saturation, brightness = _hsv(thumbnail)
    greyish = saturation < 255 * GREYISH
    kinds = [((brightness < 255 * BLACK) | (greyish & (brightness < 255 * DARK)),) * 2]
    for first, last, least in INKS.values():
        hued = ((np.arange(256) * 360 / 255 - first) % 360 < last - first)[hue]
        kinds.append((hued & (saturation > 255 * least), hued & (saturation > 255 * least / 3)))
    pen = np.zeros(hue.shape, bool)
    for strong, faint in kinds:
        # Specks of an ink's colour also occur in tissue.
        if strong.any() and (strokes := ndimage.binary_erosion(strong, np.ones((2, 2)))).any():
            pen |= ndimage.binary_dilation(strokes, iterations=FADING, mask=faint)
    return ndimage.binary_dilation(pen, iterations=2) if pen.any() else pen


def _hsv(thumbnail: NDArray[np.uint8]) -> list[NDArray[np.uint8]]:
    return [np.asarray(band) for band in Image.fromarray(thumbnail).convert("HSV").split()]


def _threshold(stain: NDArray[np.uint8], brightness: NDArray[np.uint8]) -> tuple[float, float]:
    """The saturation above which a pixel is tissue, and that of the glass."""
    clear = stain < 255 * CLEAR
    if clear.mean() >= SOME_GLASS:
        # Otsu's threshold would lie between pale and dark tissue, where a slide has both.
        scanned = stain[clear & ((stain > 0) | (brightness < 255))]
        glass = float(np.median(scanned)) / 255 if 10 * len(scanned) > clear.sum() else 0.0
        if glass < (FAINTEST + CLEAR) / 2:  # or else these may be only the palest pixels of pale tissue
            return max(glass + ABOVE_GLASS, FAINTEST), glass
    threshold, paler, darker = _otsu(stain)
    if paler < TINTED and darker > 2 * paler:
        return min(max(threshold, paler + ABOVE_GLASS), STRONGEST), paler
    return CLEAR, 0.0  # all glass or all tissue


def _otsu(values: NDArray[np.uint8]) -> tuple[float, float, float]:
    """Otsu's threshold, and the means below and above it, from 0 to 1."""
    counts, levels = np.bincount(values, minlength=256), np.arange(256) / 255
    below, sums = counts.cumsum(), (counts * levels).cumsum()
    above = below[-1] - below
    lower, upper = sums / below.clip(1), (sums[-1] - sums) / above.clip(1)
    best = np.argmax(below * above * (upper - lower) ** 2)
    return (levels[best], lower[best], upper[best]) if below[best] and above[best] else (0.0, 1.0, 1.0)
