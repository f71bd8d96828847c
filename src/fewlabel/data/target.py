"""Another cohort, as a finished model meets it: who may be scored there, and who may be adapted to."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from fewlabel.core.errors import UserError
from fewlabel.core.seeds import lots
from fewlabel.core.settings import Settings
from fewlabel.data.admission import admissible, require_most_usable
from fewlabel.data.cohort import Cohort
from fewlabel.data.intake import Intake
from fewlabel.data.part import Part
from fewlabel.data.persons import COPY, by_person, copies_of, persons
from fewlabel.data.seen import Seen, was_seen
from fewlabel.data.split import stated_splits

SEEN = "seen by the model: by a recording, or by its patient's id. For others with the same ids, give --other-people"


def known_patients(cohort: Cohort, intake: Intake, settings: Settings) -> tuple[Part, pd.DataFrame]:
    """The items that a model can take, each with its `person`, and the rows of the rest."""
    return _decoded(admissible(cohort, settings), intake)


def any_patients(cohort: Cohort, intake: Intake) -> tuple[Part, pd.DataFrame]:
    """Whole recordings without their labels. One whose patient is not stated stands for itself."""
    table = cohort.whole_recordings().table
    alone = table["file"] + ("#" + table["row"].astype(str)).where(table["row"].notna(), "")
    return _decoded(
        replace(cohort, table=table.assign(patient=table["patient"].where(table["patient"].ne(""), alone))), intake
    )


def _decoded(cohort: Cohort, intake: Intake) -> tuple[Part, pd.DataFrame]:
    part, lost = cohort.decoded(intake.contract, intake.statements)
    require_most_usable(pd.concat([part.table, lost]))
    if not len(part):
        raise UserError("No recording can be used. `fewlabel inspect --out` lists the files and their problems.")
    return part.assigned(person=persons(part.table)), lost


@dataclass(frozen=True)
class Target:
    """`pool` is adapted to, and has no label. `tuning` are its items marked train, with theirs. `test` only scores.

    A lone patient's rows marked test are kept from the pool, and are then a test `within_patient`.
    """

    pool: Part
    tuning: Part
    test: Part
    left_out: pd.DataFrame
    within_patient: bool = False
    unmeasured: str = "no labels"  # why, if there is no test

    @classmethod
    def unlabelled(cls, cohort: Cohort, intake: Intake) -> Target:
        part, lost = any_patients(cohort, intake)
        table, marked = part.table, part.table["split"].eq("test")
        if table["person"].nunique() > 1:  # a blank follows the patient's other rows
            marked |= table["split"].eq("") & by_person(marked, table)
        marked &= not marked.all()
        lost = pd.concat([lost, table[marked].assign(problem="marked test: kept for a later score")])
        return cls(part.where(~marked), part.emptied(), part.emptied(), lost)

    @classmethod
    def labelled(cls, cohort: Cohort, intake: Intake, seen: Seen, settings: Settings) -> Target:
        """What a label says never affects who goes where."""
        part, lost = known_patients(cohort, intake, settings)
        table, lone = part.table, part.table["person"].nunique() == 1
        splits = stated_splits(table.assign(patient="") if lone else table)
        has_label, stale = table["label"].ne(""), was_seen(table, seen, settings)
        marked = splits.isin(["val", "test"])
        held = marked & (not marked.all()) if lone else _held(table, splits, stale, settings.seed)
        unmeasured = "no labels"
        if (to_score := has_label & splits.ne("train")).any():
            unmeasured = "seen" if stale[to_score].all() else "one patient" if lone else "too few patients"
        reasons = {
            COPY: copies_of(held, table) & (not lone),
            SEEN: held & stale,
            "unlabelled test patient: never trained on": held & ~has_label,
        }
        problem = pd.Series(np.select(list(reasons.values()), list(reasons), ""))
        part, kept = part.assigned(split=np.where(held, "test", "train")), problem.eq("")
        pool = part.where(~held & kept)
        if not len(pool):
            raise UserError("Nothing is left to adapt to: every recording is a test patient's, or a copy of one.")
        pool = pool if lone and held.any() else pool.wholes()
        return cls(
            pool.assigned(label=""),
            part.where(~held & kept & has_label & splits.eq("train")),
            part.where(held & kept),
            pd.concat([lost, table.assign(problem=problem)[~kept]]),
            lone and bool((held & kept).any()),
            unmeasured,
        )


def _held(table: pd.DataFrame, splits: pd.Series, stale: pd.Series, seed: int) -> pd.Series:
    """The items of those who only score: all with a label not marked train, as far as that leaves a pool.

    Unmarked patients are drawn into the pool until it has half of all. Marked ones are, only if it would be empty.
    """
    marked = splits.isin(["val", "test"])
    facts = {"marked": marked, "scores": table["label"].ne("") & ~stale, "tunes": splits.eq("train")}
    people = pd.DataFrame(facts).groupby(table["person"]).any()
    scoring = people["marked"] | (people["scores"] & ~people["tunes"])
    movable = people.index[scoring & (~people["marked"] | people["marked"].all())]
    wanted = max((len(people) + 1) // 2 - (~scoring).sum(), 0)
    scoring[movable[np.argsort(lots(seed, "target", movable))[:wanted]]] = False
    return table["person"].map(scoring)
