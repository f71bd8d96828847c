"""The private page of `shift`: its map, marked by each thing that is known of the points."""

from pathlib import Path

import pandas as pd

from fewlabel.report.exhibits import Exhibit, Topic, write_topics
from fewlabel.report.plots import scatter
from fewlabel.report.plotting import MARKERS


def write_private_maps(path: Path, points: pd.DataFrame) -> None:
    maps = {f"By {it}": _map(points, it) for it in ("cohort", "site", "domain", "patient", "label") if it in points}
    note = f"Marks repeat after {len(MARKERS)} values, and are then not named. map.csv has every point."
    write_topics(path, Topic("The map", note, [Exhibit("", maps, layout="plots")]))


def _map(points: pd.DataFrame, column: str) -> str:
    codes, names = pd.factorize(points[column], sort=True)
    groups = [own.to_numpy() for _, own in points[["x", "y"]].groupby(codes % len(MARKERS))]
    return scatter(groups, [it or "not stated" for it in names] if len(names) == len(groups) else ())
