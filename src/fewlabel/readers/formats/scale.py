"""Microns per pixel, where a file states a value that can be believed."""

import math
import re
from collections.abc import Mapping
from typing import Any

from fewlabel.core.numbers import decimal
from fewlabel.readers.formats.pyramid import Scale
from fewlabel.readers.formats.text import xml_root

FINEST, COARSEST = 0.05, 10.0  # 10 µm is 2,540 dpi, which is past any screen's or printer's
SQUARE = 1.05  # how far a pixel's sides may differ
# Objective power times microns per pixel. Some makers name the power so that this is near 10; with the others it
# depends on the camera.
NOMINAL, OPTICAL = (6.0, 16.0), (2.0, 18.0)
NOMINAL_VENDORS = ("aperio", "hamamatsu")
MICRONS_IN = {
    **dict.fromkeys(("µm", "μm", "um", "\\u00b5m", "micron", "microns", "micrometer"), 1.0),
    **{"nm": 1e-3, "mm": 1e3, "millimeter": 1e3, "cm": 1e4, "centimeter": 1e4, "m": 1e6, "in": 25400.0},
    "inch": 25400.0,
}


def stated(origin: str, across: object, down: object = None, power: object = None, vendor: str = "") -> Scale | None:
    """A pixel's sides in microns, checked against each other and the objective power. None if there are none."""
    if (mpp := _number(across)) is None:
        return None
    claim, times = f"{mpp:.4g} µm per pixel in the {origin}", _number(power)
    low, high = NOMINAL if vendor in NOMINAL_VENDORS else OPTICAL
    if not FINEST <= mpp <= COARSEST:
        return Scale(None, f"{claim} is not plausible")
    if (other := _number(down)) and not 1 / SQUARE <= other / mpp <= SQUARE:
        return Scale(None, f"{claim} holds across, but it is {other:.4g} down")
    if times and not low <= mpp * times <= high:
        return Scale(None, f"{claim} contradicts the objective power of {times:g}x")
    return Scale(round(mpp, 6), origin)


def from_resolution(across: object, down: object, unit: str, power: object = None, vendor: str = "") -> Scale | None:
    """From pixels per `unit`. Most programs write a screen's or a printer's there, which is no scale."""
    microns, count = MICRONS_IN.get(unit.casefold()), _number(across)
    if not microns or not count or microns / count > COARSEST:
        return None
    return stated("resolution tags", microns / count, microns / (_number(down) or count), power, vendor)


def from_openslide(fields: Mapping[str, str]) -> Scale | None:
    checks = fields.get("openslide.objective-power"), fields.get("openslide.vendor", "")
    tags = fields.get("tiff.XResolution"), fields.get("tiff.YResolution"), fields.get("tiff.ResolutionUnit", "")
    sides = fields.get("openslide.mpp-x"), fields.get("openslide.mpp-y")
    return stated("vendor fields", *sides, *checks) or from_resolution(*tags, *checks)


def from_aperio(description: str) -> Scale | None:
    """Of a region saved from an Aperio slide. One that was shrunk (`->`) still quotes the slide's scale."""
    if not description.startswith("Aperio") or "->" in description:
        return None
    fields = dict(re.findall(r"\|(MPP|AppMag) = ([^|;]*)", description))
    return stated("vendor fields", fields.get("MPP"), None, fields.get("AppMag"), "aperio")


class Ome:
    """What OME-XML says of its image of that size."""

    def __init__(self, xml: str | None, width: int, height: int) -> None:
        self.pixels: Mapping[str, str] = {}
        self.power: str | None = None
        try:
            root = xml_root(xml or "")
        except ValueError:
            return
        powers = {it.get("ID"): it.get("NominalMagnification") for it in root.iterfind(".//{*}Objective")}
        for image in root.iterfind("{*}Image"):
            pixels = _attributes(image, "Pixels")
            if (pixels.get("SizeX"), pixels.get("SizeY")) == (str(width), str(height)):
                only = next(iter(powers)) if len(powers) == 1 else None
                self.pixels, self.power = pixels, powers.get(_attributes(image, "ObjectiveSettings").get("ID", only))
                return

    def scale(self) -> Scale | None:
        return stated("OME-XML", self._microns("PhysicalSizeX"), self._microns("PhysicalSizeY"), self.power)

    def _microns(self, name: str) -> float | None:
        size, unit = _number(self.pixels.get(name)), MICRONS_IN.get(self.pixels.get(f"{name}Unit", "µm"))
        return size * unit if size and unit else None


def _attributes(parent: Any, name: str) -> dict[str, str]:
    return next((child.attrib for child in parent.iterfind("{*}" + name)), {})


def _number(value: object) -> float | None:
    """Zero is how some writers say that they do not know."""
    try:
        number = decimal(str(value))
    except ValueError:
        return None
    return number if number and math.isfinite(number) else None
