"""What labels are worth: the score against their number, with and without pretraining."""

from collections.abc import Mapping, Sequence

import numpy as np

from fewlabel.measure.bootstrap import Bootstrap
from fewlabel.measure.metrics import Array
from fewlabel.measure.scores import Answers, Figures, metric_draws, outcome, point_score

DRAWS = 400
LEAST_STEP = 1.3  # times the labels. Every class keeps one, so that small shares of few labels hardly differ
SLIGHT = {"mae": 0.02, "": 0.005}  # a gain too small to label for: of the error itself, or in any other score


def efficiency(
    metric: str,
    labels: Array,
    curves: Mapping[str, Sequence[Sequence[Answers]]],
    baseline: Answers,
    patients: np.ndarray,
) -> Figures | None:
    """Each of `curves` has, for each of the rising numbers of `labels`, the answers after some draws of them.

    The last curve is the model's own kind. `same_score` is how many labels it needs for the best that all of them give
    without pretraining: the end of the first curve, or the `baseline`, which may have trained networks too.
    """
    points = [len(labels) - 1]
    for at in reversed(range(len(labels) - 1)):
        points += [at] * bool(LEAST_STEP * labels[at] <= labels[points[-1]])
    points.reverse()
    bootstrap, sign = Bootstrap(patients, draws=DRAWS), -1 if metric == "mae" else 1
    draws = {
        arm: np.array([np.mean([metric_draws(metric, it, bootstrap) for it in curve[at]], 0) for at in points])
        for arm, curve in curves.items()
    }
    first, *_, own = [*draws.values()] * 2
    if len(points) < 2 or not np.isfinite(own[:, 0]).all():
        return None
    best = max(sign * first[-1, 0], sign * (point_score(metric, baseline) or first[-1, 0]))
    last_step = bootstrap.estimate(sign * (own[-1] - own[-2]))
    more = outcome(last_step, 0, bootstrap.patients)
    slight = SLIGHT["mae"] * own[-1, 0] if metric == "mae" else SLIGHT[""]
    if more != "too few patients" and (last_step["high"] or 0) < slight:
        more = "little"
    return {
        "labels": labels[points].round().astype(int).tolist(),
        "curves": {arm: [bootstrap.estimate(it) for it in table] for arm, table in draws.items()},
        "last_step": last_step,
        "more_labels": more,
        "same_score": labels_for(best, labels[points], sign * own[:, 0]) if len(draws) > 1 else None,
    }


def labels_for(score: float, labels: Array, scores: Array) -> int | None:
    """The fewest labels from which `scores` stay at `score` or more, on a line through their logarithms."""
    lasting = np.minimum.accumulate(scores[::-1])[::-1]
    if lasting[-1] <= score:
        return None
    return round(float(np.exp(np.interp(score, lasting, np.log(labels)))))
