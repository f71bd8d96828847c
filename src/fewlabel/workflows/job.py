"""What `fit` settles before it trains, and `inspect` shows: the split, the task and the budget."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import torch

from fewlabel.core.errors import UserError, some
from fewlabel.core.seeds import digest
from fewlabel.core.settings import Reading, Settings
from fewlabel.data.admission import require_labels
from fewlabel.data.cohort import Cohort
from fewlabel.data.development import Development
from fewlabel.data.part import Part
from fewlabel.data.pool import pretraining_windows
from fewlabel.data.seen import Inheritance, Seen
from fewlabel.data.split import Split, split_cohort
from fewlabel.models.budgeted import Budgeted
from fewlabel.models.candidates import Candidate, signal_candidates, signal_shares
from fewlabel.models.image_candidates import ImageCandidates, image_shares
from fewlabel.models.planner import (
    MOST_MINUTES,
    Planner,
    default_minutes,
    recipe_for,
    require_fitting_method,
    sized,
)
from fewlabel.models.pretrained import Pretrained
from fewlabel.models.pretrainer import Taught, cut_to, recipe_architecture
from fewlabel.models.starts import USUAL_ARCHITECTURE, Starts
from fewlabel.models.stored import weights_digest
from fewlabel.models.weights import is_architecture
from fewlabel.nets.encoder import BODIES
from fewlabel.train.device import choose_device
from fewlabel.workflows.carried import Unchecked, encoder_folder, for_carried, least_unchecked
from fewlabel.workflows.load import Labels, PathLike, as_cohort, several
from fewlabel.workflows.request import FitOptions, contents, settings_from, with_statements

FOLDED_MINUTES = 3  # times the usual budget


@dataclass(frozen=True)
class Job:
    """The split is made on first use, and raises `UserError` if the cohort cannot be trained on.

    A `carried` encoder was pretrained earlier, and is used as it is.
    """

    cohort: Cohort
    unlabelled: Sequence[Cohort]
    requested: Settings
    device: torch.device
    carried: Pretrained | None

    @classmethod
    def of(
        cls,
        data: Cohort | PathLike,
        labels: Labels,
        unlabelled: Cohort | PathLike | Sequence[Cohort | PathLike],
        settings: Settings | PathLike | None,
        device: str,
        options: FitOptions,
    ) -> Self:
        settings, reading = settings_from(settings, options)
        name, chosen, carried = options.get("encoder"), choose_device(device), None
        if isinstance(name, str) and name in BODIES and Path(name, "encoder").is_dir():
            raise UserError(f"{name} is both an encoder's name and a folder. Write ./{name}, or rename the folder.")
        cohort = as_cohort(data, labels, settings.data, reading)
        if folder := encoder_folder(settings, images=cohort.has_images):
            carried = Pretrained.load(folder)
            if several(unlabelled) or options.get("method") or options.get("recipe"):
                raise UserError(
                    f"The encoder in {folder} is used as it is. Leave out --unlabelled, --method and --recipe."
                )
        pattern = cohort.reading.patient_from  # by which a test patient's files are known in other folders too
        stated = Reading(
            **cohort.reading.statements().model_dump(), patient_from=None if pattern == "folder" else pattern
        )
        extra = [as_cohort(folder, None, stated, {}, annotations=False) for folder in several(unlabelled)]
        settings = with_statements(settings, [cohort, *extra], reading)
        if carried:
            settings = for_carried(settings, carried)
        return cls(cohort, extra, settings, chosen, carried)

    @cached_property
    def split(self) -> Split:
        require_labels(self.cohort)
        inherited = None
        if self.carried:
            manifest, seen = self.carried.manifest, self.carried.seen or Seen()
            inherited = Inheritance(manifest.contract, manifest.architecture.crop, seen)
        return split_cohort(self.cohort, self.requested, self.unlabelled, inherited, may_fold=True)

    @property
    def unchecked(self) -> Unchecked:
        """Of whom the carried encoder saw."""
        if not self.carried:
            return ""
        same = self.cohort.reading.channel_map == self.carried.manifest.statements.channel_map
        return least_unchecked(self.carried.seen, self.split.scored.table, self.requested, same_channels=same)

    @cached_property
    def development(self) -> Development:
        development = Development.of(self.split.development, self.split.contract, self.requested)
        drawn = any(it.drawn for it in self.cohort.marks.values())
        if drawn and not (development.task.has_background or self.cohort.reading.undrawn):
            raise UserError(
                f"The shapes have several classes ({some(development.task.classes)}). Say what lies outside them: "
                "--undrawn background if it is none of those, or --undrawn unknown if only examples were drawn."
            )
        for part in (self.split.test, self.split.outside):
            development.task.truth(part.table["label"].tolist())  # a malformed label must not wait for the end
        if (shared := self.never_tested) and not self.carried:
            pool = pretraining_windows(shared.pool(), self.split.contract, self.requested)
            # Pretraining once, on those who are never tested, beats a sixth of the time for each fold.
            return replace(development, given_pool=pool) if 2 * len(pool) >= len(development.pool) else development
        return development

    @cached_property
    def never_tested(self) -> Part | None:
        development = self.split.development
        return development.where(development.table["fold"].lt(0)) if self.split.folds else None

    @cached_property
    def folds(self) -> list[tuple[Development, Part]]:
        """What each fold of a cross-validation learns from, and what it is tested on. A number's scale is its own."""
        whole, folds = self.development, []
        for fold, split in enumerate(map(self.split.without, range(self.split.folds)), 1):
            settings, task = whole.settings.replaced(label_of=whole.pooling), whole.task if whole.task.classes else None
            try:
                data = Development.of(split.development, split.contract, settings, task)
            except UserError as error:
                raise UserError(f"Without the patients of fold {fold}: {error} Or give another --folds.") from None
            folds.append((replace(data, given_pool=whole.given_pool), split.test))
        return folds

    @property
    def repeats(self) -> float:
        """The cost of all its fits, in that of the one on all labels."""
        return 1.0 + self.split.folds

    @property
    def minutes(self) -> float:
        usual = default_minutes(self.development.pool, self.device)
        return self.requested.minutes or min(
            usual * (FOLDED_MINUTES if self.split.folds else 1), MOST_MINUTES[self.device.type]
        )

    @cached_property
    def settings(self) -> Settings:
        """Complete but for the steps, which depend on the machine's speed."""
        data, settings = self.development, sized(self.requested, self.development, self.device, self.minutes)
        if data.contract.is_image:
            Starts.of(settings)  # which refuses weights that cannot be had
        if not self.carried:
            require_fitting_method(settings, data.contract, data.pool, self.device)
        return settings

    @cached_property
    def starts(self) -> Starts | None:
        """A carried encoder is compared with its own architecture from ImageNet, where there is one."""
        settings = self.settings
        if self.carried and settings.encoder and self.split.contract.is_image and not is_architecture(settings.encoder):
            settings = settings.replaced(encoder=USUAL_ARCHITECTURE)
        return Starts.of(settings) if self.split.contract.is_image else None

    @property
    def recorded(self) -> Settings:
        return self.settings.replaced(**self.starts.recorded()) if self.starts else self.settings

    @property
    def shares(self) -> dict[str, float]:
        """Of the time, by stage."""
        if not self.starts:
            return signal_shares(self.development, pretrains=not self.carried)
        shares = image_shares(self.development)
        return {stage: share for stage, share in shares.items() if not (self.carried and stage == "pretrain")}

    @cached_property
    def request(self) -> str:
        """Equal for two jobs only if they have the same signals, labels, patients and options."""
        weights = weights_digest(self.carried.encoder) if self.carried else self.starts and self.starts.digest()
        return digest(self.requested.model_dump_json(), contents(self.split), weights)

    def bench(
        self,
        planner: Planner,
        checkpoints: Path | None = None,
        fold: Development | None = None,
        lessons: dict[str, Taught] | None = None,
    ) -> tuple[Budgeted, Iterable[tuple[str, Candidate]]]:
        """That of the run's own encoder, and the candidates to try. A `fold` reuses the `lessons` that it may."""
        # A fold's is a copy, so that what it keeps in memory goes with it.
        data = replace(fold, windows=copy.copy(fold.windows)) if fold else self.development
        scored = [it.windows(data.contract) for it in (self.split.test, self.split.outside) if len(it)]
        contract, settings = self.split.contract, planner.settings
        first = self.starts.first(settings.starts) if self.starts else None
        start = first[1] if first else None
        recipe, encoder = recipe_for(settings, contract), self.carried.encoder if self.carried else None
        architecture = recipe_architecture(recipe, contract, start)
        if self.carried:
            architecture, start = cut_to(self.carried.manifest.architecture, recipe.depth), None
        bench = Budgeted(
            data,
            recipe,
            architecture,
            self.device,
            settings.seed,
            planner,
            checkpoints,
            encoder,
            start=start,
            with_fewer=(fold is not None or len(self.split.test) > 0) and data.task.kind != "mask",
            lessons=lessons if data.given_pool and lessons is not None else {},
            shares_lessons=bool(data.given_pool),
            to_score=sum(map(len, scored)),
        )
        if self.starts and first:
            return bench, ImageCandidates(bench, self.starts, first[0])
        return bench, signal_candidates(bench)
