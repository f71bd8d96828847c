"""Turns a time budget into steps. Each decision is written down before it is acted on, so that it can be replayed."""

import math
import time
from collections.abc import Callable
from typing import Any, TypeVar

import torch

from fewlabel.core.settings import Settings
from fewlabel.data.development import Development

Value = TypeVar("Value")

# Each stage's share of the time, in the order that they run. What one leaves goes to those after it.
SHARES = {"rocket": 0.14, "scratch": 0.25, "pretrain": 0.34, "finetune": 0.22, "report": 0.05}
STEP_SETTINGS = ("rocket_stride", "scratch_steps", "pretrain_steps", "finetune_steps")
FEWEST_STEPS = 20
SUPERVISED_EPOCHS, FEWEST_STEPS_TO_CONVERGE = 50, 250
PRETRAINING_EPOCHS = 1000

VALUES_PER_MINUTE = {"cpu": 5e6, "cuda": 50e6}
MOST_MINUTES = {"cpu": 30, "cuda": 10}
CPU_MINUTES_FOR_XRESNET = 240
MOST_FEATURE_VALUES = 200e6
ENOUGH_HELD_OUT_PATIENTS = 150


def default_minutes(values: int, device: torch.device) -> int:
    """A budget for a cohort of this many sample values."""
    return min(max(math.ceil(values / VALUES_PER_MINUTE[device.type]), 1), MOST_MINUTES[device.type])


def is_fixed(settings: Settings) -> bool:
    """Whether the settings leave nothing to the clock."""
    return all(getattr(settings, name) for name in STEP_SETTINGS)


def sized(settings: Settings, development: Development, device: torch.device, minutes: float) -> Settings:
    """The settings, with all the gaps filled that need no clock."""
    contract, windows, labelled = development.contract, len(development.windows), len(development.labelled)
    gpu = device.type == "cuda"
    large = contract.kind == "ecg" and (gpu or minutes >= CPU_MINUTES_FOR_XRESNET)
    choices: dict[str, Any] = {
        "task": development.task.kind,
        "channels": contract.channels,
        "rate": contract.rate,
        "window": contract.rate and contract.samples / contract.rate,
        "rocket_features": int(min(max(MOST_FEATURE_VALUES / labelled, 84), 10_000)),
        "encoder": "xresnet1d50" if large else "compact",
        "pretrain_batch_size": (512 if windows >= 4096 else 256) if gpu else 64,
        "batch_size": 256 if gpu and labelled >= 4096 else 64 if labelled >= 256 else 32,
    }
    return settings.replaced(**{name: value for name, value in choices.items() if getattr(settings, name) is None})


def steps_to_converge(windows: int, batch_size: int) -> int:
    """Past this, more supervised steps on so many labelled windows only overfit."""
    return max(round(SUPERVISED_EPOCHS * windows / batch_size), FEWEST_STEPS_TO_CONVERGE)


def steps_worth_pretraining(windows: int, batch_size: int) -> int:
    return math.ceil(PRETRAINING_EPOCHS * windows / min(batch_size, windows))


def folds_worth_holding_out(development: Development) -> int:
    """The fewest folds that hold enough patients to choose by, or all of them."""
    for folds in range(1, development.folds):
        if len(set(development.person[development.fold < folds])) >= ENOUGH_HELD_OUT_PATIENTS:
            return folds
    return development.folds


class Planner:
    """`started` is on the clock of `time.monotonic`; `record` stores the settings after each decision."""

    def __init__(self, settings: Settings, minutes: float, started: float, record: Callable[[Settings], None]) -> None:
        self.settings = settings
        self.deadline = started + 60 * minutes
        self.record = record
        record(settings)

    def decide(self, name: str, choose: Callable[[], Value]) -> Value:
        """The setting's value, which is chosen now only if it has none."""
        if getattr(self.settings, name) is None:
            self.settings = self.settings.replaced(**{name: choose()})
            self.record(self.settings)
        return getattr(self.settings, name)

    def seconds_for(self, stage: str, **needs: float) -> float:
        """The stage's share of the time left, and whatever later stages with known `needs` will not use of theirs."""
        to_come = list(SHARES.values())[list(SHARES).index(stage) :]
        per_share = max(self.deadline - time.monotonic(), 0) / sum(to_come)
        return per_share * SHARES[stage] + sum(
            max(per_share * SHARES[later] - need, 0) for later, need in needs.items()
        )
