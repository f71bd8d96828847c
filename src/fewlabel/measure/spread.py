"""What to divide features by, so that each counts alike."""

from typing import Any


def floored[Deviations: Any](deviations: Deviations) -> Deviations:
    """Of an array or tensor (width,). The floor keeps a feature that barely varies here from exploding on new data."""
    return deviations + 0.02 * deviations.mean() + 1e-6
