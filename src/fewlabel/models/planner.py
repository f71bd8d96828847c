"""Turns a time budget into steps. Each decision is written down before it is acted on, so that it can be replayed."""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch

from fewlabel.core.books import OURS
from fewlabel.core.settings import Settings
from fewlabel.data.contract import Contract
from fewlabel.data.development import Development
from fewlabel.data.windows import Windows
from fewlabel.models.pretrainer import Pretrainer
from fewlabel.models.recipes import Book, Recipe
from fewlabel.models.starts import USUAL_ARCHITECTURE, Starts
from fewlabel.models.weights import is_architecture
from fewlabel.models.workbench import SMALL_OBJECTS
from fewlabel.train.loop import seconds_per_step

# Each stage's share of the time, in the order that they run. What one leaves goes to those after it.
SHARES = {
    "descriptors": 0.09,
    "rocket": 0.1,
    "beat_scratch": 0.14,
    "scratch": 0.18,
    "beat_pretrain": 0.14,
    "beat_finetune": 0.12,
    "pretrain": 0.36,
    "finetune": 0.16,
    "student": 0.08,
    "report": 0.05,
}
FEWEST_STEPS = 20
MOST_PRETRAINING_EPOCHS = 1000

VALUES_PER_MINUTE = {"cpu": 5e6, "cuda": 50e6}
PIXEL_VALUES_PER_VALUE = 1.5
MOST_MINUTES = {"cpu": 30, "cuda": 10}
CPU_MINUTES_FOR_XRESNET = 240
MOST_FEATURE_VALUES = 200e6
FEATURES_PER_VALUE = 25  # of a window
GPU_VIEW_SIZE = 128
# For the usual image encoder. Its last stage knows objects rather than tissue, and its first two have little to learn.
ON_A_CPU = {"depth": 4, "frozen_stages": 2}
LAYERWISE = {"lars": {"rate": 0.3, "weight_decay": 1e-6}, "lamb": {"rate": 2e-3, "weight_decay": 1e-6}}
ENOUGH_HELD_OUT_PATIENTS = 150


def default_minutes(windows: Windows, device: torch.device, other: Windows | None = None) -> int:
    """A budget for so much data."""
    values = (windows.values + (other.values if other else 0)) / (
        PIXEL_VALUES_PER_VALUE if len(windows.shape) > 2 else 1
    )
    return min(
        max(math.ceil(values / VALUES_PER_MINUTE[device.type]), len(windows.shape) - 1), MOST_MINUTES[device.type]
    )


def require_fitting_method(settings: Settings, contract: Contract, windows: Windows, device: torch.device) -> None:
    """A method that does not fit the data must not wait for its turn. This downloads nothing."""
    recipe = recipe_for(settings, contract)
    if contract.is_image and not is_architecture(recipe.encoder):
        recipe = recipe.replaced(encoder=USUAL_ARCHITECTURE)
    Pretrainer(recipe, contract, windows, device, 0).prepare()


def is_fixed(settings: Settings, *, pretrains: bool) -> bool:
    """Whether the settings leave none of the main stages to the clock."""
    steps = [settings.rocket_stride, settings.scratch_steps, settings.finetune_steps]
    if settings.trained_starts:
        steps = steps[1:] if settings.fine_tune else []
    return all(steps) and bool(settings.pretrain_steps or settings.epochs or not pretrains)


def recipe_for(settings: Settings, contract: Contract) -> Recipe:
    """The recipe that the settings name, with what else they fix."""

    def given(**values: object) -> dict[str, object]:
        return {name: value for name, value in values.items() if value is not None}

    rate = settings.learning_rate
    supervised = given(rate=rate, batch_size=settings.batch_size)
    changes = given(encoder=settings.encoder, views=settings.views, options=settings.options, depth=settings.depth) | {
        "pretraining": given(batch_size=settings.pretrain_batch_size, epochs=settings.epochs)
        | given(name=settings.optimiser)
        | LAYERWISE.get(settings.optimiser or "", {})
        | given(rate=rate),
        "masks" if settings.task == "mask" else "supervised": supervised,
    }
    changes |= given(frozen_stages=settings.frozen_stages)
    if settings.view_size:
        changes["crop"] = {"pixels": settings.view_size}
    return Book.named(settings.recipe or OURS).recipe(settings.method, contract.kind, changes)


def sized_for_pretraining(
    settings: Settings, contract: Contract, windows: int, device: torch.device, minutes: float
) -> Settings:
    """The settings, with those gaps filled that pretraining needs and that need no clock."""
    book, gpu = Book.named(settings.recipe or OURS), device.type == "cuda"
    recipe = recipe_for(settings, contract)
    choices: dict[str, Any] = {
        "method": book.method_named(settings.method),
        "encoder": recipe.encoder,
        "pretrain_batch_size": recipe.pretraining.batch_size,
    }
    if not contract.is_image:
        window = contract.rate and contract.samples / contract.rate
        choices |= {"channels": contract.channels, "rate": contract.rate, "window": window}
    elif book.name == OURS and gpu:
        choices["view_size"] = GPU_VIEW_SIZE
    elif book.name == OURS and not (settings.encoder or Starts(recipe.encoder, settings.weights).is_named):
        choices |= ON_A_CPU
    if book.name != OURS:
        choices["epochs"] = None if settings.minutes else recipe.pretraining.epochs
    elif recipe.encoder == "compact" and contract.kind == "ecg" and (gpu or minutes >= CPU_MINUTES_FOR_XRESNET):
        choices["encoder"] = "xresnet1d50"
    if book.name == OURS and gpu:
        choices["pretrain_batch_size"] = 512 if windows >= 4096 and not contract.is_image else 256
    return _filled(settings, choices)


