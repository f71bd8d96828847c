"""From raw outputs to probabilities, and from probabilities to answers."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from fewlabel.data.task import Task
from fewlabel.measure import metrics
from fewlabel.measure.metrics import Array
from fewlabel.measure.scores import Answers

FEWEST_POSITIVES = 10  # to tune a threshold on
F1_TOLERANCE = 0.01
IMBALANCE, MOST_FAVOUR = 3, 50  # between the commonest class and the rarest


def blended(outputs: Iterable[Tensor], weights: Iterable[float], offset: Tensor) -> Tensor:
    """A blend's raw outputs (..., outputs), from each member's."""
    weighted = [weight * output for weight, output in zip(weights, outputs, strict=True)]
    return sum(weighted, offset.to(weighted[0].device))


def activate(task: Task, outputs: Tensor) -> Tensor:
    """Probabilities, or numbers in the labels' own unit."""
    if task.kind == "number":
        return outputs * task.scale + task.centre
    return outputs.softmax(-1) if task.of_pixels.kind == "class" else outputs.sigmoid()


def values_of(task: Task, outputs: Tensor) -> Array:
    """`activate` in double precision, where sure answers do not all round to 1."""
    return activate(task, outputs.to("cpu", torch.float64)).numpy()


def called(task: Task, values: Tensor, thresholds: Tensor) -> Tensor:
    """Which classes are predicted: those at their threshold or, if only one can be, the one furthest above it."""
    if task.kind == "multilabel":
        return values >= thresholds
    return (values / thresholds).argmax(-1, keepdim=True) == torch.arange(task.outputs)


def decide(task: Task, values: Array, thresholds: Array) -> Array:
    """(items, outputs): 1 for each class that is `called`. A number has none."""
    if task.kind == "number":
        return np.zeros_like(values)
    return called(task, torch.tensor(values), torch.tensor(thresholds)).double().numpy()


def plain_thresholds(task: Task) -> Array:
    """Those of the most probable class, or of a probability of a half."""
    return np.full(len(task.classes), 0.5)


def answers_to(task: Task, truth: Array, values: Array, thresholds: Array) -> Answers:
    """Predictions beside `truth`. Its last classes may be ones that the task lacks, which are missed every time."""
    never = (0, 0), (0, truth.shape[1] - task.outputs)
    return Answers(truth, np.pad(values, never), np.pad(decide(task, values, thresholds), never))


def choose_thresholds(task: Task, values: Array, truth: Array, prevalence: Array, weight: float = 1.0) -> Array:
    """A threshold for each class, for the best F1 on held-out `values` and `truth`, both (items, classes).

    A blend whose `weight` sums to under 1 stays closer to the prevalence, so rare classes need more favour.
    """
    if task.kind == "number":
        return np.zeros(0)
    if task.kind == "multilabel":
        return np.array([_threshold(*column) for column in zip(values.T, truth.T, prevalence, strict=True)])
    # The first of these wins unless another is clearly better. Held-out cases of a rare class are too few to speak.
    prevalence, favouring = prevalence.clip(min=prevalence.max() / MOST_FAVOUR), 1 - min(weight, 1) / 2
    powers = (favouring, 0, 1) if prevalence.max() > IMBALANCE * prevalence.min() else (0, favouring, 1)
    options = [prevalence**power / (prevalence**power).sum() for power in powers]
    ones = np.ones((1, len(truth)))
    scores = np.array([metrics.macro(metrics.f1(ones, truth, decide(task, values, option)))[0] for option in options])
    return options[int(np.argmax(scores >= scores.max() - F1_TOLERANCE))]


def _threshold(probability: Array, truth: Array, prevalence: float) -> float:
    """The middle of the cuts with nearly the best F1; with few cases, one that calls a label as often as it occurs."""
    if min(truth.sum(), (1 - truth).sum()) < FEWEST_POSITIVES:
        return float(np.clip(np.quantile(probability, 1 - prevalence), prevalence / 2, 0.5))
    order = np.argsort(-probability, kind="stable")
    f1 = 2 * np.cumsum(truth[order]) / (truth.sum() + np.arange(1, len(truth) + 1))
    cuts = (probability[order] + np.append(probability[order][1:], 0)) / 2
    return float(np.median(cuts[f1 >= f1.max() - 2 * F1_TOLERANCE]))
