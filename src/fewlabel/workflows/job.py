"""What `fit` settles before it trains, and `inspect` shows: the split, the task and the budget."""

import copy
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Self

import torch

from fewlabel.core.errors import UserError, some
from fewlabel.core.seeds import digest
from fewlabel.core.settings import Reading, Settings, TaskKind
from fewlabel.data.admission import require_most_usable
from fewlabel.data.cohort import Cohort
from fewlabel.data.development import Development
from fewlabel.data.part import Part
from fewlabel.data.pool import pretraining_windows
from fewlabel.data.seen import Inheritance, Seen
from fewlabel.data.spans import covers
from fewlabel.data.split import Split, split_cohort
from fewlabel.models.budgeted import Budgeted
from fewlabel.models.candidates import Candidate, signal_candidates, signal_shares
from fewlabel.models.image_candidates import ImageCandidates, image_shares
from fewlabel.models.planner import (
    MOST_MINUTES,
    Planner,
    default_minutes,
    is_fixed,
    recipe_for,
    require_fitting_method,
    sized,
)
from fewlabel.models.pretrained import Pretrained, holds_encoder
from fewlabel.models.pretrainer import Taught, cut_to, recipe_architecture
from fewlabel.models.starts import USUAL_ARCHITECTURE, Starts
from fewlabel.models.stored import weights_digest
from fewlabel.models.weights import is_architecture
from fewlabel.nets.encoder import BODIES
from fewlabel.objectives import PRETRAINING
from fewlabel.train.device import choose_device, describe_device
from fewlabel.workflows.load import Labels, PathLike, SignalOptions, as_cohort, several
from fewlabel.workflows.request import contents, losses_in, settings_from, with_statements

FOLDED_MINUTES = 3  # times the usual budget


class PlanOptions(SignalOptions, total=False):
    """The fields of `Settings` that most often change. None leaves one at its default."""

    minutes: float | None
    encoder: PathLike | None
    method: str | None
    recipe: str | None
    weights: PathLike | None
    optimiser: str | None


