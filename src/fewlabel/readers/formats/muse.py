"""The rhythm strips of GE MUSE XML, whose leads are 16-bit numbers in Base64."""

import base64
import zlib
from xml.etree.ElementTree import Element

import numpy as np

from fewlabel.core.numbers import decimal
from fewlabel.readers.formats.leads import Lead, lead_name, scaled

OFFSETS = ("LeadTimeOffset", "LeadOffsetFirstSample", "FirstSampleBaseline")


def strips(root: Element) -> list[tuple[float, list[Lead]]]:
    return [
        (_number(waveform, "SampleBase") * 10 ** _number(waveform, "SampleExponent"), _leads(waveform))
        for waveform in root.iterfind("Waveform")
        if waveform.findtext("WaveformType", "").strip().casefold() == "rhythm"
    ]


def _leads(waveform: Element) -> list[Lead]:
    leads = []
    for lead in waveform.iterfind("LeadData"):
        if any(_number(lead, tag) for tag in OFFSETS) or _number(lead, "LeadSampleSize", 2) != 2:
            raise ValueError("a lead has an offset, or is not of 16 bits. Export all leads at once, uncompressed")
        content = base64.b64decode(lead.findtext("WaveFormData", "") + "==")  # some exports leave the padding off
        if len(content) != 2 * _number(lead, "LeadSampleCountTotal", len(content) // 2):
            raise ValueError("a lead does not have the number of samples that it states. Export it again")
        if (stated := int(_number(lead, "LeadDataCRC32")) % 2**32) and stated != zlib.crc32(content):
            raise ValueError("a lead does not match its checksum. Export it again")
        gain = max(_number(lead, "LeadAmplitudeUnitsPerBit"), 0)  # some exports write -10, which is no gain
        unit = lead.findtext("LeadAmplitudeUnits", "") if gain else ""
        leads.append(
            scaled(lead_name(lead.findtext("LeadID", "")), np.frombuffer(content, "<i2") * (gain or 1.0), unit)
        )
    return leads


def _number(element: Element, tag: str, default: float = 0) -> float:
    try:
        return decimal(element.findtext(tag, "").strip() or str(default))
    except ValueError:
        raise ValueError(f"its {tag} is not a number") from None
