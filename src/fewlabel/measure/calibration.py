"""Whether predicted probabilities come true as often as they say."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewlabel.core.settings import TaskKind
from fewlabel.data.patients import FEWEST_PATIENTS
from fewlabel.measure.scores import Answers, Figures

BINS = 10


def calibration(kind: TaskKind, answers: Answers, patients: NDArray[np.generic]) -> Figures:
    """Over every label's probability or, with one class an item, over that of the likeliest class.

    `error` is the mean gap between stated and observed in each label's ten even bins. The listed `bins` pool the
    labels, and have enough patients.
    """
    stated, observed = answers.values, answers.truth
    if kind == "class":
        stated, observed = (np.take_along_axis(it, answers.values.argmax(1)[:, None], 1) for it in (stated, observed))
    calls = pd.DataFrame(
        {"stated": stated.ravel(), "observed": observed.ravel(), "patient": patients.repeat(stated.shape[1])}
    )
    place, label = (calls["stated"] * BINS).astype(int).clip(upper=BINS - 1), calls.index % stated.shape[1]
    gaps = (calls["stated"] - calls["observed"]).groupby([label, place]).sum()
    bins = calls.groupby(place).agg(
        stated=("stated", "mean"),
        observed=("observed", "mean"),
        calls=("stated", "size"),
        people=("patient", "nunique"),
    )
    return {
        "error": float(gaps.abs().sum() / len(calls)),
        "brier": float(np.square(answers.values - answers.truth).mean()),
        "bins": bins[bins.pop("people") >= FEWEST_PATIENTS].to_dict("records"),
    }
