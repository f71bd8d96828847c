"""The split by patient. It is made once, and only its development part is ever handed to what learns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewlabel.core.errors import UserError, cause_of, require_among, some
from fewlabel.core.garbage import accumulating
from fewlabel.core.seeds import lots
from fewlabel.core.settings import Settings
from fewlabel.data.admission import admitted, contract_for, first_problem, require_most_usable
from fewlabel.data.cohort import Cohort
from fewlabel.data.contract import Contract
from fewlabel.data.items import domains_of, matcher_of
from fewlabel.data.part import Part
from fewlabel.data.persons import COPY, by_person, copies_of, persons
from fewlabel.data.seen import Inheritance, Seen, was_seen
from fewlabel.data.sketch import resembles
from fewlabel.data.task import class_key, strata
from fewlabel.readers.sheet import SPLITS

FIFTHS = 5
ENOUGH_TESTED = 30  # patients
FEWEST_TO_FOLD = 8  # labels that each fold must leave to learn from
SEEN = "seen by the encoder"
NO_ITEMS = Part(pd.DataFrame(), [])


@dataclass(frozen=True)
class Split:
    """Each part's table gains `person`, which is equal for items of one patient or of patients who share a signal.

    `outside` has the labelled items of the domains that were kept from both other parts. Under cross-validation the
    test part is empty, and the development part has each item's `fold`, of so many `folds`: -1 if it is never tested.
    """

    contract: Contract
    development: Part
    test: Part
    left_out: pd.DataFrame
    outside: Part = NO_ITEMS
    folds: int = 0

    @property
    def scored(self) -> Part:
        """All items that some model is tested on."""
        table = self.development.table
        return self.development.where(table["fold"].ge(0) & table["label"].ne("")) if self.folds else self.test

    def without(self, fold: int) -> Split:
        """With that fold's labelled items as the test part, and its patients and their copies gone from the rest."""
        table = self.development.table
        own = table["fold"].eq(fold)
        rest = self.development.where(~own & ~copies_of(own, table))
        return Split(self.contract, rest, self.development.where(own & table["label"].ne("")), self.left_out[:0])

    def causes(self) -> dict[str, int]:
        """How many items were left out, by the part of the reason that a shared report may show."""
        return self.left_out["problem"].map(cause_of).value_counts().to_dict()


@accumulating()
def split_cohort(
    cohort: Cohort,
    settings: Settings,
    unlabelled: Sequence[Cohort] = (),
    inherited: Inheritance | None = None,
    *,
    may_fold: bool = False,
) -> Split:
    """Decode and divide `cohort`. The `unlabelled` cohorts are stated to hold other people.

    Nobody whom an `inherited` encoder has seen is tested.
    """
    table = cohort.table.assign(split=stated_splits(cohort.table))
    # An unlabelled folder may lie inside the data folder. Its files are then listed once, with that folder.
    if elsewhere := {path for extra in unlabelled for path in _real_paths(extra) if path}:
        moved = [index for index, path in enumerate(_real_paths(cohort)) if path in elsewhere]
        table = table[~(table["listing"].isin(moved) & table["patient"].eq("") & table["split"].ne("test"))]
    contract, usable, left_out = admitted(replace(cohort, table=table), settings, inherited)

    memory = inherited.seen if inherited else Seen()
    outside, unscored_outside, usable = _held_out(usable.assigned(person=persons(usable.table)), settings, memory)
    items, left_out = usable.table, pd.concat([left_out, unscored_outside])
    seen = was_seen(items, memory, settings)
    fold = _folds(items, settings, seen, memory) if may_fold else pd.Series(-1, items.index)
    if folds := int(fold.max()) + 1:
        return _folded(Split(contract, usable, usable.emptied(), left_out, outside, folds), fold, unlabelled)
    splits = _strictest(items) if items["split"].any() else _drawn(items, settings, seen, memory)
    usable = usable.assigned(split=splits)
    tested = splits == "test"
    reasons = {
        # Public sets do hold copies across their official splits. The test part stays as stated, and the other goes.
        COPY: items["split"].isin(["train", "val"]),
        "unlabelled test patient: never trained on": items["label"].eq(""),
        f"{SEEN}: if its patients are others who only share these ids, give --other-people": seen,
    }
    problem = pd.Series(np.select(list(reasons.values()), list(reasons), ""))
    unscored = tested & problem.ne("")
    copies = copies_of(tested, items)
    lost = [left_out, items.assign(problem=problem)[unscored], items.assign(problem=COPY)[copies]]

    others, refused = _from_folders(unlabelled, contract, pd.concat([usable.table, outside.table, left_out]))
    development, test = Part.joined([usable.where(~tested & ~copies), *others]), usable.where(tested & ~unscored)
    return Split(contract, development, test, pd.concat([*lost, *refused], ignore_index=True), outside)


