"""Where each cluster lies: over slides, and along long recordings."""

from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from fewlabel.core.geojson import colour_of, write_tiles
from fewlabel.core.progress import progress_bar, say
from fewlabel.data.cohort import Cohort
from fewlabel.data.picture import Pixels
from fewlabel.readers.source import ImageFile
from fewlabel.report.exhibits import Exhibit, Topic
from fewlabel.report.pictures import painted, picture, stamped, thumbnail, write_png
from fewlabel.report.strips import Strip, bars
from fewlabel.report.wording import caption

MOST_SHOWN, MOST_IN_KEY = 40, 12
OPACITY, SHOWN_PX = 150, 800


def write_slide_maps(folder: Path, table: pd.DataFrame, cohort: Cohort) -> Topic:
    """A PNG and a GeoJSON for each slide among the items, at its path under the data folder."""
    slides = table.loc[table["x"].notna(), ["listing", "x", "y", "side", "cluster", "distance"]].groupby("listing")
    names, listings, shown = list(cohort.listings), cohort.stated(), list[Exhibit]()
    classes = [f"Cluster {number}" for number in range(1, table["cluster"].max() + 1)]
    palette = np.array([(*colour_of(index), OPACITY) for index in range(len(classes))], np.uint8)
    with progress_bar("Painting maps", len(slides)) as advance:
        for listing, tiles in slides:
            name, (source, header, *_) = names[listing], listings[listing]
            assert isinstance(source, ImageFile)
            assert header is not None
            places, side, index = tiles[["x", "y"]].to_numpy(np.int64), tiles["side"].iloc[0], tiles["cluster"] - 1
            named, distances = [classes[it] for it in index], {"distance": tiles["distance"].to_numpy()}
            write_tiles(folder / f"{name}.geojson", places - header.origin, side, named, distances, classes=classes)
            try:
                small, step = thumbnail(source, header)
            except Exception as error:  # format libraries raise all kinds on damaged files
                say(f"{name} has no PNG map, since its overview cannot be read ({error}).")
                continue
            write_png(folder / f"{name}.png", pixels := painted(small, step, places, side, palette[index]))
            if len(shown) < MOST_SHOWN:
                shown.append(_numbered(name, pixels, (places + side / 2) / step, tiles["cluster"]))
            advance(1)
    note = (
        "Each tissue tile has its cluster's colour, and each of the largest clusters has its number where it is "
        "densest. The folder maps has every slide, with GeoJSON for QuPath."
    )
    return Topic("Clusters over slides", note, shown, len(slides))


def _numbered(name: str, pixels: Pixels, centres: np.ndarray, clusters: pd.Series) -> Exhibit:
    shares, stamps = clusters.value_counts(normalize=True)[:MOST_IN_KEY], {}
    for number in shares.index:
        own = centres[clusters.eq(number)]
        stamps[str(number)] = own[KDTree(own).query(own, [min(len(own), 25)])[0].argmin()]
    key = [(f"{number}: {share:.0%}", colour_of(number - 1)) for number, share in shares.items()]
    return Exhibit(name, {"": picture(stamped(pixels, stamps), SHOWN_PX)}, key=key, layout="whole")


def recording_maps(table: pd.DataFrame) -> Topic:
    recordings = table[table["start"].notna()].groupby(["listing", "row"], dropna=False)
    shown = [
        Exhibit(caption(windows[["file", "row"]].iloc[0]), strips=[_strip(windows)])
        for _, windows in islice(recordings, MOST_SHOWN)
    ]
    note = "A row for each of the recording's largest clusters, and then for any labels."
    return Topic("Clusters along recordings", note, shown, recordings.ngroups)


def _strip(windows: pd.DataFrame) -> Strip:
    rows = [
        (form.format(value), values.eq(value))
        for form, values in (("Cluster {}", windows["cluster"]), ("{}", windows["label"].replace("", None)))
        for value in sorted(values.value_counts().index[:MOST_IN_KEY])
    ]
    times, (names, marks) = windows[["start", "end"]].to_numpy(float), zip(*rows, strict=True)
    return bars("", times, np.column_stack(marks), names, times.max())
