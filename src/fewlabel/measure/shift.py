"""Whether two cohorts differ by more than their patients do: a permutation test on their features."""

import numpy as np
from scipy.spatial.distance import pdist, squareform

from fewlabel.data.patients import FEWEST_PATIENTS
from fewlabel.measure import metrics
from fewlabel.measure.bootstrap import Bootstrap
from fewlabel.measure.metrics import Array
from fewlabel.measure.portrait import Portrait
from fewlabel.measure.scores import Figures
from fewlabel.measure.spread import floored

PERMUTATIONS, LEVEL = 999, 0.01
RIDGE = 0.1  # of the kernel's spread between patients


def shift_test(first: Portrait, second: Portrait) -> Figures:
    """A kernel classifier guesses each patient's cohort from all the others, and again with the cohorts shuffled.

    The effect size is its `auroc`. `feature_overlap` is twice its balanced error, which is 1 for alike cohorts.
    """
    patients = [first.patients, second.patients]
    if min(patients) < FEWEST_PATIENTS:
        untested = dict.fromkeys(("p", "auroc", "feature_overlap"))
        return {"shifted": False, "outcome": "too few patients", "patients": patients, **untested}
    person = np.concatenate([first.person, first.patients + second.person])
    smoother = _from_the_others(_patient_kernel(np.vstack([first.features, second.features]).astype(float), person))
    is_second = np.repeat([0.0, 1.0], patients)
    sides = np.tile(is_second - is_second.mean(), (PERMUTATIONS + 1, 1))
    sides[1:] = np.random.default_rng(0).permuted(sides[1:], axis=1)
    guesses = sides @ smoother.T
    fits = np.square(guesses - sides).sum(1)
    p = float(np.mean(fits <= fits[0] * (1 + 1e-9)))

    truth, scores, bootstrap = is_second[:, None], guesses[0][:, None], Bootstrap(np.arange(len(is_second)))
    halfway = (scores[: patients[0]].mean() + scores[patients[0] :].mean()) / 2
    wrong = np.mean(scores[: patients[0]] > halfway) + np.mean(scores[patients[0] :] <= halfway)
    return {
        "shifted": p <= LEVEL,
        "outcome": "shifted" if p <= LEVEL else "no clear shift",
        "patients": patients,
        "p": p,
        "auroc": bootstrap.estimate(metrics.auroc(bootstrap, truth, scores)[:, 0], min(patients)),
        "feature_overlap": min(float(wrong), 1.0),
    }


def _patient_kernel(features: Array, person: np.typing.NDArray[np.int64]) -> Array:
    """The mean similarity of two patients' windows. Unlike that of their means, it does not grow with their number."""
    deviation = features.std(0)
    distances = pdist(features / floored(deviation), "sqeuclidean")
    kernel = np.exp(-squareform(distances) / (np.median(distances) + 1e-12))
    shares = np.eye(person.max() + 1)[person]
    shares /= shares.sum(0)
    kernel = shares.T @ kernel @ shares
    return kernel - kernel.mean(0) - kernel.mean(1)[:, None] + kernel.mean()


def _from_the_others(kernel: Array) -> Array:
    """The matrix that gives each one's ridge prediction from a fit without it, whatever the targets are."""
    inverse = np.linalg.inv(kernel + (RIDGE * kernel.diagonal().mean() + 1e-9) * np.eye(len(kernel)) + 1)
    return np.eye(len(kernel)) - inverse / inverse.diagonal()[:, None]
