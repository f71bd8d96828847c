"""The split by patient. It is made once, and only its development part is ever handed to what learns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fewlabel.core.errors import UserError, cause_of, some
from fewlabel.core.seeds import digest
from fewlabel.core.settings import Settings
from fewlabel.data.cohort import MOST_LOST, Cohort, Part
from fewlabel.data.contract import Contract, infer_contract
from fewlabel.data.patients import WAYS
from fewlabel.data.task import strata

FIFTHS = 5
SPLITS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
    "": "",
}


@dataclass(frozen=True)
class Split:
    """Each part's table gains `person`, which is equal for items of one patient or of patients who share a signal."""

    contract: Contract
    development: Part
    test: Part
    left_out: pd.DataFrame


def split_cohort(cohort: Cohort, settings: Settings, unlabelled: Sequence[Cohort] = ()) -> Split:
    """Decode and divide `cohort`. The `unlabelled` cohorts are stated to hold other people."""
    table = cohort.table.assign(split=_stated_splits(cohort.table))
    # An unlabelled folder may lie inside the data folder. Its files are then listed once, with that folder.
    if elsewhere := {path for extra in unlabelled for path in _real_paths(extra) if path}:
        moved = [index for index, path in enumerate(_real_paths(cohort)) if path in elsewhere]
        table = table[~(table["listing"].isin(moved) & table["patient"].eq("") & table["split"].ne("test"))]
    contract, usable, left_out = _decoded(replace(cohort, table=table), settings)

    items = usable.table.assign(person=_persons(usable.table))
    splits = _strictest(items) if table["split"].any() else _drawn(items, settings)
    usable = Part(items.assign(split=splits), usable.signals)
    tested = splits == "test"
    # Public sets do hold copies across their official splits. The test part stays as stated, and the other side goes.
    linked = tested & items["split"].isin(["train", "val"])
    unscored = tested & ~linked & items["label"].eq("")
    lost = [
        left_out,
        items[linked].assign(problem="copy: its patient shares a signal with a test patient"),
        items[unscored].assign(problem="unlabelled test patient: never trained on"),
    ]

    parts = [usable.where(~tested)]
    for extra in unlabelled:
        part, refused = _other_people(extra, contract, pd.concat([usable.table, left_out]))
        parts.append(part)
        lost.append(refused)
    rows = pd.concat([part.table for part in parts], ignore_index=True)
    development = Part(rows, [signal for part in parts for signal in part.signals])
    return Split(contract, development, usable.where(tested & ~linked & ~unscored), pd.concat(lost, ignore_index=True))


def deal(table: pd.DataFrame, hands: int, settings: Settings, purpose: str) -> NDArray[np.intp]:
    """Deal whole persons out at random, so that each hand gets its share of each class. Returns each item's hand."""
    items = pd.DataFrame(
        {"group": table["person"].to_numpy(), "stratum": strata(table["label"].tolist(), settings.task)}
    )
    order = items.groupby("group")["stratum"].min().reset_index()
    order["lot"] = [digest(settings.seed, purpose, group) for group in order["group"]]
    dealt = order.sort_values(["stratum", "lot"])["group"]
    return items["group"].map(dict(zip(dealt, np.arange(len(dealt)) % hands, strict=True))).to_numpy()


def _decoded(cohort: Cohort, settings: Settings) -> tuple[Contract, Part, pd.DataFrame]:
    """The contract, the items of known patients that meet it, and the rows of the rest."""
    table = cohort.table.copy()
    wanted = table["problem"].eq("") | table["problem"].str.startswith("unreadable")
    _require_most_usable(table[wanted])  # first, since a damaged file cannot name its patients
    if table["patient"].eq("").all():
        raise UserError(f"Nothing says which patient each recording came from, so a score could leak. Give {WAYS}.")
    unknown = table["patient"].eq("") & table["problem"].eq("")
    table.loc[unknown, "problem"] = f"patient unknown: to use it, give {WAYS}"
    readable = table["problem"].eq("")
    if not table.loc[readable, "label"].any():
        raise UserError("No usable recording has a label. Give a sheet with --labels, or see --label-column.")
    shaping, listings = table.loc[readable & table["split"].ne("test"), "listing"], cohort.stated()
    if shaping.empty:
        raise UserError("Every usable recording is marked test. Mark some patients train in the split column.")
    contract = infer_contract([header for index in shaping if (header := listings[index].header)], settings)
    usable, left_out = replace(cohort, table=table).decoded(contract)
    _require_most_usable(pd.concat([usable.table, left_out[(wanted & ~unknown)[left_out.index]]]))
    return contract, usable, left_out


