"""The ways in which a study turns an encoder, pretrained or not, and some labels into a predictor."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import nn

from fewlabel.data.batches import BatchSource
from fewlabel.data.recording import Recording
from fewlabel.data.windows import SignalWindows
from fewlabel.models.bags import attend
from fewlabel.models.decision import decide, plain_thresholds, values_of
from fewlabel.models.grid import Protocol
from fewlabel.models.outputs import item_means
from fewlabel.models.predictor import Predictor
from fewlabel.models.pretrainer import settle_statistics
from fewlabel.models.workbench import Workbench
from fewlabel.nets.layers import perceptron
from fewlabel.objectives.base import Pretraining
from fewlabel.objectives.supervised import Supervised
from fewlabel.train.device import seeded
from fewlabel.train.loop import train

CHECKS = 10  # of the validation part, in one training


@dataclass
class Trial:
    """`judge` gives a network's validation score, higher being better. `curve` collects it by epoch."""

    bench: Workbench
    judge: Callable[[nn.Module], float] | None
    curve: dict[float, float] = field(default_factory=dict)

    def run(self, protocol: Protocol, pretrained: Pretraining | None) -> nn.Module:
        """A network from windows to raw outputs. `pretrained` is left as it is."""
        start = self.bench.starting_from(pretrained.encoder) if pretrained else self.bench.untrained()
        if protocol in ("scratch", "finetune", "class-aware"):
            network = self._trained(start, pretrained=bool(pretrained))
            if protocol != "class-aware":
                return network
            assert pretrained
            start = self._class_aware(network, pretrained)
        if start.architecture.pooling:
            return attend(self.bench, start, None, "Attention pooling").predictor
        if self.bench.recipe.supervised.probe == "trained":
            return self._probed_by_steps(start)
        return self.bench.probe(start, "Probing").predictor

    def _probed_by_steps(self, start: Predictor) -> Predictor:
        """The head learns from the frozen features, which the loop is given as windows of one sample."""
        bench, data, plan = self.bench, self.bench.development, self.bench.recipe.supervised
        predictor = bench.copy_for(start)
        windows, examples, item = data.examples
        features = item_means(predictor.features, windows, examples, bench.device, "Probing").cpu().numpy()
        rows = SignalWindows([Recording.unbroken(row[None]) for row in features], 1)
        source = BatchSource(rows, rows.items, plan.batch_size, bench.device, bench.seed("probe"), data.targets[item])
        objective = Supervised(nn.Flatten(), predictor.last, nn.Identity(), data.task.kind)
        train(objective, source, plan.schedule(plan.steps(len(rows))), title="Probing")
        return predictor

    def _trained(self, start: Predictor, *, pretrained: bool) -> nn.Sequential:
        bench, data, plan = self.bench, self.bench.development, self.bench.plan
        start = bench.copy_for(start)
        with seeded(bench.seed("head"), bench.device):
            head = perceptron(start.features.width, plan.hidden, data.task.outputs) if plan.hidden else start.head
        network = nn.Sequential(start.features, head)
        objective, source = bench.supervised(start.features, head, data.labelled, "labels", pretrained=pretrained)
        steps, best = bench.supervised_steps(), {}
        per_epoch = max(bench.labelled_views // plan.batch_size, 1)
        checks = set(np.ceil(np.arange(1, CHECKS + 1) * steps / CHECKS))

        def check(step: int) -> None:
            if self.judge and step in checks:
                score = self.judge(network)
                if plan.keep == "best" and score >= max(self.curve.values(), default=score):
                    best.update(copy.deepcopy(network.state_dict()))
                self.curve[round(step / per_epoch, 2)] = score
                network.train()

        train(objective, source, plan.schedule(steps), title="Training with labels", monitors=[check])
        if best:
            network.load_state_dict(best)
        return network

    def _class_aware(self, tuned: nn.Sequential, pretrained: Pretraining) -> Predictor:
        """Pretraining goes on from the fine-tuned encoder, with its answers for the labels that are missing."""
        bench, data, recipe = self.bench, self.bench.development, self.bench.recipe
        values = values_of(data.task, item_means(tuned, data.windows, data.windows.items, bench.device, "Labelling"))
        guesses = torch.from_numpy(decide(data.task, values, plain_thresholds(data.task))).float()
        targets = bench.targets.where(bench.targets.isfinite(), guesses)

        with seeded(bench.seed("class-aware"), bench.device):
            objective = type(pretrained)(
                copy.deepcopy(pretrained.encoder), pretrained.views, **recipe.options | recipe.class_aware
            )
        objective.load_state_dict(pretrained.state_dict())
        objective.encoder.load_state_dict(tuned[0].state_dict())
        plan, seed = recipe.pretraining, bench.seed("class-aware")
        neighbours = recipe.views.needs_neighbours
        source = BatchSource(
            data.windows, data.windows.items, plan.batch_size, bench.device, seed, targets, neighbours=neighbours
        )
        train(objective, source, plan.schedule(plan.steps(len(data.windows))), title="Class-aware training")
        settle_statistics(objective, data.windows, bench.device)
        return bench.starting_from(objective.encoder)
