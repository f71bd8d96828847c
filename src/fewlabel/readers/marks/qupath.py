"""GeoJSON, as QuPath and other slide viewers export it."""

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from fewlabel.readers.marks.shapes import UNNAMED, Ring, Shape

WITHOUT_AREA = ("Point", "MultiPoint", "LineString", "MultiLineString")
NOT_GEOJSON = "it is JSON, but not GeoJSON shapes. In QuPath, use File > Export objects as GeoJSON"


def shapes(text: str) -> list[Shape]:
    try:
        return list(_within(json.loads(text, object_hook=_compact), (UNNAMED, False)))
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON at line {error.lineno}. Is it cut short?") from None
    except AttributeError, IndexError, KeyError, TypeError, ValueError:
        raise ValueError(NOT_GEOJSON) from None


def _compact(node: dict[str, Any]) -> dict[str, Any]:
    """Runs while parsing: as Python objects, a slide's cells and their measurements would take gigabytes."""
    node.pop("measurements", None)
    node.pop("nucleusGeometry", None)
    if node.get("type") in ("Polygon", "MultiPolygon") and "coordinates" in node:
        polygons = [node["coordinates"]] if node["type"] == "Polygon" else node["coordinates"]
        return {"type": "MultiPolygon", "coordinates": [[_ring(ring) for ring in rings] for rings in polygons]}
    return node


def _ring(corners: list[list[float]]) -> Ring:
    return np.array(corners, np.float64)[:, [0, 1]] if corners else np.empty((0, 2))


def _within(node: Any, name: tuple[str, bool]) -> Iterator[Shape]:
    if isinstance(node, list):
        for member in node:
            yield from _within(member, name)
    elif "features" in node:
        yield from _within(node["features"], name)
    elif "geometry" in node:
        properties = node.get("properties") or {}
        yield from _within(node["geometry"] or [], _class_of(properties))
        yield from _within(properties.get("childObjects", []), name)
    elif node["type"] == "GeometryCollection":
        yield from _within(node["geometries"], name)
    elif node["type"] == "MultiPolygon":
        yield from (Shape(name[0], rings[0], rings[1:], name[1]) for rings in node["coordinates"] if rings)
    elif node["type"] not in WITHOUT_AREA:
        raise ValueError(NOT_GEOJSON)


def _class_of(properties: dict[str, Any]) -> tuple[str, bool]:
    """And whether that is only the shape's own name."""
    stated = properties.get("classification")
    if isinstance(stated, dict):  # QuPath shows a derived class as "Tumor: Positive"
        stated = ": ".join(stated["names"]) if stated.get("names") else stated.get("name")
    names = (stated, properties.get("label"), properties.get("name"))
    texts = [str(name).strip() if isinstance(name, str | int) else "" for name in names]
    return next(filter(None, texts), UNNAMED), not any(texts[:2])
