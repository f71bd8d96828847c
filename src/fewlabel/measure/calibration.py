"""Whether predicted probabilities come true as often as they say."""

import numpy as np

from fewlabel.core.settings import TaskKind
from fewlabel.data.patients import FEW_PATIENTS, FEWEST_PATIENTS
from fewlabel.measure.bootstrap import Bootstrap, Estimate
from fewlabel.measure.metrics import mean
from fewlabel.measure.scores import Answers, Figures

BINS = 10
TOLERANCE = 0.05


def calibration(kind: TaskKind, answers: Answers, bootstrap: Bootstrap) -> Figures:
    """Over every label's probability or, with one class an item, over that of the likeliest class.

    `error` is the mean gap between stated and observed in each label's ten even bins. The listed `bins` pool the
    labels, and have enough patients. `overconfidence` is how sure the likelier answers were, less how often right.
    """
    stated, observed = answers.values, answers.truth
    if kind == "class":
        stated, observed = (np.take_along_axis(it, answers.values.argmax(1)[:, None], 1) for it in (stated, observed))
    place = (stated * BINS).astype(int).clip(max=BINS - 1)
    calls, said, seen = (np.bincount(place.ravel(), it, BINS) for it in (None, stated.ravel(), observed.ravel()))
    gaps = np.bincount((place + BINS * np.arange(place.shape[1])).ravel(), (stated - observed).ravel())
    people = bootstrap.patients_with(np.stack([(place == it).any(1) for it in range(BINS)], 1))
    sureness = np.maximum(stated, 1 - stated) if kind != "class" else stated
    right = observed if kind == "class" else (stated >= 0.5) == (observed > 0)
    overconfidence = bootstrap.estimate(mean(bootstrap, (sureness - right).mean(1)))
    return {
        "overconfidence": overconfidence,
        "outcome": _outcome(overconfidence, bootstrap.patients),
        "error": float(np.abs(gaps).sum() / stated.size),
        "brier": float(np.square(answers.values - answers.truth).mean()),
        "bins": [
            {"stated": float(said[it] / calls[it]), "observed": float(seen[it] / calls[it]), "calls": int(calls[it])}
            for it in np.flatnonzero(people >= FEWEST_PATIENTS)
        ],
    }


def _outcome(excess: Estimate, patients: int) -> str:
    low, high = excess["low"], excess["high"]
    if low is None or high is None or patients < FEW_PATIENTS:
        return "too few patients"
    if low >= -TOLERANCE and high <= TOLERANCE:
        return "about right"
    return "too sure" if low > 0 else "too cautious" if high < 0 else "too few patients"
