"""The means that candidates and studies share: building, probing and training networks on the development data."""

import copy
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from fewlabel.core.seeds import seed_for
from fewlabel.data.batches import BatchSource
from fewlabel.data.development import Development
from fewlabel.data.windows import Rows
from fewlabel.models.linear import LinearFit, base_outputs
from fewlabel.models.outputs import context_of, inference, item_means, windows_at_once
from fewlabel.models.predictor import Architecture, Predictor
from fewlabel.models.pretrainer import load_start, pace_of, views_for
from fewlabel.models.recipes import Recipe, Supervision
from fewlabel.models.weights import Start
from fewlabel.nets.descriptors import Descriptors
from fewlabel.nets.encoder import Encoder, SignalEncoder
from fewlabel.nets.minirocket import MiniRocket
from fewlabel.objectives.segmentation import Segmentation
from fewlabel.objectives.supervised import Supervised
from fewlabel.train.device import keep_resident_if_it_fits, seeded, synchronise

LEAST_TUNED_SIDE = 96
SMALL_OBJECTS, SMALL_CROP, LARGE_CROP = 64, 64, {"cpu": 128, "cuda": 256}  # in pixels


@dataclass(frozen=True)
class Fitted:
    """`held_out` (labelled, outputs) has raw outputs from fits that never saw the item's patient, and NaN elsewhere.

    Where only a head learnt, `fewer` has one more for each of the development's `fewer` labels, and `by_fold` may
    have those that were fitted without each fold. A `hurried` network had under half of the steps that it wanted.
    """

    predictor: Predictor
    held_out: Tensor
    fewer: Sequence[nn.Module] = ()
    by_fold: Sequence[nn.Module] = ()
    hurried: bool = False


