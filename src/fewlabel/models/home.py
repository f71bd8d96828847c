"""A run's private memory of its own cohort: for the drop and the shift elsewhere, and for `adapt`."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pandas as pd
from safetensors import SafetensorError

from fewlabel.core.errors import UserError
from fewlabel.core.files import atomic, write_json
from fewlabel.core.settings import Reading, Strict
from fewlabel.data.cohort import Cohort
from fewlabel.data.contract import Contract
from fewlabel.data.items import MOST_LOST
from fewlabel.data.part import PLACE, Part
from fewlabel.data.seen import SEEN_FILE, Seen
from fewlabel.measure.metrics import Array
from fewlabel.measure.portrait import Portrait
from fewlabel.models.stored import read_versioned

FOLDER = "home"
SOURCE_COLUMNS = ["fingerprint", "start", "end", "label", "person", "split"]


class Whereabouts(Strict):
    """Where the training data were, if they were files, and how they were read."""

    format: Literal[1] = 1
    paths: tuple[str, ...] = ()
    reading: Reading = Reading()
    trim_wake: float | None = None

    @classmethod
    def of(cls, origin: Path | None, reading: Reading, trim_wake: float | None, run: Path) -> Self:
        """Also as seen from the run, which holds when the two are moved together."""
        paths = [str(origin)] if origin else []
        if origin and origin.anchor == run.resolve().anchor:
            paths.append(os.path.relpath(origin, run.resolve()))
        kept = reading.model_dump(include={"rate", "unit", "mpp", "channel_map", "label_column", "include", "exclude"})
        return cls(paths=tuple(paths), reading=Reading(**kept), trim_wake=trim_wake)

    def seen_from(self, run: Path) -> Path | None:
        return next((path for it in self.paths if (path := (run.resolve() / it).resolve()).exists()), None)


@dataclass(frozen=True)
class Home:
    """`source` has the development items with the labels that were used. `test` has each test item's label, person,
    and the model's `values`."""

    whereabouts: Whereabouts
    source: pd.DataFrame
    test: pd.DataFrame
    portrait: Portrait
    seen: Seen

    @staticmethod
    def test_table(test: Part, values: Array) -> pd.DataFrame:
        return test.table[["label", "person"]].assign(values=pd.Series(list(values), dtype=object))

    @property
    def values(self) -> Array:
        return np.stack(self.test["values"].tolist())

    def save(self, run: Path) -> None:
        for name, table in (("source", self.source[SOURCE_COLUMNS]), ("test", self.test)):
            with atomic(run / FOLDER / f"{name}.parquet") as scratch:
                table.to_parquet(scratch, index=False)
        write_json(run / FOLDER / SEEN_FILE, self.seen.model_dump(mode="json"))
        self.portrait.save(run / FOLDER / "portrait.safetensors")
        write_json(run / FOLDER / "home.json", self.whereabouts.model_dump(mode="json"))

    @classmethod
    def load(cls, run: Path) -> Self | None:
        """None for a model that was passed on without its run."""
        folder = run / FOLDER
        if not (folder / "home.json").is_file():
            return None
        whereabouts = read_versioned(Whereabouts, folder / "home.json")
        try:
            source, test = (pd.read_parquet(folder / f"{name}.parquet") for name in ("source", "test"))
            portrait, seen = Portrait.load(folder / "portrait.safetensors"), read_versioned(Seen, folder / SEEN_FILE)
        except (OSError, ValueError, TypeError, SafetensorError) as error:
            raise UserError(f"{run} is damaged ({str(error)[:200]}). Copy the whole run again.") from None
        return cls(whereabouts, source, test, portrait, seen)

    def source_in(self, cohort: Cohort, contract: Contract) -> Part:
        """The development items again, found among the recordings of `cohort` by their content."""
        stated = self.whereabouts.reading.statements()
        found = cohort.whole_recordings().decoded(contract, stated)[0].table
        found = found[found["fingerprint"].ne("")].drop_duplicates("fingerprint")
        table = self.source.merge(
            found[["fingerprint", "file", "row", *PLACE, "listing", "mask", "problem"]], on="fingerprint"
        )
        had, has = (it["label"].ne("").sum() for it in (self.source[self.source["fingerprint"].ne("")], table))
        if has < (1 - MOST_LOST) * had:
            raise UserError(
                f"{cohort.origin or 'The source'} holds only {has:,} of the {had:,} labelled items that the run learnt "
                "from. Give --source the data that fit was given, unchanged."
            )
        return replace(cohort, table=table).decoded(contract, stated)[0]
