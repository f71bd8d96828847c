"""Candidates on hand-made features: trees, and a linear model."""

import time
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fewlabel.data.spacing import evenly
from fewlabel.data.spans import covers
from fewlabel.data.windows import Rows
from fewlabel.models.beats import has_heartbeats
from fewlabel.models.budgeted import Budgeted
from fewlabel.models.outputs import item_means
from fewlabel.models.planner import MOST_FEATURE_VALUES
from fewlabel.models.predictor import Architecture, Predictor, Trees
from fewlabel.models.trees import grow
from fewlabel.models.workbench import Fitted
from fewlabel.nets.descriptors import Descriptors

BEAT_CONTEXT_SECONDS = 8
WIDE_CONTEXT = 3  # windows on each side
FEWEST_WINDOWS, MOST_WINDOWS = 2000, 40_000
FEWEST_TREES, MOST_TREES = 16, 300
FOLD_TREES, FEWER_TREES = 2, 4  # how many times fewer those forests have, which are not shipped
FORESTS_IN_ALL = 4  # in the cost of the shipped one


class Described(NamedTuple):
    """The `features` of some labelled windows, with each one's `item`: its place among the labelled."""

    predictor: Predictor
    features: Tensor
    item: Rows


def linear(bench: Budgeted, title: str) -> Fitted:
    predictor, features, item = _described(bench, title)
    return bench.linear(predictor, features.clone(), item)


def forest(bench: Budgeted, title: str) -> Fitted:
    data, (predictor, features, item) = bench.development, _described(bench, title)
    features, targets = features.cpu(), data.targets[item]

    def grown(rows: np.ndarray, trees: int) -> tuple[Trees, torch.nn.Module]:
        rows = rows if rows.any() else ~rows  # where few windows were kept, a fold may have all or none
        return grow(features[rows], targets[rows], data.task.kind, trees, bench.seed("trees"))

    def affordable() -> int:
        trial, started = 2 * torch.get_num_threads(), time.perf_counter()
        grown(item >= 0, trial)
        each = FORESTS_IN_ALL * (time.perf_counter() - started) / trial
        return int(np.clip(bench.planner.seconds_for("descriptors") / each, FEWEST_TREES, MOST_TREES))

    grown(np.arange(len(item)) < 1, 1)  # the first call imports its library, which is no part of a tree's cost
    trees, held_out = bench.planner.decide("trees", affordable), torch.empty_like(targets)
    for fold in np.unique(data.fold[item]):
        held = data.fold[item] == fold
        held_out[held] = grown(~held, trees // FOLD_TREES)[1](features[held])
    subsets = bench.fewer.numpy() if bench.with_fewer else ()
    fewer = [grown(kept[item], trees // FEWER_TREES)[1] for kept in subsets]
    shape, head = grown(item >= 0, trees)
    predictor = predictor.with_head(head)
    predictor.architecture = predictor.architecture.replaced(trees=shape)
    return Fitted(predictor, bench.by_item(held_out, item), fewer)


def _described(bench: Budgeted, title: str) -> Described:
    return bench.kept("described", lambda: _describe(bench, title))


def _describe(bench: Budgeted, title: str) -> Described:
    """Heads learn from single windows, since trees cannot be averaged through."""
    data, planner = bench.development, bench.planner
    rows, seconds = data.windows.of(data.labelled), planner.seconds_for("descriptors")
    predictor = bench.untrained(_architecture(bench, seconds / len(rows)))

    def affordable() -> int:
        most = min(seconds / bench.seconds_per_window(predictor), MOST_FEATURE_VALUES / predictor.features.width)
        return int(np.clip(most, FEWEST_WINDOWS, MOST_WINDOWS))

    item = np.searchsorted(data.labelled, data.windows.item[rows])
    kept = _sparing_the_rare(
        data.truth[item] if data.task.classes else None, len(rows), planner.decide("described_windows", affordable)
    )
    return Described(
        predictor, item_means(predictor.features, data.windows.apart(), rows[kept], bench.device, title), item[kept]
    )


def _sparing_the_rare(truth: np.ndarray | None, count: int, most: int) -> Rows:
    """About `most` of so many rows, evenly spaced, and more of any class that would have too few among those."""
    cases = [] if truth is None else [np.flatnonzero(column) for column in truth.T]
    return np.unique(
        np.concatenate([evenly(count, most), *(it[evenly(len(it), most // 100)] for it in cases if len(it))])
    )


def _architecture(bench: Budgeted, seconds_each: float) -> Architecture:
    """Beats and spans are seen with what lies around them."""
    data, plain = bench.development, Architecture(name=Descriptors.name)
    contract, labels_on = data.contract, covers(data.part.table)
    if labels_on == "beat" and has_heartbeats(contract, BEAT_CONTEXT_SECONDS):
        return plain.replaced(heartbeats=True, context=round(BEAT_CONTEXT_SECONDS * (contract.rate or 0)))
    if has_heartbeats(contract):
        return plain.replaced(heartbeats=True)
    if labels_on == "recording":
        return plain

    def affordable() -> int:
        wide = bench.untrained(plain.replaced(context=WIDE_CONTEXT * contract.samples))
        return WIDE_CONTEXT if bench.seconds_per_window(wide) <= seconds_each else 1

    return plain.replaced(context=bench.planner.decide("context_windows", affordable) * contract.samples)
