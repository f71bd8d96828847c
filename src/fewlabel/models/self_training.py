"""The default adaptation: a network goes on in both domains, and unlike models learn from their own vote."""

import copy
import time
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fewlabel.augment.restyle import LogDensity, LogSpectrum, Restain, Restyle
from fewlabel.core.progress import say
from fewlabel.data.spacing import evenly
from fewlabel.data.windows import Rows, Windows
from fewlabel.models.adapter import Adapter
from fewlabel.models.candidates import untrained_rocket
from fewlabel.models.decision import activate
from fewlabel.models.linear import LinearFit
from fewlabel.models.model import Model
from fewlabel.models.outputs import item_means, jointly
from fewlabel.models.planner import FEWEST_STEPS, Planner
from fewlabel.models.predictor import Predictor
from fewlabel.models.pretrainer import views_for
from fewlabel.models.votes import guess
from fewlabel.nets.encoder import Encoder
from fewlabel.nets.image_encoder import ImageEncoder
from fewlabel.train.device import seeded
from fewlabel.train.loop import seconds_per_step

SHARES = {"rocket": 0.2, "joint": 0.55, "students": 0.1, "report": 0.15}
MOST_EXAMPLES = 6000  # of each domain, that are voted on or teach a linear head
MOST_VIEWS, ENOUGH_WITH_VIEWS = 4, 1200
SEPARATED = 0.85
SELF_TRAINING_SHARE = 0.25  # of the network's steps


def spread(items: Rows) -> Rows:
    """Evenly spaced ones, where there are too many."""
    return items[evenly(len(items), MOST_EXAMPLES)]


class Students(NamedTuple):
    """The adapted `predictors` by name, and their mean raw `outputs` on the target."""

    predictors: dict[str, Predictor]
    outputs: Tensor
    rebalanced: bool


@dataclass
class SelfTraining:
    """`start` is the network to go on from. It is `tuned` if the bench has enough of the target's labels to go by.

    `losses` collects the curves by title.
    """

    adapter: Adapter
    model: Model
    start: Predictor
    planner: Planner
    checkpoints: Path | None = None
    tuned: bool = False
    losses: dict[str, Tensor] = field(default_factory=dict)

    @cached_property
    def items(self) -> Rows:
        """Those of the target that are voted on."""
        return spread(self.adapter.windows.items)

    def on_target(self, module: nn.Module) -> Tensor:
        return item_means(module, self.adapter.windows, self.items, self.adapter.bench.device, "Voting").cpu()

    @cached_property
    def unadapted(self) -> Tensor:
        """The raw outputs of the model as it came."""
        return self.model.blend(jointly(self.model.predictors, self.on_target))

    @cached_property
    def restyle(self) -> Restyle | Restain:
        """By how the target's spectra differ from those of source items with the same answers, or its colours from all.

        Going by the answers keeps another mix of classes from passing for another device. A weak stain, though, is
        itself taken for a paler class.
        """
        bench, data = self.adapter.bench, self.adapter.bench.development
        kept, style = spread(np.arange(len(data.labelled))), LogDensity() if data.contract.is_image else LogSpectrum()
        source = item_means(style, data.windows, data.labelled[kept], bench.device, "Comparing").cpu()
        change = self.on_target(style).mean(0) - source.mean(0)
        if data.contract.is_image:
            return Restain(change)
        known, answers = data.targets[kept], self.unadapted
        answers = answers if data.task.kind == "number" else activate(data.task, answers)
        known, answers = known - known.mean(0), answers.mean(0) - known.mean(0)
        effects = torch.linalg.solve(known.T @ known + torch.eye(known.shape[1]), known.T @ source)
        return Restyle((change - answers @ effects).view(len(data.contract.channels), -1), data.contract.samples)

    def students(self) -> Students:
        """Only one class an item is voted on. With other labels, guesses mostly pass on the voters' faults."""
        data, predictors, outputs = self.adapter.bench.development, {}, {}
        votes, started = data.task.kind == "class", time.monotonic()
        if votes or self.tuned:
            linear = _LinearStudent(self, self._fixed_features())
            predictors["linear"], outputs["linear"] = linear.predictor, linear.learn(None)
            say(f"  A linear model, on views of the source: {time.monotonic() - started:.0f} s")

        started, network = time.monotonic(), copy.deepcopy(self.start)
        steps, rebalanced = self.planner.decide("adapt_steps", self._affordable_steps), False
        later = max(round(SELF_TRAINING_SHARE * steps), 1) if votes else 0
        self._train(network, max(steps - later, 1), "Both domains", None)
        if votes:
            voters = [
                *outputs.values(),
                self.on_target(network),
                *([] if self.tuned or data.contract.is_image else [self.unadapted]),
            ]
            guessed, rebalanced = guess(voters, torch.from_numpy(data.prevalence).float() if linear.separates else None)
            guesses = torch.full((len(self.adapter.windows.items), data.task.outputs), torch.nan)
            self._train(network, later, "Self-training", guesses.index_put_((torch.from_numpy(self.items),), guessed))
            outputs["linear"] = linear.learn(guessed)
        predictors["network"], outputs["network"] = network, self.on_target(network)
        say(f"  The network, on both domains: {time.monotonic() - started:.0f} s")
        return Students(predictors, torch.stack(list(outputs.values())).mean(0), rebalanced)

    def _train(self, network: Predictor, steps: int, title: str, guesses: Tensor | None) -> None:
        self.losses[title] = replace(self.adapter, restyle=self.restyle).run(
            network, steps, title, self.checkpoints, guesses
        )

    def _affordable_steps(self) -> int:
        step = seconds_per_step(*replace(self.adapter, restyle=self.restyle).prepare(copy.deepcopy(self.start)))
        return min(max(int(self.planner.seconds_for("joint") / step), FEWEST_STEPS), self.adapter.steps)

    def _fixed_features(self) -> Predictor:
        """MiniRocket or, for images, the frozen encoder that the model leans on most, in one orientation."""
        bench = self.adapter.bench
        if bench.development.contract.is_image:
            members = sorted(self.model.manifest.members, key=lambda it: (not it.trained, it.weight))
            predictor = copy.deepcopy(self.model.predictors[self.model.manifest.members.index(members[-1])])
            assert isinstance(predictor, Predictor)
            assert isinstance(predictor.features, ImageEncoder)
            predictor.features.sight = predictor.features.sight.replaced(turns=1)
            predictor.architecture = predictor.architecture.replaced(sight=predictor.features.sight)
            return predictor.to(bench.device)
        windows, examples, _ = bench.development.examples
        passes = 1 + _views_of(len(examples))
        count = passes * len(windows.of(spread(examples))) + len(self.adapter.windows.of(self.items))
        return untrained_rocket(bench, self.planner, count)


