"""How much each candidate counts in the model."""

import torch
from torch import Tensor

from fewlabel.core.settings import TaskKind
from fewlabel.models.linear import minimise
from fewlabel.objectives.supervised import label_loss

PULL_TO_EQUAL = 2.0  # in patients' worth of loss
ITEMS_PER_PATIENT = 50  # the most that one patient's items count for
LEAST_SHARE = 0.05  # a smaller one does not repay running the candidate


def blend_weights(outputs: Tensor, base: Tensor, targets: Tensor, kind: TaskKind, patients: int) -> Tensor:
    """The weights w >= 0 for which ``base + sum(w * (outputs - base))`` has the least loss on held-out items.

    `outputs` is (candidates, items, outputs). The weights need not sum to 1, so they also temper overconfidence.
    The fewer the patients, the closer they stay to equal.
    """
    departures = (outputs - base).double()
    evidence = min(len(targets), ITEMS_PER_PATIENT * patients) * (targets.shape[1] if kind == "multilabel" else 1)

    def fitted(members: Tensor) -> Tensor:
        logs = -torch.full((len(members),), len(members), dtype=torch.float64).log()

        def loss() -> Tensor:
            weights = logs.exp()
            blended = base + torch.tensordot(weights, departures[members], 1)
            unevenness = (weights - 1 / len(members)).square().sum() * len(members)
            misfit = label_loss(kind, blended, targets.double())
            if kind == "number":  # as a Gaussian log-likelihood, like the other losses, so that the pull means the same
                misfit = (misfit + 1e-12).log() / 2
            return misfit + PULL_TO_EQUAL * unevenness / evidence

        minimise(loss, logs, iterations=200)
        return torch.zeros(len(outputs)).index_put_((members,), logs.exp().float())

    weights = fitted(torch.arange(len(outputs)))
    return fitted(torch.nonzero(weights >= min(LEAST_SHARE * weights.sum(), weights.max()))[:, 0])
