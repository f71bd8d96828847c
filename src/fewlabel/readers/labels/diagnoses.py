"""Diagnoses on the `#Dx:` line of WFDB headers, as in the PhysioNet challenges."""

import re
from pathlib import Path

import pandas as pd

from fewlabel.core.files import read_text
from fewlabel.readers.formats import suffix_of
from fewlabel.readers.labels.folder import Folder
from fewlabel.readers.labels.found import Found
from fewlabel.readers.sheet import BLANKS

LINE = re.compile(r"^#[ \t]*Dx[ \t]*:(.*)", re.IGNORECASE | re.MULTILINE)


def diagnosis_labels(folder: Folder) -> Found | None:
    headers = [name for name in folder.files if suffix_of(name) == ".hea"]
    rows = [(name, ";".join(codes), "") for name in headers if (codes := diagnoses(folder.root / name))]
    return Found(pd.DataFrame(rows, columns=["file", "label", "problem"]), "#Dx header lines", ()) if rows else None


def diagnoses(header: Path) -> list[str]:
    try:
        if b"dx" not in header.read_bytes().lower():  # much quicker than working out the encoding
            return []
    except OSError:  # the record's own reader reports it
        return []
    codes = [code.strip() for line in LINE.findall(read_text(header)) for code in re.split("[,;]", line)]
    return [code for code in dict.fromkeys(codes) if code.casefold() not in {*BLANKS, "unknown"}]
