"""Labels by hospital or device, and how far that alone gives the label away."""

import numpy as np
import pandas as pd

from fewlabel.data.patients import FEWEST_PATIENTS
from fewlabel.data.task import Task
from fewlabel.measure import metrics
from fewlabel.measure.bootstrap import Bootstrap
from fewlabel.measure.metrics import Array
from fewlabel.measure.scores import MOST_GROUPS, Figures, groups_in
from fewlabel.readers.sheet import SUBGROUP

COLUMNS = ("domain", "site", "device")
STRONG = 0.7  # AUROC, which the whole interval must lie above half way to


def by_domain(task: Task, table: pd.DataFrame, truth: Array, fold: np.typing.NDArray[np.intp]) -> list[Figures]:
    """For each such column that divides these labelled items. A number counts as a label: being above its median."""
    names = task.classes or ("above the median",)
    truth = truth if task.classes else (truth > np.median(truth)).astype(float)
    person, results = table["person"].to_numpy(), []
    for column in (it for it in COLUMNS if SUBGROUP + it in table):
        group = groups_in(table[SUBGROUP + column], column).fillna("").to_numpy()
        sizes = pd.Series(person).groupby(group).nunique().drop("", errors="ignore")
        if len(sizes) < 2 or sizes.max() < FEWEST_PATIENTS:
            continue
        bootstrap, guesses = Bootstrap(person), _from_other_folds(truth, group, fold)
        draws, cases = metrics.auroc(bootstrap, truth, guesses), bootstrap.patients_with(truth)
        labels: list[Figures] = [
            {"name": name, "auroc": bootstrap.estimate(draws[:, at], cases[at])} for at, name in enumerate(names)
        ]
        groups = [
            {"name": name, "patients": int(size), "shares": truth[group == name].mean(0).tolist()}
            for name, size in sizes[sizes >= FEWEST_PATIENTS].nlargest(MOST_GROUPS).sort_index().items()
        ]
        given_away = [
            name
            for name, count, row in zip(names, cases, labels, strict=True)
            if count >= FEWEST_PATIENTS and (row["auroc"]["value"] or 0) >= STRONG
            if (row["auroc"]["low"] or 0) > (0.5 + STRONG) / 2
        ]
        results.append({"column": column, "groups": groups, "labels": labels, "given_away": given_away})
    return results


def _from_other_folds(truth: Array, group: Array, fold: np.typing.NDArray[np.intp]) -> Array:
    """How much commoner each label is in each item's group than overall, among the patients of the other folds."""
    guesses = np.zeros_like(truth)
    for held in (fold == it for it in np.unique(fold)):
        excess = pd.DataFrame(truth[~held] - truth[~held].mean(0)).groupby(group[~held])
        guesses[held] = excess.sum().div(excess.size() + 1, axis=0).reindex(group[held], fill_value=0)
    return guesses