def _other_people(extra: Cohort, contract: Contract, known: pd.DataFrame) -> tuple[Part, pd.DataFrame]:
    """The items of an unlabelled folder that may be trained on, and the rows of the rest. `known` is the cohort."""
    part, lost = extra.decoded(contract)
    if not len(part):
        raise UserError(f"No recording in an --unlabelled folder can be used: {_first_problem(lost)}.")
    patients = set(known.loc[known["split"].eq("test"), "patient"].str.casefold()) - {""}

    def tested(table: pd.DataFrame) -> pd.Series:
        return table["split"].str.casefold().map(SPLITS).eq("test") | table["patient"].str.casefold().isin(patients)

    # The folder's own columns may give an item to the test part, and so may a row of the sheet that went unused.
    matcher, unused = extra.matcher(), known[tested(known) & known["problem"].ne("")]
    named = [index for file in unused["file"].unique() for index in matcher.candidates(file)]
    barred = tested(part.table) | part.table["listing"].isin(named)
    # Copies of development recordings go too, so that none is its own negative.
    copies = part.table["fingerprint"].isin(set(known["fingerprint"]) - {""})
    problem = np.where(copies, "copy: the same signal is in the cohort", "test patient: in an unlabelled folder")
    admitted = Part(part.table.assign(label="", patient="", person="", split="train"), part.signals)
    return admitted.where(~(copies | barred)), pd.concat([lost, part.table.assign(problem=problem)[copies | barred]])


def _real_paths(cohort: Cohort) -> list[Path | None]:
    return [listing.source.path and listing.source.path.resolve() for listing in cohort.listings.values()]


def _stated_splits(table: pd.DataFrame) -> pd.Series:
    """Each item's split in its standard spelling. A blank takes that of the patient's other rows."""
    splits = table["split"].str.casefold().map(SPLITS)
    if splits.isna().any():
        first = table[splits.isna()].iloc[0]
        raise UserError(f"{first['file']} has the split {first['split']!r}. Use train, val or test, or leave it empty.")
    patients = table["patient"].str.casefold()
    stated = table.assign(split=splits, person=patients)[splits.ne("") & patients.ne("")]
    stated = stated.drop_duplicates(["person", "split"])
    torn = stated[stated.duplicated("person", keep=False)].sort_values("person", kind="stable")
    if len(torn):
        first, second = torn.iloc[0], torn.iloc[1]
        raise UserError(
            f"Patient {first['patient']} is in two splits: {first['file']} is {first['split']} and {second['file']} is "
            f"{second['split']}. Patients affected: {torn['person'].nunique()}. Put all of a patient's rows in one "
            "split, or remove the split column."
        )
    return patients.map(dict(zip(stated["person"], stated["split"], strict=True))).fillna(splits)


def _persons(table: pd.DataFrame) -> pd.Series:
    """A name shared by all patients whom identical signals link."""
    patient, names = pd.factorize(table["patient"].str.casefold(), sort=True)
    linked = table["fingerprint"].ne("").to_numpy()
    first_with_signal = pd.Series(patient).groupby(table["fingerprint"]).transform("first").to_numpy()
    links = coo_array((np.ones(linked.sum()), (patient[linked], first_with_signal[linked])), shape=(len(names),) * 2)
    component = connected_components(links, directed=False)[1]
    return pd.Series(names[pd.Series(patient).groupby(component[patient]).transform("min")])


def _strictest(items: pd.DataFrame) -> NDArray[np.str_]:
    """For each item, the most held-out split of its person."""
    rank = items["split"].map({"": 0, "train": 0, "val": 1, "test": 2}).groupby(items["person"]).transform("max")
    return np.array(["train", "val", "test"])[rank]


def _drawn(items: pd.DataFrame, settings: Settings) -> NDArray[np.str_]:
    labelled = items[items["label"].ne("")]
    # Not the first hand, so that a class with one or two patients stays where it can be learnt.
    tested = labelled["person"][deal(labelled, FIFTHS, settings, "test") == 2]
    return np.where(items["person"].isin(set(tested)), "test", "train")


def _require_most_usable(items: pd.DataFrame) -> None:
    lost = items[items["problem"].ne("")]
    if len(lost) > MOST_LOST * len(items):
        causes = [f"{count:,} {cause}" for cause, count in lost["problem"].map(cause_of).value_counts().items()]
        raise UserError(
            f"{len(lost):,} of {len(items):,} recordings cannot be used ({some(causes)}), which is over "
            f"{MOST_LOST:.0%}. {_first_problem(lost)}. `fewlabel inspect --out` lists them all: mend them, or leave "
            "them out with --exclude."
        )


def _first_problem(lost: pd.DataFrame) -> str:
    return f"{lost['file'].iloc[0]}: {lost['problem'].iloc[0].rstrip('.')}"
