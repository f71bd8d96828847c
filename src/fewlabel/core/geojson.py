"""Regions and tiles as GeoJSON that QuPath imports, in pixels at full resolution from the top left."""

import colorsys
import json
import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewlabel.core.files import atomic

DECIMALS = 2  # QuPath keeps no more
MOST_ANNOTATIONS = 2_000  # more are written as detections, QuPath's light objects that cannot be edited
BAND_PIXELS = 16_000_000  # traced at once; contourpy takes about 30 bytes for each
TALLEST_KEPT_WHOLE = 256  # mask rows: a taller region is cut where two bands meet

# Okabe and Ito's palette for the colour-blind, with a lighter green, which tritanopes can tell from the blue.
DISTINCT_COLOURS = (
    (0, 114, 178),
    (230, 159, 0),
    (60, 170, 110),
    (213, 94, 0),
    (86, 180, 233),
    (204, 121, 167),
    (28, 36, 48),
)

Rings = list[NDArray[np.float64]]  # an outline and its holes, each (corners, 2) and closed


def colour_of(index: int) -> tuple[int, int, int]:
    """The colour of a class or cluster. Past the first few, steps of the golden ratio keep near ones apart in hue."""
    if index < len(DISTINCT_COLOURS):
        return DISTINCT_COLOURS[index]
    hue = (0.19 + index * (math.sqrt(5) - 1) / 2) % 1
    saturation, value = ((0.85, 0.85), (0.55, 1.0), (0.95, 0.55), (0.45, 0.7))[index // 5 % 4]
    red, green, blue = (round(255 * level) for level in colorsys.hsv_to_rgb(hue, saturation, value))
    return red, green, blue


def write_regions(
    path: Path,
    indexes: NDArray[np.integer[Any]],
    classes: Sequence[str],
    *,
    step: float,
    skip: Collection[int],
    origin: tuple[int, int] = (0, 0),
) -> None:
    """Outline the pixels of each class in (height, width) `indexes`, each of which is `step` pixels of the slide.

    Indexes in `skip`, and those that name no class, are left out. Coordinates count from `origin`.
    """
    regions = [
        (index, rings) for index in range(len(classes)) if index not in skip for rings in _trace(indexes, index, step)
    ]
    kind = "annotation" if len(regions) <= MOST_ANNOTATIONS else "detection"
    properties = [{"objectType": kind} | _classified(name, index) for index, name in enumerate(classes)]
    _write(
        path,
        (([(ring - origin).round(DECIMALS).tolist() for ring in rings], properties[index]) for index, rings in regions),
    )


def write_tiles(
    path: Path,
    places: NDArray[np.integer[Any]],
    side: int,
    names: Sequence[str] | None,
    measurements: Mapping[str, NDArray[Any]],
    *,
    classes: Sequence[str] | None = None,
) -> None:
    """Square tiles whose top left corners are the (tiles, 2) x and y of `places`, each with a class in `names`.

    A name has the colour of its position in `classes`, which keeps colours alike across slides.
    """
    known = sorted(set(() if names is None else names)) if classes is None else classes
    classified = {name: _classified(name, index) for index, name in enumerate(known)}
    columns = {name: np.asarray(values, np.float64).tolist() for name, values in measurements.items()}
    side = int(side)

    def tile(row: int, x: int, y: int) -> tuple[object, object]:
        # JSON has no NaN, and QuPath shows a missing measurement as one.
        values = {name: float(f"{column[row]:.6g}") for name, column in columns.items() if math.isfinite(column[row])}
        properties = {"objectType": "tile", "measurements": values} | ({} if names is None else classified[names[row]])
        return [[[x, y], [x + side, y], [x + side, y + side], [x, y + side], [x, y]]], properties

    _write(path, (tile(row, x, y) for row, (x, y) in enumerate(places.tolist())))


def _classified(name: str, index: int) -> dict[str, Any]:
    return {"classification": {"name": str(name), "color": colour_of(index)}}


def _write(path: Path, polygons: Iterable[tuple[object, object]]) -> None:
    """`polygons` are pairs of coordinates and properties."""
    encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False).encode
    with atomic(path) as scratch, scratch.open("w", encoding="utf-8", newline="") as file:
        file.write('{"type":"FeatureCollection","features":[')
        for number, (coordinates, properties) in enumerate(polygons):
            geometry = {"type": "Polygon", "coordinates": coordinates}
            file.write(",\n" if number else "\n")
            file.write(encode({"type": "Feature", "geometry": geometry, "properties": properties}))
        file.write("\n]}\n")


def _trace(indexes: NDArray[np.integer[Any]], index: int, step: float) -> Iterator[Rings]:
    """Band by band, to bound memory. Small objects at a band's lower edge are put off to the next one."""
    from scipy import ndimage

    height, width = indexes.shape
    rows = max(BAND_PIXELS // width, TALLEST_KEPT_WHOLE)
    put_off = np.zeros((0, width), bool)
    for top in range(0, height, rows):
        band, origin = np.concatenate([put_off, indexes[top : top + rows] == index]), top - len(put_off)
        if top + rows < height:
            pieces = ndimage.label(band[-TALLEST_KEPT_WHOLE:], np.ones((3, 3)))[0]
            put_off = np.isin(pieces, np.setdiff1d(pieces[-1], [0, *pieces[0]]))
            band[-TALLEST_KEPT_WHOLE:] &= ~put_off
        if band.any():
            yield from _outlines(band, origin, step)


def _outlines(band: NDArray[np.bool_], origin: int, step: float) -> Iterator[Rings]:
    """Rings run midway between the centres of pixels in and out, so they never touch or cross."""
    from contourpy import contour_generator

    tracer = contour_generator(z=np.pad(band, 1), fill_type="ChunkCombinedOffsetOffset")
    traced: Any = tracer.filled(0.5, 2)
    (points,), (offsets,), (outlines,) = traced
    moves = np.diff(points, axis=0)
    corner = np.concatenate([[True], (moves[1:] != moves[:-1]).any(1), [True]])
    corner[offsets[:-1]] = corner[offsets[1:] - 1] = True
    corners = np.round((points[corner] + [-0.5, origin - 0.5]) * step, DECIMALS)
    starts = np.concatenate([[0], np.cumsum(corner)])[offsets].tolist()
    rings = [corners[start:end] for start, end in pairwise(starts)]
    return (rings[first:last] for first, last in pairwise(outlines.tolist()))
