"""What the hospital ECG exports share: lead names, voltages, and the four leads that follow from I and II."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewlabel.readers.source import Channel, Header
from fewlabel.readers.units import standard_unit

FROM_I_AND_II = {"III": (-1.0, 1.0), "aVR": (-0.5, -0.5), "aVL": (1.0, -0.5), "aVF": (-0.5, 1.0)}
# By their numbers in SCP-ECG and ISO/IEEE 11073, which DICOM uses.
LEAD_CODES = {
    **dict(enumerate(["I", "II", "V1", "V2", "V3", "V4", "V5", "V6", "V7", "V2R", "V3R", "V4R", "V5R", "V6R"], 1)),
    **dict(enumerate(["V7R", "X", "Y", "Z"], 15)),
    **dict(enumerate(["III", "aVR", "aVL", "aVF", "-aVR", "V8", "V9", "V8R", "V9R"], 61)),
}
LEAD_NAMES = {name.casefold(): name for name in LEAD_CODES.values()} | {"avrneg": "-aVR"}


class Lead(NamedTuple):
    name: str
    unit: str  # mV, or empty where the file gives no voltage
    values: NDArray[np.float64]


def lead_name(text: str) -> str:
    """Empty unless `text` is a known lead, so that no other text of a file becomes a channel's name."""
    return LEAD_NAMES.get(re.sub(r"^(mdc_ecg_)?lead[ _]?", "", text.strip().casefold()), "")


def scaled(name: str, values: NDArray[Any], unit: str) -> Lead:
    standard, factor = standard_unit(unit)
    return Lead(name, "mV", values * factor) if standard == "mV" else Lead(name, "", values * 1.0)


def rhythm_strip(strips: Sequence[tuple[float, list[Lead]]]) -> tuple[Header, Sequence[NDArray[Any]]]:
    """Of a file's (rate, leads) strips, the one with the most signal, and with the limb leads that it lacks."""
    sizes = [sum(len(lead.values) for lead in leads) / rate if 0 < rate < np.inf else 0 for rate, leads in strips]
    if not any(sizes):
        raise ValueError("it holds no rhythm strip with a sampling rate. Export the ECG again, with its waveforms")
    if (equals := sizes.count(max(sizes))) > 1:
        raise ValueError(f"it holds {equals} rhythm strips of one size. Export one strip, with all leads at once")
    rate, leads = strips[sizes.index(max(sizes))]
    if len({len(lead.values) for lead in leads}) > 1:
        raise ValueError("its leads differ in length. Export one strip, with all leads at once")
    named = {lead.name: lead for lead in leads}
    if "I" in named and "II" in named and named["I"].unit == named["II"].unit:
        leads = leads + [
            Lead(name, named["I"].unit, of_i * named["I"].values + of_ii * named["II"].values)
            for name, (of_i, of_ii) in FROM_I_AND_II.items()
            if name not in named
        ]
    channels = tuple(Channel(lead.name, lead.unit, round(rate, 6)) for lead in leads)
    return Header(channels, len(leads[0].values)), [lead.values[None] for lead in leads]
