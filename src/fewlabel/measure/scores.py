"""The figures of a report, from one set of predictions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from fewlabel.data.patients import FEWEST_PATIENTS
from fewlabel.data.spans import are_stages
from fewlabel.data.task import Task
from fewlabel.measure import metrics
from fewlabel.measure.bootstrap import Bootstrap, Estimate
from fewlabel.measure.metrics import Array
from fewlabel.readers.sheet import SUBGROUP

Figures = dict[str, Any]

MOST_GROUPS = 30
AGE_BANDS = {"under 18": 18, "18 to 39": 40, "40 to 59": 60, "60 to 79": 80, "80 and over": np.inf}
CURVE_POINTS = np.linspace(0, 1, 101)


@dataclass(frozen=True, eq=False)
class Answers:
    """Each of shape (items, outputs). `values` are probabilities or numbers; `chosen` is 1 for predicted classes.

    For masks they count pixels: those of each class, those rightly found, and all that were found.
    """

    truth: Array
    values: Array
    chosen: Array

    @classmethod
    def joined(cls, parts: Sequence[Answers]) -> Answers:
        return cls(*(np.concatenate([getattr(it, name) for it in parts]) for name in ("truth", "values", "chosen")))

    def __getitem__(self, rows: Any) -> Answers:
        return Answers(self.truth[rows], self.values[rows], self.chosen[rows])


METRICS: dict[str, Callable[[metrics.Weights, Answers], Array]] = {
    "macro_auroc": lambda weights, it: metrics.macro(metrics.auroc(weights, it.truth, it.values)),
    "macro_f1": lambda weights, it: metrics.macro(metrics.f1(weights, it.truth, it.chosen)),
    "accuracy": lambda weights, it: metrics.accuracy(weights, it.truth, it.chosen),
    "kappa": lambda weights, it: metrics.kappa(weights, it.truth, it.chosen),
    "mae": lambda weights, it: metrics.mean_absolute_error(weights, it.truth, it.values),
    "dice": lambda weights, it: metrics.macro(metrics.dice(weights, it.truth, it.values, it.chosen)),
    "image_dice": lambda weights, it: metrics.mean_dice(weights, it.truth, it.values, it.chosen),
    "iou": lambda weights, it: metrics.macro(metrics.iou(weights, it.truth, it.values, it.chosen)),
}


def pixel_answers(task: Task, counts: Array) -> Answers:
    """From `counts` (items, 3, classes). The background would flatter any score, so it is left out."""
    return Answers(*counts[:, :, int(task.has_background) :].transpose(1, 0, 2))


def scored_classes(task: Task, labels: Sequence[str] = ()) -> tuple[str, ...]:
    """The names of the columns of a task's answers beside those labels."""
    return task.classes[task.has_background :] if task.kind == "mask" else task.classes + task.unknown_classes(labels)


def truth_of(task: Task, labels: Sequence[str]) -> Array:
    """(items, `scored_classes`), or the numbers."""
    return task.model_copy(update={"classes": scored_classes(task, labels)}).truth(labels)


def headline_metric(task: Task) -> str:
    if task.kind in ("number", "mask"):
        return "mae" if task.kind == "number" else "dice"
    return "macro_f1" if task.kind == "class" and task.outputs > 2 else "macro_auroc"


def point_score(metric: str, answers: Answers) -> float | None:
    value = METRICS[metric](np.ones((1, len(answers.truth))), answers)[0]
    return float(value) if np.isfinite(value) else None


def score(metric: str, answers: Answers, bootstrap: Bootstrap) -> Estimate:
    trials = 0 if metric in ("mae", "kappa") else bootstrap.patients
    if metric.startswith("macro"):
        sides = bootstrap.patients_with(np.hstack([answers.truth, 1 - answers.truth]))
        trials = int(sides[sides > 0].min())
    return bootstrap.estimate(metric_draws(metric, answers, bootstrap), trials)


def all_scores(task: Task, answers: Answers, bootstrap: Bootstrap) -> dict[str, Estimate]:
    names = ["mae"] if task.kind == "number" else ["macro_auroc", "macro_f1", "accuracy"]
    if task.kind == "mask":
        names = ["dice", "image_dice", "iou"]
    if task.kind == "class" and are_stages(task.classes):
        names.append("kappa")
    return {metric: score(metric, answers, bootstrap) for metric in names}


def gain(metric: str, answers: Answers, over: Answers, bootstrap: Bootstrap) -> Estimate:
    """How much better `answers` are than `over`, on the same draws of patients. Positive is better."""
    difference = metric_draws(metric, answers, bootstrap) - metric_draws(metric, over, bootstrap)
    return bootstrap.estimate(-difference if metric == "mae" else difference)


def outcome(estimate: Estimate, level: float, patients: int) -> str:
    """Where the whole interval lies, compared with `level`."""
    if estimate["low"] is None or estimate["high"] is None or patients < FEWEST_PATIENTS:
        return "too few patients"
    return "better" if estimate["low"] > level else "worse" if estimate["high"] < level else "no clear difference"


