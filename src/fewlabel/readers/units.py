"""Units, however they are spelt."""

import math
import re
import unicodedata
from functools import lru_cache

GRAVITY = 9.80665
# Each spelling's standard unit, and how many of that it is.
UNITS = {
    spelling: (standard, factor)
    for standard, factor, spellings in [
        ("mV", 1e3, "v volt volts"),
        ("mV", 1.0, "mv millivolt millivolts"),
        ("mV", 1e-3, "uv μv microvolt microvolts"),
        ("mV", 1e-6, "nv nanovolt nanovolts"),
        ("g", 1.0, "g"),
        ("g", 1e-3, "mg"),
        ("g", 1 / GRAVITY, "m/s2 m/s^2 m/s/s"),
        ("rad/s", 1.0, "rad/s"),
        ("rad/s", math.pi / 180, "deg/s °/s dps"),
        ("mmHg", 1.0, "mmhg"),
        ("mmHg", 7.50062, "kpa"),
        ("", 1.0, "nu n/a none unknown ? -"),
    ]
    for spelling in spellings.split()
}


def plain(text: str) -> str:
    """Without what varies among spellings of one name or unit: case, spaces, underscores and special forms."""
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", text).casefold())


@lru_cache(maxsize=256)
def standard_unit(unit: str) -> tuple[str, float]:
    """The unit that values are converted to, and the factor. An unfamiliar unit stands for itself."""
    return UNITS.get(plain(unit), (plain(unit), 1.0))