def _from_folders(
    unlabelled: Sequence[Cohort], contract: Contract, known: pd.DataFrame
) -> tuple[list[Part], list[pd.DataFrame]]:
    found = [_other_people(*extra.decoded(contract), extra, known) for extra in unlabelled]
    return [it.assigned(label="", fold=-1) for it, _ in found], [it for _, it in found]


def _folds(items: pd.DataFrame, settings: Settings, seen: pd.Series, memory: Seen) -> pd.Series:
    """Each item's fold of a cross-validation, or -1. By default there is one where a test part would be too small."""
    none, labelled = pd.Series(-1, items.index), items[items["label"].ne("")]
    free, stated = labelled[~seen[labelled.index]], items["split"].any()
    inherits = free["fingerprint"].isin(set(memory.set_aside)).any()
    people, asked = free["person"].nunique(), settings.folds or 0
    if asked > 1 and (stated or inherits):
        cause = "The split column" if stated else "The encoder"
        raise UserError(
            f"{cause} already says who is tested. Leave out --folds{', or remove that column' * int(stated)}."
        )
    if asked > max(people, 1):
        raise UserError(f"--folds is {asked}, but only {people} labelled patients can be tested. Give at most that.")
    enough = min(labelled["person"].nunique() / FIFTHS, people) >= ENOUGH_TESTED
    if asked == 1 or people < 2 or (not asked and (stated or inherits or enough or settings.test_one_in)):
        return none
    hand = pd.Series(deal(free, asked or FIFTHS, settings, "test"), free["person"].to_numpy())
    fold = items["person"].map(hand.groupby(level=0).first()).fillna(-1).astype(int)
    left = [labelled["label"][fold[labelled.index].ne(it)] for it in hand.unique()]
    teach = all(settings.label_fraction * len(it) >= FEWEST_TO_FOLD and it.nunique() > 1 for it in left)
    return fold if asked or teach else none


def _folded(split: Split, fold: pd.Series, unlabelled: Sequence[Cohort]) -> Split:
    """Whoever is never tested may be pretrained on once for all folds, so must be no copy of anyone who is."""
    everyone = split.development.assigned(split="train", fold=fold)
    items, tested = everyone.table, fold >= 0
    copies = copies_of(tested, items)
    known = pd.concat([items.assign(split=np.where(tested, "test", "train")), split.outside.table, split.left_out])
    others, refused = _from_folders(unlabelled, split.contract, known)
    development = Part.joined([everyone.where(~copies), *others])
    lost = pd.concat([split.left_out, items.assign(problem=COPY)[copies], *refused], ignore_index=True)
    return replace(split, development=development, left_out=lost)


def _held_out(usable: Part, settings: Settings, memory: Seen) -> tuple[Part, pd.DataFrame, Part]:
    """The items to score in the held-out domains, the rows of their patients' other items, and everyone else's."""
    table = usable.table
    if not settings.hold_out:
        return usable.emptied(), table[:0], usable
    if not (domain := domains_of(table)).any():
        raise UserError("--hold-out names values of the sheet's domain column, and it has none. See --domain-column.")
    keys, wanted = domain.map(class_key), {class_key(name): name for name in settings.hold_out}
    for name in (name for key, name in wanted.items() if key not in set(keys)):
        require_among("domain", name, sorted(set(domain) - {""})[:50])
    held = keys.isin(set(wanted))
    theirs = by_person(held, table)
    if theirs.all():
        raise UserError("Every patient has a recording in a held-out domain, so nobody is left to train on.")
    seen, copies = was_seen(table, memory, settings), copies_of(~theirs, table)
    scored = held & table["label"].ne("") & ~seen & ~copies
    if unscored := [name for key, name in wanted.items() if not (scored & keys.eq(key)).any()]:
        raise UserError(
            f"{some(unscored)} has no labelled patient who is new to the model, so it cannot be scored. To leave it "
            "out all the same, use --exclude."
        )
    problem = np.select(
        [seen, copies],
        [f"{SEEN}: it cannot be scored", "copy: its patient shares a signal with one in another domain"],
        "held out: its patient is in a held-out domain",
    )
    marked = usable.assigned(split="test")
    return marked.where(scored), marked.table.assign(problem=problem)[theirs & ~scored], usable.where(~theirs)


def pool_cohorts(cohorts: Sequence[Cohort], settings: Settings) -> Split:
    """All of these cohorts as development data with no test part, but for copies and for what is marked test."""
    contract = contract_for(cohorts, settings)
    parts, lost, known = [], [], cohorts[0].table.assign(fingerprint="", sketch="", content="")[:0]
    for cohort in cohorts:
        usable, unusable = cohort.decoded(contract)
        require_most_usable(pd.concat([usable.table, unusable]))
        part, refused = _other_people(usable, unusable, cohort, known)
        known = pd.concat([known, usable.table])
        parts.append(part)
        lost.append(refused)
    if not len(development := Part.joined(parts)):
        raise UserError("Every usable recording is marked test, so there is nothing to pretrain on.")
    return Split(contract, development, development.emptied(), pd.concat(lost, ignore_index=True))


