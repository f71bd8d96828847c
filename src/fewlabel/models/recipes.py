"""Recipes: all that says how one method is trained. They are kept in TOML books, ours and one for each paper."""

import inspect
import math
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeInt,
    PositiveInt,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from fewlabel.augment.views import ViewPlan
from fewlabel.core.books import Tables, merged, read_book, shipped
from fewlabel.core.errors import UserError, require_among
from fewlabel.core.settings import Positive, Strict
from fewlabel.data.channels import Kind
from fewlabel.data.contract import LEAST_SAMPLES, Contract
from fewlabel.nets.encoder import BODIES
from fewlabel.objectives import ADAPTATION, PRETRAINING
from fewlabel.train.schedule import Optimiser


class Training(Optimiser):
    epochs: Positive
    batch_size: Annotated[int, Field(ge=2)]
    least_steps: NonNegativeInt = 0

    def steps_per_epoch(self, windows: int) -> int:
        """What is left after an epoch's last whole batch is not counted."""
        return max(windows // self.batch_size, 1)

    def steps(self, windows: int) -> int:
        """For `epochs` over so many windows."""
        return max(math.ceil(self.epochs * self.steps_per_epoch(windows)), self.least_steps)


class Supervision(Training):
    """A pretrained encoder learns at `pace` times the rate. The head has a hidden layer if `hidden` gives its size.

    A study's probe is `solved` as in `fit`, or `trained` with these settings.
    """

    views: ViewPlan = ViewPlan()
    pace: Positive = 1.0
    hidden: NonNegativeInt = 0
    probe: Literal["solved", "trained"] = "solved"
    keep: Literal["last", "best"] = "last"


class Crop(Strict):
    """How much of a window an encoder sees at once: `seconds`, if those and the rate are known, or else a `share`.

    A share is never under `least` samples. Views of images are resized to `pixels`.
    """

    share: Annotated[float, Field(gt=0, le=1)] = 1.0
    least: Annotated[int, Field(ge=LEAST_SAMPLES)] = 64
    seconds: Positive | None = None
    pixels: Annotated[int, Field(ge=16, le=2048)] | None = None

    def samples(self, contract: Contract) -> int:
        if contract.is_image:
            return min(self.pixels or contract.samples, contract.samples)
        if self.seconds and contract.rate:
            return min(max(round(self.seconds * contract.rate), LEAST_SAMPLES), contract.samples)
        return min(max(int(self.share * contract.samples), self.least), contract.samples)


class Recipe(Strict):
    """`options` go to the objective. Unless `standardise`, the encoder takes the channels in their own units.

    An objective that adapts is trained as `supervised` says. With the `labels_of` the target, it is a study's ceiling.
    An image encoder starts from `weights`, and keeps its first `depth` stages. If those have learnt before,
    pretraining leaves the first `frozen_stages` alone. It learns masks as `masks` says, and pools a slide's tiles as
    `attention` does.
    """

    objective: str
    encoder: str
    crop: Crop = Crop()
    standardise: bool = True
    views: ViewPlan = ViewPlan()
    options: dict[str, bool | int | float] = {}
    pretraining: Training
    supervised: Supervision
    weights: Literal["random", "imagenet"] = "random"
    depth: PositiveInt | None = None
    frozen_stages: NonNegativeInt = 0
    masks: Supervision | None = None
    attention: Training = Training(epochs=30, least_steps=200, batch_size=16, rate=3e-3)
    class_aware: dict[str, float] = {}  # TS-TCC's weights in its class-aware stage
    labels_of: Literal["source", "target"] = "source"

    @property
    def known_options(self) -> dict[str, Any]:
        """The objective's options, with their types."""
        name = require_among("objective", self.objective, [*PRETRAINING, *ADAPTATION])
        objective = PRETRAINING.get(name) or ADAPTATION[name]
        parameters = inspect.signature(objective, eval_str=True).parameters.values()
        return {
            it.name: Any if it.annotation is it.empty else it.annotation
            for it in parameters
            if it.kind is it.KEYWORD_ONLY
        }

    @model_validator(mode="after")
    def _names_what_exists(self) -> Self:
        known = self.known_options
        for name, value in (self.options | self.class_aware).items():
            require_among(f"option of {self.objective}", name, known)
            try:
                TypeAdapter(known[name]).validate_python(value, strict=True)
            except ValidationError as error:
                raise ValueError(f"{name}: {error.errors()[0]['msg']}") from None
        return self


class Book(Strict):
    """Each of `methods` is laid over `common`. Wherever a table has `by_kind`, that of the data is laid over it.

    Every registered objective of the sort that it is `open_to` is one of its methods, and needs no table.
    """

    name: str
    open_to: Literal["pretraining", "adaptation"] | None = None
    common: Tables = {}
    methods: Annotated[dict[str, Tables], Field(validate_default=True)] = {}
    views: dict[str, Tables] = {}

    @field_validator("methods")
    @classmethod
    def _with_registered(cls, methods: dict[str, Tables], known: ValidationInfo) -> dict[str, Tables]:
        sorts: dict[object, Iterable[str]] = {"pretraining": PRETRAINING, "adaptation": ADAPTATION}
        registered = sorts.get(known.data.get("open_to"), ())
        return methods | {name: {"objective": name} | methods.get(name, {}) for name in registered}

    @classmethod
    def named(cls, name: str) -> Book:
        tables = read_book(name)
        return Book.checked({key: tables[key] for key in Book.model_fields if key in tables}, name)

    def method_named(self, method: str | None) -> str:
        """The book's spelling of `method`, or else its first."""
        method = next(iter(self.methods)) if method is None else method
        if method not in self.methods:
            method = {name.replace("-", ""): name for name in self.methods}.get(method.replace("-", "").lower(), method)
        return require_among(f"method in the {self.name} recipe", method, self.methods)

    def recipe(self, method: str | None, kind: Kind, changes: Mapping[str, Any] = {}) -> Recipe:
        """The recipe of `method` for this kind of signal, with `changes`. ``book/method`` is another book's."""
        if method and "/" in method:
            book, _, method = method.partition("/")
            other = Book.named(require_among("recipe", book, shipped()))
            return other.replaced(views=self.views | other.views).recipe(method, kind, changes)
        method = self.method_named(method)
        tables = merged({"objective": method}, _for_kind(self.common, kind), _for_kind(self.methods[method], kind))
        tables = merged(tables | {key: changes[key] for key in ("views",) if key in changes}, changes)
        for holder in (tables, tables.get("supervised"), tables.get("masks")):
            if isinstance(holder, dict) and isinstance(name := holder.get("views"), str):
                holder["views"] = _for_kind(self.views[require_among("set of views", name, self.views)], kind)
        recipe = Recipe.checked(tables, f"The {self.name} recipe for {method}")
        if kind != "image":
            require_among("encoder for signals", recipe.encoder, BODIES)
        elif recipe.encoder in BODIES:
            raise UserError(f"{method} on the {recipe.encoder} encoder is for signals. Try simclr on resnet18.")
        return recipe


class _Kinds(Strict):
    by_kind: dict[Kind, Tables]


def _for_kind(table: Tables, kind: Kind) -> Tables:
    kinds = _Kinds.checked({"by_kind": table.get("by_kind", {})}, "In the recipe").by_kind
    return merged({key: value for key, value in table.items() if key != "by_kind"}, kinds.get(kind, {}))
