"""From a model and a target without labels to a model for that target."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fewlabel.data.development import Development
from fewlabel.data.spacing import evenly
from fewlabel.measure import metrics
from fewlabel.measure.scores import Figures
from fewlabel.models.adapter import Adapter
from fewlabel.models.decision import activate, choose_thresholds, plain_thresholds, values_of
from fewlabel.models.model import Member, Model
from fewlabel.models.outputs import item_means
from fewlabel.models.planner import Planner
from fewlabel.models.predictor import Predictor
from fewlabel.models.self_training import MOST_EXAMPLES, SelfTraining

BLENDED_SHARE = 0.4  # of the adapted predictors
TOLERANCE, FAR_BEHIND = 0.03, 0.1  # of the reverse score


@dataclass(frozen=True)
class Adapted:
    """`model` still has the gauge of the source. `network` has the run's encoder, and `facts` say how."""

    model: Model
    network: Predictor
    losses: dict[str, Tensor]
    facts: Figures


def by_method(adapter: Adapter, model: Model, planner: Planner, checkpoints: Path | None) -> Adapted:
    """The network of the recipe's method, alone."""
    network, name = adapter.bench.untrained(), str(planner.settings.method)
    steps = planner.decide("adapt_steps", lambda: adapter.steps_within(planner.seconds_for("joint"), network))
    losses = adapter.run(network, steps, checkpoints=checkpoints)
    data, thresholds = adapter.bench.development, plain_thresholds(model.task)
    if model.task.kind == "multilabel":  # a half would call no rare label
        kept = evenly(len(data.labelled), MOST_EXAMPLES)
        outputs = item_means(network, data.windows, data.labelled[kept], adapter.bench.device, "Setting thresholds")
        thresholds = choose_thresholds(
            model.task, values_of(model.task, outputs), data.truth[kept].round(), data.prevalence
        )
    member = Member(candidate=f"adapted {name}", weight=1, architecture=network.architecture, trained=True)
    manifest = model.manifest.replaced(members=[member], offset=[0] * model.task.outputs, thresholds=tuple(thresholds))
    alone = Model(manifest, [network], model.gauge)
    return Adapted(alone, network, {"Adapting": losses}, {"choice": "adapted", "reverse": None, "rebalanced": False})


def by_default(training: SelfTraining) -> Adapted:
    """The boldest choice that a clean vote or the target's labels support, unless reverse validation is against it."""
    model, data = training.model, training.adapter.bench.development
    (students, network, rebalanced), old = training.students(), training.refitted or training.unadapted
    choices = {"adapted": students, "blend": old.lerp(students, BLENDED_SHARE)}
    choices |= ({"refitted": old} if training.refitted else {}) | {"unadapted": training.unadapted}
    reverse = _Reverse(training, data)
    found = {name: reverse.score(it.outputs) for name, it in choices.items()}
    # Under another stain a model is sure of its mistakes, and would outweigh the others in a blend.
    wanted = list(choices)[0 if rebalanced or data.contract.is_image else 1 :]
    if training.tuned:  # reverse validation knows only the source's labels, and must not overrule the target's
        wanted.remove("unadapted")
    elif data.task.kind != "class" and found["adapted"] < found.get("refitted", found["unadapted"]) - FAR_BEHIND:
        wanted = list(choices)[2:]  # with no vote to lift them, predictors this far behind only dilute the model
    choice = next(name for name in wanted if found[name] >= max(map(found.__getitem__, wanted)) - TOLERANCE)
    facts = {"choice": choice, "reverse": found, "rebalanced": rebalanced}
    network = network if choice in ("adapted", "blend") else training.start
    return Adapted(choices[choice].in_place_of(model), network, training.losses, facts)


class _Reverse:
    """Reverse validation (Zhong et al., 2010): good answers for the target can teach a model the source's labels."""

    def __init__(self, training: SelfTraining, data: Development) -> None:
        windows, examples, item = data.examples
        kept, features = evenly(len(examples), MOST_EXAMPLES), training.model.gauge.features
        source = item_means(features, windows, examples[kept], training.adapter.bench.device, "Choosing").cpu().double()
        target = training.on_target(features).double()
        scale = torch.cat([source, target]).std(0).clamp(min=0.01) * source.shape[1] ** 0.5
        self.source, self.target = (source - source.mean(0)) / scale, (target - target.mean(0)) / scale
        self.truth, self.task = data.truth[item[kept]], data.task

    def score(self, outputs: Tensor) -> float:
        """The source's macro AUROC under a ridge model of these answers. A number is above its median, or not."""
        values, target = activate(self.task, outputs).double(), self.target
        weights = torch.linalg.solve(target.T @ target + torch.eye(target.shape[1]), target.T @ values)
        truth = self.truth > (np.median(self.truth) if self.task.kind == "number" else 0.5)
        by_class = metrics.auroc(np.ones((1, len(truth))), truth.astype(float), (self.source @ weights).numpy())
        return float(np.nan_to_num(metrics.macro(by_class)[0], nan=0.5))
