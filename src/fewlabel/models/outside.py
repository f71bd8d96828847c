"""A finished model on another cohort: its score there, the drop from home, and the shift."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from torch import nn

from fewlabel.data.contract import Contract
from fewlabel.data.label_map import LabelMap
from fewlabel.data.part import Part
from fewlabel.measure import scores
from fewlabel.measure.bootstrap import Bootstrap
from fewlabel.measure.calibration import calibration
from fewlabel.measure.differences import differences
from fewlabel.measure.metrics import Array
from fewlabel.measure.overlap import Map, overlap
from fewlabel.measure.portrait import Portrait, sampled
from fewlabel.measure.scores import Answers, Figures, outcome
from fewlabel.measure.shift import shift_test
from fewlabel.models.home import Home
from fewlabel.models.model import Answer, Model
from fewlabel.models.outputs import item_means


def portrait_of(part: Part, features: nn.Module, contract: Contract, device: torch.device) -> Portrait:
    windows = part.windows(contract)
    rows = sampled(part, windows)
    return Portrait.of(part, windows, rows, item_means(features, windows.apart(), rows, device, "Embedding"))


def shift_between(
    first: Portrait, second: Portrait, contract: Contract, classes: tuple[str, ...] = (), seed: int = 0
) -> tuple[Figures, Map | None]:
    """The `seed` is only the maps'."""
    indices, drawn = overlap(first, second, seed)
    figures = shift_test(first, second) | indices | {"differences": differences(first, second, contract, classes)}
    return figures | {"map": drawn and drawn.anonymous()}, drawn


@dataclass(frozen=True)
class Scored:
    """A model's `answers` on the groups of a label map, at its own thresholds. `people` has each item's patient."""

    model: Model
    names: tuple[str, ...]
    answers: Answers
    people: np.typing.NDArray[np.generic]

    @classmethod
    def of(cls, model: Model, matched: LabelMap, truth: Array, values: Array, people: np.ndarray) -> Self:
        answers, rows = (
            Answers(truth, matched.grouped(values), matched.grouped(model.chosen(values))),
            matched.answerable(truth),
        )
        return cls(model, matched.names, answers[rows], people[rows])

    @classmethod
    def of_masks(cls, model: Model, counts: Array, people: np.ndarray) -> Self:
        """From each item's flattened counts of pixels."""
        task = model.task
        answers = scores.pixel_answers(task, counts.reshape(len(counts), 3, -1))
        return cls(model, task.classes[task.has_background :], answers, people)

    @property
    def metric(self) -> str:
        return scores.headline_metric(self.model.task)

    def on(self, groups: np.typing.NDArray[np.bool_]) -> "Scored":
        """As if only these groups had been annotated."""
        if not self.names:
            return self
        rows = self.answers.truth[:, groups].any(1) | (self.model.task.kind != "class")
        names = tuple(np.array(self.names)[groups].tolist())
        return Scored(self.model, names, self.answers[np.ix_(rows, groups)], self.people[rows])

    def figures(self) -> Figures:
        task, answers, bootstrap = self.model.task, self.answers, Bootstrap(self.people)
        figures: Figures = {"test": scores.all_scores(task, answers, bootstrap), "patients": bootstrap.patients}
        if task.kind == "number":
            return figures | {"agreement": scores.agreement(answers, self.people), "bias": _bias(answers, bootstrap)}
        if task.kind == "mask":
            return figures | {"mask_classes": scores.by_mask_class(self.names, answers, bootstrap)}
        classes = scores.by_class(self.names, answers, bootstrap)
        for row, stated, observed in zip(classes, answers.values.mean(0), answers.truth.mean(0), strict=True):
            row |= {"mean_probability": float(stated), "share": float(observed)}
        return figures | {"classes": classes, "calibration": calibration(task.kind, answers, self.people)}


def scored_on(
    model: Model, part: Part, matched: LabelMap, device: torch.device, masks: Path | None = None
) -> tuple[Scored, Answer]:
    people = part.table["person"].to_numpy()
    if model.task.kind == "mask":
        found = model.segmenter(device).over(part, masks)
        return Scored.of_masks(model, found.counts[:, 0], people), Answer(found.shares, part.table[:0], found.masks)
    answer = model.answer(part, device)
    return Scored.of(model, matched, matched.truth(part.table["label"].tolist()), answer.values, people), answer


def drop_from(home: Home, outside: Scored, matched: LabelMap) -> Figures | None:
    """The scores at `home` and `outside` on the classes that both have, and their `difference`, positive if worse."""
    if not len(home.test):
        return None
    model = outside.model
    people = home.test["person"].to_numpy()
    if model.task.kind == "mask":
        at_home = Scored.of_masks(model, home.values, people)
    else:
        truth = matched.grouped(model.task.truth(home.test["label"].tolist()))
        at_home = Scored.of(model, matched, truth, home.values, people)
    shared = np.asarray(at_home.answers.truth.any(0) & outside.answers.truth.any(0) | (model.task.kind == "number"))
    if not shared.any():
        return None
    sides = at_home.on(shared), outside.on(shared)
    own, other = (it.figures() for it in sides)
    # Other people on each side, so other draws.
    bootstraps = [Bootstrap(it.people, seed) for seed, it in enumerate(sides)]
    smaller, difference = min(bootstraps, key=lambda it: it.patients), {}
    for metric in own["test"]:
        before, after = (scores.metric_draws(metric, it.answers, by) for it, by in zip(sides, bootstraps, strict=True))
        difference[metric] = smaller.estimate(after - before if metric == "mae" else before - after)
    return {
        "classes": list(sides[0].names),
        "home": own,
        "outside": other["test"],
        "difference": difference,
        "outcome": {"better": "lower", "worse": "higher"}.get(
            found := outcome(difference[outside.metric], 0, smaller.patients), found
        ),
    }


def _bias(answers: Answers, bootstrap: Bootstrap) -> object:
    errors = (answers.values - answers.truth)[:, 0]
    return bootstrap.estimate(bootstrap.draws(lambda weights: weights @ errors / weights.sum(1)))
