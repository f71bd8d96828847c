"""CODE-test (Ribeiro et al.): one HDF5 array of (exams, time, leads), and tables with a line for each exam."""

from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd

from fewlabel.core.errors import UserError
from fewlabel.readers.layouts.layout import Layout, Prepared, published_table
from fewlabel.readers.layouts.rhythms import CODES, rhythm_label

TRACINGS = "ecg_tracings.hdf5"
EXAMS_TO_CHECK = 32
UNIT_NOTE = (
    "The publisher's statement of the unit is ambiguous. mV is its reading by which volts are multiplied by 1,000: "
    "compare the amplitudes before you use a model across sets."
)


def _rhythms(root: Path) -> Prepared:
    names = [codes["ribeiro"] for codes in CODES.values()]
    gold = published_table(root / "annotations" / "gold_standard.csv", names)
    people = published_table(root / "attributes.csv", ["age", "sex"])
    exams, leads = _exams_and_leads(root / TRACINGS)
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
    channel_map = ",".join(f"{lead}=#{number}" for number, lead in enumerate(leads, start=1))
    options = ["--include", TRACINGS, "--rate", "400", "--unit", "mV", "--channel-map", channel_map]
    return Prepared(pd.DataFrame(table), options, [UNIT_NOTE])


def _exams_and_leads(path: Path) -> tuple[int, list[str]]:
    """The publisher gives two orders for the augmented leads, so theirs is worked out from leads I and II."""
    import h5py

    try:
        with h5py.File(path, "r") as file:
            exams, sample = len(file["tracings"]), np.nan_to_num(file["tracings"][:EXAMS_TO_CHECK, :4096, :6])
        one, two, _, *augmented = np.moveaxis(sample, -1, 0)
        expected = {"aVR": -(one + two) / 2, "aVL": one - two / 2, "aVF": two - one / 2}
        order = min(permutations(expected), key=lambda it: np.abs(np.array([*map(expected.get, it)]) - augmented).sum())
    except (OSError, KeyError, ValueError) as error:
        raise UserError(f"{path} does not hold the published tracings ({error}). Download it again.") from None
    return exams, ["I", "II", "III", *order, *(f"V{number}" for number in range(1, 7))]


LAYOUT = Layout((TRACINGS,), {"rhythm": _rhythms})
