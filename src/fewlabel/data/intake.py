"""How a trained network takes new recordings: whole, as a timeline of windows, or beat by beat."""

from functools import partial

import numpy as np
import pandas as pd
from pydantic import PositiveInt

from fewlabel.core.errors import UserError, cause_of, some
from fewlabel.core.progress import say
from fewlabel.core.settings import Statements, Strict
from fewlabel.data.channels import mapping_lines
from fewlabel.data.cohort import Cohort
from fewlabel.data.contract import Contract
from fewlabel.data.heartbeats import beat_spans
from fewlabel.data.part import Part
from fewlabel.data.recording import Recording
from fewlabel.data.scaling import MOST_ENLARGEMENT, USUAL_MPP
from fewlabel.data.spans import Covers, covers

TIMES_LONGER = 20  # than any training item: no one answer can stand for such a recording
SAME_RATE = 0.95


class Intake(Strict):
    """`statements` are those that the training files needed. `longest` is the longest labelled item, in samples."""

    contract: Contract
    statements: Statements
    covers: Covers
    longest: PositiveInt

    @classmethod
    def of(cls, training: Part, contract: Contract, statements: Statements) -> Intake:
        labelled = training.where(training.table["label"].ne(""))
        if contract.is_image:
            kind: Covers = "slide" if labelled.slides.any() else "recording"
            return Intake(contract=contract, statements=statements, covers=kind, longest=1)
        longest = max(signal.samples for signal in labelled.recordings or training.recordings)
        return Intake(contract=contract, statements=statements, covers=covers(training.table), longest=longest)

    def items(
        self, cohort: Cohort, timeline: bool | None = None, *, any_scale: bool = False
    ) -> tuple[Part, pd.DataFrame]:
        """The items to run on, in the cohort's order, and the rows of what cannot be used.

        Whole recordings are cut into a timeline if `timeline`, or by default where the training items call for it.
        So are slides, into tiles. If the training images stated no scale, slides need --mpp, unless `any_scale`.
        """
        if not isinstance(cohort, Cohort):
            raise UserError("Give a cohort. Make one with fewlabel.load or fewlabel.from_arrays.")
        if timeline and not (self.contract.rate or self.contract.is_image):
            raise UserError(
                "A timeline is in seconds, but the training data stated no sampling rate. Train with --rate."
            )
        if not (self.covers == covers(cohort.table) == "beat"):  # annotated beats are better than detected ones
            cohort = cohort.as_given()
        part, lost = cohort.decoded(self._for_slides(cohort, any_scale=any_scale), self.statements)
        if (whole := self._to_cut(part, timeline)).any():
            pieces = self.timeline(part.where(whole))
            empty = part.table[whole & ~part.table["position"].isin(pieces.table["position"])]
            lost = pd.concat([lost, empty.assign(problem="nothing to predict: no whole beat or half window was found")])
            part = Part.joined([part.where(~whole), pieces])
        if len(lost):
            causes = some(lost["problem"].map(cause_of).unique())
            say(f"{len(lost):,} of {len(cohort):,} cannot be used ({causes}): see the problem column.")
        if slow := self._slower(cohort, part):
            say(f"{slow:,} files are slower than the model's {self.contract.rate:g} Hz, so they lack fast waves.")
        for line in mapping_lines(cohort.reading.channel_map or self.statements.channel_map):
            say(line)
        return part, lost

    def asked(self, part: Part) -> Part:
        """The items that a prediction for `part` is made of by default."""
        whole = self._to_cut(part, None)
        return Part.joined([part.where(~whole), self.timeline(part.where(whole))]) if whole.any() else part

    def _slower(self, cohort: Cohort, part: Part) -> int:
        """How many files were upsampled."""
        listings, rate = cohort.stated(self.statements), self.contract.rate or 0
        headers = (listings[it].header for it in part.table["listing"].unique() if rate)
        return sum(0 < self.contract.fastest_in(it) < SAME_RATE * rate for it in headers if it)

    def _for_slides(self, cohort: Cohort, *, any_scale: bool) -> Contract:
        contract, mpp = self.contract, cohort.reading.mpp or (USUAL_MPP if any_scale else None)
        slides = [it.header for it in cohort.listings.values() if it.header and it.header.slide]
        if contract.mpp or not (mpp and slides and contract.is_image):
            return contract
        mpp = cohort.reading.mpp or max(mpp, *(it.mpp or 0 for it in slides))
        say(f"The training images stated no scale. Slides are tiled at {mpp:.3g} microns per pixel: see --mpp.")
        return contract.replaced(mpp=mpp, coarsest=MOST_ENLARGEMENT * mpp)

    def _to_cut(self, part: Part, timeline: bool | None) -> pd.Series:
        if self.contract.is_image:
            return pd.Series(part.slides & (self.covers != "slide" if timeline is None else timeline))
        long = np.array([signal.samples > TIMES_LONGER * self.longest for signal in part.recordings], dtype=bool)
        usually = (long | (self.covers != "recording")) & bool(self.contract.rate)
        return part.table["start"].isna() & (usually if timeline is None else timeline)

    def for_listed(self, timeline: bool | None, listed: bool) -> bool | None:
        """A sheet that has `listed` whole recordings gets one row for each, if labels were of whole recordings."""
        whole = listed and self.covers == "recording" and not self.contract.is_image
        return False if timeline is None and whole else timeline

    def timeline(self, wholes: Part) -> Part:
        """Each beat of these recordings, or else each of their consecutive windows."""
        contract = self.contract
        if contract.is_image:
            return wholes.tiles(contract)
        if self.covers == "beat" and contract.rate:
            return wholes.cut(contract, partial(beat_spans, rate=contract.rate))
        return wholes.cut(contract, partial(Recording.tiles, window=contract.samples))


def in_order(part: Part, lost: pd.DataFrame, values: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    """The rows of `part` and `lost` in the cohort's order, with their `values` (len(part), width), or else NaN."""
    table = pd.concat([part.table, lost], ignore_index=True).sort_values("position", kind="stable")
    return table.reset_index(drop=True), np.pad(values, ((0, len(lost)), (0, 0)), constant_values=np.nan)[table.index]
