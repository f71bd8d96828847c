"""Stain normalisation: one gain for each colour's optical density, which leaves glass white."""

import numpy as np
from numpy.typing import NDArray

USUAL_DENSITY = (0.3, 0.6, 0.32)  # of red, green and blue in H&E: a mean colour of about (190, 140, 185)
GLASS, INK = 0.1, 2.5  # tissue's densest colour lies between these
FEWEST_PIXELS, MOST_GAIN = 100, 4
DENSITY = -np.log(np.arange(1, 257) / 256)  # of each 8-bit value


def stain_gains(pixels: NDArray[np.uint8], reference: tuple[float, ...]) -> tuple[float, ...]:
    """What brings the tissue among `pixels` (..., 3) to the `reference`. Empty if it is too little or too faint."""
    density = DENSITY[pixels.reshape(-1, 3)]
    tissue = density[(density.max(1) > GLASS) & (density.max(1) < INK)]
    if len(tissue) < FEWEST_PIXELS:
        return ()
    gains = np.array(reference) / tissue.mean(0).clip(min=1e-6)
    return tuple(gains.tolist()) if np.abs(np.log(gains)).max() <= np.log(MOST_GAIN) else ()


def restained(pixels: NDArray[np.uint8], gains: tuple[float, ...]) -> NDArray[np.uint8]:
    if not gains:
        return pixels
    table = np.rint(256 * np.exp(-np.outer(DENSITY, gains)) - 1).clip(0, 255).astype(np.uint8)
    return table[pixels, np.arange(3)]
