"""From development data to a model: fit every candidate, blend them, set the thresholds."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewlabel.core.errors import UserError
from fewlabel.core.progress import say
from fewlabel.data.intake import Intake
from fewlabel.measure.metrics import Array
from fewlabel.measure.scores import Answers, headline_metric, pixel_answers, point_score
from fewlabel.models import student
from fewlabel.models.blend import blend_weights, mixed
from fewlabel.models.budgeted import Budgeted
from fewlabel.models.candidates import Candidate, finetune
from fewlabel.models.decision import blended, choose_thresholds, decide, values_of
from fewlabel.models.gauge import GAUGED_TILES, Gauge
from fewlabel.models.linear import base_outputs, learnable
from fewlabel.models.model import Manifest, Member, Model
from fewlabel.models.planner import ENOUGH_HELD_OUT_PATIENTS
from fewlabel.models.workbench import Fitted
from fewlabel.objectives.supervised import label_loss
from fewlabel.train.device import keep_resident_if_it_fits

# Blends, beside each candidate alone. The last two are of heads on fixed features, which can be fitted to fewer labels.
MODEL, BASELINE, HEADS, BASELINE_HEADS = "model", "baseline", "heads", "baseline_heads"
TRIAL_MARGIN = 1.05  # times the least loss
STUDENT, STUDENT_SHARE = "self_trained", 0.5
SLOW_TO_SCORE = 500  # windows
INTERIM_SECONDS = 45  # with less time left, the final model is not worth anticipating


@dataclass(frozen=True)
class Blend:
    """Some candidates' `weights`, and how they did on the `held` rows of `development.judged`."""

    weights: dict[str, float]
    offset: Tensor
    thresholds: Array
    score: float | None
    loss: float
    chosen: Array
    held: np.typing.NDArray[np.bool_]

    def raw(self, outputs: Mapping[str, Tensor]) -> Tensor:
        return blended((outputs[name] for name in self.weights), self.weights.values(), self.offset)


