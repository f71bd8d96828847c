"""Growing extremely randomised trees (Geurts et al., 2006) into a head."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewlabel.core.settings import TaskKind
from fewlabel.models.predictor import Trees

TRIED_SHARE = 0.1  # of the features, at each split
MOST_LEAVES, MOST_DEPTH, MOST_APART = 2000, 32, 16
# A leaf of one item would hold that patient's own number, or own set of labels.
FEWEST_IN_LEAF = {"class": 1, "multilabel": 3, "number": 3}
LINKS: dict[str, Any] = {"class": "log", "multilabel": "logit", "number": "identity"}
NEVER = 1e30


def grow(features: Tensor, targets: Tensor, kind: TaskKind, trees: int, seed: int) -> tuple[Trees, torch.nn.Module]:
    """From `features` (items, width) and `targets` (items, outputs) on the host: a forest's shape, and the forest."""
    from sklearn.ensemble import ExtraTreesRegressor

    # Among few labels, each is found best by trees of its own. For many, that would take too long.
    apart = kind == "multilabel" and targets.shape[1] <= MOST_APART
    grower = ExtraTreesRegressor(
        math.ceil(trees / (1 + apart)),
        max_features=max(round(TRIED_SHARE / (1 + apart) * features.shape[1]), math.isqrt(features.shape[1])),
        min_samples_leaf=max(FEWEST_IN_LEAF[kind], math.ceil(len(features) / MOST_LEAVES)),
        max_depth=MOST_DEPTH,
        n_jobs=torch.get_num_threads(),
        random_state=seed % 2**32,
    )
    columns, groups = np.asfortranarray(features), targets.T if apart else [targets.squeeze(1)]
    each = [it.tree_ for group in groups for it in grower.fit(columns, group.numpy()).estimators_]
    roots = np.cumsum([0, *(it.node_count for it in each[:-1])])
    leaf = np.concatenate([it.children_left < 0 for it in each])
    branches = np.concatenate(
        [np.c_[it.children_left, it.children_right] + at for it, at in zip(each, roots, strict=True)]
    )
    branches[leaf] = np.flatnonzero(leaf)[:, None]
    order = np.argsort(~leaf, kind="stable")
    number = np.argsort(order)
    shape = Trees(
        count=len(each), leaves=leaf.sum(), depth=max(it.max_depth for it in each), link=LINKS[kind], apart=apart
    )
    forest = shape.built(targets.shape[1])
    tensors = {
        "roots": number[roots],
        "feature": np.concatenate([it.feature for it in each]).clip(min=0)[order],
        "threshold": np.where(leaf, NEVER, np.concatenate([it.threshold for it in each]))[order],
        "branches": number[branches][order],
        "values": np.concatenate([it.value[..., 0] for it in each])[leaf],
    }
    forest.load_state_dict({name: torch.from_numpy(it) for name, it in tensors.items()})
    return shape, forest
