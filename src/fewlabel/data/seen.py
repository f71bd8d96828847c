"""Whom an encoder has seen, so that they never count in a score."""

from collections.abc import Iterable
from typing import Annotated, Literal, NamedTuple

import pandas as pd
from pydantic import Field

from fewlabel.core.settings import Settings, Strict
from fewlabel.data.contract import Contract
from fewlabel.data.persons import by_person
from fewlabel.data.sketch import SIZE, resembles

SEEN_FILE = "seen.json"


def _known(values: Iterable[object]) -> tuple[str, ...]:
    return tuple(sorted({value.casefold() for value in values if isinstance(value, str) and value}))


class Seen(Strict):
    """Patients' ids, and hashes of the `recordings` trained on and of those `set_aside` for testing.

    The `sketches` find the former in other formats too. `anonymous` says that some had no known patient.
    """

    format: Literal[1] = 1
    patients: tuple[str, ...] = ()
    recordings: tuple[str, ...] = ()
    sketches: tuple[Annotated[str, Field(pattern=f"^[0-9a-f]{{{2 * SIZE}}}$")], ...] = ()
    set_aside: tuple[str, ...] = ()
    anonymous: bool = False

    @classmethod
    def of(cls, development: pd.DataFrame, test: pd.DataFrame) -> Seen:
        patients = development["known_as"]
        return cls(
            patients=_known(patients),
            recordings=_known([*development["fingerprint"], *development["content"]]),
            sketches=_known(development["sketch"]),
            set_aside=_known(test["fingerprint"]),
            anonymous=bool(patients.eq("").any()),
        )

    def after(self, earlier: Seen) -> Seen:
        """Together with those whom an `earlier` stage saw."""
        return self.replaced(
            patients=_known(self.patients + earlier.patients),
            recordings=_known(self.recordings + earlier.recordings),
            sketches=_known(self.sketches + earlier.sketches),
            anonymous=self.anonymous or earlier.anonymous,
        )

    def includes(self, table: pd.DataFrame) -> pd.Series:
        """Which items are of a seen recording or patient."""
        copies = table[["fingerprint", "content"]].isin(set(self.recordings)).any(axis=1)
        copies |= resembles(table["sketch"].tolist(), self.sketches)
        return copies | table["known_as"].str.casefold().isin(set(self.patients))


def was_seen(table: pd.DataFrame, seen: Seen, settings: Settings) -> pd.Series:
    """Which items are of a person of whom anything was seen."""
    return by_person((seen.replaced(patients=()) if settings.other_people else seen).includes(table), table)


class Inheritance(NamedTuple):
    """What an encoder that was trained earlier fixes: its contract, its crop's samples, and who cannot be tested."""

    contract: Contract
    crop: int
    seen: Seen
