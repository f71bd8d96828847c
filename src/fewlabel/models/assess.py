"""The figures of a run, from what was answered for the test patients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fewlabel.data.task import Task
from fewlabel.measure import scores
from fewlabel.measure.bootstrap import Bootstrap, Estimate
from fewlabel.measure.calibration import calibration
from fewlabel.measure.efficiency import efficiency
from fewlabel.measure.scores import Answers, Figures
from fewlabel.measure.sleep import night_agreement, nights
from fewlabel.models.answered import CONSTANT, Answered, Key
from fewlabel.models.develop import BASELINE, BASELINE_HEADS, HEADS, MODEL, Developed


@dataclass(frozen=True)
class Assessment:
    """`figures` go into the results; `scores` has each blend's headline score; `right` marks the hits."""

    answered: Answered
    figures: Figures
    scores: dict[str, Estimate]
    right: np.typing.NDArray[np.bool_]
    nights: pd.DataFrame | None  # of sleep; private
    by_patient: pd.DataFrame  # private


def assess(answered: Answered, developed: Developed, kept: np.ndarray) -> Assessment:
    """`kept` (shares + 1, draws) has how many labels the heads had: in each subset of them, and then in all."""
    task, test, answers = developed.bench.development.task, answered.test, answered.answers
    blend, unknown = answers[MODEL], task.unknown_classes(test.table["label"].tolist())
    metric, bootstrap = scores.headline_metric(task), Bootstrap(test.table["person"].to_numpy())
    overall = scores.all_scores(task, blend, bootstrap)
    pretrained = any(it.pretrained for it in developed.candidates.values())
    baselines = [name for name in developed.baselines() if name in answers]
    figures: Figures = {
        "test": overall,
        "constant": {name: scores.point_score(name, answers[CONSTANT]) for name in overall},
        "skill": skill(task, blend, answers[CONSTANT], bootstrap),
        "pretraining": compare(metric, answers, baselines, bootstrap) if pretrained else None,
        "efficiency": _efficiency(metric, answered, kept, pretrained=pretrained),
        "subgroups": scores.by_subgroup(metric, blend, test.table),
    }
    if task.kind == "number":
        figures["agreement"] = scores.agreement(blend, test.table["person"].to_numpy())
        error = np.abs(blend.truth - answered.values)[:, 0]
        right = error <= np.median(error)
    elif task.kind == "mask":
        figures |= {
            "mask_classes": scores.by_mask_class(task.classes[task.has_background :], blend, bootstrap),
            "unknown_classes": list(unknown),
        }
        wrong = (blend.truth + blend.chosen - 2 * blend.values).sum(1) / (blend.truth + blend.chosen).sum(1).clip(min=1)
        right = wrong <= np.median(wrong)
    else:
        figures["classes"] = scores.by_class(task.classes + unknown, blend, bootstrap)
        figures["unknown_classes"] = list(unknown)
        figures["calibration"] = calibration(task.kind, blend, test.table["person"].to_numpy())
        right = (blend.truth == blend.chosen).all(1)
    if task.kind == "class":
        figures["confusion"] = (blend.truth.T @ blend.chosen).astype(int).tolist()
    by_night = None
    if "kappa" in overall and test.table["start"].notna().any():
        by_night = nights(test.table, task.classes + unknown, blend)
        figures["sleep"] = night_agreement(by_night)
    each = {
        key: scores.score(metric, answers[key], bootstrap)
        for key in (*developed.candidates, *baselines[:1])
        if key in answers
    }
    return Assessment(answered, figures, each, right, by_night, _by_patient(task, test.table, blend))


def _by_patient(task: Task, items: pd.DataFrame, answers: Answers) -> pd.DataFrame:
    """Each one's mean over their items. A label of several classes is right only if all are."""
    if task.kind == "number":
        name, each = "mae", np.abs(answers.truth - answers.values)[:, 0]
    elif task.kind == "mask":
        name, each = "dice", 2 * answers.values.sum(1) / (answers.truth + answers.chosen).sum(1).clip(min=1)
    else:
        name, each = "accuracy", (answers.truth == answers.chosen).all(1)
    by_patient = items.assign(score=each).groupby("patient")["score"]
    return pd.DataFrame({"items": by_patient.size(), name: by_patient.mean().round(4)}).reset_index()


def skill(task: Task, answers: Answers, constant: Answers, bootstrap: Bootstrap) -> str:
    """Classes go by the ranking, since random guesses have a higher F1 than a constant answer."""
    if task.kind in ("number", "mask"):
        gain = scores.gain(scores.headline_metric(task), answers, constant, bootstrap)
        return scores.outcome(gain, 0, bootstrap.patients)
    return scores.outcome(scores.score("macro_auroc", answers, bootstrap), 0.5, bootstrap.patients)


def compare(metric: str, answers: Mapping[Key, Answers], baselines: Sequence[str], bootstrap: Bootstrap) -> Figures:
    """The model against the first baseline. A win counts only if it also holds against all the others."""
    comparisons: list[Figures] = []
    for baseline in baselines:
        difference = scores.gain(metric, answers[MODEL], answers[baseline], bootstrap)
        outcome = scores.outcome(difference, 0, bootstrap.patients)
        comparisons.append({"baseline": baseline, "difference": difference, "outcome": outcome})
        if outcome != "better":
            return comparisons[-1]
    return comparisons[0]


def _efficiency(metric: str, answered: Answered, kept: np.ndarray, *, pretrained: bool) -> Figures | None:
    answers, (shares, draws) = answered.answers, kept[:-1].shape
    arms = {"without": BASELINE_HEADS} | ({"with": HEADS} if pretrained else {})
    if not all(key in answers for key in arms.values()):
        return None
    curves = {
        arm: [
            *([answers[key, share * draws + draw] for draw in range(draws)] for share in range(shares)),
            [answers[key]],
        ]
        for arm, key in arms.items()
    }
    return efficiency(metric, kept.mean(1), curves, answers[BASELINE], answered.test.table["person"].to_numpy())
