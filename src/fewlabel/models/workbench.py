"""The means that candidates share: building, probing and training networks on the development data."""

import copy
import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from fewlabel.augment.views import STRENGTHS, Purpose, Views, crop_samples
from fewlabel.core.seeds import seed_for
from fewlabel.core.settings import Settings
from fewlabel.data.batches import BatchSource
from fewlabel.data.channels import motion_sensors
from fewlabel.data.development import Development
from fewlabel.data.windows import Rows
from fewlabel.models.linear import base_outputs, fit_head
from fewlabel.models.planner import FEWEST_STEPS, Planner, steps_worth_pretraining
from fewlabel.models.predictor import Architecture, Predictor, item_means, windows_at_once
from fewlabel.nets.encoder import Encoder
from fewlabel.objectives import PRETRAINING
from fewlabel.objectives.base import Objective
from fewlabel.objectives.supervised import Supervised
from fewlabel.train.device import seeded, synchronise, tuned
from fewlabel.train.loop import Schedule, seconds_per_step, train

REFIT_SHARE = 0.25  # of a fold's steps
REFIT_RATE = 0.3


@dataclass(frozen=True)
class Fitted:
    """`held_out` (labelled, outputs) has raw outputs from fits that never saw the item's patient, and NaN elsewhere."""

    predictor: Predictor
    held_out: Tensor


@dataclass
class Workbench:
    """`checkpoints` is the folder that lets training resume; `losses` collects each training's curve by title."""

    development: Development
    planner: Planner
    device: torch.device
    checkpoints: Path | None = None
    losses: dict[str, Tensor] = field(default_factory=dict)

    @property
    def settings(self) -> Settings:
        return self.planner.settings

    def seed(self, purpose: object) -> int:
        return seed_for(self.settings.seed, purpose)

    def untrained(self, architecture: Architecture | None = None) -> Predictor:
        """A predictor, by default on the run's encoder, with random features and a head that knows nothing."""
        data = self.development
        architecture = architecture or Architecture(name=str(self.settings.encoder), crop=crop_samples(data.contract))
        with seeded(self.seed("weights"), self.device):
            predictor = Predictor(architecture, data.contract, data.task.outputs)
        predictor.features.scale.measure(data.sample)
        nn.init.zeros_(predictor.head.weight)
        return predictor.to(self.device)

    def views(self, encoder: Encoder, purpose: Purpose) -> Views:
        contract = self.development.contract
        sensors = motion_sensors(contract.channels, contract.units)
        return Views(STRENGTHS[contract.kind, purpose], encoder.crop, encoder.scale.deviation, sensors)

    @cached_property
    def pretrained(self) -> Predictor:
        """Its encoder has learnt from every development window, and from no label. Copy it before changing it."""
        data, size = self.development, self.settings.pretrain_batch_size or 0

        def prepare() -> tuple[Predictor, Objective, BatchSource]:
            predictor = self.untrained()
            encoder = predictor.features
            assert isinstance(encoder, Encoder)
            with seeded(self.seed("projector"), self.device):
                objective = PRETRAINING[self.settings.method](encoder, self.views(encoder, "pretraining"))
            return predictor, objective, BatchSource(data.windows, data.items, size, self.device, self.seed("pretrain"))

        def steps() -> int:
            step, probing = seconds_per_step(*prepare()[1:]), self.seconds_to_run(self.untrained())
            tuning_steps = (self.settings.scratch_steps or 0) * ((self.settings.held_out_folds or 1) + REFIT_SHARE)
            seconds = self.planner.seconds_for("pretrain", finetune=1.2 * tuning_steps * self.supervised_step_seconds)
            return min(
                max(int((seconds - probing) / step), FEWEST_STEPS), steps_worth_pretraining(len(data.windows), size)
            )

        schedule = Schedule(steps=self.planner.decide("pretrain_steps", steps), rate=self.settings.learning_rate)
        predictor, objective, source = prepare()
        self.losses["Pretraining"] = self._train(objective, source, schedule, "Pretraining")
        return predictor

    def probe(self, predictor: Predictor, title: str) -> Fitted:
        """Fit only the head, leaving every weight and statistic of the features as it is."""
        data = self.development
        features = item_means(predictor.features, data.windows, data.labelled, self.device, title)
        fold = torch.from_numpy(data.fold.copy()).to(self.device)
        with seeded(self.seed("head"), self.device):
            held_out = fit_head(predictor.head, features, data.targets.to(self.device), fold, data.task.kind)
        return Fitted(predictor, held_out.cpu())

    def supervise(self, start: Predictor, steps: int, folds: int, title: str) -> Fitted:
        """Train a copy of `start` without each of the first `folds` folds, then the last copy further on all labels."""
        data, rate = self.development, self.settings.learning_rate
        held_out = torch.full_like(data.targets, torch.nan)
        for fold in range(min(folds, data.folds)):
            held = data.fold == fold
            predictor = copy.deepcopy(start)
            predictor.head.bias.data.copy_(base_outputs(data.task.kind, data.targets[~held]))
            name = f"{title}, fold {fold + 1}"
            losses = self._train(
                *self._supervised(predictor, data.labelled[~held], name), Schedule(steps=steps, rate=rate), name
            )
            held_out[held] = item_means(predictor, data.windows, data.labelled[held], self.device, name).cpu()
        # Going on, rather than starting again, is cheaper and keeps the outputs close to those just held out.
        schedule = Schedule(steps=max(round(REFIT_SHARE * steps), 1), rate=REFIT_RATE * rate)
        name = f"{title}, all labels"
        refit = self._train(*self._supervised(predictor, data.labelled, name), schedule, name)
        self.losses[title] = torch.cat([losses, refit])
        return Fitted(predictor, held_out)

    @property
    def supervised_step_seconds(self) -> float:
        """Timed anew on each use, since the machine's load changes."""
        return seconds_per_step(*self._supervised(self.untrained(), self.development.labelled, "trial"))

    def seconds_to_run(self, predictor: Predictor) -> float:
        """About how long `predictor` takes over the labelled items."""
        data = self.development
        x = data.sample[: windows_at_once(predictor, data.contract.samples, self.device)].to(self.device)
        times = []
        with torch.no_grad(), tuned(self.device):
            for _ in range(3):
                started = time.perf_counter()
                predictor.eval()(x)
                synchronise(self.device)
                times.append(time.perf_counter() - started)
        return min(times) * len(data.windows.of(data.labelled)) / len(x)

    @cached_property
    def _targets_of_all_items(self) -> Tensor:
        data = self.development
        targets = torch.full((len(data.items), data.task.outputs), torch.nan)
        return targets.index_put_((torch.from_numpy(np.array(data.labelled)),), data.targets)

    def _supervised(self, predictor: Predictor, items: Rows, name: str) -> tuple[Objective, BatchSource]:
        data, size = self.development, self.settings.batch_size or 0
        assert isinstance(predictor.features, Encoder)
        objective = Supervised(predictor, self.views(predictor.features, "supervised"), data.task.kind)
        return objective, BatchSource(
            data.windows, items, size, self.device, self.seed(name), self._targets_of_all_items
        )

    def _train(self, objective: Objective, source: BatchSource, schedule: Schedule, title: str) -> Tensor:
        checkpoint = self.checkpoints and self.checkpoints / f"{title}.safetensors"
        return train(objective, source, schedule, title=title, checkpoint=checkpoint)
