"""Stain normalisation: one gain for each colour's optical density, which leaves glass white.

`gains_for` and `with_gains` work alike on arrays and on tensors, so that an exported model carries them.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

USUAL_DENSITY = (0.3, 0.6, 0.32)  # of red, green and blue in H&E: a mean colour of about (190, 140, 185)
GLASS, INK = 0.1, 2.5  # tissue's densest colour lies between these
FEWEST_PIXELS, MOST_GAIN = 100, 4
DENSITY = -np.log(np.arange(1, 257) / 256)  # of each 8-bit value


def gains_for[Values: Any](density: Values, reference: Values) -> Values:
    """(3,): what brings the tissue in `density` (pixels, 3) to the `reference`; 1 if it is too little or too faint."""
    tissue = ((density > GLASS).any(1) & (density < INK).all(1))[:, None]
    gains = reference / ((density * tissue).sum(0) / tissue.sum().clip(min=1)).clip(min=1e-6)
    sound = (tissue.sum() >= FEWEST_PIXELS) & ((gains >= 1 / MOST_GAIN) & (gains <= MOST_GAIN)).all()
    return gains * sound + ~sound


def with_gains[Values: Any](values: Values, gains: Values) -> Values:
    """`values` are floats from 0 to 255."""
    return (256 * ((values + 1) / 256) ** gains - 1).round().clip(0, 255)


def stain_gains(pixels: NDArray[np.uint8], reference: tuple[float, ...]) -> tuple[float, ...]:
    """For `pixels` (..., 3). Empty if they are to stay as they are."""
    gains = gains_for(DENSITY[pixels.reshape(-1, 3)], np.array(reference))
    return tuple(gains.tolist()) if (gains != 1).any() else ()


def restained(pixels: NDArray[np.uint8], gains: tuple[float, ...]) -> NDArray[np.uint8]:
    if not gains:
        return pixels
    return with_gains(np.arange(256.0)[:, None], np.array(gains)).astype(np.uint8)[pixels, np.arange(3)]
