"""What the labels ask for: one class, several labels, a number, or a class for each pixel."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from fewlabel.core.errors import UserError, some
from fewlabel.core.numbers import numbers_in, parse_numbers
from fewlabel.core.settings import Positive, Strict, TaskKind
from fewlabel.readers.marks import UNMARKED, Marks
from fewlabel.readers.sheet import NO_FINDING

MOST_CLASSES = 1000
MOST_NUMBERED_CLASSES = 20
SMALLEST_CODE = 100_000  # whole numbers this large are codes, such as SNOMED's, not measurements
NUMBER_STRATA = 5
OBJECT = "object"  # the class of all numbered instances
UNDRAWN, WHITE = "undrawn", "#ffffff"
BACKGROUND, FOREGROUND = ("0", "background", UNDRAWN, WHITE), ("1", "255", OBJECT)


class Task(Strict):
    """A network's raw output for a number is in units of `scale`, from `centre`. A mask's background comes first."""

    kind: TaskKind
    classes: tuple[str, ...] = ()
    centre: float = 0.0
    scale: Positive = 1.0

    @property
    def outputs(self) -> int:
        return len(self.classes) or 1

    @property
    def has_background(self) -> bool:
        return self.kind == "mask" and class_key(self.classes[0]) in BACKGROUND

    @property
    def of_pixels(self) -> Task:
        """What a mask asks of each pixel. Any other task stays as it is."""
        return self.replaced(kind="class") if self.kind == "mask" else self

    def codes(self, marks: Marks) -> NDArray[np.uint8]:
        """(256,): for each of the indexes in `marks`, its place among the classes, or `UNMARKED`."""
        codes = np.full(256, UNMARKED, np.uint8)
        codes[: len(marks.classes)] = [self._code(name) for name in marks.classes]
        codes[UNMARKED] = 0 if marks.drawn and self.has_background else UNMARKED
        return codes

    def _code(self, name: str) -> int:
        keys, key = list(map(class_key, self.classes)), class_key(name)
        if key in BACKGROUND and self.has_background:
            return 0
        # Masks of one object are saved with 1 or with 255.
        if (key in FOREGROUND and keys[1:] in (["1"], ["255"])) or (keys[1:] == [OBJECT] and re.match(r"\d+$|#", key)):
            return 1
        return keys.index(key) if key in keys else UNMARKED

    def describe(self) -> str:
        if self.kind == "mask":
            return f"a mask of {len(self.classes)} classes ({some(self.classes, 10)})"
        if self.kind == "number":
            return "a number"
        return f"{'one' if self.kind == 'class' else 'any'} of {len(self.classes)} labels ({some(self.classes, 10)})"

    def truth(self, labels: Sequence[str]) -> NDArray[np.float64]:
        """(items, outputs): the number, or 1 under each of an item's classes. Other classes leave no mark."""
        if self.kind == "number":
            return _numbers(labels)[:, None]
        return indicators([_names(label, self.kind) for label in labels], self.classes)

    def unknown_classes(self, labels: Sequence[str]) -> tuple[str, ...]:
        """The classes in `labels` that are not the task's."""
        if self.kind == "number":
            return ()
        if self.kind == "mask":
            return tuple(
                it for it in _classes(labels, self.kind) if it not in ("255", UNDRAWN) and self._code(it) == UNMARKED
            )
        known = set(map(class_key, self.classes))
        return tuple(name for name in _classes(labels, self.kind) if class_key(name) not in known)


def infer_task(labels: Sequence[str], kind: TaskKind | None = None) -> Task:
    """The task that these labels, none of them empty, set."""
    stated, kind = kind, kind or task_kind(labels)
    if kind == "number":
        numbers = _numbers(labels)
        if not numbers.std():
            raise UserError(f"Every development label is {labels[0]}. Label some items that differ.")
        return Task(kind=kind, centre=float(numbers.mean()), scale=float(numbers.std()))
    if kind == "mask":
        return Task(kind=kind, classes=_mask_classes(labels))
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


def _mask_classes(labels: Sequence[str]) -> tuple[str, ...]:
    """From the classes in each mask. Where only one class is drawn, all else is background."""
    names = list(_classes(labels, "mask"))
    objects = [name for name in names if class_key(name) not in BACKGROUND]
    # Beside classes that count from 1, 255 marks what was not annotated.
    if "255" in objects and "1" in objects:
        if len(objects) == 2 and any({"1", "255"} <= set(label.split(";")) for label in labels):
            raise UserError(
                "Some masks have both 1 and 255, so 255 may be a second class or what was not annotated. Save a second "
                "class as 2, or set the other pixels to 0."
            )
        objects.remove("255")
    if not objects:
        raise UserError("Every development mask is empty. Give some masks that mark something.")
    if len(objects) >= UNMARKED - 1:
        raise UserError(f"The masks have {len(objects):,} classes, and the limit is {UNMARKED - 2}.")
    background = [name for name in names if class_key(name) in BACKGROUND] or [UNDRAWN] * (len(objects) == 1)
    return (*("background" if it == UNDRAWN else it for it in background[:1]), *objects)


def indicators(items: Sequence[Iterable[str]], classes: Sequence[str]) -> NDArray[np.float64]:
    """(items, classes): 1 under each class that an item names."""
    column = {class_key(name): index for index, name in enumerate(classes)}
    marks = np.zeros((len(items), len(classes)))
    for row, names in enumerate(items):
        marks[row, [column[key] for key in map(class_key, names) if key in column]] = 1
    return marks


def strata(labels: Sequence[str], kind: TaskKind | None) -> NDArray[np.intp]:
    """A group for each label, to keep in proportion when sampling: its rarest class first, or its band of values."""
    if (kind or task_kind(labels)) == "number":
        return np.argsort(np.argsort(parse_numbers(labels), kind="stable")) * NUMBER_STRATA // len(labels)
    counts, keys = Counter[str](), {}
    for label, count in Counter(labels).items():
        keys[label] = [class_key(name) for name in _names(label, "multilabel")] or [NO_FINDING]
        counts.update({key: count * times for key, times in Counter(keys[label]).items()})
    rank = {key: index for index, key in enumerate(sorted(counts, key=lambda key: (counts[key], key)))}
    rarest = {label: min(map(rank.__getitem__, own)) for label, own in keys.items()}
    return np.array([rarest[label] for label in labels])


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


def task_kind(labels: Sequence[str]) -> TaskKind:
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
