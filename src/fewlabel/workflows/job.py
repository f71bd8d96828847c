"""What `fit` settles before it trains, and `inspect` shows: the split, the task and the budget."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import pandas as pd
import torch

from fewlabel.core.errors import UserError, cause_of
from fewlabel.core.seeds import digest
from fewlabel.core.settings import Reading, Settings, TaskKind
from fewlabel.data.cohort import Cohort
from fewlabel.data.development import Development
from fewlabel.data.split import Split, split_cohort
from fewlabel.models.planner import default_minutes, is_fixed, sized
from fewlabel.nets.encoder import BODIES
from fewlabel.objectives import PRETRAINING
from fewlabel.readers.sheet import SUBGROUP
from fewlabel.train.device import choose_device
from fewlabel.workflows.load import PathLike, ReadingOptions, as_cohort


class FitOptions(ReadingOptions, total=False):
    """The reading options, and the fields of `Settings` that most often change. None leaves one at its default."""

    minutes: float | None
    seed: int | None
    task: TaskKind | None
    label_fraction: float | None
    channels: Sequence[str] | None
    window: float | None
    encoder: str | None


@dataclass(frozen=True)
class Job:
    """The split is made on first use, and raises `UserError` if the cohort cannot be trained on."""

    cohort: Cohort
    unlabelled: Sequence[Cohort]
    requested: Settings
    device: torch.device

    @classmethod
    def of(
        cls,
        data: Cohort | PathLike,
        labels: PathLike | pd.DataFrame | None,
        unlabelled: Cohort | PathLike | Sequence[Cohort | PathLike],
        settings: Settings | PathLike | None,
        device: str,
        options: FitOptions,
    ) -> Self:
        if not isinstance(settings, Settings):
            settings = Settings() if settings is None else Settings.read(Path(settings).expanduser())
        reading = {name: value for name, value in options.items() if name in Reading.model_fields}
        settings = settings.replaced(**{name: value for name, value in options.items() if name not in reading})
        for option, known in (("encoder", BODIES), ("method", PRETRAINING)):
            if (name := getattr(settings, option)) and name not in known:
                raise UserError(f"There is no {option} named {name!r}. Choose one of: {', '.join(known)}.")
        chosen = choose_device(device)

        cohort = as_cohort(data, labels, settings.data, reading)
        folders = [unlabelled] if isinstance(unlabelled, str) or not isinstance(unlabelled, Sequence) else unlabelled
        stated = Reading(**cohort.reading.statements().model_dump())
        extra = [as_cohort(folder, None, stated, {}) for folder in folders]

        own = cohort.channels()
        channels = own.union(*(part.channels() for part in extra))
        if any(channel.rate for channel in own) and ("rate" in reading or not settings.rate):
            settings = settings.replaced(rate=cohort.reading.rate)  # for files that state theirs, the rate to work at
        # The model repeats the statements for later files, so it must keep none that no training file needed.
        idle = {name: None for name in ("rate", "unit") if all(getattr(channel, name) for channel in channels)}
        return cls(cohort, extra, settings.replaced(data=cohort.reading.model_copy(update=idle)), chosen)

    @cached_property
    def split(self) -> Split:
        return split_cohort(self.cohort, self.requested, self.unlabelled)

    @cached_property
    def development(self) -> Development:
        development = Development.of(self.split.development, self.split.contract, self.requested)
        development.task.truth(self.split.test.table["label"].tolist())  # a malformed label must not wait for the end
        return development

    @property
    def minutes(self) -> float:
        return self.requested.minutes or default_minutes(self.development.windows.nbytes // 4, self.device)

    @cached_property
    def settings(self) -> Settings:
        """Complete but for the steps, which depend on the machine's speed."""
        return sized(self.requested, self.development, self.device, self.minutes)

    @cached_property
    def request(self) -> str:
        """Equal for two jobs only if they have the same signals, labels, patients and options."""
        tables = pd.concat([self.split.development.table, self.split.test.table])
        columns = ["file", "row", "fingerprint", "label", "patient", "split"]
        columns += sorted(name for name in tables if name.startswith(SUBGROUP))
        return digest(self.requested.model_dump_json(), tables[columns].to_csv(index=False))

    def census(self) -> dict[str, Any]:
        """How many items and patients went where. The items of the parts and of `left_out` add up to `found`."""
        table, test = self.split.development.table, self.split.test.table
        labelled = table.iloc[self.development.labelled]
        return {
            "found": len(table) + len(test) + len(self.split.left_out),
            "development": {
                "items": len(table),
                "patients": table.loc[table["patient"].ne(""), "person"].nunique(),
                "labelled": len(labelled),
                "labelled_patients": labelled["person"].nunique(),
                "from_unlabelled_folders": int(table["patient"].eq("").sum()),
            },
            "test": {"items": len(test), "patients": test["person"].nunique()},
            "left_out": self.split.left_out["problem"].map(cause_of).value_counts().to_dict(),
        }

    def describe(self) -> str:
        census, settings = self.census(), self.settings
        development, test = census["development"], census["test"]
        budget = f"{self.minutes:g} min" + ("" if self.requested.minutes else " (set another with --minutes)")
        lines = [
            f"Budget       {'the steps in the settings' if is_fixed(settings) else budget}, on {self.device}",
            f"Input        {self.split.contract.describe()}",
            f"Predicts     {self.development.task.describe()}",
            f"Development  {development['items']:,} items of {development['patients']:,} known patients; "
            f"{development['labelled']:,} labelled",
            f"Test         {test['items']:,} items of {test['patients']:,} patients"
            if test["items"]
            else "Test         no patient, so there will be no test score",
            f"Tries        MiniRocket; the {settings.encoder} encoder with and without {settings.method} pretraining",
        ]
        lost = self.split.left_out
        for cause, rows in lost.groupby(lost["problem"].map(cause_of)):
            first = rows.iloc[0]
            lines.append(
                f"Left out     {len(rows):,} ({cause}), such as {first['file']}{first['problem'][len(cause) :]}"
            )
        return "\n".join(lines)
