"""Intervals from resampling whole patients."""

import math
from collections.abc import Callable
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit, logit, ndtr, stdtrit

from fewlabel.measure.metrics import Array

DRAWS = 1000
WEIGHTS_AT_ONCE = 2_000_000


class Estimate(TypedDict):
    """A figure with its 95% interval. None where it cannot be worked out."""

    value: float | None
    low: float | None
    high: float | None


class Bootstrap:
    """The same draws of patients for every statistic, so that differences between statistics are paired."""

    def __init__(self, patients: NDArray[Any], seed: int = 0, draws: int = DRAWS) -> None:
        names, self.patient = np.unique(patients, return_inverse=True)
        self.patients = len(names)
        rng = np.random.default_rng(seed)
        self.counts = np.ones((draws + 1, self.patients), dtype=np.uint16)
        for row in self.counts[1:]:
            row[:] = np.bincount(rng.integers(self.patients, size=self.patients), minlength=self.patients)

    def draws(self, statistic: Callable[..., Array], *arguments: Array) -> Array:
        """``statistic(weights, *arguments)`` on the sample itself, then on each draw."""
        size = math.ceil(WEIGHTS_AT_ONCE / len(self.patient))
        blocks = (self.counts[start : start + size, self.patient] for start in range(0, len(self.counts), size))
        return np.concatenate([statistic(block.astype(float), *arguments) for block in blocks])

    def patients_with(self, marks: Array) -> NDArray[np.intp]:
        """For each column of `marks` (items, columns), how many patients have a mark in it."""
        return np.array([len(np.unique(self.patient[column > 0])) for column in marks.T])

    def estimate(self, draws: Array, trials: int = 0) -> Estimate:
        """For a share between 0 and 1, `trials` is the number of patients that it rests on."""
        value, rest = draws[0], draws[1:][np.isfinite(draws[1:])]
        if not np.isfinite(value):
            return {"value": None, "low": None, "high": None}
        if self.patients < 2 or not len(rest):
            return {"value": float(value), "low": None, "high": None}
        # Plain percentiles are too narrow for few patients. This is Hesterberg's expansion (arXiv 1411.5279).
        deviations = -math.sqrt(self.patients / (self.patients - 1)) * stdtrit(self.patients - 1, 0.025)
        low, high = np.quantile(rest, [ndtr(-deviations), ndtr(deviations)])
        if trials and 0 < value < 1:
            # A sample that flatters a high score also varies too little. On the log odds it varies about the same.
            reach = deviations * rest.std() / (value * (1 - value))
            low, high = min(low, expit(logit(value) - reach)), max(high, expit(logit(value) + reach))
        if trials and low == high:
            # No draw can show an error that the sample lacks, so a perfect score takes the exact binomial bound.
            bound = 0.025 ** (1 / trials)
            low, high = bound if value == 1 else low, 1 - bound if value == 0 else high
        return {"value": float(value), "low": float(low), "high": float(high)}