class FitOptions(PlanOptions, total=False):
    task: TaskKind | None
    label_fraction: float | None
    folds: int | None
    other_people: bool | None
    label_of: str | None
    hold_out: str | Sequence[str] | None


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
        carried, name = None, options.get("encoder")
        if isinstance(name, str) and name in BODIES and Path(name, "encoder").is_dir():
            raise UserError(f"{name} is both an encoder's name and a folder. Write ./{name}, or rename the folder.")
        chosen = choose_device(device)
        cohort = as_cohort(data, labels, settings.data, reading)
        folder = Path(settings.encoder or "").expanduser()
        if settings.encoder and settings.encoder not in BODIES and (holds_encoder(folder) or not cohort.has_images):
            if not folder.is_dir():
                raise UserError(
                    f"There is no encoder named {settings.encoder!r}. Give a folder that pretrain or fit wrote, or one "
                    f"of: {', '.join(BODIES)}."
                )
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
            settings = _for_carried(settings, carried)
        return cls(cohort, extra, settings, chosen, carried)

    @cached_property
    def split(self) -> Split:
        if not self.cohort.table["label"].any():
            require_most_usable(self.cohort.table)  # a damaged file cannot give its labels
            raise UserError("No usable recording has a label. Give a sheet with --labels, or see --label-column.")
        inherited = None
        if self.carried:
            manifest, seen = self.carried.manifest, self.carried.seen or Seen()
            seen = seen.replaced(patients=()) if self.requested.other_people else seen
            inherited = Inheritance(manifest.contract, manifest.architecture.crop, seen)
        return split_cohort(self.cohort, self.requested, self.unlabelled, inherited, may_fold=True)

    @property
    def unchecked(self) -> Literal["", "patients", "recordings"]:
        """The least that cannot be checked of whom the carried encoder saw."""
        if not self.carried:
            return ""
        seen, test = self.carried.seen, self.split.scored.table
        if not seen:
            return "recordings"
        by_id = not (seen.anonymous or self.requested.other_people) and test["known_as"].all()
        if by_id or test["fingerprint"].isin(set(seen.set_aside)).all():
            return ""
        # Other channels give a recording another fingerprint.
        return (
            "patients"
            if self.cohort.reading.channel_map == self.carried.manifest.statements.channel_map
            else "recordings"
        )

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
            Starts.of(settings)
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
        checkpoints: Path | None,
        fold: int | None = None,
        lessons: dict[str, Taught] | None = None,
    ) -> tuple[Budgeted, Iterable[tuple[str, Candidate]]]:
        """That of the run's own encoder, and the candidates to try. A `fold` reuses the `lessons` that it may."""
        data = self.development if fold is None else self.folds[fold][0]
        if fold is not None:  # a copy, so that what it keeps in memory goes with it
            data = replace(data, windows=copy.copy(data.windows))
        scored = [it.windows(data.contract) for it in (self.split.test, self.split.outside) if len(it)]
        contract, settings = self.split.contract, planner.settings
        start = self.starts.first(settings.starts)[1] if self.starts else None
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
        if not self.starts:
            return bench, signal_candidates(bench)
        return bench, ImageCandidates(bench, self.starts, self.starts.first(settings.starts)[0])

    def start_facts(self, bench: Budgeted) -> dict[str, Any] | None:
        """Whose weights an image run used, and whether it had to go without those that it wanted."""
        if not self.starts:
            return None
        names = bench.settings.starts or ()
        found = [self.starts.find(name) for name in names if name != "random"]
        return {"outside": [it.origin for it in found if it], "missing": self.starts.wanted[0] not in names}

    def census(self) -> dict[str, Any]:
        """How many items and patients went where. The items of the parts and of `left_out` add up to `found`.

        Under cross-validation the test items are among those of development, and count once.
        """
        table, test = self.split.development.table, self.split.scored.table
        labelled, outside = table.iloc[self.development.labelled], self.split.outside.table
        return {
            "found": len(table) + len(self.split.test) + len(self.split.outside) + len(self.split.left_out),
            "development": {
                "items": len(table),
                "patients": table.loc[table["patient"].ne(""), "person"].nunique(),
                "labelled": len(labelled),
                "labelled_patients": labelled["person"].nunique(),
                "from_unlabelled_folders": int(table["patient"].eq("").sum()),
            },
            "test": {"items": len(test), "patients": test["person"].nunique(), "folds": self.split.folds},
            "in_one_fold": self._untaught(),
            "held_out": {"items": len(outside), "patients": outside["person"].nunique()},
            "left_out": self.split.causes(),
            "lost_tiles": sum((self.split.development.lost_tiles() | self.split.test.lost_tiles()).values()),
        }

    def _untaught(self) -> list[str]:
        """The classes that some fold is tested on, and could not learn."""
        task = self.development.task
        lost = [task.truth(test.table["label"].tolist()).max(0) > data.truth.max(0) for data, test in self.folds]
        return [name for at, name in enumerate(task.classes) if task.kind != "mask" and any(it[at] for it in lost)]

    def describe(self) -> str:
        census, settings = self.census(), self.settings
        development, test = census["development"], census["test"]
        budget = f"{self.minutes:g} min" + ("" if self.requested.minutes else " (set another with --minutes)")
        pretraining = "its earlier" if self.carried else settings.method
        budget = "the steps in the settings" if is_fixed(settings, pretrains=not self.carried) else budget
        origin = self.cohort.labels_from and f"; labels from {self.cohort.labels_from}"
        unseen = " whom the encoder has not seen" if self.carried else ""
        each, tries = (
            covers(self.development.part.table),
            f"hand-made features; MiniRocket; the {settings.encoder} encoder",
        )
        if self.starts:
            each = settings.label_of or "image"  # type: ignore[assignment]
            how = "fine-tuned," if settings.task == "mask" else "frozen, and fine-tuned if the time allows,"
            tries = f"{self.starts.describe(masks=settings.task == 'mask')}; {'frozen,' if settings.label_of else how}"
        lines = [
            f"Budget       {budget}, on {describe_device(self.device)}",
            f"Input        {self.split.contract.describe()}",
            f"Predicts     {self.development.task.describe()}, for each {each}{origin}",
            f"Development  {development['items']:,} items of {development['patients']:,} known patients; "
            f"{development['labelled']:,} labelled",
            f"Test         {test['items']:,} items of {test['patients']:,} patient{'s' * (test['patients'] > 1)}"
            if test["items"]
            else f"Test         no patient{unseen}, so there will be no test score",
            f"Tries        {tries} with and without {pretraining} pretraining",
            f"Views        {recipe_for(settings, self.split.contract).views.describe()}",
        ]
        if self.folds:
            where = "once, on patients who are never tested" if self.development.given_pool else "in each fold"
            pretrains = "" if self.carried else f"; it pretrains {where}"
            lines[4] += f", by {len(self.folds)}-fold cross-validation{pretrains}"
        if (task := self.development.task).kind == "mask":
            shares = [
                f"{name} {it:.0%}" for name, it in zip(task.classes, self.development.judged.prevalence, strict=True)
            ]
            scored = f"all but {task.classes[0]} are scored" if task.has_background else "only those drawn are scored"
            lines.insert(3, f"Pixels       {some(shares, 10)}; {scored}")
        if held := census["held_out"]["patients"]:
            lines.append(f"Held out     {held:,} patients of {', '.join(settings.hold_out or ())}")
        return "\n".join(lines + losses_in(self.split))


def _for_carried(settings: Settings, carried: Pretrained) -> Settings:
    """The settings with the encoder's name for its folder, and with our own recipe for its method."""
    contract = carried.manifest.contract
    if settings.rate not in (None, contract.rate) or (settings.channels or contract.channels) != contract.channels:
        raise UserError(f"The encoder takes {contract.describe()}. Leave out --rate and --channels.")
    method = carried.manifest.method if carried.manifest.method in PRETRAINING else None
    return settings.model_copy(update={"encoder": carried.manifest.architecture.name, "method": method, "recipe": None})
