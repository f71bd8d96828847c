"""Metrics under many weightings of the items at once, which is what a bootstrap needs.

`weights` has shape (draws, items), and the other arguments (items, classes). Results have shape (draws, classes) or
(draws,), and are NaN where undefined.
"""

from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_array

Array = NDArray[np.float64]

STEPS_AT_ONCE = 512


class Weights(Protocol):
    """An array, or a `Bootstrap`."""

    def __matmul__(self, values: Any, /) -> Array: ...


def ratio(top: Array, bottom: Array) -> Array:
    return np.divide(top, bottom, out=np.full(np.broadcast_shapes(top.shape, bottom.shape), np.nan), where=bottom > 0)


def macro(by_class: Array) -> Array:
    """The mean over the classes for which a metric is defined."""
    return ratio(np.nansum(by_class, axis=-1), np.isfinite(by_class).sum(-1))


def mean(weights: Weights, each: NDArray[Any]) -> Array:
    """Of a figure for `each` item, shape (items,)."""
    return ratio(weights @ each, weights @ np.ones(len(each)))


def auroc(weights: Weights, truth: Array, scores: Array) -> Array:
    """The chance that a positive outranks a negative, a tie counting half."""
    wins = np.stack([_wins(weights, *column) for column in zip(truth.T > 0, scores.T, strict=True)], 1)
    return ratio(wins, (weights @ truth) * (weights @ (1 - truth)))


def _wins(weights: Weights, positive: NDArray[np.bool_], score: Array) -> Array:
    """Weights are summed by step of the ROC curve, and a good score has far fewer steps than items."""
    order = np.argsort(score)
    positive, ties = positive[order], np.flatnonzero(np.diff(score[order], prepend=-np.inf))
    sides = np.bitwise_or.reduceat(1 + positive, ties)  # 3 for a tie of both
    edges = np.append(ties[(np.diff(sides, prepend=0) != 0) | (sides == 3)], len(order))
    wins = below = 0 * (weights @ positive)
    for start in range(0, len(edges) - 1, STEPS_AT_ONCE):
        own = edges[start : start + STEPS_AT_ONCE + 1]
        rows, shape = slice(own[0], own[-1]), (len(order), len(own) - 1)
        cases, others = (
            weights @ csc_array((1.0 * it[rows], order[rows], own - own[0]), shape) for it in (positive, ~positive)
        )
        passed = others.cumsum(1)
        wins = wins + below * cases.sum(1) + np.einsum("ds,ds->d", cases, passed - others / 2)
        below = below + passed[:, -1]
    return wins


def precision(weights: Weights, truth: Array, chosen: Array) -> Array:
    return ratio(weights @ (truth * chosen), weights @ chosen)


def recall(weights: Weights, truth: Array, chosen: Array) -> Array:
    return ratio(weights @ (truth * chosen), weights @ truth)


def specificity(weights: Weights, truth: Array, chosen: Array) -> Array:
    return recall(weights, 1 - truth, 1 - chosen)


def negative_predictive_value(weights: Weights, truth: Array, chosen: Array) -> Array:
    return precision(weights, 1 - truth, 1 - chosen)


def f1(weights: Weights, truth: Array, chosen: Array) -> Array:
    """Undefined for a class with no positives."""
    positives = weights @ truth
    return ratio(2 * (weights @ (truth * chosen)), (positives + weights @ chosen) * (positives > 0))


def dice(weights: Weights, true: Array, shared: Array, found: Array) -> Array:
    """From counts of pixels, summed over the items. Undefined for a class with none."""
    return ratio(2 * (weights @ shared), (weights @ (true + found)) * (weights @ true > 0))


def iou(weights: Weights, true: Array, shared: Array, found: Array) -> Array:
    score = dice(weights, true, shared, found)
    return score / (2 - score)


def mean_dice(weights: Weights, true: Array, shared: Array, found: Array) -> Array:
    """The mean of each item's own Dice, over the classes that it has or was given."""
    own = macro(ratio(2 * shared, true + found))
    return ratio(weights @ np.nan_to_num(own), weights @ np.isfinite(own))


def accuracy(weights: Weights, truth: Array, chosen: Array) -> Array:
    """The share of items with every label right."""
    return mean(weights, (truth == chosen).all(1))


def kappa(weights: Weights, truth: Array, chosen: Array) -> Array:
    """Cohen's agreement beyond chance, for one class an item."""
    chance = ratio(((weights @ truth) * (weights @ chosen)).sum(1), (weights @ np.ones(len(truth))) ** 2)
    return ratio(accuracy(weights, truth, chosen) - chance, 1 - chance)


def average_precision(truth: Array, score: Array) -> float:
    """For one class with some positives: the mean, over them, of the precision where each is found."""
    at_or_above = [len(it) - np.searchsorted(np.sort(it), score[truth > 0]) for it in (score[truth > 0], score)]
    return float(np.mean(at_or_above[0] / at_or_above[1]))


def mean_absolute_error(weights: Weights, truth: Array, values: Array) -> Array:
    return mean(weights, np.abs(truth - values)[:, 0])


def ranking_curves(truth: Array, score: Array, grid: Array) -> tuple[Array, Array]:
    """For one class: the sensitivity at each false-positive rate in `grid`, and the precision at each recall."""
    order = np.argsort(-score)
    last_of_tie = np.append(np.diff(score[order]) != 0, True)
    hits, false_alarms = np.cumsum(truth[order])[last_of_tie], np.cumsum(1 - truth[order])[last_of_tie]
    found = hits / hits[-1]
    roc = np.interp(grid, np.append(0, false_alarms / false_alarms[-1]), np.append(0, found))
    return roc, (hits / (hits + false_alarms))[np.searchsorted(found, grid)]
