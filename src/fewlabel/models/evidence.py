"""Which parts of one window a model's answer rests on: those whose loss weakens it."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fewlabel.data.part import Part
from fewlabel.data.spacing import evenly
from fewlabel.measure.metrics import Array
from fewlabel.models.model import Model
from fewlabel.models.outputs import inference

MOST_WINDOWS, STRETCHES, GRID, MOST_CHANNELS = 8, 20, 8, 12
BLURRED = 0.25  # the share of an image's detail that is gone where its slope is taken
# In raw outputs. A smaller effect is not drawn as strongly as a large one, even where there is no other.
SLIGHT = {"number": 0.1, "class": 0.5, "multilabel": 0.5}

Support = Callable[[Tensor], Tensor]


class Evidence(NamedTuple):
    """For the window `x`: how much each stretch of time, or each square, supports the answer, from 0 to 1.

    `channels` has the same for a signal's first channels.
    """

    x: Tensor
    places: Tensor
    channels: Tensor | None


def evidence(model: Model, item: Part, values: Array, device: torch.device) -> Evidence:
    """For the window of `item` that speaks most for its answer, whose probabilities or number are `values`."""
    context, support = model.context, _support(model.to(device), values)
    windows = item.windows(model.contract).widened(context)
    x = windows.take(torch.from_numpy(evenly(len(windows), MOST_WINDOWS))).to(device).float()
    with inference(device):
        best = x[support(x).argmax() if len(x) > 1 else 0]
        effects = [_of_image(support, best)] if model.contract.is_image else _of_signal(support, best, context)
    effects = [it.abs() if model.task.kind == "number" else it.clamp(min=0) for it in effects]
    places, *channels = ((it / it.max().clamp(min=SLIGHT[model.task.kind])).cpu() for it in effects)
    return Evidence(best[..., context : best.shape[-1] - context].cpu(), places, channels[0] if channels else None)


def _support(model: Model, values: Array) -> Support:
    """From windows to the log odds of what was predicted. With no label predicted, against the nearest one."""
    task, chosen = model.task, torch.from_numpy(model.chosen(values[None])[0] > 0)
    if cleared := task.kind == "multilabel" and not chosen.any():
        chosen[np.argmax(values / np.array(model.manifest.thresholds))] = True

    def support(x: Tensor) -> Tensor:
        raw = model.raw(x)
        if task.kind == "number":
            return raw[:, 0]
        own = raw[:, chosen].mean(1)
        return own - raw[:, ~chosen].logsumexp(1) if task.kind == "class" else -own if cleared else own

    return support


def _of_signal(support: Support, x: Tensor, context: int) -> list[Tensor]:
    """Each stretch of the window itself in turn becomes a straight line, and each channel its mean."""
    samples = x.shape[1] - 2 * context
    edges = np.linspace(context, context + samples, min(STRETCHES, samples // 3) + 1).astype(int).tolist()
    counts = [len(edges) - 1, min(len(x), MOST_CHANNELS)]
    altered = x.repeat(1 + sum(counts), 1, 1)
    for copy, (start, end) in zip(altered[1:], pairwise(edges), strict=False):
        line = torch.linspace(0, 1, end - start, device=x.device)
        copy[:, start:end] = x[:, max(start - 1, 0), None].lerp(x[:, min(end, x.shape[1] - 1), None], line)
    for channel, copy in enumerate(altered[1 + counts[0] :]):
        copy[channel] = x[channel].mean()
    found = torch.cat([support(it) for it in altered.split(8)])
    return list((found[0] - found[1:]).split(counts))


def _of_image(support: Support, x: Tensor) -> Tensor:
    """The slope as each square turns to the image's mean colour. Trying each in turn would take 64 passes."""
    with torch.enable_grad():
        lost = torch.full((1, 1, GRID, GRID), BLURRED, device=x.device, requires_grad=True)
        share = functional.interpolate(lost, x.shape[1:], mode="bilinear")
        (slope,) = torch.autograd.grad(support(x.lerp(x.mean((1, 2), keepdim=True), share)).sum(), lost)
    return -slope[0, 0]