def deal(table: pd.DataFrame, hands: int, settings: Settings, purpose: str) -> NDArray[np.intp]:
    """Deal whole persons out at random, so that each hand gets its share of each class. Returns each item's hand."""
    person, people = pd.factorize(table["person"])
    stratum = pd.Series(strata(table["label"].tolist(), settings.task)).groupby(person).min()
    turns = np.argsort(np.lexsort((lots(settings.seed, purpose, people.tolist()), stratum)))
    return turns[person] % hands


def _other_people(part: Part, lost: pd.DataFrame, extra: Cohort, known: pd.DataFrame) -> tuple[Part, pd.DataFrame]:
    """Of what was decoded from `extra`, the items that may be trained on beside `known`, and the rows of the rest."""
    if not len(part):
        raise UserError(f"No recording in a folder of other people can be used: {first_problem(lost)}.")
    marked = pd.concat([it.loc[it["split"].eq("test"), "known_as"] for it in (known, extra.table)])
    patients = set(marked.str.casefold()) - {""}

    def tested(table: pd.DataFrame) -> pd.Series:
        return table["split"].eq("test") | table["known_as"].str.casefold().isin(patients)

    # The folder's own columns may give an item to the test part, and so may a row of the sheet that went unused.
    matcher, unused = matcher_of(extra.listings), known[tested(known) & known["problem"].ne("")]
    named = [index for file in unused["file"].unique() for index in matcher.candidates(file)]
    barred = tested(part.table) | part.table["listing"].isin(named)
    # Copies of development recordings go too, so that none is its own negative.
    copies = part.table["fingerprint"].isin(set(known["fingerprint"]) - {""})
    copies |= resembles(part.table["sketch"].tolist(), set(known["sketch"].dropna()))
    problem = np.where(copies, "copy: the same signal is in the cohort", "test patient: in an unlabelled folder")
    others = part.assigned(patient="", person="", split="train")
    return others.where(~(copies | barred)), pd.concat([lost, part.table.assign(problem=problem)[copies | barred]])


def _real_paths(cohort: Cohort) -> list[Path | None]:
    return [listing.source.path and listing.source.path.resolve() for listing in cohort.listings.values()]


def stated_splits(table: pd.DataFrame) -> pd.Series:
    """Each item's split. A blank takes that of the patient's other rows."""
    splits = table["split"]
    if (unknown := ~splits.isin(["", *SPLITS])).any():
        first = table[unknown].iloc[0]
        raise UserError(f"{first['file']} has the split {first['split']!r}. Use train, val or test, or leave it empty.")
    patients = table["patient"].str.casefold()
    stated = table.assign(person=patients)[splits.ne("") & patients.ne("")]
    stated = stated.drop_duplicates(["person", "split"])
    torn = stated[stated.duplicated("person", keep=False)].sort_values("person", kind="stable")
    if len(torn):
        first, second = torn.iloc[0], torn.iloc[1]
        raise UserError(
            f"Patient {first['patient']} is in two splits: {first['file']} is {first['split']} and {second['file']} is "
            f"{second['split']}. Patients affected: {torn['person'].nunique()}. Put all of a patient's rows in one "
            "split, or remove the split column."
        )
    return patients.map(stated.set_index("person")["split"]).astype(object).fillna(splits)


def _strictest(items: pd.DataFrame) -> NDArray[np.str_]:
    """For each item, the most held-out split of its person."""
    rank = items["split"].map({"": 0, "train": 0, "val": 1, "test": 2}).groupby(items["person"]).transform("max")
    return np.array(["train", "val", "test"])[rank]


def _drawn(items: pd.DataFrame, settings: Settings, seen: pd.Series, memory: Seen) -> NDArray[np.str_]:
    """The persons whom the encoder set aside are tested, and others not `seen`, up to the test part's share."""
    labelled = items[items["label"].ne("")]
    unseen = labelled[~seen[labelled.index]]
    tested = set(unseen["person"][unseen["fingerprint"].isin(set(memory.set_aside))])
    free = unseen[~unseen["person"].isin(tested)]
    parts = settings.test_one_in or FIFTHS
    if len(free) and (wanted := labelled["person"].nunique() - parts * len(tested)) > 0:
        hands = max(parts * free["person"].nunique() // wanted, 1)
        # Not the first hand, so that a class with one or two patients stays where it can be learnt.
        tested |= set(free["person"][deal(free, hands, settings, "test") == hands // 2])
    return np.where(items["person"].isin(tested), "test", "train")