def _views_of(examples: int) -> int:
    return min(MOST_VIEWS, ENOUGH_WITH_VIEWS // examples)


class _LinearStudent:
    """The fixed features of both domains, worked out once. A small source is joined by some views of it."""

    def __init__(self, training: SelfTraining, predictor: Predictor) -> None:
        self.predictor, self.bench = predictor, training.adapter.bench
        bench, data, encoder = self.bench, self.bench.development, training.start.features
        assert isinstance(encoder, Encoder)
        windows, examples, item = data.examples
        kept = spread(np.arange(len(examples)))
        views = views_for(bench.plan.views, encoder, data.contract, data.contract.samples)
        views.crop = data.contract.samples

        def features(module: nn.Module, windows: Windows, items: Rows) -> Tensor:
            return item_means(module, windows, items, bench.device, "Linear model")

        viewed = nn.Sequential(training.restyle, views, predictor.features).to(bench.device)
        modules = [predictor.features, *[viewed] * _views_of(len(examples))]
        with seeded(bench.seed("views"), bench.device):
            self.source = torch.cat([features(module, windows, examples[kept]) for module in modules])
        self.target = features(predictor.features, training.adapter.windows, training.items)
        self.targets = data.targets[item[kept]].repeat(len(modules), 1)
        self.fold = torch.from_numpy(data.fold[item[kept]]).repeat(len(modules))

    @property
    def separates(self) -> bool:
        """Whether the source's classes lie apart, going by how many of each are found out of fold."""
        truth = self.targets.argmax(1)
        found = (self.held_out.argmax(1) == truth).float()
        return bool(torch.stack([found[truth == it].mean() for it in truth.unique()]).mean() >= SEPARATED)

    def learn(self, guesses: Tensor | None) -> Tensor:
        """Fit the head to the source, and to `guesses` for the target if given. Returns its outputs on the target."""
        bench, pieces = self.bench, [(self.source, self.targets, self.fold)]
        if guesses is not None:
            pieces.append((self.target, guesses, torch.arange(len(guesses)) * bench.development.folds // len(guesses)))
        features, targets, fold = (torch.cat(it).to(bench.device) for it in zip(*pieces, strict=True))
        with seeded(bench.seed("head"), bench.device):
            fit = LinearFit(features, targets, fold, bench.development.task.kind)
        self.predictor.head = fit.heads[-1]
        if guesses is None:
            self.held_out = fit.held_out.cpu()
        return self.predictor.head(self.target).detach().cpu()
