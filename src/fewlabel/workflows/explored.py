"""The items that `cluster`, `similar` and `suggest` work on, and their features, a chunk at a time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from fewlabel.core.errors import UserError
from fewlabel.core.progress import say
from fewlabel.core.settings import Reading
from fewlabel.data.cohort import Cohort
from fewlabel.data.intake import Intake
from fewlabel.data.items import NO_FILE
from fewlabel.data.part import Part
from fewlabel.data.spans import covers
from fewlabel.data.split import stated_splits
from fewlabel.data.windows import Rows
from fewlabel.models.outputs import outputs_on
from fewlabel.models.pretrained import Pretrained
from fewlabel.workflows.load import Labels, PathLike, as_cohort, require_some_usable

LONG = 10  # windows: a recording of more is taken window by window
ITEMS_AT_ONCE = 4096
MOST_MESSAGES = 20
RECORDING = ["listing", "row"]
PLACE = ["start", "end", "x", "y"]
HELD = ["val", "test"]


def described_cohort(data: Cohort | PathLike, labels: Labels, options: Mapping[str, Any]) -> Cohort:
    """With the sheet's labels, or else any that lie in or beside the files. A fault in those stops nothing."""
    try:
        return as_cohort(data, labels, Reading(), options)
    except UserError as error:
        cohort = as_cohort(data, labels, Reading(), options, annotations=False)
        say(f"The labels found with the files are not used. {error}")
        return cohort


@dataclass(frozen=True)
class Explored:
    """`part` has tiles of slides, windows of long recordings, and all else whole. `lost` has the unusable rows."""

    encoder: Pretrained
    cohort: Cohort
    part: Part
    lost: pd.DataFrame

    @classmethod
    def of(cls, encoder: Pretrained, cohort: Cohort, timeline: bool | None = None) -> Explored:
        """`timeline` cuts every recording, or none. Labelled spans only lend their labels, unless they are beats."""
        intake, table = encoder.manifest, cohort.table
        images = intake.contract.is_image
        if intake.covers == covers(table) == "beat" and timeline is not False:
            part, lost = intake.items(cohort)
        else:
            part, lost = intake.items(
                _recordings(cohort), timeline is not False if images else timeline, any_scale=True
            )
            spans = table[table["start"].notna() & table["label"].ne("")]
            if timeline is None and not images:
                part = _long_ones_cut(intake, part, spans)
            if len(spans) and len(part):
                part = Part(part.table.assign(label=_labels_along(part.table, spans)), part.signals)
        if not len(part):
            require_some_usable(lost)
        return cls(encoder, cohort, part, lost)

    @cached_property
    def recording(self) -> Rows:
        """A number for each item's recording or slide."""
        return self.part.table.groupby(RECORDING, dropna=False).ngroup().to_numpy()

    @cached_property
    def patient(self) -> Rows:
        """A number for each item's patient. A recording whose patient is not known stands for one."""
        names = self.part.table["patient"].str.casefold()
        known, distinct = pd.factorize(names.mask(names.eq("")))
        return np.where(known < 0, len(distinct) + self.recording, known)

    @cached_property
    def held(self) -> NDArray[np.bool_]:
        """Which items nothing may be fitted on: those marked val or test or set aside, their patients' and copies."""
        table, seen = self.part.table, self.encoder.seen
        splits = stated_splits(self.cohort.table)
        marked = self.cohort.table[splits.isin(HELD)]
        aside = set(seen.set_aside if seen else ())
        held = _among(table, marked) | table["fingerprint"].isin(aside).to_numpy()
        held = np.isin(self.patient, self.patient[held])
        return held | table["fingerprint"].isin(set(table["fingerprint"][held]) - {""}).to_numpy()

    def training_rows(self) -> Rows:
        if self.held.all():
            raise UserError(
                "Every usable item is marked val or test, or was set aside for testing when the model was made, so "
                "nothing may be fitted on it. Give data that hold training recordings too."
            )
        return np.flatnonzero(~self.held)

    def features(self, rows: Rows, device: torch.device) -> Iterator[NDArray[np.float32]]:
        """The encoder's features (items, width) for those rows, in chunks."""
        encoder, contract = self.encoder.encoder, self.encoder.manifest.contract
        starts = range(0, len(rows), ITEMS_AT_ONCE)
        try:
            for number, start in enumerate(starts, 1):
                chunk = rows[start : start + ITEMS_AT_ONCE]
                part = Part(self.part.table.iloc[chunk], [self.part.signals[row] for row in chunk])
                title = "Embedding" + f", part {number:,} of {len(starts):,}" * (len(starts) > 1)
                yield outputs_on([encoder], part, contract, device, title)[0].cpu().numpy()
                if number < len(starts) and number % max(len(starts) // MOST_MESSAGES, 1) == 0:
                    say(f"Embedded {start + len(chunk):,} of {len(rows):,}.")
        finally:
            encoder.cpu()


def _among(table: pd.DataFrame, others: pd.DataFrame) -> NDArray[np.bool_]:
    """Which rows of `table` are of a recording in `others`."""
    own, theirs = (pd.MultiIndex.from_frame(it[RECORDING].fillna(-1)) for it in (table, others))
    return own.isin(theirs)


def _recordings(cohort: Cohort) -> Cohort:
    """Each recording once and whole, with any label and split that are its own, and the rows that name no file."""
    given = cohort.as_given()
    records = given.table[given.table["listing"].eq(NO_FILE) | ~given.table.duplicated(RECORDING)]
    facts = cohort.table.assign(label=cohort.table["label"].where(cohort.table["start"].isna(), ""))
    facts = facts.sort_values("label", ascending=False, kind="stable").drop_duplicates(RECORDING)
    facts = records[RECORDING].merge(facts, how="left", on=RECORDING).set_axis(records.index)
    own = facts[["label", "split"]].fillna("").mask(records["listing"].eq(NO_FILE), records, axis=0)
    return replace(given, table=records.assign(start=np.nan, end=np.nan, **own))


def _long_ones_cut(intake: Intake, part: Part, spans: pd.DataFrame) -> Part:
    contract = intake.contract
    long = np.array([signal.samples > LONG * contract.samples for signal in part.recordings], dtype=bool)
    cut = (long | _among(part.table, spans)) & part.table["start"].isna().to_numpy()
    if not (contract.rate and cut.any()):
        return part
    pieces = intake.timeline(part.where(cut))
    cut &= part.table["position"].isin(pieces.table["position"]).to_numpy()
    return Part.joined([part.where(~cut), pieces])


def _labels_along(table: pd.DataFrame, spans: pd.DataFrame) -> pd.Series:
    """Each window's label: that of the last span to start before its middle, if that covers it; else its own."""
    keys = {"listing": int, "row": int}
    windows = table[RECORDING].fillna(-1).astype(keys).assign(middle=(table["start"] + table["end"]) / 2)
    windows = windows.dropna().sort_values("middle")
    spans = spans[[*RECORDING, "start", "end", "label"]].fillna({"row": -1}).astype(keys).sort_values("start")
    found = pd.merge_asof(windows, spans, left_on="middle", right_on="start", by=RECORDING).set_axis(windows.index)
    return found["label"].where(found["middle"] < found["end"]).reindex(table.index).fillna(table["label"])
