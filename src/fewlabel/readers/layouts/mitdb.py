"""The MIT-BIH Arrhythmia Database, split between patients as by de Chazal et al. (2004)."""

from pathlib import Path

import pandas as pd

from fewlabel.readers.labels.beats import beat_labels
from fewlabel.readers.labels.folder import Folder
from fewlabel.readers.layouts.layout import Layout, Prepared, matching, span_sheet

# The four paced records, 102, 104, 107 and 217, are in neither.
DS1 = (101, 106, 108, 109, 112, 114, 115, 116, 118, 119, 122, 124, 201, 203, 205, 207, 208, 209, 215, 220, 223, 230)
DS2 = (100, 103, 105, 111, 113, 117, 121, 123, 200, 202, 210, 212, 213, 214, 219, 221, 222, 228, 231, 232, 233, 234)
SAME_PERSON = {202: 201}
SAME_PERSON_NOTE = "Records 201 and 202 are one person's, so 202 moves from the test part (DS2) to the training part."


def _beats(root: Path) -> Prepared:
    people = {record: SAME_PERSON.get(record, record) for record in sorted(DS1 + DS2)}
    rows = [
        (f"{record}.hea", str(person), "train" if person in DS1 else "test")
        for record, person in people.items()
        if (root / f"{record}.hea").is_file()
    ]
    records = pd.DataFrame(rows, columns=["file", "patient", "split"])
    found = beat_labels(Folder(root, list(records["file"]), matching(root, "*.atr")))
    notes = [SAME_PERSON_NOTE] if (root / "202.hea").is_file() else []
    # MLII is the one lead that all of these records have.
    table, options, all_notes = span_sheet(records, found, ["--channels", "MLII"], *notes)
    return Prepared(table.assign(file=table["file"].str.removesuffix(".hea")), options, all_notes)


LAYOUT = Layout(("[12][0-3][0-9].hea",), {"beat": _beats})
