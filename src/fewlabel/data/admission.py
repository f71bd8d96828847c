"""Which of a cohort's items can be trained on, and under what contract."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from fewlabel.core.errors import UserError, cause_of, some
from fewlabel.core.settings import Settings
from fewlabel.data.cohort import Cohort
from fewlabel.data.conform import OFF_SCALE
from fewlabel.data.contract import MIXED_UNITS, NO_UNIT, Contract, infer_contract
from fewlabel.data.items import MOST_LOST, NO_FILE
from fewlabel.data.part import Part
from fewlabel.data.patients import WAYS
from fewlabel.data.seen import Inheritance
from fewlabel.data.spans import distant_wake
from fewlabel.readers.sheet import sheets_among
from fewlabel.readers.source import Header

UNKNOWN, TRIMMED = "patient unknown", "trimmed wake"
SLIP, LONG = 250, 10  # times the usual amplitude, and windows
NO_FAULT = ("segment", UNKNOWN, TRIMMED)


def require_labels(cohort: Cohort) -> None:
    if cohort.table["label"].any():
        return
    require_most_usable(cohort.table)  # a damaged file cannot give its labels
    sheets = sheets_among(cohort.origin, cohort.ignored) if cohort.origin else []
    hint = f" Perhaps {' or '.join(map(str, sheets[:3]))}." if sheets else ""
    raise UserError(f"No usable recording has a label. See --label-column, or give a sheet with --labels.{hint}")


def admissible(cohort: Cohort, settings: Settings) -> Cohort:
    """The cohort, in which an unknown patient or trimmed wake is a problem."""
    table = cohort.table.copy()
    require_most_usable(table)  # first, since a damaged file cannot name its patients
    if table["patient"].eq("").all():
        raise UserError(f"Nothing says which patient each recording came from, so a score could leak. Give {WAYS}.")
    table.loc[table["patient"].eq("") & table["problem"].eq(""), "problem"] = f"{UNKNOWN}: to use it, give {WAYS}"
    if settings.trim_wake is not None:
        trimmed = distant_wake(table, settings.trim_wake) & table["problem"].eq("")
        table.loc[trimmed, "problem"] = f"{TRIMMED}: over {settings.trim_wake:g} minutes from the night's sleep"
    return replace(cohort, table=table)


def admitted(cohort: Cohort, settings: Settings, inherited: Inheritance | None) -> tuple[Contract, Part, pd.DataFrame]:
    """The contract, the items of known patients that meet it, and the rows of the rest."""
    cohort = admissible(cohort, settings)
    contract = contract_for([cohort], settings, inherited)
    usable, left_out = cohort.decoded(contract)
    if len(mixed := left_out[left_out["problem"].str.startswith((NO_UNIT, MIXED_UNITS))]):
        raise UserError(f"Some recordings state a unit, and some do not. {first_problem(mixed)}.")
    slips = _slips(usable, contract)
    left_out = pd.concat([left_out, usable.table.assign(problem=slips)[slips.ne("")]])
    usable = usable.where(slips.eq("")) if slips.any() else usable
    require_most_usable(pd.concat([usable.table, left_out]))
    return contract, usable, left_out


def _slips(part: Part, contract: Contract) -> pd.Series:
    """The problem of each item whose amplitude is so far from the cohort's that its unit must be wrong."""
    level = part.table["level"]
    usual = level[level.gt(0) & part.table["split"].ne("test")].median()
    if contract.is_image or not usual > 0:
        return part.table["problem"]
    off = (level > SLIP * usual) | (level < usual / SLIP)
    if contract.kind not in ("ecg", "eeg"):  # in one short window, rest and running are that far apart
        off &= np.array([(it.part_of or it).samples for it in part.recordings]) >= LONG * contract.samples

    def problem(ratio: float) -> str:
        if not ratio:
            return "flat: most of its channels are constant"
        factor, way = 1000 ** round(abs(math.log(ratio, 1000))), "large" if ratio > 1 else "small"
        return f"{OFF_SCALE}: {ratio:.3g} times the cohort's. Is the gain {factor:,} times too {way}?"

    return (level[off] / usual).map(problem).astype(str).reindex(level.index, fill_value="")


def contract_for(cohorts: Sequence[Cohort], settings: Settings, inherited: Inheritance | None = None) -> Contract:
    """From the headers and labelled spans of all that is not marked test. An encoder fixes all but the window."""
    headers: list[Header] = []
    spans: list[float] = []
    for cohort in cohorts:
        require_most_usable(cohort.table)
        table = cohort.table[cohort.table["problem"].eq("") & cohort.table["split"].ne("test")]
        listings, records = cohort.stated(), table.drop_duplicates(["listing", "row"])
        places = zip(records["listing"].tolist(), records["row"].fillna(0).tolist(), strict=True)
        headers += [header.of_record(row) for index, row in places if (header := listings[index].header)]
        spans += (table["end"] - table["start"])[table["label"].ne("")].dropna().tolist()
    if not headers:
        raise UserError("No usable recording is left to train on. If all are marked test, mark some patients train.")
    if not inherited:
        return infer_contract(headers, settings, spans)
    theirs = inherited.contract
    if theirs.is_image != bool(headers[0].width):
        raise UserError(f"The encoder takes {theirs.describe()}, and these data are of another kind.")
    if theirs.is_image:  # its network takes any size, but knows tissue at one scale
        size = theirs.samples if settings.task != "mask" else None
        own = infer_contract(headers, settings.replaced(size=settings.size or size, mpp=settings.mpp or theirs.mpp))
        return own.replaced(stain=theirs.stain)
    try:
        own = infer_contract(headers, settings.replaced(channels=theirs.channels, rate=theirs.rate), spans)
    except UserError as error:
        raise UserError(f"The encoder takes {theirs.describe()}. {error}") from None
    return theirs.replaced(rate=own.rate, samples=max(own.samples, inherited.crop))


def require_most_usable(items: pd.DataFrame) -> None:
    """Refuse a cohort that loses too many of its recordings, or of its spans, to faults."""
    if items["problem"].eq("").all():
        return
    items = items[items["listing"].ne(NO_FILE) & ~items["problem"].str.startswith(NO_FAULT)]
    recordings = items.sort_values("problem", kind="stable").drop_duplicates(["listing", "row"]).sort_index()
    for rows, what in ((recordings, "recordings"), (items, "spans")):
        lost = rows[rows["problem"].ne("")]
        if len(lost) > MOST_LOST * len(rows):
            causes = [f"{count:,} {cause}" for cause, count in lost["problem"].map(cause_of).value_counts().items()]
            raise UserError(
                f"{len(lost):,} of {len(rows):,} {what} cannot be used ({some(causes)}), which is over "
                f"{MOST_LOST:.0%}. {first_problem(lost)}. `fewlabel inspect --out` lists the files: mend them, or "
                "leave them out with --exclude."
            )


def first_problem(lost: pd.DataFrame) -> str:
    return f"{lost['file'].iloc[0]}: {lost['problem'].iloc[0].rstrip('.')}"
