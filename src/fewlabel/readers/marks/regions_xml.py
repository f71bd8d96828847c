"""Annotations as XML: ASAP's, and Aperio ImageScope's, which HALO's follows."""

from collections.abc import Iterable
from xml.etree.ElementTree import Element

import numpy as np

from fewlabel.core.numbers import decimal
from fewlabel.readers.formats.text import xml_root
from fewlabel.readers.marks.shapes import UNNAMED, Ring, Shape, without

OUTLINE_TYPES = ("Polygon", "Spline", "Rectangle", "0", "1")  # the others are dots, rulers, arrows and pins
ELLIPSE_TYPES = ("Ellipse", "2")
ELLIPSE_CORNERS = 128
CAMELYON16 = {"_0": "Tumor", "_1": "Tumor", "_2": "Exclusion"}  # its files use either set of names
BACH_SPELLINGS = {"Carcinoma in situ": "In situ carcinoma", "Carcinoma invasive": "Invasive carcinoma"}


def shapes(text: str) -> list[Shape]:
    root = xml_root(text)
    if root.tag == "ASAP_Annotations":
        return _asap(root)
    if root.tag == "Annotations" and (not len(root) or root.find("Annotation/Regions") is not None):
        return _aperio(root)
    raise ValueError("it is not the XML of ASAP, ImageScope or HALO. Export it from one of those, or as GeoJSON")


def _asap(root: Element) -> list[Shape]:
    drawn = []
    for annotation in root.iter("Annotation"):
        corners = sorted(annotation.iter("Coordinate"), key=lambda corner: int(corner.get("Order", 0)))
        group = annotation.get("PartOfGroup", "").strip()
        if (ring := _ring(annotation.get("Type", "Polygon"), corners)) is not None:
            drawn.append(Shape(UNNAMED if group in ("", "None") else group, ring))
    groups = {group.get("Name") for group in root.iter("Group")} | {shape.name for shape in drawn}
    if groups <= {*CAMELYON16, *CAMELYON16.values(), UNNAMED}:
        drawn = [shape._replace(name=CAMELYON16.get(shape.name, shape.name)) for shape in drawn]
    # CAMELYON17 outlines healthy tissue inside a metastasis as "normal". Anywhere else that is a class.
    cutting = {"exclusion", "normal"} if groups - {"normal", UNNAMED} == {"metastases"} else {"exclusion"}
    cuts = [shape.outline for shape in drawn if shape.name.lower() in cutting]
    return without([shape for shape in drawn if shape.name.lower() not in cutting], cuts)


def _aperio(root: Element) -> list[Shape]:
    layers = [(layer, _layer(layer)) for layer in root.iter("Annotation")]
    # ImageScope's layers often have only a colour and a number. Several such are several classes.
    several = sum(any(not shape.name for shape in drawn) for _, drawn in layers) > 1
    return [
        shape._replace(name=shape.name or (f"layer {layer.get('Id', number)}" if several else UNNAMED))
        for number, (layer, drawn) in enumerate(layers, 1)
        for shape in drawn
    ]


def _layer(layer: Element) -> list[Shape]:
    drawn, cuts = [], []
    for region in layer.iter("Region"):
        if (ring := _ring(region.get("Type", "Polygon"), region.iterfind("Vertices/*"))) is None:
            continue
        if region.get("NegativeROA", "0").lower() in ("1", "true"):
            cuts.append(ring)
            continue
        values = [attribute.get("Value", "") for attribute in region.iter("Attribute")]
        name = next(filter(None, map(str.strip, [layer.get("Name", ""), *values, region.get("Text", "")])), "")
        drawn.append(
            Shape(BACH_SPELLINGS.get(name, name), ring, informal=bool(name) and name != layer.get("Name", "").strip())
        )
    return without(drawn, cuts)


def _ring(kind: str, corners: Iterable[Element]) -> Ring | None:
    """None for a mark that has no area."""
    if kind not in OUTLINE_TYPES + ELLIPSE_TYPES:
        return None
    try:
        ring = np.array([[decimal(corner.attrib[axis]) for axis in "XY"] for corner in corners])
    except KeyError, ValueError:
        raise ValueError("a corner lacks a number for X or Y. Export it again") from None
    if len(ring) == 2 and kind in ELLIPSE_TYPES:  # opposite corners of its box
        angles = np.linspace(0, 2 * np.pi, ELLIPSE_CORNERS, endpoint=False)
        return ring.mean(0) + np.stack([np.cos(angles), np.sin(angles)], 1) * np.ptp(ring, axis=0) / 2
    if len(ring) == 2 and kind in ("Rectangle", "1"):
        return np.stack([ring[[0, 1, 1, 0], 0], ring[[0, 0, 1, 1], 1]], 1)
    return ring if len(ring) >= 3 else None
