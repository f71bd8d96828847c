"""Channel names and units, however they are spelt."""

import math
import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

LEADS = ("I", "II", "III", "aVR", "aVL", "aVF", "V1", "V2", "V3", "V4", "V5", "V6")
ALIASES = {lead.casefold(): lead for lead in LEADS} | {"di": "I", "dii": "II", "diii": "III"}
LEAD_PREFIX = re.compile(r"^(ecg|ekg)?(lead)?")
OTHER_ECG_NAME = re.compile(r"(ecg|ekg).*|mli{1,3}|mcl\d|v[7-9xyz]?|v\dr")
MOTION_NAME = re.compile("acc|gyr|mag")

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


def _plain(text: str) -> str:
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", text).casefold())


@lru_cache(maxsize=4096)
def channel_key(name: str) -> str:
    """Equal for all spellings of one channel. For a standard ECG lead, its usual name."""
    return ALIASES.get(LEAD_PREFIX.sub("", _plain(name)), _plain(name))


def is_ecg(names: Sequence[str], units: Sequence[str]) -> bool:
    """Whether all these channels, in these standard units, are ECG leads."""
    keys = [channel_key(name) for name in names]
    if not all(key in LEADS or OTHER_ECG_NAME.fullmatch(key) for key in keys) or not set(units) <= {"mV", ""}:
        return False
    # V1, V2 and so on are also what R calls nameless columns.
    return any(units) or any(key[0] not in "vV" for key in keys)


def motion_sensors(names: Sequence[str], units: Sequence[str]) -> list[list[int]]:
    """The positions of the x, y and z channels of each accelerometer, gyroscope or magnetometer."""
    keys = [channel_key(name) for name in names]
    sensors = []
    for key, unit in zip(keys, units, strict=True):
        if key.endswith("x") and (MOTION_NAME.search(key) or unit in ("g", "rad/s")):
            axes = [key[:-1] + axis for axis in "xyz"]
            if set(axes) <= set(keys):
                sensors.append([keys.index(axis) for axis in axes])
    return sensors


def lead_order(name: str) -> int:
    """A sort key that puts the standard leads first, in their usual order."""
    key = channel_key(name)
    return LEADS.index(key) if key in LEADS else len(LEADS)


@lru_cache(maxsize=256)
def standard_unit(unit: str) -> tuple[str, float]:
    """The unit that values are converted to, and the factor. An unfamiliar unit stands for itself."""
    return UNITS.get(_plain(unit), (_plain(unit), 1.0))
