"""How much each candidate counts in the model."""

import torch
from torch import Tensor

from fewlabel.core.settings import TaskKind
from fewlabel.models.linear import minimise
from fewlabel.objectives.supervised import label_loss

# In items' worth of loss.
PULL_TO_EQUAL, PULL_TO_OWN_SCALE = 5.0, 1.0
ITEMS_PER_PATIENT = 50  # the most that one patient's items count for
LEAST_SHARE = 0.05  # a smaller one does not repay running the candidate


def mixed(outputs: Tensor, base: Tensor, weights: Tensor) -> Tensor:
    """``base + sum(weights * (outputs - base))``. Where a candidate has NaN, the others make up its weight."""
    departures = outputs - base
    present = departures.isfinite().all(-1).to(weights.dtype)
    total = torch.tensordot(weights, departures.nan_to_num(), 1)
    return base + total * (weights.sum() / (weights @ present).clamp(min=1e-12))[:, None]


def blend_weights(outputs: Tensor, base: Tensor, targets: Tensor, kind: TaskKind, patients: int) -> Tensor:
    """The weights >= 0 for which the `mixed` held-out `outputs` (candidates, items, outputs) have the least loss.

    Each candidate is first tempered on its own, which few labels can settle. The fewer they are, the closer the
    tempered candidates' shares then stay to equal. With none, the weights are equal.
    """
    if not len(targets):
        return torch.full((len(outputs),), 1 / len(outputs))
    base, outputs, targets = base.double(), outputs.double(), targets.double()
    evidence = min(len(targets), ITEMS_PER_PATIENT * patients) * (targets.shape[1] if kind == "multilabel" else 1)

    def fitted(members: Tensor, scales: Tensor) -> Tensor:
        rows = outputs[members].isfinite().all(-1).any(0)
        own, truth, logs = outputs[members][:, rows], targets[rows], torch.zeros_like(scales)

        def loss() -> Tensor:
            misfit = label_loss(kind, mixed(own, base, scales * logs.exp() / len(logs)), truth)
            if kind == "number":  # as a Gaussian log-likelihood, like the other losses, so that a pull means the same
                misfit = (misfit + 1e-12).log() / 2
            unevenness = (len(logs) * logs.softmax(0) - 1).square().mean()
            pull = PULL_TO_EQUAL * unevenness + PULL_TO_OWN_SCALE * logs.exp().mean().log().square()
            return misfit + pull / (evidence * rows.double().mean())

        if rows.any():
            minimise(loss, logs, iterations=200)
        return logs.exp() / len(logs)

    everyone = torch.arange(len(outputs))
    scales = torch.cat([fitted(it, torch.ones(1, dtype=torch.float64)) for it in everyone[:, None]])
    weights = scales * fitted(everyone, scales)
    members = torch.nonzero(weights >= min(LEAST_SHARE * weights.sum(), weights.max()))[:, 0]
    return torch.zeros(len(outputs)).index_put_(
        (members,), (scales[members] * fitted(members, scales[members])).float()
    )
