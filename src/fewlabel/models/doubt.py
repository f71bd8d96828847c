"""How unsure quick models of the labels so far are of other items."""

import torch
from torch import Tensor

from fewlabel.data.task import Task
from fewlabel.models.linear import LinearFit
from fewlabel.models.trees import grow

TREES, SHARPNESS = 100, 2


@torch.no_grad()
def doubt(task: Task, known: Tensor, targets: Tensor, fold: Tensor, others: Tensor, seed: int) -> Tensor:
    """A weight for each of `others` (items, width), from the features and `targets` of the `known` items."""
    *by_fold, head = LinearFit(known.clone(), targets, fold, task.kind).heads
    trees = grow(known, targets, task.kind, TREES, seed)[1](others)
    outputs = (head(others) + trees) / 2
    if task.kind == "number":
        unsure = torch.stack([trees, *(it(others) for it in by_fold)]).std(0)[:, 0]
    elif task.kind == "class":
        unsure = 1 + outputs.softmax(1).topk(2).values.diff()[:, 0]
    else:  # each label counts the same, however rare
        spread = outputs.sigmoid() * (-outputs).sigmoid()
        unsure = (spread / spread.mean(0)).mean(1)
    return (unsure / (unsure.max() + 1e-12) + 1e-3) ** SHARPNESS
