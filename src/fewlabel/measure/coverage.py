"""Choosing the items that best stand for all the others (Bae et al., arXiv 2407.12212 and 2412.20644)."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fewlabel.data.windows import Rows
from fewlabel.measure.spread import floored

COMPONENTS = 64
REACH = 0.5  # of the usual squared distance: how far an item stands for others
FAIR_SHARES = 1.5  # the most that one patient gives, in even shares of the count


def places(views: Sequence[Tensor]) -> Tensor:
    """Unit vectors (items, width) in which each of the `views` (items, any width) counts the same."""
    reduced = []
    for features in views:
        deviation, mean = torch.std_mean(features, 0, correction=0)
        scaled = (features - mean) / floored(deviation)
        found = scaled @ torch.svd_lowrank(scaled, q=min(COMPONENTS, *scaled.shape))[2]
        reduced.append(found / (found.norm(dim=1).mean() + 1e-9))
    return functional.normalize(torch.cat(reduced, 1), dim=1)


def covering(candidates: Tensor, known: Tensor, weights: Tensor, patient: Rows, count: int) -> list[int]:
    """Rows of `candidates`, each adding the most to how near the weighted candidates are to a chosen or `known` one."""
    distances = (candidates @ candidates.T).mul_(-2).add_(2).clamp_(min=0)
    reach = REACH * distances[:: max(len(distances) // 300, 1)].median() + 1e-6
    nearness = distances.div_(-reach).exp_()
    covered = ((candidates @ known.T).amax(1) * 2 - 2).div(reach).exp() if len(known) else torch.zeros(len(candidates))
    gains = torch.cat([(rows - covered).clamp_(min=0) @ weights for rows in nearness.split(512)])
    left, chosen = np.minimum(np.bincount(patient), _most_each(np.bincount(patient), count)), list[int]()
    while len(chosen) < count:
        # Gains only ever fall, so one that is still the largest when worked out again is the best.
        best = int(gains.argmax())
        gains[best] = (nearness[best] - covered).clamp(min=0) @ weights
        if int(gains.argmax()) == best:
            chosen.append(best)
            covered, gains[best] = covered.maximum(nearness[best]), -math.inf
            left[patient[best]] -= 1
            if not left[patient[best]]:
                gains[torch.from_numpy(patient == patient[best])] = -math.inf
    return chosen


def _most_each(sizes: Rows, count: int) -> int:
    most = math.ceil(FAIR_SHARES * count / np.count_nonzero(sizes))
    while np.minimum(sizes, most).sum() < count:
        most += 1
    return most
