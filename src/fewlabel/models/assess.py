"""The one look at the test patients, after every choice has been made."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import torch

from fewlabel.data.development import Development
from fewlabel.data.part import Part
from fewlabel.measure import scores
from fewlabel.measure.bootstrap import Bootstrap, Estimate
from fewlabel.measure.metrics import Array
from fewlabel.measure.scores import Answers, Figures
from fewlabel.measure.sleep import night_agreement, nights
from fewlabel.models.decision import answers_to, plain_thresholds, values_of
from fewlabel.models.develop import Developed
from fewlabel.models.predictor import outputs_on


@dataclass(frozen=True)
class Assessment:
    """`figures` go into the results; `candidates` has each one's headline score; `right` marks the hits."""

    figures: Figures
    candidates: dict[str, Estimate]
    values: Array
    predictions: pd.DataFrame
    right: np.typing.NDArray[np.bool_]
    nights: pd.DataFrame | None  # of sleep; private


def assess(developed: Developed, development: Development, test: Part, device: torch.device) -> Assessment:
    model, task, labels = developed.model, development.task, test.table["label"].tolist()
    raw_outputs = outputs_on(developed.predictors.values(), test, model.contract, device, "Scoring")
    outputs = dict(zip(developed.predictors, raw_outputs, strict=True))
    values = values_of(task, model.blend([outputs[member.candidate] for member in model.manifest.members]))

    unknown, answers = task.unknown_classes(labels), partial(answers_to, task, labels)
    blend = answers(values, developed.standing.thresholds)
    each = {name: answers(values_of(task, raw), developed.standings[name].thresholds) for name, raw in outputs.items()}
    usual = np.median(development.truth, 0) if task.kind == "number" else development.truth.mean(0)
    constant = answers(np.tile(usual, (len(test), 1)), plain_thresholds(task))

    metric, bootstrap = scores.headline_metric(task), Bootstrap(test.table["person"].to_numpy())
    baselines, pretrained = developed.ranked(pretrained=False), developed.ranked(pretrained=True)
    overall = scores.all_scores(task, blend, bootstrap)
    if task.kind == "number":
        skill = scores.outcome(scores.gain(metric, blend, constant, bootstrap), 0, bootstrap.patients)
    else:  # by the ranking, since random guesses have a higher F1 than a constant answer
        skill = scores.outcome(overall["macro_auroc"], 0.5, bootstrap.patients)
    figures: Figures = {
        "test": overall,
        "constant": {name: scores.point_score(name, constant) for name in overall},
        "skill": skill,
        "pretraining": compare(metric, each, pretrained[0], baselines, bootstrap) if pretrained else None,
        "subgroups": scores.by_subgroup(metric, blend, test.table),
    }
    if task.kind == "number":
        figures["agreement"] = scores.agreement(blend, test.table["person"].to_numpy())
        error = np.abs(blend.truth - values)[:, 0]
        right = error <= np.median(error)
    else:
        figures["classes"] = scores.by_class(task.classes + unknown, blend, bootstrap)
        figures["unknown_classes"] = list(unknown)
        right = (blend.truth == blend.chosen).all(1)
    if task.kind == "class":
        figures["confusion"] = (blend.truth.T @ blend.chosen).astype(int).tolist()
    by_night = None
    if "kappa" in overall and test.table["start"].notna().any():
        by_night = nights(test.table, task.classes + unknown, blend)
        figures["sleep"] = night_agreement(by_night)
    candidates = {name: scores.score(metric, it, bootstrap) for name, it in each.items()}
    return Assessment(figures, candidates, values, model.tabulate(test, values, device), right, by_night)


def compare(metric: str, answers: dict[str, Answers], name: str, baselines: list[str], bootstrap: Bootstrap) -> Figures:
    """The candidate `name` against the first baseline. A win counts only if it also holds against all the others."""
    comparisons: list[Figures] = []
    for baseline in baselines:
        difference = scores.gain(metric, answers[name], answers[baseline], bootstrap)
        outcome = scores.outcome(difference, 0, bootstrap.patients)
        comparisons.append({"candidate": name, "baseline": baseline, "difference": difference, "outcome": outcome})
        if outcome != "better":
            return comparisons[-1]
    return comparisons[0]
