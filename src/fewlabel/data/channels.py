"""Channel names, however they are spelt, and what the channels record."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Literal

from fewlabel.readers.source import UNCALIBRATED
from fewlabel.readers.units import plain

Kind = Literal["ecg", "eeg", "motion", "signal", "image", "beat"]  # the last is an ECG's median beat

LEADS = ("I", "II", "III", "aVR", "aVL", "aVF", "V1", "V2", "V3", "V4", "V5", "V6")
ALIASES = {lead.casefold(): lead for lead in LEADS} | {"di": "I", "dii": "II", "diii": "III"}
LEAD_PREFIX = re.compile(r"^(ecg|ekg)?(lead)?")
OTHER_ECG_NAME = re.compile(r"(ecg|ekg).*|mli{1,3}|mcl\d|v[7-9xyz]?|v\dr")
MOTION_NAME = re.compile("acc|gyr|mag|^[agm]x$")
SITE = r"(fp|af|f|fc|ft|c|t|tp|cp|p|po|o)(z|\d\d?)\.*"  # of the 10-20 system
USUAL_SITE = re.compile(r"fp[12z]|af[78]|f[3478z]|c[34z]|t[3-8]|tp(9|10)|p[34z]|o[12z]")
EEG_NAME = re.compile(rf".*eeg.*|{SITE}([-:/]?({SITE}|[am][12]|ref|le|avg?|ar))?")
DERIVATION = re.compile(rf"(eeg|eog)?(?P<site>{SITE}|[lr]oc|e[12])([-:/]?(?P<reference>{SITE}|[am][12]))?")
REFERENCES = {"a1": "m1", "a2": "m2"}  # sleep laboratories use the ear's name and the mastoid's for one electrode
EYE_OR_CHIN_NAME = re.compile(r".*(eog|chin|submental).*|emg\d?|([lr]oc|e[12])([-:/]?[am][12])?")
MARKER_NAME = re.compile(r"(event|stim|status|trigger|marker|hypnogram|(sleep)?stage)s?(marker|channel)?\d*")

VOLTAGES = {"mV", "", UNCALIBRATED}


@lru_cache(maxsize=4096)
def channel_key(name: str) -> str:
    """Equal for all spellings of one channel. For a standard ECG lead, its usual name."""
    if electrodes := DERIVATION.fullmatch(plain(name)):
        return "-".join(REFERENCES.get(it, it) for it in electrodes.group("site", "reference") if it)
    return ALIASES.get(LEAD_PREFIX.sub("", plain(name)), plain(name))


def kind_of(names: Sequence[str], units: Sequence[str]) -> Kind:
    """What these channels, in these standard units, record."""
    if _is_ecg(names, units):
        return "ecg"
    if eeg_among(names) and set(units) <= VOLTAGES:
        return "eeg"
    return "motion" if motion_sensors(names, units) else "signal"


def eeg_among(names: Sequence[str]) -> list[str]:
    """The EEG channels. Bare names such as C3, Fz or T4 suit other sensors too, so they count only as a montage."""
    found = [name for name in names if EEG_NAME.fullmatch(plain(name))]
    usual = [key for name in found if USUAL_SITE.fullmatch(key := plain(name).rstrip("."))]
    montage = len(usual) == len(names) or (len(usual) > 2 and len({key[0] for key in usual}) > 1)
    return found if montage or any(not re.fullmatch(SITE, plain(name)) for name in found) else []


def is_eye_or_chin(name: str) -> bool:
    return bool(EYE_OR_CHIN_NAME.fullmatch(plain(name)))


def is_marker(name: str) -> bool:
    return bool(MARKER_NAME.fullmatch(plain(name)))


def _is_ecg(names: Sequence[str], units: Sequence[str]) -> bool:
    keys = [channel_key(name) for name in names]
    if not all(key in LEADS or OTHER_ECG_NAME.fullmatch(key) for key in keys) or not set(units) <= VOLTAGES:
        return False
    # V1, V2 and so on are also what R calls nameless columns.
    return "mV" in units or any(key[0] not in "vV" for key in keys)


def motion_sensors(names: Sequence[str], units: Sequence[str]) -> list[list[int]]:
    """The positions of the x, y and z channels of each accelerometer, gyroscope or magnetometer."""
    keys = [channel_key(name) for name in names]
    sensors = []
    for key, unit in zip(keys, units, strict=True):
        # Columns named just x, y and z are how wearables export their accelerometer.
        for at in re.finditer("x", key) if MOTION_NAME.search(key) or unit in ("g", "rad/s") or len(key) == 1 else ():
            axes = [key[: at.start()] + axis + key[at.end() :] for axis in "xyz"]
            if set(axes) <= set(keys):
                sensors.append([keys.index(axis) for axis in axes])
    return sensors


def lead_order(name: str) -> int:
    """A sort key that puts the standard leads first, in their usual order."""
    key = channel_key(name)
    return LEADS.index(key) if key in LEADS else len(LEADS)


def mapping_lines(channel_map: Mapping[str, Sequence[str]]) -> Sequence[str]:
    pairs = [f"{' or '.join(theirs)} stands in for {ours}" for ours, theirs in channel_map.items()]
    return [f"Channels     {'; '.join(pairs)}"] if pairs else []
