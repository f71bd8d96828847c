"""Objectives with nothing random and no batch norm in them, in a module that a second process can import."""

from unittest.mock import patch

import torch
from helpers import encoder_and_views, source_of
from torch import nn

from fewlabel.augment.views import ViewPlan
from fewlabel.data.batches import BatchSource
from fewlabel.objectives import ADAPTATION, PRETRAINING
from fewlabel.objectives.base import Objective
from fewlabel.objectives.segmentation import mask_loss
from fewlabel.objectives.supervised import Supervised
from fewlabel.train.loop import train
from fewlabel.train.schedule import Schedule

LABELS = torch.eye(3).repeat(8, 1)
# DIRT-T draws a direction for each item, and its losses are plain means.
METHODS = [*PRETRAINING, "class-aware", "supervised", "masks", *(it for it in ADAPTATION if it != "dirt-t")]


class Masks(Objective):
    """Each time step stands for a pixel. Items differ in how many are annotated."""

    def __init__(self):
        super().__init__()
        self.head = nn.Linear(2, 2)

    def forward(self, batch):
        return mask_loss(self.head(batch.x.mT), (batch.x[:, 0] + batch.index[:, None] / 8).clamp(0, 3))


def with_norms():
    encoder, _ = encoder_and_views()
    return Supervised(encoder, nn.Linear(encoder.width, 3), nn.Identity(), "class")


def _in_order(patches):
    return patches[..., 0].argsort(1)


def _built(method, other):
    fixed = ViewPlan(second={"negate": 1})
    name = "transformer" if method == "mae" else "adast-attention" if method == "adast" else "shallow"
    encoder, views = encoder_and_views(name=name, plan=fixed)
    head = nn.Linear(encoder.width, 3)
    if method in ("tstcc", "class-aware"):
        return PRETRAINING["tstcc"](encoder, views, horizon=encoder.body.length - 1)  # one place to guess from
    if method in PRETRAINING:
        return PRETRAINING[method](encoder, views)
    if method in ADAPTATION:
        return ADAPTATION[method](encoder, head, views, "class", other.windows)
    return Masks() if method == "masks" else Supervised(encoder, head, views, "class")


def first_step(method, x):
    """The loss, gradients and buffers after one step, and the `rows` that this process had."""
    other = source_of(x[::-1] * 2, 12) if method in ADAPTATION else None
    objective = _built(method, other)
    for module in list(objective.modules()):
        for name, child in module.named_children():
            if isinstance(child, nn.BatchNorm1d | nn.BatchNorm2d | nn.Dropout):
                setattr(module, name, nn.Identity())
    if method == "mae":
        objective.draw_order = _in_order
    found = {}

    def record(_):
        found.update({f"gradient {name}": it.grad for name, it in objective.named_parameters() if it.grad is not None})

    targets = None if method in PRETRAINING else LABELS
    source = source_of(x, 12, targets=targets, other=other)
    with patch.object(BatchSource, "fill", autospec=True, side_effect=BatchSource.fill) as fill:
        found["loss"] = train(objective, source, Schedule(steps=1, rate=1e-9), monitors=[record])
    found["rows"] = len(fill.call_args.args[0].batch.x)
    return found | dict(objective.named_buffers())
