"""The rhythm series of HL7 annotated ECGs, whose values are origin + scale × digits."""

from xml.etree.ElementTree import Element

import numpy as np

from fewlabel.readers.formats.leads import Lead, lead_name, scaled
from fewlabel.readers.formats.naming import SECONDS


def strips(root: Element) -> list[tuple[float, list[Lead]]]:
    """Representative beats lie deeper, under `derivation`, or have another code."""
    return [
        _strip(sequences)
        for series in root.iterfind("{*}component/{*}series")
        if _code(series) == "RHYTHM"
        for sequences in series.iterfind("{*}component/{*}sequenceSet")
    ]


def _strip(sequences: Element) -> tuple[float, list[Lead]]:
    rate, leads = 0.0, []
    for sequence in sequences.iterfind("{*}component/{*}sequence"):
        if _code(sequence).startswith("TIME_"):
            step, unit = _quantity(sequence, "increment")
            seconds = step * SECONDS.get(unit, 0)
            rate = 1 / seconds if seconds else 0
            continue
        try:
            digits = np.array(sequence.findtext("{*}value/{*}digits", "").split(), np.float64)
        except ValueError:
            raise ValueError("a lead's digits are not all numbers") from None
        (scale, unit), (origin, origin_unit) = _quantity(sequence, "scale"), _quantity(sequence, "origin")
        lead = scaled(lead_name(_code(sequence)), digits * (scale or 1), unit if scale else "")
        offset = scaled("", np.array(origin), origin_unit or unit).values
        leads.append(lead._replace(values=lead.values + offset))
    return rate, [lead for lead in leads if len(lead.values)]


def _code(element: Element) -> str:
    code = element.find("{*}code")
    return "" if code is None else code.get("code", "").upper()


def _quantity(sequence: Element, tag: str) -> tuple[float, str]:
    element = sequence.find(f"{{*}}value/{{*}}{tag}")
    try:
        return (0.0, "") if element is None else (float(element.get("value", 0)), element.get("unit", ""))
    except ValueError:
        raise ValueError(f"its {tag} is not a number") from None
