"""What the labels ask for: one class, several labels, or a number."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from fewlabel.core.errors import UserError, some
from fewlabel.core.numbers import numbers_in, parse_numbers
from fewlabel.core.settings import Positive, Strict, TaskKind
from fewlabel.readers.sheet import NO_FINDING

MOST_CLASSES = 1000
MOST_NUMBERED_CLASSES = 20
SMALLEST_CODE = 100_000  # whole numbers this large are codes, such as SNOMED's, not measurements
NUMBER_STRATA = 5


class Task(Strict):
    """A network's raw output for a number is in units of `scale`, from `centre`."""

    kind: TaskKind
    classes: tuple[str, ...] = ()
    centre: float = 0.0
    scale: Positive = 1.0

    @property
    def outputs(self) -> int:
        return len(self.classes) or 1

    def describe(self) -> str:
        if self.kind == "number":
            return "a number"
        return f"{'one' if self.kind == 'class' else 'any'} of {len(self.classes)} labels ({some(self.classes, 10)})"

    def truth(self, labels: Sequence[str]) -> NDArray[np.float64]:
        """(items, outputs): the number, or 1 under each of an item's classes. Other classes leave no mark."""
        if self.kind == "number":
            return _numbers(labels)[:, None]
        column = {class_key(name): index for index, name in enumerate(self.classes)}
        truth = np.zeros((len(labels), self.outputs))
        for row, label in enumerate(labels):
            truth[row, [column[key] for key in map(class_key, _names(label, self.kind)) if key in column]] = 1
        return truth

    def unknown_classes(self, labels: Sequence[str]) -> tuple[str, ...]:
        """The classes in `labels` that are not the task's."""
        if self.kind == "number":
            return ()
        known = set(map(class_key, self.classes))
        return tuple(name for name in _classes(labels, self.kind) if class_key(name) not in known)


def infer_task(labels: Sequence[str], kind: TaskKind | None = None) -> Task:
    """The task that these labels, none of them empty, set."""
    stated, kind = kind, kind or _kind(labels)
    if kind == "number":
        numbers = _numbers(labels)
        if not numbers.std():
            raise UserError(f"Every development label is {labels[0]}. Label some items that differ.")
        return Task(kind=kind, centre=float(numbers.mean()), scale=float(numbers.std()))
    classes = _classes(labels, kind)
    keys = set(map(class_key, classes))
    if not stated:
        otherwise = f"or, if that is as meant, give --task {kind}."
        for name in classes:
            if len(parts := re.split(r"[,|]", name)) > 1 and keys & set(map(class_key, parts)):
                raise UserError(f"The label {name!r} looks like several labels. Join them with ';' {otherwise}")
        if kind == "class" and len(classes) > max(0.8 * len(labels), 10):
            raise UserError(f"Nearly every label is different ({some(classes, 3)}). Write plain numbers {otherwise}")
    if len(classes) > MOST_CLASSES:
        raise UserError(f"There are {len(classes):,} classes, and the limit is {MOST_CLASSES:,}. Check --label-column.")
    if len({frozenset(map(class_key, _names(label, kind))) for label in labels}) < 2:
        raise UserError(f"Every development label is {labels[0]!r}. Label some items that differ.")
    return Task(kind=kind, classes=classes)


def strata(labels: Sequence[str], kind: TaskKind | None) -> NDArray[np.intp]:
    """A group for each label, to keep in proportion when sampling: its rarest class first, or its band of values."""
    if (kind or _kind(labels)) == "number":
        return np.argsort(np.argsort(parse_numbers(labels), kind="stable")) * NUMBER_STRATA // len(labels)
    keys = [[class_key(name) for name in _names(label, "multilabel")] or [NO_FINDING] for label in labels]
    counts = Counter(key for item in keys for key in item)
    rank = {key: index for index, key in enumerate(sorted(counts, key=lambda key: (counts[key], key)))}
    return np.array([min(rank[key] for key in item) for item in keys])


def class_key(name: str) -> str:
    """Spaces, a full stop and letter case are slips of typing, but case counts in one-letter codes."""
    name = " ".join(name.split()).rstrip(".") or name
    return name.casefold() if len(name) > 1 else name


def _names(label: str, kind: TaskKind) -> list[str]:
    if kind == "class":
        if ";" in label:
            raise UserError(
                f"The label {label!r} names several classes, where one is expected. Give --task multilabel."
            )
        return [label]
    return [name for name in map(str.strip, label.split(";")) if name and class_key(name) != NO_FINDING]


def _classes(labels: Iterable[str], kind: TaskKind) -> tuple[str, ...]:
    """In order, each in its most common spelling."""
    counts = Counter(name for label in labels for name in _names(label, kind))
    spelling = {class_key(name): name for name in sorted(counts, key=lambda name: (counts[name], name.swapcase()))}
    return tuple(sorted(spelling.values(), key=lambda name: (int(name) if name.isdecimal() else np.inf, name)))


def _numbers(labels: Sequence[str]) -> NDArray[np.float64]:
    numbers = numbers_in(labels)
    if np.isnan(numbers).any():
        raise UserError(
            f"The label {labels[int(np.isnan(numbers).argmax())]!r} is not a number. Correct it or leave it empty; "
            "if the labels are classes, give --task class."
        )
    return numbers


def _kind(labels: Sequence[str]) -> TaskKind:
    numbers = parse_numbers(labels)
    numbers = numbers[~np.isnan(numbers)]
    distinct = len(np.unique(numbers))
    if any(";" in label for label in labels):
        return "multilabel"
    if len(numbers) > 0.8 * len(labels) and distinct > 2:
        whole = (numbers % 1 == 0).all()
        repeated = distinct <= min(MOST_NUMBERED_CLASSES, len(numbers) / 2)
        if not (whole and (repeated or numbers.min() >= SMALLEST_CODE)):
            return "number"
    return "multilabel" if any(class_key(label) == NO_FINDING for label in labels) else "class"
