"""The default adaptation: a network goes on in both domains, and unlike models learn from their own vote."""

import copy
import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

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
from fewlabel.models.mixture import Mixture, Share, shares_of
from fewlabel.models.model import Member, Model
from fewlabel.models.outputs import item_means
from fewlabel.models.planner import Planner
from fewlabel.models.predictor import Predictor
from fewlabel.models.pretrainer import views_for
from fewlabel.models.refitted import copies_of, refitted
from fewlabel.models.votes import guess
from fewlabel.nets.encoder import Encoder
from fewlabel.nets.image_encoder import ImageEncoder
from fewlabel.train.device import seeded

SHARES = {"descriptors": 0.1, "rocket": 0.2, "joint": 0.5, "students": 0.07, "report": 0.13}
MOST_EXAMPLES = 6000  # of each domain, that are voted on or teach a linear head
SEPARATED = 0.85
SELF_TRAINING_SHARE = 0.25  # of the network's steps
LEAST_REFITTED = 0.5  # of the model's weight


class Students(NamedTuple):
    """The new predictors as a `mixture`, and the `network` among them."""

    mixture: Mixture
    network: Predictor
    rebalanced: bool


def _equally(students: Mapping[str, tuple[Predictor, Tensor]], old: Mixture) -> Mixture:
    """Of new predictors by name, each with its outputs on the target. They keep the `old` thresholds."""
    shares = []
    for name, (predictor, outputs) in students.items():
        facts: dict[str, Any] = {"architecture": predictor.architecture, "trained": name == "network"}
        shares.append(Share(Member(candidate=f"adapted {name}", weight=1 / len(students), **facts), predictor, outputs))
    return Mixture(shares, 0 * old.offset, old.thresholds)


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
        return evenly(len(self.adapter.windows.items), MOST_EXAMPLES)

    def on_target(self, module: nn.Module) -> Tensor:
        return item_means(module, self.adapter.windows, self.items, self.adapter.bench.device, "Voting").cpu()

    @cached_property
    def unadapted(self) -> Mixture:
        model = self.model
        shares = shares_of(model.manifest.members, list(model.predictors), self.on_target)
        return Mixture(shares, model.offset.cpu(), np.array(model.manifest.thresholds))

    @cached_property
    def refitted(self) -> Mixture | None:
        """The model, with its candidates on fixed features fitted anew in the target's style. For signals only."""
        if not isinstance(restyle := self.restyle, Restyle):
            return None
        style = partial(restyle.with_noise, self._source_styles.mean(0).view_as(restyle.change))
        new, tried = refitted(self.adapter.bench, style, self.planner, self.on_target)
        rest, share = self.unadapted.without(tried)
        return new if self.tuned else rest.lerp(new, max(share, LEAST_REFITTED))  # the rest knows no target label

    @cached_property
    def restyle(self) -> Restyle | Restain:
        """By how the target's spectra differ from those of source items with the same answers, or its colours from all.

        Going by the answers keeps another mix of classes from passing for another device. A device can sway the answers
        too, so they count only as far as the spectra bear them out. A weak stain is itself taken for a paler class.
        """
        data, source = self.adapter.bench.development, self._source_styles
        change = self.on_target(self._style).mean(0) - source.mean(0)
        if data.contract.is_image:
            return Restain(change)
        known, answers = data.targets[evenly(len(data.labelled), MOST_EXAMPLES)], self.unadapted.outputs
        answers = answers if data.task.kind == "number" else activate(data.task, answers)
        known, answers = known - known.mean(0), answers.mean(0) - known.mean(0)
        by_mix = answers @ torch.linalg.solve(known.T @ known + torch.eye(known.shape[1]), known.T @ source)
        credible = (change @ by_mix / by_mix.square().sum().clamp(min=1e-12)).clamp(0, 1)
        return Restyle((change - credible * by_mix).view(len(data.contract.channels), -1))

    def students(self) -> Students:
        """Only one class an item is voted on. With other labels, guesses mostly pass on the voters' faults."""
        data, adapter = self.adapter.bench.development, replace(self.adapter, restyle=self.restyle)
        old, votes, outputs = self.refitted, data.task.kind == "class", {}
        started = time.monotonic()
        if votes or (self.tuned and not old):
            linear = _LinearStudent(self, self._fixed_features())
            outputs["linear"] = linear.predictor, linear.learn(None)
            say(f"  A linear model, on views of the source: {time.monotonic() - started:.0f} s")

        started, network, rebalanced = time.monotonic(), copy.deepcopy(self.start), False
        steps = self.planner.decide(
            "adapt_steps", lambda: adapter.steps_within(self.planner.seconds_for("joint"), network)
        )
        later = max(round(SELF_TRAINING_SHARE * steps), 1) if votes else 0

        def train(steps: int, title: str, guesses: Tensor | None = None) -> None:
            self.losses[title] = adapter.run(network, steps, title, self.checkpoints, guesses)

        train(max(steps - later, 1), "Both domains")
        if votes:
            voters = [outputs["linear"][1], self.on_target(network), *([old.outputs] if old else [])]
            guessed, rebalanced = guess(voters, torch.from_numpy(data.prevalence).float() if linear.separates else None)
            guesses = torch.full((len(self.adapter.windows.items), data.task.outputs), torch.nan)
            train(later, "Self-training", guesses.index_put_((torch.from_numpy(self.items),), guessed))
            outputs["linear"] = linear.predictor, linear.learn(guessed)
        outputs["network"] = network, self.on_target(network)
        say(f"  The network, on both domains: {time.monotonic() - started:.0f} s")
        return Students(_equally(outputs, old or self.unadapted), network, rebalanced)

    @property
    def _style(self) -> nn.Module:
        return LogDensity() if self.model.contract.is_image else LogSpectrum()

    @cached_property
    def _source_styles(self) -> Tensor:
        data, device = self.adapter.bench.development, self.adapter.bench.device
        items = data.labelled[evenly(len(data.labelled), MOST_EXAMPLES)]
        return item_means(self._style, data.windows, items, device, "Comparing").cpu()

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
        passes = 1 + copies_of(len(examples))
        count = passes * len(windows.of(examples[evenly(len(examples), MOST_EXAMPLES)])) + len(
            self.adapter.windows.of(self.items)
        )
        return untrained_rocket(bench, self.planner, count)


class _LinearStudent:
    """The fixed features of both domains, worked out once. A small source is joined by some views of it."""

    def __init__(self, training: SelfTraining, predictor: Predictor) -> None:
        self.predictor, self.bench = predictor, training.adapter.bench
        bench, data, encoder = self.bench, self.bench.development, training.start.features
        assert isinstance(encoder, Encoder)
        windows, examples, item = data.examples
        kept = evenly(len(examples), MOST_EXAMPLES)
        views = views_for(bench.plan.views, encoder, data.contract, data.contract.samples)
        views.crop = data.contract.samples

        def features(module: nn.Module, windows: Windows, items: Rows) -> Tensor:
            return item_means(module, windows, items, bench.device, "Linear model")

        viewed = nn.Sequential(training.restyle, views, predictor.features).to(bench.device)
        modules = [predictor.features, *[viewed] * copies_of(len(examples))]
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
