"""Learning from masks."""

import torch
from torch import Tensor
from torch.nn import functional

from fewlabel.core.spanning import spanning
from fewlabel.data.batches import Batch
from fewlabel.objectives.supervised import Supervised


def mask_loss(outputs: Tensor, classes: Tensor) -> Tensor:
    """Cross-entropy plus soft Dice loss, of raw `outputs` (..., classes) against each pixel's class (...).

    A pixel whose class is out of range was not annotated, and counts in neither.
    """
    logs, count = outputs.flatten(0, -2).float().log_softmax(1), outputs.shape[-1]
    classes = classes.flatten().long().clamp(max=count)
    truth = logs.new_zeros(len(logs), count + 1).scatter_(1, classes[:, None], 1)[:, :count]
    known = truth.sum(1, keepdim=True)
    chances = logs.exp() * known
    surprise = functional.nll_loss(logs * known, classes.clamp(max=count - 1), reduction="sum")
    sums = [(chances * truth).sum(0), chances.sum(0), truth.sum(0), surprise[None]]
    common, found, true, surprise = spanning(torch.cat(sums)[None]).sum(0).split(count)
    return surprise[0] / true.sum().clamp(min=1) + 1 - ((2 * common + 1) / (found + true + 1)).mean()


class Segmentation(Supervised):
    """The batch's fourth channel has each pixel's class."""

    def forward(self, batch: Batch) -> Tensor:
        views = self.views(batch.x)
        return mask_loss(self.head(self.encoder(views[:, :3])), views[:, 3])
