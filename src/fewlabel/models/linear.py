"""Regularised linear heads on fixed features, for every kind of task and on any device."""

import copy
import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.utils import skip_init

from fewlabel.core.settings import TaskKind
from fewlabel.measure.spread import floored
from fewlabel.objectives.supervised import label_loss

MOST_COMPONENTS = 512
# For features scaled to a total variance of 1, from the strongest down.
PENALTIES = tuple(10 ** (power / 2) for power in range(3, -11, -1))
LEAST_IMPROVEMENT = 0.005
UNTESTED_PENALTY = 0.01  # where no class is in two folds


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


def learnable(kind: TaskKind, targets: Tensor, fold: Tensor) -> Tensor:
    """Which rows can be predicted without their fold. One whose class lies in no other would only add noise."""
    if kind != "class":
        return torch.ones_like(fold, dtype=torch.bool)
    by_fold = targets.new_zeros(int(fold.max()) + 1, targets.shape[1]).index_add_(0, fold, targets)
    return ((by_fold.sum(0) - by_fold)[fold] * targets).sum(1) > 1e-3


class LinearFit:
    """A head on all rows, with the penalty that does best out of fold. It overwrites `features`.

    `features` is (items, width), `targets` (items, outputs) and `fold` (items,). `held_out` has each row's raw
    outputs from the head that was fitted without its fold; `heads` has those heads in order, then the one on all rows.
    """

    @torch.no_grad()
    def __init__(self, features: Tensor, targets: Tensor, fold: Tensor, kind: TaskKind) -> None:
        deviation, self._mean = torch.std_mean(features, 0)
        self._scale = floored(deviation) * math.sqrt(features.shape[1])
        features.sub_(self._mean).div_(self._scale)
        # On principal components the problem is small, and its curvature nearly diagonal.
        self._basis = torch.svd_lowrank(features, q=min(MOST_COMPONENTS, *features.shape), niter=1)[2]
        self._solver = partial(_Heads, features @ self._basis, targets, kind)
        solver = self._solver(fold[:, None] != torch.arange(int(fold.max()) + 2, device=fold.device))

        best_loss, judged = math.inf, learnable(kind, targets, fold)
        for penalty in PENALTIES if judged.any() else [UNTESTED_PENALTY]:
            solver.solve(penalty)
            outputs = solver.outputs(solver.weight).take_along_dim(fold[:, None, None], dim=1)[:, 0]
            loss = float(label_loss(kind, outputs[judged], targets[judged])) if judged.any() else 0
            if loss < best_loss:
                self.penalty, self.held_out, best = penalty, outputs, copy.copy(solver)
            # Under a strong penalty the loss is level only because the head has not begun to learn.
            if loss > best_loss * (1 - (LEAST_IMPROVEMENT if penalty < 0.1 else 0)):
                break
            best_loss = loss
        self.heads = self._on_features(best)

    @torch.no_grad()
    def on_fewer(self, seen: Tensor) -> list[nn.Linear]:
        """A head for each column of `seen` (items, heads). The penalty is on the summed loss, so it suits them all."""
        solver = self._solver(seen)
        solver.solve(self.penalty)
        return self._on_features(solver)

    def _on_features(self, solver: _Heads) -> list[nn.Linear]:
        heads = []
        for weight, base in zip(solver.weight, solver.base, strict=True):
            head = skip_init(nn.Linear, len(self._mean), len(base), device=base.device)
            head.weight.copy_(weight[:, :-1] @ self._basis.T / self._scale)
            head.bias.copy_(weight[:, -1] + base - head.weight @ self._mean)
            heads.append(head)
        return heads


class _Heads:
    """A head for each column of `seen` (items, heads), solved together. Each solution is the start of the next."""

    def __init__(self, components: Tensor, targets: Tensor, kind: TaskKind, seen: Tensor) -> None:
        self.inputs = nn.functional.pad(components, (0, 1), value=1)  # the last one carries the bias
        self.kind = kind
        self.seen = seen.flatten().nonzero()[:, 0]
        self.targets = targets[self.seen // seen.shape[1]]
        self.base = torch.stack([base_outputs(kind, targets[rows]).nan_to_num() for rows in seen.T])
        self.weight = targets.new_zeros(*self.base.shape, self.inputs.shape[1])
        self.curvature = (seen.T.float() @ self.inputs.square())[:, None] * (2 if kind == "number" else 0.1)

    def solve(self, penalty: float) -> None:
        rows = len(self.targets)
        losses_per_row = self.targets.shape[1] if self.kind == "multilabel" else 1
        step = ((self.curvature + penalty) / rows).rsqrt()
        whitened = self.weight / step

        def loss() -> Tensor:
            weight = whitened * step
            outputs = self.outputs(weight).flatten(0, 1).index_select(0, self.seen)
            fit = label_loss(self.kind, outputs, self.targets) * losses_per_row
            return fit + penalty / (2 * rows) * weight.square().sum()

        minimise(loss, whitened)
        self.weight = whitened * step

    def outputs(self, weight: Tensor) -> Tensor:
        return (self.inputs @ weight.flatten(0, 1).T).unflatten(1, self.base.shape) + self.base
