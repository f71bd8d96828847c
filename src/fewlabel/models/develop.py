"""From development data to a model: fit every candidate, blend them, set the thresholds."""

import time
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fewlabel.core.progress import say
from fewlabel.data.intake import Intake
from fewlabel.measure.metrics import Array
from fewlabel.measure.scores import Answers, headline_metric, point_score
from fewlabel.models.blend import blend_weights
from fewlabel.models.budgeted import Budgeted
from fewlabel.models.candidates import CANDIDATES
from fewlabel.models.decision import choose_thresholds, decide, values_of
from fewlabel.models.gauge import Gauge
from fewlabel.models.linear import base_outputs
from fewlabel.models.model import Manifest, Member, Model
from fewlabel.models.predictor import Predictor
from fewlabel.objectives.supervised import label_loss
from fewlabel.train.device import keep_resident_if_it_fits


@dataclass(frozen=True)
class Standing:
    """How a candidate, or the blend, did on the held-out development items."""

    thresholds: Array
    score: float | None
    loss: float
    chosen: Array


@dataclass(frozen=True)
class Developed:
    """`standings` and `predictors` are by candidate; `held_out` marks the labelled items that choices were made on."""

    model: Model
    standing: Standing
    predictors: dict[str, Predictor]
    standings: dict[str, Standing]
    held_out: np.typing.NDArray[np.bool_]

    def ranked(self, *, pretrained: bool) -> list[str]:
        """The candidates with pretraining, or those without, from the best on development patients down."""
        sign = 1 if self.model.task.kind == "number" else -1
        group = {name: it for name, it in self.standings.items() if CANDIDATES[name].pretrained == pretrained}
        return sorted(group, key=lambda name: (sign * (group[name].score or 0), group[name].loss))


def develop(bench: Budgeted) -> Developed:
    data, task = bench.development, bench.development.task
    for windows in dict.fromkeys([data.pool, data.windows]):
        keep_resident_if_it_fits(windows, bench.device)
    fitted = {}
    for name, candidate in CANDIDATES.items():
        started = time.monotonic()
        if candidate.pretrained and bench.collapsed:
            say(f"  {candidate.title}: left out, since the encoder collapsed")
            continue
        fitted[name] = candidate.fit(bench, candidate.title)
        say(f"  {candidate.title}: {time.monotonic() - started:.0f} s")

    held = torch.stack([result.held_out for result in fitted.values()]).isfinite().all(0).all(1).numpy()
    outputs = {name: result.held_out[held] for name, result in fitted.items()}
    truth, targets = data.truth[held], data.targets[held]

    def standing(raw: Tensor) -> Standing:
        values = values_of(task, raw)
        thresholds = choose_thresholds(task, values, truth, data.prevalence)
        answers = Answers(truth, values, decide(task, values, thresholds))
        loss = float(label_loss(task.kind, raw, targets))
        return Standing(thresholds, point_score(headline_metric(task), answers), loss, answers.chosen)

    names = [name for name in fitted if CANDIDATES[name].blended]
    base = base_outputs(task.kind, data.targets)
    stacked = torch.stack([outputs[name] for name in names])
    weights = blend_weights(stacked, base, targets, task.kind, len(set(data.person[held])))
    offset = (1 - weights.sum()) * base
    blend = standing(offset + torch.tensordot(weights, stacked, 1))
    members = [
        Member(candidate=name, weight=weight, architecture=fitted[name].predictor.architecture)
        for name, weight in zip(names, weights.tolist(), strict=True)
        if weight
    ]
    intake = Intake.of(data.part, data.contract, bench.settings.data.statements())
    manifest = Manifest(
        **dict(intake),
        task=task,
        thresholds=tuple(blend.thresholds),
        offset=tuple(offset.tolist()),
        members=tuple(members),
    )
    predictors = {name: result.predictor for name, result in fitted.items()}
    # Of labelled spans, a timeline meets those and the time between them.
    gauge = Gauge.of(
        data.part if intake.covers == "beat" else intake.asked(data.part.wholes()), data.contract, bench.device
    )
    model = Model(manifest, [predictors[member.candidate] for member in members], gauge)
    return Developed(model, blend, predictors, {name: standing(raw) for name, raw in outputs.items()}, held)
