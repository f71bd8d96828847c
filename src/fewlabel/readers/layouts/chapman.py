"""Chapman-Shaoxing, as WFDB records on PhysioNet or as CSV files on figshare. Each record is one patient's."""

from pathlib import Path

import pandas as pd

from fewlabel.readers.labels.diagnoses import diagnoses
from fewlabel.readers.layouts.layout import Layout, Prepared, matching, published_table
from fewlabel.readers.layouts.rhythms import rhythm_label

DIAGNOSTICS = "Diagnostics.xlsx"
COLUMNS = ["file", "patient", "label"]


def _rhythms(root: Path) -> Prepared:
    headers = matching(root, "**/JS*.hea")
    if not headers:
        return _figshare(root)
    rows = [
        (name.removesuffix(".hea"), Path(name).stem, rhythm_label(codes, "snomed") if codes else "")
        for name in headers
        for codes in [diagnoses(root / name)]
    ]
    return Prepared(pd.DataFrame(rows, columns=COLUMNS))


def _figshare(root: Path) -> Prepared:
    table = published_table(root / DIAGNOSTICS, ["FileName", "Rhythm", "Beat"])
    present = {Path(name).stem: name for name in matching(root, "ECGData/**/*.csv")}
    rows = [
        (present[row.FileName], row.FileName, rhythm_label(f"{row.Rhythm} {row.Beat}".split(), "chapman"))
        for row in table.itertuples()
        if row.FileName in present
    ]
    return Prepared(pd.DataFrame(rows, columns=COLUMNS), ["--include", "ECGData", "--rate", "500", "--unit", "uV"])


LAYOUT = Layout(("WFDBRecords", DIAGNOSTICS, "JS*.hea", "g1/JS*.hea"), {"rhythm": _rhythms})
