"""One model's answers for some patients, and the figures that every command gives of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewlabel.data.task import Task
from fewlabel.measure import metrics, scores
from fewlabel.measure.bootstrap import Bootstrap, Estimate
from fewlabel.measure.calibration import calibration
from fewlabel.measure.metrics import Array
from fewlabel.measure.scores import Answers, Figures


@dataclass(frozen=True)
class Scored:
    """`names` are those of the columns of `answers`. `people` has each item's patient, and `seed` draws them."""

    task: Task
    names: tuple[str, ...]
    answers: Answers
    people: NDArray[Any]
    seed: int = 0

    @cached_property
    def bootstrap(self) -> Bootstrap:
        return Bootstrap(self.people, self.seed)

    @property
    def metric(self) -> str:
        return scores.headline_metric(self.task)

    def on(self, classes: NDArray[np.bool_]) -> Scored:
        """As if only these had been annotated."""
        if not self.names:
            return self
        rows = self.answers.truth[:, classes].any(1) | (self.task.kind != "class")
        names = tuple(np.array(self.names)[classes].tolist())
        return Scored(self.task, names, self.answers[np.ix_(rows, classes)], self.people[rows], self.seed)

    def overall(self) -> dict[str, Estimate]:
        return scores.all_scores(self.task, self.answers, self.bootstrap)

    def figures(self) -> Figures:
        kind, answers, bootstrap = self.task.kind, self.answers, self.bootstrap
        figures: Figures = {"test": self.overall(), "patients": bootstrap.patients}
        if kind == "number":
            bias = bootstrap.estimate(metrics.mean(bootstrap, (answers.values - answers.truth)[:, 0]))
            return figures | {"agreement": scores.agreement(answers, self.people), "bias": bias}
        if kind == "mask":
            return figures | {"mask_classes": scores.by_mask_class(self.names, answers, bootstrap)}
        classes = scores.by_class(self.names, answers, bootstrap)
        return figures | {"classes": classes, "calibration": calibration(kind, answers, bootstrap)}

    def by_item(self) -> tuple[str, Array, NDArray[np.bool_]]:
        """A metric's name, each item's own score in it, and which items are hits: all right, or in the better half."""
        answers = self.answers
        if self.task.kind == "number":
            error = np.abs(answers.truth - answers.values)[:, 0]
            return "mae", error, error <= np.median(error)
        if self.task.kind == "mask":
            marked = (answers.truth + answers.chosen).sum(1)
            dice = np.nan_to_num(metrics.ratio(2 * answers.values.sum(1), marked), nan=1)  # rightly left empty
            return "dice", dice, dice >= np.median(dice)
        right = (answers.truth == answers.chosen).all(1)
        return "accuracy", right.astype(float), right
