"""Heat maps: what a model makes of each tile, painted over its slide."""

from pathlib import Path

import matplotlib
import numpy as np
import pandas as pd
from PIL import Image, ImageDraw, ImageFont

from fewlabel.core.geojson import colour_of, write_tiles
from fewlabel.core.maps import picture_paths
from fewlabel.core.tables import write_table
from fewlabel.data.picture import Pixels
from fewlabel.data.task import Task
from fewlabel.readers.source import ImageFile
from fewlabel.report.exhibits import Key
from fewlabel.report.pictures import painted, thumbnail, write_png
from fewlabel.report.wording import short

MOST_OPACITY = 170
LINE, MOST_KEYS = 22, 20


def write_heat_maps(folder: Path, tiles: pd.DataFrame, sources: dict[str, ImageFile], task: Task) -> None:
    """For each slide of `tiles` a picture, and its tiles as GeoJSON; and all tiles as one table."""
    slides = list(tiles.groupby("file", sort=False))
    for path, (file, own) in zip(picture_paths(folder, (str(file) for file, _ in slides)), slides, strict=True):
        write_png(path, _with_key(*heat_map(own, sources[str(file)], task)))
        numbers = own.drop(columns=["x", "y", "side"]).select_dtypes(float)
        names = None if task.kind == "number" else own["prediction"].tolist()
        write_tiles(
            path.with_suffix(".geojson"),
            own[["x", "y"]].to_numpy(int) - sources[str(file)].describe().origin,
            int(own["side"].iloc[0]),
            names,
            {str(name): values.to_numpy() for name, values in numbers.items()},
            classes=task.classes if task.kind == "class" else None,
        )
    write_table(folder / "tiles.csv", tiles)


def heat_map(tiles: pd.DataFrame, source: ImageFile, task: Task) -> tuple[Pixels, Key]:
    """A tile has the colour of its own answer. It is the more opaque the more attention it got, or else the surer."""
    if task.kind == "number":
        values, shades = tiles["prediction"].to_numpy(float), matplotlib.colormaps["viridis"]
        low, high = values.min(), values.max()
        colours, weight = shades((values - low) / ((high - low) or 1), bytes=True)[:, :3], np.ones(len(tiles))
        keys = [
            (f"{value:.3g}", tuple(map(int, shades(end, bytes=True)[:3]))) for value, end in ((low, 0.0), (high, 1.0))
        ]
    else:
        chances = tiles[[f"p_{name}" for name in task.classes]].to_numpy(float)
        colours, weight = np.array([colour_of(it) for it in range(task.outputs)])[chances.argmax(1)], chances.max(1)
        keys = [(task.classes[it], colour_of(it)) for it in np.unique(chances.argmax(1)).tolist()]
    if "attention" in tiles:
        weight = (tiles["attention"] / tiles["attention"].max()).to_numpy(float)
    small, step = thumbnail(source, source.describe())
    paint = np.column_stack([colours, MOST_OPACITY * weight]).astype(np.uint8)
    return painted(small, step, tiles[["x", "y"]].to_numpy(int), int(tiles["side"].iloc[0]), paint), keys


def _with_key(pixels: Pixels, keys: Key) -> Pixels:
    """With each colour's name in a strip below."""
    font, places, (x, y) = ImageFont.load_default(LINE - 7), [], (4, len(pixels) + 4)
    for name, _ in keys[:MOST_KEYS]:
        length = LINE + round(font.getlength(short(name))) + 12
        x, y = (4, y + LINE) if x > 4 and x + length > pixels.shape[1] else (x, y)
        places.append((x, y))
        x += length
    image = Image.new("RGB", (pixels.shape[1], y + LINE), "white")
    image.paste(Image.fromarray(pixels))
    pen = ImageDraw.Draw(image)
    for (x, y), (name, colour) in zip(places, keys, strict=False):
        pen.rectangle((x, y, x + LINE - 8, y + LINE - 8), tuple(colour))
        pen.text((x + LINE - 3, y - 2), short(name), "black", font)
    return np.asarray(image)