@dataclass
class Developed:
    """The `candidates` that have been fitted on a bench, and their `blends`: each one alone, and those named above."""

    bench: Budgeted
    candidates: dict[str, Candidate] = field(default_factory=dict)
    blends: dict[str, Blend] = field(default_factory=dict)

    @property
    def fitted(self) -> dict[str, Fitted]:
        return self.bench.fitted

    @property
    def members(self) -> tuple[Member, ...]:
        return tuple(
            Member(
                candidate=name,
                weight=weight,
                architecture=self.fitted[name].predictor.architecture,
                trained=self.candidates[name].trained,
            )
            for name, weight in self.blends[MODEL].weights.items()
        )

    @property
    def model(self) -> Model:
        blend, data = self.blends[MODEL], self.bench.development
        settled: dict[str, Any] = {"thresholds": tuple(blend.thresholds), "offset": tuple(blend.offset.tolist())}
        manifest = Manifest(**dict(self._intake), task=data.task, members=self.members, **settled)
        return Model(manifest, [self.fitted[name].predictor for name in blend.weights], self._gauge)

    def baselines(self) -> list[str]:
        """All that uses no unlabelled data: the blend of it, then each candidate from the best on development down."""
        names = [name for name, it in self.candidates.items() if not it.pretrained]
        return [BASELINE, *sorted(names, key=lambda name: self.blends[name].loss)]

    def blend(self) -> None:
        """Set all the blends, from the candidates so far."""
        common = self._held_by(self.fitted, torch.all)
        common = common & self._learnable if (common & self._learnable).any() else common
        if not common.any():
            raise UserError(
                "The patients that the candidates were tried on have no annotated pixel. Annotate more images."
            )
        self.blends = {name: self._judged({name: 1.0}, common) for name in self.fitted}
        tried, losses = self.candidates, {name: it.loss for name, it in self.blends.items()}
        # Few patients leave the weights near equal, so a hurried network must earn its place first.
        few = len(set(self.bench.development.judged.person[common.numpy()])) < ENOUGH_HELD_OUT_PATIENTS
        heads = any(it.blended and not it.trained for it in tried.values())
        on_trial = {name: it.on_trial or (few and heads and self.fitted[name].hurried) for name, it in tried.items()}
        bar = TRIAL_MARGIN * min(loss for name, loss in losses.items() if not on_trial[name])
        names = [name for name, it in tried.items() if it.blended and not (on_trial[name] and losses[name] > bar)]
        plain, fixed = [it for it in names if not tried[it].pretrained], [it for it in names if self.fitted[it].fewer]
        groups = {MODEL: names, BASELINE: plain, HEADS: fixed, BASELINE_HEADS: [it for it in fixed if it in plain]}
        self.blends |= {key: self._blended(group) for key, group in groups.items() if group}

    def self_train(self) -> None:
        """The student has seen every label through its teacher, so its share is fixed and it has no held-out score."""
        start = self.fitted.get("finetune")
        if not (start and (predictor := student.self_trained(self.bench, self.model, start.predictor))):
            return
        teacher = self.blends[MODEL]
        self.candidates[STUDENT] = Candidate(student.TITLE, finetune, pretrained=True, trained=True)
        self.fitted[STUDENT] = Fitted(predictor, torch.full_like(start.held_out, torch.nan))
        self.blends[STUDENT] = replace(teacher, weights={STUDENT: 1.0}, offset=0 * teacher.offset, score=None)
        weights = {name: (1 - STUDENT_SHARE) * it for name, it in teacher.weights.items()} | {STUDENT: STUDENT_SHARE}
        self.blends[MODEL] = replace(teacher, weights=weights, offset=(1 - STUDENT_SHARE) * teacher.offset)

    def _held_by(self, names: Iterable[str], how: Callable[[Tensor, int], Tensor]) -> Tensor:
        return how(torch.stack([self.fitted[name].held_out for name in names]).isfinite().all(-1), 0)

    def _blended(self, names: Sequence[str]) -> Blend:
        """On the rows that all of them held out, if those are enough, and else on all that any did."""
        data, held = self.bench.development.judged, self._held_by(names, torch.all)
        if len(set(data.person[held.numpy()])) < ENOUGH_HELD_OUT_PATIENTS:
            held = self._held_by(names, torch.any)
        rows = held & self._learnable
        outputs = torch.stack([self.fitted[name].held_out[rows] for name in names])
        weights = blend_weights(
            outputs, self._base, data.targets[rows], data.task.kind, len(set(data.person[rows.numpy()]))
        )
        kept = {name: weight for name, weight in zip(names, weights.tolist(), strict=True) if weight}
        return self._judged(kept, held & self._held_by(kept, torch.any))

    def _judged(self, weights: dict[str, float], held: Tensor) -> Blend:
        whole, data = self.bench.development, self.bench.development.judged
        outputs, task = torch.stack([self.fitted[name].held_out[held] for name in weights]), data.task
        raw = mixed(outputs, self._base, torch.tensor(list(weights.values())))
        values, truth = values_of(task, raw), data.truth[held.numpy()]
        thresholds = choose_thresholds(task, values, truth, data.prevalence, sum(weights.values()))
        answers = Answers(truth, values, chosen := decide(task, values, thresholds))
        if whole.task.kind == "mask":
            answers = pixel_answers(whole.task, np.stack([truth, truth * chosen, chosen], 1))
        score, loss = point_score(headline_metric(whole.task), answers), label_loss(task.kind, raw, data.targets[held])
        offset = (1 - sum(weights.values())) * self._base
        return Blend(weights, offset, thresholds, score, float(loss), chosen, held.numpy())

    @cached_property
    def _learnable(self) -> Tensor:
        data = self.bench.development.judged
        return learnable(data.task.kind, data.targets, torch.tensor(data.fold))

    @cached_property
    def _base(self) -> Tensor:
        data = self.bench.development.judged
        return base_outputs(data.task.kind, data.targets)

    @cached_property
    def _intake(self) -> Intake:
        data = self.bench.development
        return Intake.of(data.part, data.contract, self.bench.settings.data.statements())

    @cached_property
    def _gauge(self) -> Gauge:
        """Of labelled spans, a timeline meets those and the time between them."""
        data, intake = self.bench.development, self._intake
        part = data.part if intake.covers == "beat" else intake.asked(data.part.wholes().thinned(GAUGED_TILES))
        return Gauge.of(part, data.contract, self.bench.device)


def develop(
    bench: Budgeted, tried: Iterable[tuple[str, Candidate]], interim: Callable[[Model], None] | None = None
) -> Developed:
    """`interim` is given the model so far, whenever a long stage may follow."""
    keep_resident_if_it_fits(bench.development.pool, bench.device)
    bench.keep_labelled_resident()
    developed, started = Developed(bench), time.monotonic()
    for name, candidate in tried:
        developed.candidates[name], bench.fitted[name] = candidate, candidate.fit(bench, candidate.title)
        say(f"  {candidate.title}: {time.monotonic() - started:.0f} s")
        if bench.to_score >= SLOW_TO_SCORE and not bench.development.contract.is_image:  # images reserve theirs first
            bench.planner.reserve(bench.to_score * bench.seconds_per_window(bench.fitted[name].predictor))
        worth_keeping = candidate.trained or not candidate.blended
        settled = any(it.blended and not it.on_trial for it in developed.candidates.values())
        if interim and worth_keeping and settled and bench.planner.seconds_left > INTERIM_SECONDS:
            developed.blend()
            interim(developed.model)
        started = time.monotonic()
    developed.blend()
    developed.self_train()
    if STUDENT in developed.candidates:
        say(f"  {student.TITLE}: {time.monotonic() - started:.0f} s")
    return developed
