"""PTB-XL: `ptbxl_database.csv`, `scp_statements.csv`, and each record at 100 Hz and at 500 Hz."""

import re
from pathlib import Path

import pandas as pd

from fewlabel.readers.layouts.layout import Layout, Prepared, matching, published_table
from fewlabel.readers.layouts.rhythms import rhythm_label

DATABASE = "ptbxl_database.csv"
COPIES = {"records100": "filename_lr", "records500": "filename_hr"}
SUPERCLASSES = ("NORM", "MI", "STTC", "CD", "HYP")
SPLITS = {**dict.fromkeys("12345678", "train"), "9": "val", "10": "test"}
SUBGROUPS = ["age", "sex", "device", "site"]


def _superclasses(root: Path) -> Prepared:
    class_of = published_table(root / "scp_statements.csv", ["diagnostic_class"], index_col=0)["diagnostic_class"]
    members = {name: set(class_of.index[class_of.eq(name)]) for name in SUPERCLASSES}
    table, options, _ = _records(root)
    labels = [";".join(name for name in SUPERCLASSES if members[name] & codes) for codes in table["label"]]
    return Prepared(table.assign(label=labels), options)


def _rhythms(root: Path) -> Prepared:
    table, options, _ = _records(root)
    labels = [rhythm_label(codes, "ptbxl") for codes in table["label"]]
    return Prepared(table.assign(label=labels).drop(columns=SUBGROUPS), options)


def _records(root: Path) -> Prepared:
    """The records of the fuller copy, each with its set of SCP codes for a label."""
    rows = published_table(root / DATABASE, ["patient_id", "scp_codes", "strat_fold", *SUBGROUPS, *COPIES.values()])
    present = {copy: {name.removesuffix(".hea") for name in matching(root, f"{copy}/*/*.hea")} for copy in COPIES}
    copy = max(COPIES, key=lambda copy: len(present[copy]))
    rows = rows[rows[COPIES[copy]].isin(present[copy])].replace(r"^(\d+)\.0$", r"\1", regex=True)
    table = {
        "file": rows[COPIES[copy]],
        "patient": rows["patient_id"],
        # A code counts whatever its likelihood, since rhythms are listed with 0.
        "label": [set(re.findall(r"'([^']+)'", codes)) for codes in rows["scp_codes"]],
        "split": rows["strat_fold"].map(SPLITS),
        "age": rows["age"].replace("300", "90"),  # later releases write 300 for every age over 89
        "sex": rows["sex"].replace({"0": "male", "1": "female"}),
        "device": rows["device"],
        "site": rows["site"],
    }
    return Prepared(pd.DataFrame(table), ["--include", copy] if all(present.values()) else [])


LAYOUT = Layout((DATABASE,), {"superclass": _superclasses, "rhythm": _rhythms})
