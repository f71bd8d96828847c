"""What `pretrain` and `Embedder` settle before they train, and the training itself."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import torch

from fewlabel.core.errors import UserError
from fewlabel.core.progress import say
from fewlabel.core.seeds import digest
from fewlabel.core.settings import Settings
from fewlabel.data.cohort import Cohort
from fewlabel.data.intake import Intake
from fewlabel.data.pool import pretraining_windows
from fewlabel.data.seen import Seen
from fewlabel.data.split import Split, pool_cohorts, split_cohort
from fewlabel.data.windows import Windows
from fewlabel.models.planner import (
    Planner,
    default_minutes,
    pretraining_steps,
    recipe_for,
    require_fitting_method,
    sized_for_pretraining,
)
from fewlabel.models.pretrained import Pretrained
from fewlabel.models.pretrainer import Pretrainer, Taught
from fewlabel.models.starts import Starts
from fewlabel.train.device import choose_device, describe_device, keep_resident_if_it_fits
from fewlabel.workflows.load import Labels, PathLike, as_cohort, several
from fewlabel.workflows.request import contents, losses_in, settings_from, with_statements

COLLAPSED = (
    "The encoder collapsed: it gives nearly the same answer for every input, so it cannot be used. Try another "
    "--method, or a lower learning_rate in the settings."
)


@dataclass(frozen=True)
class PretrainingJob:
    split: Split
    requested: Settings
    device: torch.device

    @classmethod
    def of(
        cls,
        data: Cohort | PathLike | Sequence[Cohort | PathLike],
        labels: Labels,
        settings: Settings | PathLike | None,
        device: str,
        options: Mapping[str, Any],
    ) -> Self:
        """Test patients are set aside wherever `fit` could name some: by a sheet, or by what the files hold."""
        requested, reading = settings_from(settings, options)
        if requested.epochs and requested.minutes:
            raise UserError("--epochs and --minutes both say how long to pretrain. Give one of them.")
        chosen = choose_device(device)
        cohorts = [
            as_cohort(it, None if index else labels, requested.data, reading) for index, it in enumerate(several(data))
        ]
        if not cohorts:
            raise UserError("pretrain needs a folder of recordings.")
        requested, table = with_statements(requested, cohorts, reading), cohorts[0].table
        if labels is not None or (table["patient"].any() and (table["label"].any() or table["split"].any())):
            return cls(split_cohort(cohorts[0], requested, cohorts[1:]), requested, chosen)
        return cls(pool_cohorts(cohorts, requested), requested, chosen)

    @cached_property
    def request(self) -> str:
        """Equal for two jobs only if they have the same signals, patients and options."""
        weights = Starts.of(self.requested).digest() if self.split.contract.is_image else None
        return digest("pretrain", self.requested.model_dump_json(), contents(self.split), weights)

    @cached_property
    def windows(self) -> Windows:
        return pretraining_windows(self.split.development.pool(), self.split.contract, self.requested)

    @property
    def minutes(self) -> float:
        return self.requested.minutes or default_minutes(self.windows, self.device)

    @cached_property
    def settings(self) -> Settings:
        """Complete but for the steps, which depend on the machine's speed."""
        return sized_for_pretraining(self.requested, self.split.contract, len(self.windows), self.device, self.minutes)

    @cached_property
    def starts(self) -> Starts | None:
        return Starts.of(self.settings) if self.split.contract.is_image else None

    @property
    def recorded(self) -> Settings:
        """The settings to write down. Raises `UserError` if their method does not fit the data."""
        recorded = self.settings.replaced(**self.starts.recorded()) if self.starts else self.settings
        require_fitting_method(self.settings, self.split.contract, self.windows, self.device)
        return recorded

    def teach(self, planner: Planner, checkpoint: Path | None = None) -> tuple[Pretrained, Taught, dict[str, Any]]:
        """The encoder, how its training went, and the facts of what it learnt from."""
        split, contract, settings, start = self.split, self.split.contract, planner.settings, None
        if self.starts:
            name, start = self.starts.first(settings.starts)
            planner.decide("starts", lambda: (name,))
        keep_resident_if_it_fits(self.windows, self.device)
        pretrainer = planner.within_memory(
            Pretrainer(recipe_for(settings, contract), contract, self.windows, self.device, settings.seed, start)
        )
        steps = planner.decide(
            "pretrain_steps", lambda: pretraining_steps(pretrainer, settings, lambda: planner.seconds_left)
        )
        facts = self._facts(pretrainer, steps)
        say(self._describe(facts))
        taught = pretrainer.run(steps, checkpoint)
        encoder = Pretrained.of(
            Intake.of(split.development, contract, settings.data.statements()),
            pretrainer.architecture,
            str(settings.method),
            taught.objective.encoder,
            Seen.of(split.development.table, split.test.table),
            collapsed=taught.health["collapsed"],
        )
        return encoder, taught, facts

    def _facts(self, pretrainer: Pretrainer, steps: int) -> dict[str, Any]:
        split, windows = self.split, len(self.windows)
        return {
            "input": split.contract.describe(),
            "start": pretrainer.start and pretrainer.start.origin,
            "recordings": len(split.development.wholes()),
            "windows": windows,
            "epochs": round(steps / pretrainer.recipe.pretraining.steps_per_epoch(windows), 1),
            "views": pretrainer.recipe.views.describe(),
            "set_aside": split.test.table["person"].nunique(),
            "left_out": split.causes(),
        }

    def _describe(self, facts: Mapping[str, Any]) -> str:
        patients, kind = facts["set_aside"], "images" if self.starts else "recordings"
        nobody = "nobody, so fit cannot test these. For that, give --labels"
        lines = [
            f"Input        {facts['input']}",
            f"Learns from  {facts['windows']:,} windows of {facts['recordings']:,} {kind}",
            f"Sets aside   {f'{patients:,} test patients' if patients else nobody}",
            f"Method       {self.settings.method} on the {self.settings.encoder} encoder: {facts['epochs']:g} epochs",
            f"Runs on      {describe_device(self.device)}",
            f"Views        {facts['views']}",
        ]
        return "\n".join(lines + losses_in(self.split))
