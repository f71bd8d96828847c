"""Sleep-EDF and the Sleep Heart Health Study (SHHS). In both, a person may have two nights."""

import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from fewlabel.readers.labels.folder import Folder
from fewlabel.readers.labels.found import Found
from fewlabel.readers.labels.hypnograms import hypnogram_labels
from fewlabel.readers.layouts.layout import Layout, Prepared, matching, span_sheet

# The two studies number their subjects separately, so the study is part of the patient.
SLEEP_EDF_NAME = re.compile(r"(?P<patient>(?P<domain>SC4|ST7)\d\d)\d\w\w-PSG\.edf$")
SHHS_NAME = re.compile(r"shhs(?P<domain>[12])-(?P<patient>\d+)\.edf$")


def _sleep_edf(root: Path) -> Prepared:
    nights, found = _nights(root, SLEEP_EDF_NAME, {"SC4": "cassette", "ST7": "telemetry"}, "**/*-Hypnogram.edf")
    # The cassettes ran through the day too, and so are mostly wake.
    trim = ["--trim-wake", "30"] if nights["domain"].eq("cassette").any() else []
    return span_sheet(nights, found, ["--channels", "EEG Fpz-Cz", *trim])


def _shhs(root: Path) -> Prepared:
    nights, found = _nights(root, SHHS_NAME, {"1": "visit 1", "2": "visit 2"}, "**/shhs[12]-*.xml")
    return span_sheet(nights, found, ["--channels", "EEG"])


def _nights(
    root: Path, name: re.Pattern[str], domains: Mapping[str, str], hypnograms: str
) -> tuple[pd.DataFrame, Found | None]:
    matches = {file: match for file in matching(root, "**/*.edf") if (match := name.search(file))}
    rows = [(file, match["patient"], domains[match["domain"]]) for file, match in matches.items()]
    found = hypnogram_labels(Folder(root, list(matches), matching(root, hypnograms)))
    return pd.DataFrame(rows, columns=["file", "patient", "domain"]), found


SLEEP_EDF = Layout(("sleep-cassette", "sleep-telemetry", "S[CT]*-PSG.edf"), {"stage": _sleep_edf})
SHHS = Layout(("polysomnography/edfs/shhs[12]", "edfs/shhs[12]", "shhs[12]", "shhs[12]-*.edf"), {"stage": _shhs})
