"""Pretraining by a recipe, the same for `fit`, `pretrain` and `study`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from fewlabel.augment.image_views import ImageViews
from fewlabel.augment.views import SignalViews, ViewPlan, Views
from fewlabel.core.errors import UserError
from fewlabel.core.seeds import seed_for
from fewlabel.data.batches import BatchSource
from fewlabel.data.channels import motion_sensors
from fewlabel.data.contract import Contract
from fewlabel.data.windows import Windows
from fewlabel.measure.collapse import Health, Variety, health, variety
from fewlabel.models.predictor import Architecture, encoder_for
from fewlabel.models.recipes import Recipe
from fewlabel.models.weights import Start, find_start, random_start
from fewlabel.nets.backbones import Backbone, ImageBody
from fewlabel.nets.encoder import Encoder, SignalEncoder
from fewlabel.nets.image_encoder import ImageEncoder, Sight
from fewlabel.objectives import PRETRAINING
from fewlabel.objectives.base import Pretraining
from fewlabel.train.device import seeded
from fewlabel.train.loop import size_with_room, train
from fewlabel.train.room import card_bytes

CHECKED_CROPS, SETTLING_WINDOWS = 256, 1024
MOST_FIELD = 256
TRANSFORMER_PACE = 0.1  # of the rate: pretrained transformers forget at a rate that suits convolutions


class Taught(NamedTuple):
    objective: Pretraining
    losses: Tensor
    health: Health


@lru_cache(maxsize=4)
def start_of(encoder: str, weights: str) -> Start:
    """The image encoder that a recipe itself names."""
    return (random_start if weights == "random" else find_start)(encoder)


def recipe_architecture(recipe: Recipe, contract: Contract, start: Start | None = None) -> Architecture:
    crop = recipe.crop.samples(contract)
    if not contract.is_image:
        return Architecture(name=recipe.encoder, crop=crop)
    backbone = (start or random_start(recipe.encoder)).backbone
    return cut_to(Architecture(name=backbone.name, crop=crop, sight=Sight(backbone=backbone)), recipe.depth)


def cut_to(architecture: Architecture, depth: int | None) -> Architecture:
    """With only the first stages of an image encoder that has more."""
    sight = architecture.sight
    if not (sight and depth and depth < (sight.depth or stages_of(sight.backbone.model_dump_json()))):
        return architecture
    return architecture.replaced(sight=sight.replaced(depth=depth))


@cache
def stages_of(backbone: str) -> int:
    """How many a backbone, given as JSON, can be cut down to. A plain transformer's are all needed."""
    with torch.random.fork_rng([]):
        body = ImageBody(Backbone.model_validate_json(backbone))
    return 0 if body.trunk.plain else len(body.widths)


def load_start(encoder: nn.Module, start: Start | None) -> None:
    """A body with fewer stages takes only theirs."""
    if start and start.weights and isinstance(encoder, ImageEncoder):
        encoder.body.load_state_dict({name: start.weights[name] for name in encoder.body.state_dict()})


def pace_of(encoder: nn.Module, start: Start | None) -> float:
    is_transformer = isinstance(encoder, ImageEncoder) and encoder.body.trunk.plain
    return TRANSFORMER_PACE if is_transformer and (start is None or start.weights) else 1.0


def views_for(plan: ViewPlan, encoder: Encoder, contract: Contract, field: int | None = None) -> Views:
    """A view of an image shows at most `field` pixels of it."""
    if not isinstance(encoder, SignalEncoder):
        return ImageViews(plan, encoder.crop, min(field or max(MOST_FIELD, encoder.crop), contract.samples))
    sensors = motion_sensors(contract.channels, contract.units)
    return SignalViews(plan, encoder.crop, encoder.scale.deviation, sensors, contract.rate)


def settle_statistics(objective: Pretraining, windows: Windows, device: torch.device) -> None:
    """After views of two kinds, batch norm's statistics describe neither. Take them from plain windows instead."""
    if objective.views.plan.second:
        with seeded(0, device):
            sample = windows.sample[torch.randperm(len(windows.sample))[:SETTLING_WINDOWS]]
            update_bn(sample.tensor_split(math.ceil(len(sample) / 64)), objective.encoder, device)


@dataclass(frozen=True)
class Pretrainer:
    """It sees `windows` and no label."""

    recipe: Recipe
    contract: Contract
    windows: Windows
    device: torch.device
    seed: int
    start: Start | None = None

    @property
    def architecture(self) -> Architecture:
        return recipe_architecture(self.recipe, self.contract, self.start)

    def prepare(self) -> tuple[Pretraining, BatchSource]:
        """An untrained objective and its batches. Under one seed, every method starts from the same encoder."""
        recipe = self.recipe
        if recipe.objective not in PRETRAINING:
            raise UserError(f"{recipe.objective} adapts a model, and cannot pretrain one. See `fewlabel adapt`.")
        with seeded(seed_for(self.seed, "weights"), self.device):
            encoder = encoder_for(self.architecture, self.contract)
            load_start(encoder, self.start)
            if isinstance(encoder, ImageEncoder) and self.start and self.start.weights:
                encoder.body.freeze(recipe.frozen_stages)
            if recipe.standardise and isinstance(encoder, SignalEncoder):
                encoder.scale.measure(self.windows.sample)
            views = views_for(recipe.views, encoder, self.contract)
            objective = PRETRAINING[recipe.objective](encoder, views, **recipe.options)
        size, seed = recipe.pretraining.batch_size, seed_for(self.seed, "pretrain")
        neighbours = recipe.views.needs_neighbours
        return objective, BatchSource(self.windows, self.windows.items, size, self.device, seed, neighbours=neighbours)

    def within_memory(self) -> Self:
        """With a batch that the GPUs have room for. An epoch then takes more steps."""
        if not card_bytes(self.device):
            return self
        objective, source = self.prepare()
        if (size := size_with_room(objective, source, "Pretraining")) == source.size:
            return self
        return replace(self, recipe=self.recipe.replaced(pretraining=self.recipe.pretraining.replaced(batch_size=size)))

    def run(self, steps: int, checkpoint: Path | None) -> Taught:
        objective, source = self.prepare()
        untrained = self.varieties(objective)
        plan = self.recipe.pretraining
        schedule = plan.replaced(rate=plan.rate * pace_of(objective.encoder, self.start)).schedule(steps)
        losses = train(objective, source, schedule, title="Pretraining", checkpoint=checkpoint)
        settle_statistics(objective, self.windows, self.device)
        return Taught(objective, losses, health(untrained, self.varieties(objective)))

    @torch.no_grad()
    def varieties(self, objective: Pretraining) -> dict[str, Variety]:
        sample, crop = self.windows.sample, objective.encoder.crop
        # From both ends, so that even one window gives two crops.
        sample = sample[:: max(2 * len(sample) // CHECKED_CROPS, 1)]
        ends = [(..., *[end] * (sample.ndim - 2)) for end in (slice(crop), slice(-crop, None))]
        crops = torch.cat([sample[end] for end in ends]).to(self.device).split(32)
        objective.to(self.device).eval()
        stages: dict[str, Callable[[Tensor], Tensor]] = {"features": objective.encoder, "compared": objective.compared}
        return {name: variety(torch.cat([stage(x) for x in crops])) for name, stage in stages.items()}
