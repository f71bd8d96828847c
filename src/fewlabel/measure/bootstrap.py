"""Intervals from resampling whole patients."""

import math
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.special import expit, logit, ndtr, stdtrit

from fewlabel.measure.metrics import Array

DRAWS = 1000
MOST_UNITS = 2000  # more patients are drawn in so many random groups, whose sums vary just as much


class Estimate(TypedDict):
    """A figure with its 95% interval. None where it cannot be worked out."""

    value: float | None
    low: float | None
    high: float | None


class Bootstrap:
    """The same draws of patients for every statistic, so that differences between statistics are paired.

    It serves as the `weights` of a metric: the sample itself, then each draw. `known` keeps what has been worked out.
    """

    def __init__(self, patients: NDArray[Any], seed: int = 0, draws: int = DRAWS) -> None:
        names, self.patient = np.unique(patients, return_inverse=True)
        self.patients, self.known = len(names), dict[object, Array]()
        rng, units = np.random.default_rng(seed), min(self.patients, MOST_UNITS)
        unit = self.patient if units == self.patients else (rng.permutation(self.patients) % units)[self.patient]
        self._members = csr_array((np.ones(len(unit)), unit, np.arange(len(unit) + 1)), (len(unit), units))
        self._counts = np.ones((units, draws + 1))
        for column in self._counts.T[1:]:
            column[:] = np.bincount(rng.integers(units, size=units), minlength=units)

    def __matmul__(self, values: Any) -> Array:
        """Each draw's sum of `values` (items, ...), which may be sparse."""
        return (values.T @ self._members @ self._counts).T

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
