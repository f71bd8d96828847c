"""The one look at the test patients, after every choice has been made."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from fewlabel.data.cohort import Part
from fewlabel.data.development import Development
from fewlabel.data.windows import Windows
from fewlabel.evaluate import scores
from fewlabel.evaluate.bootstrap import Bootstrap, Estimate
from fewlabel.evaluate.metrics import Array
from fewlabel.evaluate.scores import FEWEST_PATIENTS, Answers, Figures
from fewlabel.models.decision import decide, values_of
from fewlabel.models.develop import Developed
from fewlabel.models.predictor import item_means


@dataclass(frozen=True)
class Assessment:
    """`figures` go into the results; `candidates` has each one's headline score; `right` marks the hits."""

    figures: Figures
    candidates: dict[str, Estimate]
    predictions: pd.DataFrame
    right: np.typing.NDArray[np.bool_]


def assess(developed: Developed, development: Development, test: Part, device: torch.device) -> Assessment:
    model, task, labels = developed.model, development.task, test.table["label"].tolist()
    windows, items = Windows(test.signals, model.contract.samples), np.arange(len(test))
    outputs = {name: item_means(it, windows, items, device, "Scoring") for name, it in developed.predictors.items()}
    values = values_of(task, model.blend([outputs[member.candidate] for member in model.manifest.members]))

    # A class that only test patients have is missed every time, and that counts against the model.
    unknown = task.unknown_classes(labels)
    truth = task.model_copy(update={"classes": task.classes + unknown}).truth(labels)

    def answers(values: Array, thresholds: Array) -> Answers:
        never = ((0, 0), (0, len(unknown)))
        return Answers(truth, np.pad(values, never), np.pad(decide(task, values, thresholds), never))

    blend = answers(values, developed.standing.thresholds)
    each = {name: answers(values_of(task, raw), developed.standings[name].thresholds) for name, raw in outputs.items()}
    usual = np.median(development.truth, 0) if task.kind == "number" else development.truth.mean(0)
    constant = answers(np.tile(usual, (len(test), 1)), np.full(task.outputs, 0.5))

    metric, bootstrap = scores.headline_metric(task), Bootstrap(test.table["person"].to_numpy())
    baselines = developed.ranked(pretrained=False)
    overall = scores.all_scores(task, blend, bootstrap)
    if task.kind == "number":
        skill = _outcome(scores.gain(metric, blend, constant, bootstrap), 0, bootstrap.patients)
    else:  # by the ranking, since random guesses have a higher F1 than a constant answer
        skill = _outcome(overall["macro_auroc"], 0.5, bootstrap.patients)
    figures: Figures = {
        "test": overall,
        "constant": {name: scores.point_score(name, constant) for name in overall},
        "skill": skill,
        "pretraining": compare(metric, each, developed.ranked(pretrained=True)[0], baselines, bootstrap),
        "subgroups": scores.by_subgroup(metric, blend, test.table),
    }
    if task.kind == "number":
        figures["agreement"] = scores.agreement(blend, test.table["person"])
        error = np.abs(truth - values)[:, 0]
        right = error <= np.median(error)
    else:
        figures["classes"] = scores.by_class(task.classes + unknown, blend, bootstrap)
        figures["unknown_classes"] = list(unknown)
        right = (blend.truth == blend.chosen).all(1)
    if task.kind == "class":
        figures["confusion"] = (blend.truth.T @ blend.chosen).astype(int).tolist()
    candidates = {name: scores.score(metric, it, bootstrap) for name, it in each.items()}
    return Assessment(figures, candidates, model.tabulate(test.table, values), right)


def compare(metric: str, answers: dict[str, Answers], name: str, baselines: list[str], bootstrap: Bootstrap) -> Figures:
    """The candidate `name` against the first baseline. A win counts only if it also holds against all the others."""
    comparisons: list[Figures] = []
    for baseline in baselines:
        difference = scores.gain(metric, answers[name], answers[baseline], bootstrap)
        outcome = _outcome(difference, 0, bootstrap.patients)
        comparisons.append({"candidate": name, "baseline": baseline, "difference": difference, "outcome": outcome})
        if outcome != "better":
            return comparisons[-1]
    return comparisons[0]


def _outcome(estimate: Estimate, level: float, patients: int) -> str:
    """Where the whole interval lies, compared with `level`."""
    if estimate["low"] is None or estimate["high"] is None or patients < FEWEST_PATIENTS:
        return "too few patients"
    return "better" if estimate["low"] > level else "worse" if estimate["high"] < level else "no clear difference"