def by_class(names: tuple[str, ...], answers: Answers, bootstrap: Bootstrap) -> list[Figures]:
    truth, values, chosen = answers.truth, answers.values, answers.chosen
    draws = {
        "auroc": metrics.auroc(bootstrap, truth, values),
        "f1": metrics.f1(bootstrap, truth, chosen),
        "precision": metrics.precision(bootstrap, truth, chosen),
        "recall": metrics.recall(bootstrap, truth, chosen),
        "specificity": metrics.specificity(bootstrap, truth, chosen),
        "negative_predictive_value": metrics.negative_predictive_value(bootstrap, truth, chosen),
    }
    cases, others, calls, cleared = map(bootstrap.patients_with, (truth, 1 - truth, chosen, 1 - chosen))
    trials = {"auroc": np.minimum(cases, others), "f1": cases, "precision": calls, "recall": cases}
    trials |= {"specificity": others, "negative_predictive_value": cleared}
    rows = []
    for column, name in enumerate(names):
        row: Figures = {"name": name, "positives": int(truth[:, column].sum())}
        row |= {metric: bootstrap.estimate(table[:, column], trials[metric][column]) for metric, table in draws.items()}
        row["confusion"] = np.bincount((2 * truth + chosen)[:, column].astype(int), minlength=4).reshape(2, 2).tolist()
        if row["auroc"]["value"] is not None:
            curves = metrics.ranking_curves(truth[:, column], values[:, column], CURVE_POINTS)
            row["roc"], row["precision_recall"] = (curve.round(4).tolist() for curve in curves)
        rows.append(
            row | {"mean_probability": float(values[:, column].mean()), "share": float(truth[:, column].mean())}
        )
    return rows


def by_mask_class(names: tuple[str, ...], answers: Answers, bootstrap: Bootstrap) -> list[Figures]:
    counts = answers.truth, answers.values, answers.chosen
    draws = {
        "dice": metrics.dice(bootstrap, *counts),
        "iou": metrics.iou(bootstrap, *counts),
        "recall": metrics.ratio(bootstrap @ answers.values, bootstrap @ answers.truth),
        "precision": metrics.ratio(bootstrap @ answers.values, bootstrap @ answers.chosen),
    }
    return [
        {"name": name, "positives": int(answers.truth[:, column].sum())}
        | {metric: bootstrap.estimate(table[:, column]) for metric, table in draws.items()}
        for column, name in enumerate(names)
    ]


def agreement(answers: Answers, patients: np.typing.NDArray[Any]) -> list[Figures]:
    """Mean truth and prediction in up to ten bands of a true number. No band is small enough to single anyone out."""
    items = pd.DataFrame({"truth": answers.truth[:, 0], "predicted": answers.values[:, 0], "patient": patients})
    bands = min(10, max(1, items["patient"].nunique() // FEWEST_PATIENTS))
    return [
        {"truth": band["truth"].mean(), "predicted": band["predicted"].mean(), "deviation": band["predicted"].std()}
        for _, band in items.groupby((items["truth"].rank(method="first") - 1) * bands // len(items))
        if band["patient"].nunique() >= FEWEST_PATIENTS
    ]


def by_subgroup(metric: str, answers: Answers, table: pd.DataFrame) -> list[Figures]:
    """The score in each subgroup that has enough patients; the largest groups, if a column has very many."""
    rows = []
    for column in (name for name in table if name.startswith(SUBGROUP)):
        groups = groups_in(table[column], column.removeprefix(SUBGROUP))
        sizes = table["person"].groupby(groups, observed=True).nunique()
        for group in sizes[sizes >= FEWEST_PATIENTS].nlargest(MOST_GROUPS).sort_index().index:
            members = (groups == group).to_numpy()
            rows.append(
                {
                    "column": column.removeprefix(SUBGROUP),
                    "group": group,
                    "patients": int(sizes[group]),
                    "items": int(members.sum()),
                    "score": score(metric, answers[members], Bootstrap(table["person"].to_numpy()[members])),
                }
            )
    return rows


def metric_draws(metric: str, answers: Answers, bootstrap: Bootstrap) -> Array:
    if (metric, answers) not in bootstrap.known:
        bootstrap.known[metric, answers] = METRICS[metric](bootstrap, answers)
    return bootstrap.known[metric, answers]


def groups_in(values: pd.Series, name: str) -> pd.Series:
    values = values.str.split().str.join(" ").replace("", None)
    if name == "age":
        years = pd.to_numeric(values.str.replace(",", ".").str.strip(">+ "), errors="coerce")
        if years.count() > values.count() / 2:
            return pd.cut(years, [0, *AGE_BANDS.values()], labels=list(AGE_BANDS), right=False)
    return values.groupby(values.str.casefold()).transform(lambda spellings: spellings.mode().iloc[0])
