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
from fewlabel.data.spans import Covers, covers

TIMES_LONGER = 20  # than any training item: no one answer can stand for such a recording


class Intake(Strict):
    """`statements` are those that the training files needed. `longest` is the longest labelled item, in samples."""

    contract: Contract
    statements: Statements
    covers: Covers
    longest: PositiveInt

    @classmethod
    def of(cls, training: Part, contract: Contract, statements: Statements) -> "Intake":
        labelled = training.where(training.table["label"].ne(""))
        longest = max(signal.samples for signal in labelled.signals or training.signals)
        return Intake(contract=contract, statements=statements, covers=covers(training.table), longest=longest)

    def items(self, cohort: Cohort, timeline: bool | None = None) -> tuple[Part, pd.DataFrame]:
        """The items to run on, in the cohort's order, and the rows of what cannot be used.

        Whole recordings are cut into a timeline if `timeline`, or by default where the training items call for it.
        """
        if not isinstance(cohort, Cohort):
            raise UserError("Give a cohort. Make one with fewlabel.load or fewlabel.from_arrays.")
        if timeline and not self.contract.rate:
            raise UserError(
                "A timeline is in seconds, but the training data stated no sampling rate. Train with --rate."
            )
        if not (self.covers == covers(cohort.table) == "beat"):  # annotated beats are better than detected ones
            cohort = cohort.as_given()
        part, lost = cohort.decoded(self.contract, self.statements)
        if (whole := self._to_cut(part, timeline)).any():
            pieces = self.timeline(part.where(whole))
            empty = part.table[whole & ~part.table["position"].isin(pieces.table["position"])]
            lost = pd.concat([lost, empty.assign(problem="nothing to predict: no whole beat or half window was found")])
            part = Part.joined([part.where(~whole), pieces])
        if len(lost):
            causes = some(lost["problem"].map(cause_of).unique())
            say(f"{len(lost):,} of {len(cohort):,} cannot be used ({causes}): see the problem column.")
        for line in mapping_lines(cohort.reading.channel_map or self.statements.channel_map):
            say(line)
        return part, lost

    def asked(self, part: Part) -> Part:
        """The items that a prediction for `part` is made of by default."""
        whole = self._to_cut(part, None)
        return Part.joined([part.where(~whole), self.timeline(part.where(whole))]) if whole.any() else part

    def _to_cut(self, part: Part, timeline: bool | None) -> pd.Series:
        long = np.array([signal.samples > TIMES_LONGER * self.longest for signal in part.signals], dtype=bool)
        usually = (long | (self.covers != "recording")) & bool(self.contract.rate)
        return part.table["start"].isna() & (usually if timeline is None else timeline)

    def for_listed(self, timeline: bool | None, listed: bool) -> bool | None:
        """A sheet that has `listed` whole recordings gets one row for each, if labels were of whole recordings."""
        return False if timeline is None and listed and self.covers == "recording" else timeline

    def timeline(self, wholes: Part) -> Part:
        """Each beat of these recordings, or else each of their consecutive windows."""
        contract = self.contract
        if self.covers == "beat" and contract.rate:
            return wholes.cut(contract, partial(beat_spans, rate=contract.rate))
        return wholes.cut(contract, partial(Recording.tiles, window=contract.samples))


def in_order(part: Part, lost: pd.DataFrame, values: np.ndarray) -> tuple[pd.DataFrame, np.ndarray]:
    """The rows of `part` and `lost` in the cohort's order, with their `values` (len(part), width), or else NaN."""
    table = pd.concat([part.table, lost], ignore_index=True).sort_values("position", kind="stable")
    return table.reset_index(drop=True), np.pad(values, ((0, len(lost)), (0, 0)), constant_values=np.nan)[table.index]
