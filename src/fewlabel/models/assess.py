"""The figures of a run, from what was answered for the test patients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fewlabel.data.task import Task
from fewlabel.measure import scores
from fewlabel.measure.bootstrap import Bootstrap, Estimate
from fewlabel.measure.efficiency import efficiency
from fewlabel.measure.scored import Scored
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
    labels = test.table["label"].tolist()
    scored = Scored(task, scores.scored_classes(task, labels), answers[MODEL], test.table["person"].to_numpy())
    blend, metric, bootstrap, figures = scored.answers, scored.metric, scored.bootstrap, scored.figures()
    pretrained = any(it.pretrained for it in developed.candidates.values())
    baselines = [name for name in developed.baselines() if name in answers]
    figures |= {
        "constant": {name: scores.point_score(name, answers[CONSTANT]) for name in figures["test"]},
        "skill": skill(task, blend, answers[CONSTANT], bootstrap),
        "pretraining": compare(metric, answers, baselines, bootstrap) if pretrained else None,
        "efficiency": _efficiency(metric, answered, kept, pretrained=pretrained),
        "subgroups": scores.by_subgroup(metric, blend, test.table),
    }
    if task.classes:
        figures["unknown_classes"] = list(task.unknown_classes(labels))
    if task.kind == "class":
        figures["confusion"] = (blend.truth.T @ blend.chosen).astype(int).tolist()
    by_night = None
    if "kappa" in figures["test"] and test.table["start"].notna().any():
        by_night = nights(test.table, scored.names, blend)
        figures["sleep"] = night_agreement(by_night)
    each = {
        key: scores.score(metric, answers[key], bootstrap)
        for key in (*developed.candidates, *baselines[:1])
        if key in answers
    }
    name, own, right = scored.by_item()
    by_patient = test.table.assign(own=own).groupby("patient")["own"].agg(**{"items": "size", name: "mean"})
    return Assessment(answered, figures, each, right, by_night, by_patient.round(4).reset_index())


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
