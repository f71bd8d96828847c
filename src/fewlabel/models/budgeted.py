"""The workbench of `fit`, which sizes each training to the time that is left."""

import copy
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fewlabel.core.books import OURS
from fewlabel.core.settings import Settings
from fewlabel.measure.collapse import Health
from fewlabel.models.planner import FEWEST_STEPS, Planner, folds_worth_holding_out, pretraining_steps
from fewlabel.models.predictor import Predictor
from fewlabel.models.pretrainer import Pretrainer, Taught
from fewlabel.models.workbench import Fitted, Workbench
from fewlabel.nets.encoder import Encoder
from fewlabel.objectives.supervised import label_loss
from fewlabel.train.loop import seconds_per_step, train

REFIT_SHARE = 0.25  # of a fold's steps
REFIT_RATE = 0.3
LONG_FROM, LONG_EPOCHS, LONG_STEPS = 256, 250, 1500
GENTLE_RATE, GENTLE_PATIENTS = 0.1, 700  # a probe is tuned at that share of the rate, and faster with more patients


@dataclass
class Budgeted(Workbench):
    """`checkpoints` lets training resume. A `carried` encoder replaces pretraining. `losses` has curves by title.

    `lessons` has each pretraining by its `title`, for all folds if it `shares_lessons`. The names of this
    bench's stages start with `prefix`. `to_score` windows will go through each candidate in the end, and
    `fitted` has the candidates so far.
    """

    planner: Planner
    checkpoints: Path | None = None
    carried: Encoder | None = None
    losses: dict[str, Tensor] = field(default_factory=dict)
    title: str = "Pretraining"
    lessons: dict[str, Taught] = field(default_factory=dict)
    shares_lessons: bool = False
    prefix: str = ""
    to_score: int = 0
    fitted: dict[str, Fitted] = field(default_factory=dict)
    _kept: dict[str, Any] = field(default_factory=dict, init=False)

    @property
    def settings(self) -> Settings:
        return self.planner.settings

    @property
    def pretrained(self) -> Encoder:
        """It has learnt from no label. Copy it before changing it."""
        return self.carried or self._taught.objective.encoder

    @property
    def health(self) -> Health | None:
        """None for a carried encoder, which would not have been loaded had it collapsed."""
        return None if self.carried else self._taught.health

    @property
    def collapsed(self) -> bool:
        return bool(self.health and self.health["collapsed"])

    def kept[Value](self, name: str, make: Callable[[], Value]) -> Value:
        """What several candidates need is made once."""
        if name not in self._kept:
            self._kept[name] = make()
        return self._kept[name]

    def loss(self, fitted: Fitted) -> float:
        """On the rows that it held out."""
        data, held = self.development.judged, fitted.held_out.isfinite().all(1)
        return float(label_loss(data.task.kind, fitted.held_out[held], data.targets[held]))

    def planned(self, stage: str) -> tuple[int, int]:
        """The steps of "scratch" or "finetune" for each held-out fold, and how many folds."""
        planner, name = self.planner, self.prefix + stage
        # Never more steps than from scratch, or training longer would pass for a gain from pretraining.
        most = stage == "finetune" and getattr(self.settings, f"{self.prefix}scratch_steps")
        wanted = most or self._worthwhile_steps()
        undecided = self.settings.held_out_folds is None or getattr(self.settings, f"{name}_steps") is None
        affordable = planner.seconds_for(name) / self.supervised_step_seconds if undecided else 0
        worthwhile = folds_worth_holding_out(self.development)
        folds = planner.decide(
            "held_out_folds", lambda: max(min(int(affordable / wanted - REFIT_SHARE), worthwhile), 1)
        )
        steps = min(max(int(affordable / (folds + REFIT_SHARE)), FEWEST_STEPS), wanted)
        return planner.decide(f"{name}_steps", lambda: steps), folds

    def _worthwhile_steps(self) -> int:
        """Some hundred windows of a signal repay far more epochs than the recipe's. Fewer are only learnt by heart."""
        views = self.labelled_views
        if self.development.contract.is_image or views < LONG_FROM or self.settings.recipe not in (None, OURS):
            return self.supervised_steps()
        return max(self.supervised_steps(), min(self.plan.replaced(epochs=LONG_EPOCHS).steps(views), LONG_STEPS))

    def supervise(self, start: Predictor, stage: str, title: str, heads: Sequence[nn.Module] = ()) -> Fitted:
        """Train a copy of `start` without each held-out fold, then the last copy further on all labels.

        With the `heads` that were fitted without each fold, it goes on from those, gently.
        """
        data, plan, (steps, folds) = self.development, self.plan, self.planned(stage)
        gentle = min(GENTLE_RATE * max(len(set(data.person)) / GENTLE_PATIENTS, 1), 1)
        rate = plan.rate * (gentle if heads else 1)

        def trained(items: np.typing.NDArray[np.bool_], steps: int, rate: float, name: str) -> Tensor:
            parts = self.supervised(
                predictor.features, predictor.head, data.labelled[items], name, pretrained=stage == "finetune"
            )
            return train(*parts, plan.replaced(rate=rate).schedule(steps), title=name, checkpoint=self.checkpoint(name))

        held_out = torch.full_like(data.judged.targets, torch.nan)
        for fold in range(min(folds, data.folds)):
            held, name = data.fold == fold, f"{title}, fold {fold + 1}"
            predictor = copy.deepcopy(start.with_head(heads[fold])) if heads else self.copy_for(start, fold)
            losses = trained(~held, steps, rate, name)
            held_out[data.judged.fold == fold] = self.held_out(predictor, fold, name)
        # Going on, rather than starting again, is cheaper and keeps the outputs close to those just held out.
        refit = trained(data.fold >= 0, max(round(REFIT_SHARE * steps), 1), REFIT_RATE * rate, f"{title}, all labels")
        self.losses[title] = torch.cat([losses, refit])
        return Fitted(predictor, held_out, hurried=2 * steps < self.supervised_steps())

    @property
    def supervised_step_seconds(self) -> float:
        """Timed anew on each use, since the machine's load changes."""
        predictor = self.untrained()
        return seconds_per_step(
            *self.supervised(predictor.features, predictor.head, self.development.labelled, "trial")
        )

    def checkpoint(self, title: str) -> Path | None:
        return self.checkpoints and self.checkpoints / f"{title.replace('/', ' ')}.safetensors"

    @property
    def _taught(self) -> Taught:
        if self.title not in self.lessons:
            data, planner = self.development, self.planner
            pretrainer = Pretrainer(self.recipe, data.contract, data.pool, self.device, self.root_seed, self.start)
            pretrainer = pretrainer if self.prefix else planner.within_memory(pretrainer)
            times = planner.repeats if self.shares_lessons else 1
            steps = planner.decide(
                f"{self.prefix}pretrain_steps",
                lambda: pretraining_steps(pretrainer, self.settings, lambda: times * self._pretraining_seconds()),
            )
            with planner.once() if self.shares_lessons else nullcontext():
                self.lessons[self.title] = pretrainer.run(steps, self.checkpoint(self.title))
            self.losses[self.title] = self.lessons[self.title].losses
        return self.lessons[self.title]

    def _pretraining_seconds(self) -> float:
        """Its own share, and what fine-tuning will not need."""
        data, settings, stage = self.development, self.settings, self.prefix + "pretrain"
        if data.contract.is_image:
            return self.planner.seconds_for(stage, **{"finetune": 0} if settings.fine_tune is False else {})
        steps = (getattr(settings, f"{self.prefix}scratch_steps") or 0) * ((settings.held_out_folds or 1) + REFIT_SHARE)
        needs = {f"{self.prefix}finetune": 1.2 * steps * self.supervised_step_seconds}
        return self.planner.seconds_for(stage, **needs) - data.labelled_windows * self.seconds_per_window(
            self.untrained()
        )
