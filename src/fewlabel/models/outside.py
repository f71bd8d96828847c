"""A finished model on another cohort: its score there, the drop from home, and the shift."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from fewlabel.data.contract import Contract
from fewlabel.data.label_map import LabelMap
from fewlabel.data.part import Part
from fewlabel.data.task import Task
from fewlabel.measure import scores
from fewlabel.measure.differences import differences
from fewlabel.measure.metrics import Array
from fewlabel.measure.overlap import Map, overlap
from fewlabel.measure.portrait import Portrait, sampled
from fewlabel.measure.scored import Scored
from fewlabel.measure.scores import Answers, Figures, outcome
from fewlabel.measure.shift import shift_test
from fewlabel.models.home import Home
from fewlabel.models.model import Answer, Model
from fewlabel.models.outputs import item_means


def portrait_of(part: Part, features: nn.Module, contract: Contract, device: torch.device) -> Portrait:
    windows = part.windows(contract)
    rows = sampled(part, windows)
    return Portrait.of(part, windows, rows, item_means(features, windows.apart(), rows, device, "Embedding"))


def shift_between(
    first: Portrait, second: Portrait, contract: Contract, classes: tuple[str, ...] = (), seed: int = 0
) -> tuple[Figures, Map | None]:
    """The `seed` is only the maps'."""
    indices, drawn = overlap(first, second, seed)
    figures = shift_test(first, second) | indices | {"differences": differences(first, second, contract, classes)}
    return figures | {"map": drawn and drawn.anonymous()}, drawn


def on_groups(model: Model, matched: LabelMap, truth: Array, values: Array, people: np.ndarray) -> Scored:
    """A model's `values` beside the `truth` on the groups of a label map, at its own thresholds."""
    answers, rows = Answers(truth, *map(matched.grouped, (values, model.chosen(values)))), matched.answerable(truth)
    return Scored(model.task, matched.names, answers[rows], people[rows])


def on_pixels(task: Task, counts: Array, people: np.ndarray) -> Scored:
    """From each item's counts of pixels, which may be flattened."""
    answers = scores.pixel_answers(task, counts.reshape(len(counts), 3, -1))
    return Scored(task, scores.scored_classes(task), answers, people)


def scored_on(
    model: Model, part: Part, matched: LabelMap, device: torch.device, masks: Path | None = None
) -> tuple[Scored, Answer]:
    people = part.table["person"].to_numpy()
    if model.task.kind == "mask":
        found = model.segmenter(device).over(part, masks)
        return on_pixels(model.task, found.counts[:, 0], people), Answer(found.shares, part.table[:0], found.masks)
    answer = model.answer(part, device)
    return on_groups(model, matched, matched.truth(part.table["label"].tolist()), answer.values, people), answer


def drop_from(home: Home, model: Model, outside: Scored, matched: LabelMap) -> Figures | None:
    """The scores at `home` and `outside` on the classes that both have, and their `difference`, positive if worse."""
    if not len(home.test):
        return None
    task, people = model.task, home.test["person"].to_numpy()
    if task.kind == "mask":
        at_home = on_pixels(task, home.values, people)
    else:
        truth = matched.grouped(task.truth(home.test["label"].tolist()))
        at_home = on_groups(model, matched, truth, home.values, people)
    shared = np.asarray(at_home.answers.truth.any(0) & outside.answers.truth.any(0) | (task.kind == "number"))
    if not shared.any():
        return None
    own, other = at_home.on(shared), replace(outside, seed=1).on(shared)  # other people, so other draws
    smaller, figures, difference = min(own.bootstrap, other.bootstrap, key=lambda it: it.patients), own.figures(), {}
    for metric in figures["test"]:
        before, after = (scores.metric_draws(metric, it.answers, it.bootstrap) for it in (own, other))
        difference[metric] = smaller.estimate(after - before if metric == "mae" else before - after)
    found = outcome(difference[own.metric], 0, smaller.patients)
    return {
        "classes": list(own.names),
        "home": figures,
        "outside": other.overall(),
        "difference": difference,
        "outcome": {"better": "lower", "worse": "higher"}.get(found, found),
    }
