"""Which of another cohort's classes are a model's, and so what can be scored there."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.csgraph import connected_components

from fewlabel.core.errors import UserError, some
from fewlabel.data.spans import are_stages
from fewlabel.data.task import BACKGROUND, Task, class_key, indicators
from fewlabel.readers.labels.stages import stage_of
from fewlabel.readers.sheet import NO_FINDING

Pairs = Mapping[str, str | Sequence[str]]
Matrix = NDArray[np.float64]


@dataclass(frozen=True)
class LabelMap:
    """The model's classes and the sheet's `theirs`, gathered in shared groups.

    `ours_in` (model's classes, groups) and `theirs_in` (sheet's classes, groups) mark each one's group, if any.
    """

    task: Task
    theirs: tuple[str, ...]
    ours_in: Matrix
    theirs_in: Matrix

    @classmethod
    def of(cls, task: Task, labels: Sequence[str], pairs: Pairs, *, used: Sequence[str] = ()) -> Self:
        """Equal names match, but for those in `pairs`: a model's class, then a sheet's. The first may be the sheet's
        if the model has no such class.

        `labels` are those to be matched. Some pair must name a class of theirs, or of the labels in `used`.
        """
        if task.kind == "number":
            if pairs:
                raise UserError("The model predicts a number, so there are no classes to match. Leave out --label-map.")
            return cls(task, (), np.ones((1, 1)), np.ones((1, 1)))
        if task.kind == "mask":
            if pairs:
                raise UserError("--label-map does not apply to masks. Give their classes the model's values or names.")
            unknown = task.unknown_classes(labels)
            if unknown and set(_sheet_classes(task, labels)) <= {*unknown, *BACKGROUND}:
                return cls(task, unknown, np.zeros((task.outputs, 0)), np.zeros((len(unknown), 0)))
            theirs = (*task.classes, *unknown)
            return cls(task, theirs, np.eye(task.outputs), np.eye(len(theirs), task.outputs))
        theirs = _sheet_classes(task, labels)
        ours_at, theirs_at = ({class_key(name): at for at, name in enumerate(it)} for it in (task.classes, theirs))
        linked = np.zeros((len(ours_at), len(theirs_at)), dtype=bool)
        stated = [
            (str(first), str(second))
            for first, others in pairs.items()
            for second in (others if isinstance(others, list | tuple | set) else [others])
        ]
        # Which way round a pair is read must not depend on the labels, since some of those may only score.
        keys = [(a, b) if a in ours_at else (b, a) for a, b in (map(class_key, pair) for pair in stated)]
        known = _sheet_classes(task, [*labels, *used])
        met = any(own in map(class_key, known) for _, own in keys)
        for pair, (ours, own) in zip(stated, keys, strict=True):
            if ours not in ours_at or not met:
                raise UserError(
                    f"--label-map {'='.join(pair)} must pair one of the model's classes ({some(task.classes, 20)}) "
                    f"with one of the sheet's ({some(known, 20)})."
                )
            if own in theirs_at:
                linked[ours_at[ours], theirs_at[own]] = True
        unpaired = {key: at for key, at in ours_at.items() if key not in dict(keys)}
        stages = {stage_of(task.classes[at]): at for at in unpaired.values()} if are_stages(task.classes) else {}
        for at in np.flatnonzero(~linked.any(0)):
            same = unpaired.get(class_key(theirs[at]), stages.get(stage_of(theirs[at]) or ""))
            if same is not None:
                linked[same, at] = True
        group = connected_components(linked @ linked.T, directed=False)[1]
        ours_in = group[:, None] == np.unique(group[linked.any(1)])
        return cls(task, theirs, ours_in.astype(float), (linked.T @ ours_in).astype(float))

    @property
    def names(self) -> tuple[str, ...]:
        """Of the groups, by the model's classes."""
        return tuple(" or ".join(_marked(self.task.classes, it)) for it in self.ours_in.T) if self.task.classes else ()

    def facts(self) -> dict[str, Any]:
        if not self.task.classes:
            return {"matched": {}, "only_model": [], "only_sheet": []}
        return {
            "matched": {name: _marked(self.theirs, it) for name, it in zip(self.names, self.theirs_in.T, strict=True)},
            "only_model": _marked(self.task.classes, ~self.ours_in.any(1)),
            "only_sheet": _marked(self.theirs, ~self.theirs_in.any(1)),
        }

    def describe(self) -> list[str]:
        facts = self.facts()
        lines = {
            "Classes": "; ".join(f"{name} = {', '.join(theirs)}" for name, theirs in facts["matched"].items()),
            "Not matched": "; ".join(
                f"the {side}'s {some(names, 20)}" for side in ("model", "sheet") if (names := facts[f"only_{side}"])
            ),
        }
        return [f"{title:<12} {text}" for title, text in lines.items() if text]

    def require_some(self, whose: str) -> None:
        if not self.ours_in.any():
            fix = (
                "Give them its values or names"
                if self.task.kind == "mask"
                else "Pair them with --label-map, as in MODEL=SHEET"
            )
            raise UserError(
                f"{whose} ({some(self.theirs, 10) or NO_FINDING}) match none of the model's classes "
                f"({some(self.task.classes, 10)}). {fix}."
            )

    def truth(self, labels: Sequence[str]) -> Matrix:
        """(items, groups), for labels in the sheet's words. For a number, the number."""
        if self.task.kind == "number":
            return self.task.truth(labels)
        return (indicators([label.split(";") for label in labels], self.theirs) @ self.theirs_in).clip(max=1)

    def restated(self, labels: Sequence[str]) -> list[str]:
        """The labels in the model's words. One of a group's classes stands for it."""
        if self.task.kind == "number":
            return list(labels)
        names = np.array(self.task.classes)[self.ours_in.argmax(0)].tolist()
        truth = self.truth(labels)
        return [";".join(_marked(names, row)) or NO_FINDING for row in truth * self.answerable(truth)[:, None]]

    def answerable(self, truth: Matrix) -> NDArray[np.bool_]:
        """Which items have a right answer among the groups. With one class an item, that takes exactly one."""
        return np.asarray((truth.sum(1) == 1) | (self.task.kind != "class"))

    def grouped(self, values: Matrix) -> Matrix:
        """(items, groups), from the model's probabilities or marks (items, outputs)."""
        if self.task.kind == "multilabel":
            return np.array([values[:, members > 0].max(1) for members in self.ours_in.T]).reshape(-1, len(values)).T
        return values @ self.ours_in

    def completed(self, truth: Matrix, values: Matrix) -> Matrix:
        """(items, outputs) to learn from: what `truth` settles, and the model's `values` for the rest."""
        if self.task.kind == "number":
            return truth
        allowed = truth @ self.ours_in.T
        if self.task.kind == "class":
            return allowed * (values + 1e-9) / (allowed * (values + 1e-9)).sum(1, keepdims=True)
        # Of a group that is present, the likeliest member is taken to be.
        likeliest = values >= self.grouped(values) @ self.ours_in.T
        return np.where(self.ours_in.any(1), allowed * np.where(likeliest, 1, values), values)


def _sheet_classes(task: Task, labels: Sequence[str]) -> tuple[str, ...]:
    names = {
        class_key(name): name.strip() for label in sorted(set(labels)) for name in label.split(";") if name.strip()
    }
    return tuple(sorted(name for key, name in names.items() if key != NO_FINDING or task.kind == "class"))


def _marked(names: Sequence[str], marks: Any) -> list[str]:
    return [name for name, mark in zip(names, marks, strict=True) if mark]
