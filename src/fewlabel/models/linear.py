"""Regularised linear heads on fixed features, for every kind of task and on any device."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from fewlabel.core.settings import TaskKind
from fewlabel.objectives.supervised import label_loss

MOST_COMPONENTS = 512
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
    heads = _Heads(features @ basis, targets, fold, kind)

    best_loss = math.inf
    for penalty in PENALTIES:
        weight, bias, outputs = heads.solve(penalty)
        loss = float(label_loss(kind, outputs, targets))
        if loss < best_loss:
            head.weight.copy_(weight @ basis.T / scale)
            head.bias.copy_(bias - head.weight @ mean)
            best_outputs = outputs
        # Under a strong penalty the loss is level only because the head has not begun to learn.
        if loss > best_loss * (1 - (LEAST_IMPROVEMENT if penalty < 0.1 else 0)):
            break
        best_loss = loss
    return best_outputs


class _Heads:
    """A head without each fold and one with all rows, solved together. Each solution is the start of the next."""

    def __init__(self, components: Tensor, targets: Tensor, fold: Tensor, kind: TaskKind) -> None:
        self.inputs = nn.functional.pad(components, (0, 1), value=1)  # the last one carries the bias
        self.fold = fold
        self.kind = kind
        seen = fold[:, None] != torch.arange(int(fold.max()) + 2, device=fold.device)  # (items, heads)
        self.seen = seen.flatten().nonzero()[:, 0]
        self.targets = targets.repeat_interleave(seen.shape[1], 0)[self.seen]
        self.base = torch.stack([base_outputs(kind, targets[rows]) for rows in seen.T])
        self.weight = targets.new_zeros(*self.base.shape, self.inputs.shape[1])
        self.curvature = self.inputs.square().sum(0) * (2 if kind == "number" else 0.1)

    def solve(self, penalty: float) -> tuple[Tensor, Tensor, Tensor]:
        """The weight and bias of the head with all rows, and each row's outputs from the head without its fold."""
        rows = len(self.targets)
        losses_per_row = self.targets.shape[1] if self.kind == "multilabel" else 1
        step = ((self.curvature + penalty) / rows).rsqrt()
        whitened = self.weight / step

        def loss() -> Tensor:
            weight = whitened * step
            outputs = self._outputs(weight).flatten(0, 1).index_select(0, self.seen)
            fit = label_loss(self.kind, outputs, self.targets) * losses_per_row
            return fit + penalty / (2 * rows) * weight.square().sum()

        minimise(loss, whitened)
        self.weight = whitened * step
        held_out = self._outputs(self.weight).take_along_dim(self.fold[:, None, None], dim=1)[:, 0]
        return self.weight[-1, :, :-1], self.weight[-1, :, -1] + self.base[-1], held_out

    def _outputs(self, weight: Tensor) -> Tensor:
        return (self.inputs @ weight.flatten(0, 1).T).unflatten(1, self.base.shape) + self.base
