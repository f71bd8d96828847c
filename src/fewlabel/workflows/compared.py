"""What `evaluate`, `shift` and `adapt` share: the run that they start from, and their facts on a second cohort."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import pandas as pd

from fewlabel.core.errors import UserError
from fewlabel.core.seeds import digest
from fewlabel.core.settings import Settings, Statements
from fewlabel.data.cohort import Cohort
from fewlabel.data.part import Part
from fewlabel.data.seen import Seen
from fewlabel.data.spans import are_stages
from fewlabel.data.split import Split
from fewlabel.models.home import Home
from fewlabel.models.model import Model
from fewlabel.models.stored import weights_digest
from fewlabel.workflows.carried import least_unchecked
from fewlabel.workflows.load import PathLike, ReadingOptions
from fewlabel.workflows.output import Output
from fewlabel.workflows.predict import load_model


class ScoringOptions(ReadingOptions, total=False):
    seed: int | None
    trim_wake: float | None
    other_people: bool | None


@dataclass(frozen=True)
class Earlier:
    """A finished run. A model that was passed on alone has no `home`."""

    folder: Path
    model: Model
    home: Home | None

    @classmethod
    def of(cls, run: Output | PathLike) -> Self:
        folder = run.folder if isinstance(run, Output) else Path(run).expanduser()
        model = load_model(folder)
        if folder.resolve().name == "model" and not (folder / "model").is_dir():
            folder = folder.resolve().parent
        if Output(folder).unfinished:  # it does not yet say whom it saw
            raise UserError(f"{folder} is unfinished. Repeat its command to finish it.")
        return cls(folder, model, Home.load(folder))

    @property
    def seen(self) -> Seen:
        return self.home.seen if self.home else Seen()

    @property
    def key(self) -> str:
        return digest(self.model.manifest.model_dump_json(), weights_digest(self.model), self.home is None)

    def unchecked(self, test: pd.DataFrame, settings: Settings) -> str:
        """Of whom the model saw."""
        same = settings.data.channel_map in ({}, self.model.manifest.statements.channel_map)
        return least_unchecked(self.home.seen if self.home else None, test, settings, same_channels=same)

    def trimming(self, settings: Settings, cohort: Cohort) -> Settings:
        """Scored nights lose their distant wake as those at home did, or the two scores could not be compared."""
        table = cohort.table
        nights = are_stages(table["label"].unique()) and table["start"].notna().any()
        if self.home and nights and settings.trim_wake is None:
            return settings.replaced(trim_wake=self.home.whereabouts.trim_wake)
        return settings


def sizes(parts: Mapping[str, Part]) -> dict[str, Any]:
    return {name: {"items": len(it), "patients": it.table["person"].nunique()} for name, it in parts.items()}


def census(parts: Mapping[str, Part], split: Split) -> dict[str, Any]:
    return sizes(parts) | {"left_out": split.causes(), "input": split.contract.describe()}


def channel_map_of(cohort: Cohort, fallback: Statements | None = None) -> dict[str, tuple[str, ...]]:
    return cohort.reading.channel_map or (fallback.channel_map if fallback else {})
