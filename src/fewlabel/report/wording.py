"""How figures, counts and items are put into words, on every page."""

import math
import textwrap
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import pandas as pd

from fewlabel.core.errors import counted
from fewlabel.measure.bootstrap import Estimate

METRIC_NAMES = {
    "macro_auroc": "macro AUROC",
    "macro_f1": "macro F1",
    "tuned_macro_f1": "macro F1 at tuned thresholds",
    "accuracy": "accuracy",
    "kappa": "Cohen's kappa",
    "mae": "mean absolute error",
    "kendall_tau": "Kendall's tau",
    "dice": "Dice",
    "image_dice": "mean Dice of an image",
    "iou": "intersection over union",
    "overlap": "overlapping index",
    "overlap_reference": "index of two halves",
}
ONE_FILE_EACH = "Each file was stated to be another patient's. If some share a patient, these figures claim too much."
BASELINE_TITLE = "The blend without unlabelled data"
MOST_PLACES = 9

Tone = Literal["good", "neutral", "warning"]


class Finding(NamedTuple):
    question: str
    headline: str
    detail: str
    tone: Tone


def number(value: float | None, sign: str = "", beside: float = 0) -> str:
    """With enough places to tell it from zero, unless it stands `beside` a number that dwarfs it."""
    if value is None:
        return "undefined"
    value = round(value, MOST_PLACES) + 0.0  # beyond that is the residue of rounding, and -0.0 is 0
    size = max(abs(value), min(abs(beside), 1))
    places = -math.floor(math.log10(size)) if 0 < size < 0.001 else 3 if size < 10 else 1
    return f"{value:{sign if value else ''},.{places}f}"


def interval(estimate: Estimate, sign: str = "") -> str:
    """`sign` is "+" or "-", as in a format, for a difference: its ends must show which side of zero they are on."""
    low, high = estimate["low"], estimate["high"]
    if low is None or high is None:
        return "no interval"
    return f"{number(low, sign, 0 if sign or low < 0 else high)} to {number(high, sign)}"


def with_interval(estimate: Estimate, sign: str = "") -> str:
    """The `sign` is for the ends."""
    span = f" (95% interval {interval(estimate, sign)})" if estimate["low"] is not None else ""
    return number(estimate["value"]) + span


def size_of(difference: Estimate) -> str:
    """Without its sign, for a sentence whose verb gives that. The interval is turned with it."""
    if (value := difference["value"] or 0) >= 0:
        return with_interval(difference, "-")
    low, high = (None if it is None else -it for it in (difference["high"], difference["low"]))
    return with_interval({"value": -value, "low": low, "high": high}, "-")


def people(count: int) -> str:
    return counted(count, "patient")


def sentences(*remarks: object) -> str:
    """Those that apply, as one paragraph. One that does not apply is anything false."""
    return " ".join(str(it) for it in remarks if it)


def short(name: str, length: int = 22) -> str:
    text = "".join(char for char in name if char.isprintable())
    return text if len(text) <= length else textwrap.wrap(text, length - 1)[0] + "…"


def caption(item: Mapping[str, Any]) -> str:
    """A row of a cohort's table: its file, its place there, and any label. For private pages only."""
    record = "" if pd.isna(item.get("row")) else f", row {item['row']:.0f}"
    span = "" if pd.isna(item.get("start")) else f", {item['start']:.6g} to {item['end']:.6g} s"
    tile = "" if pd.isna(item.get("x")) else f" at {item['x']},{item['y']}"
    label = f": labelled {item['label']}" if item.get("label") and not item.get("mask") else ""
    return f"{item['file']}{record}{span}{tile}{label}"
