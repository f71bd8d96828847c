"""CODE-test (Ribeiro et al.): one HDF5 array of (exams, time, leads), and tables with a line for each exam."""

from pathlib import Path

import pandas as pd

from fewlabel.core.errors import UserError
from fewlabel.readers.formats.hdf5 import opened
from fewlabel.readers.layouts.layout import Layout, Prepared, published_table
from fewlabel.readers.layouts.rhythms import CODES, rhythm_label

TRACINGS = "ecg_tracings.hdf5"


def _rhythms(root: Path) -> Prepared:
    names = [codes["ribeiro"] for codes in CODES.values()]
    gold = published_table(root / "annotations" / "gold_standard.csv", names)
    people = published_table(root / "attributes.csv", ["age", "sex"])
    exams = _count_exams(root / TRACINGS)
    if not exams == len(gold) == len(people):
        raise UserError(
            f"{root} has {exams} tracings, {len(gold)} lines of labels and {len(people)} of attributes. "
            "They are matched by position, so use the publisher's own files."
        )
    table = {
        "file": TRACINGS,
        "row": range(exams),
        "patient": [f"exam{row}" for row in range(exams)],
        "label": [rhythm_label(row.index[row.eq("1")], "ribeiro") for _, row in gold[names].iterrows()],
        "age": people["age"],
        "sex": people["sex"].replace({"M": "male", "F": "female"}),
    }
    return Prepared(pd.DataFrame(table), ["--include", TRACINGS])


def _count_exams(path: Path) -> int:
    try:
        with opened(path) as file:
            return len(file["tracings"])
    except (OSError, KeyError, TypeError) as error:
        raise UserError(f"{path} does not hold the published tracings ({error}). Download it again.") from None


LAYOUT = Layout((TRACINGS,), {"rhythm": _rhythms})
