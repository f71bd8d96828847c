"""What a study asks for: grids of settings, each of whose points is one experiment."""

import math
from collections.abc import Iterator
from itertools import product
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, NonNegativeFloat, NonNegativeInt, PositiveInt, model_validator

from fewlabel.core.books import Tables, merged, read_book
from fewlabel.core.errors import UserError
from fewlabel.core.settings import Microns, Names, Positive, Strict
from fewlabel.measure.tidy import UNADAPTED, AxisName
from fewlabel.models.recipes import Book


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


type Axis[Value] = Annotated[tuple[Value, ...], BeforeValidator(_listed), Field(min_length=1)]
Fraction = Annotated[float, Field(gt=0, le=1)]
Scales = Annotated[tuple[Microns, ...], BeforeValidator(_listed)]
Protocol = Literal["scratch", "random", "probe", "finetune", "class-aware", "adapt", "overlap"]

CONTROLS = {"probe": "random", "finetune": "scratch", "class-aware": "scratch"}  # for each protocol that pretrains
POOLED = ("all", "all-slides")
PRETRAINS = {*CONTROLS, "overlap"}


class Cell(NamedTuple):
    """One point of a grid. An empty encoder, start or views means the recipe's own."""

    method: str
    encoder: str
    views: str
    strength: float | None
    pretrain_on: str
    pretrain_fraction: float | None
    seed: int
    protocol: Protocol
    label_fraction: float
    option: str = ""  # a swept one, as NAME = VALUE
    start: str = ""
    pretrain_mpp: str = ""  # the scales of slides' tiles, joined by +

    @property
    def is_reference(self) -> bool:
        """Whether it is only there to compare with, and so has no options to sweep."""
        return self.method in (UNADAPTED, "target-only") or self.protocol in CONTROLS.values()


class Grid(Strict):
    """`pretrain_on` has sets' names, or `same`, `each`, `all` (pooled) or `all-slides`.

    `changes` are laid over each recipe. `sweep` gives the values to try for some options, one at a time.
    `pairs` are the sources and targets to adapt on.
    """

    title: str = ""
    data: Names = ()
    method: Axis[str] = ("simclr",)
    encoder: Axis[str] = ("",)
    start: Axis[Literal["", "random", "imagenet"]] = ("",)
    views: Axis[str] = ("",)
    strength: Axis[NonNegativeFloat] = (1.0,)
    pretrain_on: Axis[str] = ("same",)
    pretrain_fraction: Axis[Fraction] = (1.0,)
    pretrain_mpp: Axis[Scales] = ((),)
    seed: Axis[NonNegativeInt] = (0,)
    protocol: Axis[Protocol] = ("scratch", "random", "probe", "finetune")
    label_fraction: Axis[Fraction] = (1.0,)
    sweep: dict[str, Axis[bool | int | float]] = {}
    pairs: tuple[tuple[str, str], ...] = ()
    test_on: Literal["home", "sets", "domains"] = "home"
    validation: bool = True
    curves: bool = False
    changes: Tables = {}
    columns: Axis[AxisName] = ("data", "pretrain_on", "test_on", "label_fraction")
    skip: bool = False

    @model_validator(mode="after")
    def _has_comparable_protocols(self) -> Self:
        if {"adapt", "overlap"} & set(self.protocol) and len(self.protocol) > 1:
            raise ValueError("the protocols adapt and overlap each need a grid of their own")
        return self

    @property
    def adapts(self) -> bool:
        return "adapt" in self.protocol

    @property
    def option(self) -> dict[str, Tables]:
        """Each point of the sweep by its name, as options."""
        points: dict[str, Tables] = {
            f"{name} = {value:g}": {name: value} for name, values in self.sweep.items() for value in values
        }
        return points or {"": {}}

    @property
    def size(self) -> int:
        return math.prod(len(getattr(self, axis)) for axis in Cell._fields)

    def cells(self, home: str, sets: list[str]) -> Iterator[Cell]:
        """For the set `home` among `sets`. What pretraining alone varies is blank where there is none."""
        spelt = {"same": [home], "each": sets}
        sources = [name for source in self.pretrain_on for name in spelt.get(source, [source])]
        scales = ["+".join(f"{mpp:g}" for mpp in it) for it in self.pretrain_mpp]
        axes = {it: getattr(self, it) for it in Cell._fields} | {"pretrain_on": sources, "pretrain_mpp": scales}
        cells: Iterator[Cell] = map(Cell._make, product(*axes.values()))
        blank: dict[str, Any] = {"views": "", "strength": None, "pretrain_on": "", "pretrain_fraction": None}
        blank["pretrain_mpp"] = ""
        cells = (cell if cell.protocol in PRETRAINS else cell._replace(**blank) for cell in cells)
        yield from dict.fromkeys(cell._replace(option="") if cell.is_reference else cell for cell in cells)


class StudyBook(Book):
    """`data` has each set's `path`, `labels` and options. The `scale` values shrink a study to fit a machine."""

    title: str = ""
    data: dict[str, Tables] = {}
    grids: Annotated[dict[str, Grid], Field(min_length=1)]
    metric: Literal["macro_f1", "tuned_macro_f1", "macro_auroc", "accuracy"] = "macro_f1"
    test_one_in: Annotated[int, Field(ge=2, le=100)] = 5  # of the labelled patients, where a sheet has no split
    validate_one_in: Annotated[int, Field(ge=2, le=100)] = 5  # of the others
    pretraining_scale: Positive = 1.0
    supervised_scale: Positive = 1.0
    most_batch_size: Annotated[int, Field(ge=2)] | None = None
    most_items: PositiveInt | None = None
    most_view_size: Annotated[int, Field(ge=16)] | None = None
    most_seeds: PositiveInt | None = None
    most_pairs: PositiveInt | None = None

    @classmethod
    def read(cls, name: str, *, quick: bool) -> StudyBook:
        """If `quick`, with its table of that name laid over it."""
        tables = read_book(name)
        smaller = tables.pop("quick", {"pretraining_scale": 0.1, "supervised_scale": 0.2, "most_seeds": 1})
        if not isinstance(smaller, dict):
            raise UserError(f"{name}: quick must be a table of the settings that --quick changes.")
        return cls.checked(merged(tables, smaller) if quick else tables, name)

    def active_grids(self) -> dict[str, Grid]:
        return {name: it.replaced(seed=it.seed[: self.most_seeds]) for name, it in self.grids.items() if not it.skip}
