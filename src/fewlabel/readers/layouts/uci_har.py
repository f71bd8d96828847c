"""UCI Human Activity Recognition: for each part, text files with a line for each window."""

from pathlib import Path

import pandas as pd

from fewlabel.core.errors import UserError
from fewlabel.readers.layouts.layout import Layout, Prepared, published_table

ACTIVITIES = "activity_labels.txt"


def _activities(root: Path) -> Prepared:
    def lines(name: str, *columns: str) -> pd.DataFrame:
        return published_table(root / name, columns, sep=r"\s+", names=columns)

    names = lines(ACTIVITIES, "code", "name").set_index("code")["name"]
    rows = []
    for split in ("train", "test"):
        file = f"{split}/Inertial Signals/body_acc_x_{split}.txt"
        if (root / file).is_file():
            labels = lines(f"{split}/y_{split}.txt", "code")["code"].map(names)
            people = lines(f"{split}/subject_{split}.txt", "subject")["subject"]
            if len(labels) != len(people) or labels.isna().any():
                raise UserError(
                    f"{root / split}: y_{split}.txt needs a code from {ACTIVITIES} for each line of "
                    f"subject_{split}.txt. Use the publisher's own files."
                )
            rows += [(file, row, *facts, split) for row, facts in enumerate(zip(people, labels, strict=True))]
    table = pd.DataFrame(rows, columns=["file", "row", "patient", "label", "split"])
    return Prepared(table, ["--include", "body_acc_x_*"])


LAYOUT = Layout((ACTIVITIES,), {"activity": _activities})