def rocket_features(examples: int, contract: Contract) -> int:
    useful = max(FEATURES_PER_VALUE * contract.samples * len(contract.channels), 2500)
    return int(min(max(MOST_FEATURE_VALUES / examples, 84), useful, 10_000))


def sized(settings: Settings, development: Development, device: torch.device, minutes: float) -> Settings:
    """The settings, with all the gaps filled that need no clock."""
    examples = len(development.examples[1])
    gpu, choices = device.type == "cuda", dict[str, Any](minutes=minutes, task=development.task.kind)
    if development.contract.is_image:
        choices["batch_size"] = 64 if gpu else 16
        if development.task.kind == "mask":  # small objects need no wide view, and the last stages cost the most
            choices["depth"] = 3 if development.pixels.object_size < SMALL_OBJECTS else 5 if gpu else 4
        choices["label_of"] = development.pooling
    else:
        choices["rocket_features"] = rocket_features(examples, development.contract)
        choices["batch_size"] = 256 if gpu and examples >= 4096 else 64 if examples >= 256 else 32
    return sized_for_pretraining(
        _filled(settings, choices), development.contract, len(development.pool), device, minutes
    )


def _filled(settings: Settings, choices: dict[str, Any]) -> Settings:
    return settings.replaced(**{name: value for name, value in choices.items() if getattr(settings, name) is None})


def pretraining_steps(pretrainer: Pretrainer, settings: Settings, seconds: Callable[[], float]) -> int:
    """Those of the settings' epochs, or else as many as fit in `seconds` and are worth taking."""
    plan, windows = pretrainer.recipe.pretraining, len(pretrainer.windows)
    if settings.epochs:
        return plan.steps(windows)
    step = seconds_per_step(*pretrainer.prepare())
    return min(max(int(seconds() / step), FEWEST_STEPS), plan.replaced(epochs=MOST_PRETRAINING_EPOCHS).steps(windows))


def folds_worth_holding_out(development: Development) -> int:
    """The fewest folds that hold enough patients to choose by, or all of them."""
    for folds in range(1, development.folds):
        if len(set(development.person[development.fold < folds])) >= ENOUGH_HELD_OUT_PATIENTS:
            return folds
    return development.folds


class Planner:
    """`started` is on the clock of `time.monotonic`; `record` stores the settings after each decision.

    `shares` has each stage's share of the time, in the order that they run. The plan is made in one fit, and the
    time must last for so many `repeats` of it.
    """

    def __init__(
        self,
        settings: Settings,
        minutes: float,
        started: float,
        record: Callable[[Settings], None],
        shares: Mapping[str, float] = SHARES,
        repeats: float = 1.0,
    ) -> None:
        self.shares, self.repeats = dict(shares), repeats
        self.settings = settings
        now = time.monotonic()
        self.deadline = now + (started + 60 * minutes - now) / repeats
        self.record = record
        record(settings)

    def decide[Value](self, name: str, choose: Callable[[], Value]) -> Value:
        """The setting's value, which is chosen now only if it has none."""
        if getattr(self.settings, name) is None:
            self.settings = self.settings.replaced(**{name: choose()})
            self.record(self.settings)
        return getattr(self.settings, name)

    def within_memory(self, pretrainer: Pretrainer) -> Pretrainer:
        """With a batch that fits, which the settings then have."""
        if (fitting := pretrainer.within_memory()) is not pretrainer:
            self.settings = self.settings.replaced(pretrain_batch_size=fitting.recipe.pretraining.batch_size)
            self.record(self.settings)
        return fitting

    def reserve(self, seconds: float) -> None:
        """Keep time for work that no stage's share covers."""
        self.deadline -= seconds

    @contextmanager
    def once(self) -> Iterator[None]:
        """For work that the repeats will share."""
        started = time.monotonic()
        yield
        self.reserve((started - time.monotonic()) * (1 - 1 / self.repeats))

    @property
    def seconds_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0)

    def seconds_for(self, stage: str, **needs: float) -> float:
        """The stage's share of the time left, and whatever later stages with known `needs` will not use of theirs."""
        to_come = list(self.shares.values())[list(self.shares).index(stage) :]
        per_share = self.seconds_left / sum(to_come)
        return per_share * self.shares[stage] + sum(
            max(per_share * self.shares[later] - need, 0) for later, need in needs.items() if later in self.shares
        )
