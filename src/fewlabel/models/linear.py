"""Regularised linear heads on fixed features, for every kind of task and on any device."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from fewlabel.core.settings import TaskKind
from fewlabel.objectives.supervised import label_loss

MOST_COMPONENTS = 1024
# For features scaled to a total variance of 1, from the strongest down.
PENALTIES = tuple(10 ** (power / 2) for power in range(3, -11, -1))
LEAST_IMPROVEMENT = 0.005


def minimise(loss: Callable[[], Tensor], values: Tensor, iterations: int = 40) -> None:
    """Move `values`, which `loss` reads, to the minimum of a smooth convex loss."""
    optimiser = torch.optim.LBFGS(
        [values], max_iter=iterations, history_size=8, tolerance_change=1e-6, line_search_fn="strong_wolfe"
    )

    def evaluate() -> Tensor:
        optimiser.zero_grad()
        value = loss()
        value.backward()
        return value

    with torch.enable_grad():
        values.requires_grad_()
        optimiser.step(evaluate)
    values.requires_grad_(False)


def base_outputs(kind: TaskKind, targets: Tensor) -> Tensor:
    """The raw outputs, shape (outputs,), of a model that knows only how common each label is."""
    if kind == "number":
        return targets.mean(0)
    share = (targets.sum(0) + 0.5) / (len(targets) + 1)
    return share.log() if kind == "class" else share.logit()


@torch.no_grad()
def fit_head(head: nn.Linear, features: Tensor, targets: Tensor, fold: Tensor, kind: TaskKind) -> Tensor:
    """Fit `head` on all rows, with the penalty that does best out of fold. Overwrites `features`.

    `features` is (items, width), `targets` (items, outputs) and `fold` (items,). Returns each row's raw outputs
    from the head that was fitted without its fold.
    """
    deviation, mean = torch.std_mean(features, 0)
    # The floor keeps a feature that barely varies here from exploding on new data.
    scale = (deviation + 0.02 * deviation.mean() + 1e-6) * math.sqrt(features.shape[1])
    features.sub_(mean).div_(scale)
    # On principal components the problem is small, and its curvature nearly diagonal.
    basis = torch.svd_lowrank(features, q=min(MOST_COMPONENTS, *features.shape), niter=1)[2]
    components = features @ basis

    held = [fold == number for number in fold.unique()]
    problems = [_Problem(components[~rows], targets[~rows], kind) for rows in held]
    best_loss, best_penalty, best_outputs = math.inf, PENALTIES[0], targets
    for penalty in PENALTIES:
        outputs = torch.empty_like(targets)
        for rows, problem in zip(held, problems, strict=True):
            weight, bias = problem.solve(penalty)
            outputs[rows] = components[rows] @ weight + bias
        loss = float(label_loss(kind, outputs, targets))
        if loss >= best_loss:
            break
        levelled_off = penalty < 0.1 and loss > best_loss * (1 - LEAST_IMPROVEMENT)
        best_loss, best_penalty, best_outputs = loss, penalty, outputs
        if levelled_off:
            break

    weight, bias = _Problem(components, targets, kind).solve(best_penalty, iterations=200)
    head.weight.copy_((basis @ weight).T / scale)
    head.bias.copy_(bias - head.weight @ mean)
    return best_outputs


class _Problem:
    """A linear model of `targets`. Each solution is the start of the next."""

    def __init__(self, components: Tensor, targets: Tensor, kind: TaskKind) -> None:
        self.inputs = nn.functional.pad(components, (0, 1), value=1)  # the last one carries the bias
        self.targets = targets
        self.kind = kind
        self.base = base_outputs(kind, targets)
        self.weight = targets.new_zeros(self.inputs.shape[1], targets.shape[1])
        self.curvature = self.inputs.square().sum(0)[:, None] * (2 if kind == "number" else 0.1)

    def solve(self, penalty: float, iterations: int = 40) -> tuple[Tensor, Tensor]:
        items = len(self.targets)
        losses_per_item = self.targets.shape[1] if self.kind == "multilabel" else 1
        step = ((self.curvature + penalty) / items).rsqrt()
        whitened = self.weight / step

        def loss() -> Tensor:
            weight = whitened * step
            fit = label_loss(self.kind, self.inputs @ weight + self.base, self.targets) * losses_per_item
            return fit + penalty / (2 * items) * weight.square().sum()

        minimise(loss, whitened, iterations)
        self.weight = whitened * step
        return self.weight[:-1], self.weight[-1] + self.base
