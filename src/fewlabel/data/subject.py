"""A data set as a study uses it: training, validation and test parts, none of which share a patient."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fewlabel.core.errors import UserError
from fewlabel.core.seeds import lots
from fewlabel.core.settings import Settings
from fewlabel.data.admission import require_most_usable
from fewlabel.data.cohort import Cohort
from fewlabel.data.contract import Contract
from fewlabel.data.items import domains_of
from fewlabel.data.part import Part
from fewlabel.data.patients import FEWEST_PATIENTS
from fewlabel.data.seen import Seen, was_seen
from fewlabel.data.split import FIFTHS, Split, deal
from fewlabel.readers.sheet import DOMAIN


@dataclass(frozen=True, eq=False)
class Subject:
    """`tests` are by name. `withheld` has a row for every item of a validation or test patient, even unlabelled.

    `target` has the training patients of the domain that it is adapted to, if any.
    """

    name: str
    cohort: Cohort
    settings: Settings
    contract: Contract
    training: Part
    validation: Part
    tests: dict[str, Part]
    withheld: pd.DataFrame
    target: Part | None = None

    @classmethod
    def of(
        cls, name: str, cohort: Cohort, settings: Settings, split: Split, most_items: int | None, one_in: int = FIFTHS
    ) -> Subject:
        """Patients marked val are the validation part, or else `one_in` so many of the labelled development patients.

        `most_items` bounds each part, for a quick look.
        """
        table = split.development.table
        held, labelled = table["split"].eq("val"), table[table["label"].ne("")]
        if (held.all() or not held.any()) and len(labelled):
            dealt = deal(labelled, one_in, settings, "validation")
            held = table["person"].isin(set(labelled["person"][dealt == one_in // 2]))
        parts = split.development.where(~held), split.development.where(held & table["label"].ne("")), split.test
        training, validation, test = (
            share_of(it, (most_items or np.inf) / max(len(it), 1), settings.seed) for it in parts
        )
        withheld = pd.concat([table[held], split.test.table, split.left_out[split.left_out["split"].eq("test")]])
        return cls(name, cohort, settings, split.contract, training, validation, {name: test}, withheld)

    @property
    def has_labels(self) -> bool:
        """A set without any is only pretrained on."""
        return self.settings.task is not None

    def unvalidated(self) -> Subject:
        """With the validation patients trained on instead."""
        return replace(
            self, training=Part.joined([self.training, self.validation]), validation=self.validation.emptied()
        )

    def by_domain(self) -> list[Subject]:
        """One for each domain, trained on all of it, and tested on the other patients of each other domain."""
        base = self.unvalidated()
        everyone = Part.joined([base.training, *self.tests.values()])
        table = everyone.table
        domain = domains_of(table)
        patients = table["person"].groupby(domain).nunique()
        names = [name for name in patients.index[patients >= FEWEST_PATIENTS] if name]
        if len(names) < 2:
            raise UserError("its sheet has no domain column with two values that have five patients each")
        subjects = []
        for home in names:
            testable = table["label"].ne("") & ~table["person"].isin(set(table["person"][domain.eq(home)]))
            tests = {f"{self.name} {it}": everyone.where(testable & domain.eq(it)) for it in names if it != home}
            subjects.append(
                replace(base, name=f"{self.name} {home}", training=everyone.where(domain.eq(home)), tests=tests)
            )
        return subjects

    def domains(self) -> dict[str, Subject]:
        """Each value of the domain column, with its own share of the training and the test patients."""
        base = self.unvalidated()
        if DOMAIN not in base.training.table:
            raise UserError("Adaptation needs a second data set, or a domain column in the sheet.")
        training, test = base.training, self.tests[self.name]
        return {
            name: replace(
                base,
                name=name,
                training=training.where(training.table[DOMAIN].eq(name)),
                tests={name: test.where(test.table[DOMAIN].eq(name))},
            )
            for name in training.table[DOMAIN].dropna().unique()
            if name
        }

    def adapted_to(self, other: Subject) -> Subject:
        """Tested on the test patients of `other`, and given its training patients to adapt to."""
        test = other.lent(other.tests[other.name], self.contract, [self.training.table])
        return replace(self, tests={other.name: test}, target=other.lent(other.training, self.contract, [test.table]))

    def lent(self, part: Part, contract: Contract, apart_from: list[pd.DataFrame]) -> Part:
        """One of its parts for use with another set: in that one's `contract`, without anyone in `apart_from`."""
        if not len(part):
            raise UserError(f"{self.name} has no patient for this part of the study")
        if contract != self.contract:
            part, lost = replace(self.cohort, table=part.table).decoded(contract)
            try:
                require_most_usable(pd.concat([part.table, lost]))
            except UserError as error:
                raise UserError(f"{self.name} does not have the other set's channels and units: {error}") from None
        seen = Seen.of(pd.concat(apart_from), part.table[:0])
        if not len(part := part.where(~was_seen(part.table, seen, self.settings))):
            raise UserError(f"{self.name} has the same patients. If they only share their ids, give --other-people")
        return part


def share_of(part: Part, share: float, seed: int) -> Part:
    """That share of the items, drawn at random. A smaller share keeps a subset of a larger one's."""
    if share >= 1:
        return part
    return part.where(pd.Series(lots(seed, "share", range(len(part)))).rank() <= max(round(share * len(part)), 2))
