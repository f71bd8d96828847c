"""The means that candidates and studies share: building, probing and training networks on the development data."""

import copy
import time
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from fewlabel.core.seeds import seed_for
from fewlabel.data.batches import BatchSource
from fewlabel.data.development import Development
from fewlabel.data.windows import Rows
from fewlabel.models.linear import base_outputs, fit_head
from fewlabel.models.predictor import Architecture, Predictor, item_means, windows_at_once
from fewlabel.models.pretrainer import views_for
from fewlabel.models.recipes import Recipe
from fewlabel.nets.encoder import Encoder
from fewlabel.objectives.supervised import Supervised
from fewlabel.train.device import seeded, synchronise, tuned


@dataclass(frozen=True)
class Fitted:
    """`held_out` (labelled, outputs) has raw outputs from fits that never saw the item's patient, and NaN elsewhere."""

    predictor: Predictor
    held_out: Tensor


@dataclass
class Workbench:
    """`architecture` is that of the encoder, whether it starts from random weights or from pretrained ones."""

    development: Development
    recipe: Recipe
    architecture: Architecture
    device: torch.device
    root_seed: int

    def seed(self, purpose: object) -> int:
        return seed_for(self.root_seed, purpose)

    def untrained(self, architecture: Architecture | None = None) -> Predictor:
        """A predictor, by default on the encoder, with random features and a head that knows nothing."""
        data = self.development
        with seeded(self.seed("weights"), self.device):
            predictor = Predictor(architecture or self.architecture, data.contract, data.task.outputs)
        if architecture or self.recipe.standardise:
            predictor.features.scale.measure(data.pool.sample)
        nn.init.zeros_(predictor.head.weight)
        return predictor.to(self.device)

    def starting_from(self, encoder: Encoder) -> Predictor:
        """A predictor on a copy of `encoder`."""
        predictor = self.untrained()
        predictor.features.load_state_dict(encoder.state_dict())
        return predictor

    def probe(self, predictor: Predictor, title: str) -> Fitted:
        """Fit only the head, leaving every weight and statistic of the features as it is."""
        data = self.development
        windows, examples, item = data.examples
        features = item_means(predictor.features, windows, examples, self.device, title)
        targets, fold = data.targets[item].to(self.device), torch.from_numpy(data.fold[item]).to(self.device)
        with seeded(self.seed("head"), self.device):
            held_out = fit_head(predictor.head, features, targets, fold, data.task.kind).cpu()
        sums = torch.zeros_like(data.targets).index_add_(0, torch.from_numpy(item), held_out)
        return Fitted(predictor, sums / torch.from_numpy(np.bincount(item))[:, None])

    def copy_for(self, start: Predictor, labels: np.typing.NDArray[np.bool_]) -> Predictor:
        """A copy of `start` that knows how common each answer is among those labelled items."""
        predictor = copy.deepcopy(start)
        predictor.head.bias.data.copy_(
            base_outputs(self.development.task.kind, self.development.targets[torch.from_numpy(labels)])
        )
        return predictor

    def supervised(
        self, encoder: nn.Module, head: nn.Module, items: Rows, name: str, *, pretrained: bool = False
    ) -> tuple[Supervised, BatchSource]:
        """What the loop needs to train these two on the labels of `items`."""
        data, plan = self.development, self.recipe.supervised
        assert isinstance(encoder, Encoder)
        views = views_for(plan.views, encoder, data.contract)
        objective = Supervised(encoder, head, views, data.task.kind, pace=plan.pace if pretrained else 1.0)
        return objective, BatchSource(data.windows, items, plan.batch_size, self.device, self.seed(name), self.targets)

    def seconds_per_window(self, predictor: Predictor) -> float:
        data = self.development
        x = data.pool.sample[: windows_at_once(predictor, data.contract.samples, self.device)].to(self.device)
        times = []
        with torch.no_grad(), tuned(self.device):
            for _ in range(3):
                started = time.perf_counter()
                predictor.eval()(x)
                synchronise(self.device)
                times.append(time.perf_counter() - started)
        return min(times) / len(x)

    @cached_property
    def targets(self) -> Tensor:
        """A row for every item: NaN for the unlabelled ones."""
        data = self.development
        targets = torch.full((len(data.windows.items), data.task.outputs), torch.nan)
        return targets.index_put_((torch.from_numpy(np.array(data.labelled)),), data.targets)