@dataclass
class Workbench:
    """`architecture` is that of the encoder, before or after pretraining. One for images has a `start`."""

    development: Development
    recipe: Recipe
    architecture: Architecture
    device: torch.device
    root_seed: int
    start: Start | None = field(default=None, kw_only=True)
    with_fewer: bool = field(default=False, kw_only=True)  # whether heads are also fitted to fewer labels

    def seed(self, purpose: object) -> int:
        return seed_for(self.root_seed, purpose)

    @property
    def plan(self) -> Supervision:
        """How a network learns from these labels. A crop would change what an image's number counts."""
        kind, plan = self.development.task.kind, self.recipe.supervised
        if kind == "mask":
            return self.recipe.masks or plan
        if self.architecture.sight and kind != "class":
            whole = {name: it for name, it in plan.views.transforms.items() if name not in ("crop", "zoom")}
            return plan.replaced(views=plan.views.replaced(transforms=whole))
        return plan

    @property
    def tunable(self) -> Architecture:
        """That of a network which learns from labels. Masks are learnt on crops of the images' own pixels."""
        own, data = self.architecture, self.development
        if not own.sight:
            return own
        if data.task.kind == "mask":
            wanted = SMALL_CROP if data.pixels.object_size < SMALL_OBJECTS else LARGE_CROP[self.device.type]
            return own.replaced(masks=True, crop=min(wanted, data.contract.samples))
        side = min(max(own.crop, LEAST_TUNED_SIDE), data.contract.samples)
        return own.replaced(crop=side, sight=own.sight.replaced(side=side), pooling=data.pooling)

    def keep_labelled_resident(self) -> None:
        data = self.development
        keep_resident_if_it_fits(data.masked if data.task.kind == "mask" else data.windows, self.device)

    def untrained(self, architecture: Architecture | None = None) -> Predictor:
        """A predictor, by default on the encoder, with features new to these data and a head that knows nothing."""
        data = self.development
        with seeded(self.seed("weights"), self.device):
            predictor = Predictor(architecture or self.tunable, data.contract, data.task.outputs)
        load_start(predictor.features, self.start)
        if isinstance(predictor.features, MiniRocket | Descriptors | SignalEncoder) and (
            architecture or self.recipe.standardise
        ):
            predictor.features.scale.measure(data.pool.sample)
        nn.init.zeros_(predictor.last.weight)
        return predictor.to(self.device)

    def starting_from(self, encoder: Encoder, architecture: Architecture | None = None) -> Predictor:
        """A predictor on a copy of `encoder`, or of its first stages."""
        predictor, weights = self.untrained(architecture), encoder.state_dict()
        predictor.features.load_state_dict({name: weights[name] for name in predictor.features.state_dict()})
        return predictor

    def probe(self, predictor: Predictor, title: str) -> Fitted:
        """Fit only the head, leaving every weight and statistic of the features as it is."""
        data = self.development
        windows, examples, item = data.examples
        features = item_means(predictor.features, windows, examples, self.device, title)
        return self.linear(predictor, features, item)

    def linear(self, predictor: Predictor, features: Tensor, item: Rows) -> Fitted:
        """With a linear head on `features`, which are overwritten. `item` has each row's place among the labelled."""
        data = self.development
        targets, fold = data.targets[item].to(self.device), torch.from_numpy(data.fold[item]).to(self.device)
        with seeded(self.seed("head"), self.device):
            fit = LinearFit(features, targets, fold, data.task.kind)
        *by_fold, head = fit.heads
        fewer = fit.on_fewer(self.fewer[:, item].T.to(self.device)) if self.with_fewer else ()
        return Fitted(predictor.with_head(head), self.by_item(fit.held_out.cpu(), item), fewer, by_fold)

    @property
    def fewer(self) -> Tensor:
        """(subsets, labelled)."""
        return torch.from_numpy(self.development.fewer).flatten(0, 1)

    def by_item(self, outputs: Tensor, item: Rows) -> Tensor:
        """Each labelled item's mean of the rows of `outputs` that are its own, or NaN if none is."""
        sums = torch.zeros_like(self.development.targets).index_add_(0, torch.from_numpy(item), outputs)
        return sums / torch.from_numpy(np.bincount(item, minlength=len(sums)))[:, None]

    def copy_for(self, start: Predictor, without: int | None = None) -> Predictor:
        """A copy of `start` that knows how common each answer is, but for the fold `without`."""
        predictor, data = copy.deepcopy(start), self.development.judged
        predictor.last.bias.data.copy_(
            base_outputs(data.task.kind, data.targets[torch.from_numpy(data.fold != without)])
        )
        return predictor

    def supervised(
        self, encoder: nn.Module, head: nn.Module, items: Rows, name: str, *, pretrained: bool = False
    ) -> tuple[Supervised, BatchSource]:
        """What the loop needs to train these two on the labels of `items`."""
        data, plan = self.development, self.plan
        assert isinstance(encoder, Encoder)
        learnt = pretrained or bool(self.start and self.start.weights)
        pace, size = plan.pace * pace_of(encoder, self.start) if learnt else 1.0, plan.batch_size
        if data.task.kind == "mask":
            views = views_for(plan.views, encoder, data.contract, encoder.crop)
            items = np.searchsorted(data.labelled, items)
            # A window holds many crops, so a batch may take several from one.
            source = BatchSource(data.masked, items, size, self.device, self.seed(name), repeats=True)
            return Segmentation(encoder, head, views, "class", pace=pace), source
        views = views_for(plan.views, encoder, data.contract, data.contract.samples)
        objective = Supervised(encoder, head, views, data.task.kind, pace=pace)
        return objective, BatchSource(data.windows, items, size, self.device, self.seed(name), self.targets)

    @property
    def labelled_views(self) -> int:
        """Those of an epoch with labels. For masks, that is as many crops as would cover the images."""
        data = self.development
        if data.task.kind != "mask":
            return data.labelled_windows
        return len(data.masked) * (data.contract.samples // self.tunable.crop) ** 2

    def supervised_steps(self) -> int:
        return self.plan.steps(self.labelled_views)

    def held_out(self, predictor: Predictor, fold: int, title: str) -> Tensor:
        """The raw outputs for that fold's rows of `development.judged`."""
        data = self.development
        if data.task.kind != "mask":
            return item_means(predictor, data.windows, data.labelled[data.fold == fold], self.device, title).cpu()
        rows, outputs = np.unique(data.pixels.window[data.judged.fold == fold]), [data.judged.targets[:0]]
        with inference(self.device):
            for index, x in data.masked.chunks(rows, windows_at_once(data.masked, self.device)):
                outputs += map(data.pixels.picked, predictor.eval()(x[:, :3].to(self.device)).cpu(), index, strict=True)
        return torch.cat(outputs)

    def seconds_per_window(self, predictor: nn.Module) -> float:
        pool, predictor = self.development.pool, predictor.to(self.device)
        pool = pool.widened(context_of(predictor))
        x = pool.take(torch.arange(min(windows_at_once(pool, self.device, predictor), len(pool)))).to(self.device)
        times: list[float] = []
        with inference(self.device):
            while len(times) < 3 and sum(times[1:]) < 1:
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
