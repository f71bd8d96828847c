"""What the peers share: ordinary networks, views of whole batches, and the usual loop."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from itertools import chain, pairwise, repeat

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from fewlabel.nets.encoder import BODIES


class Enough(Exception):
    """Ends a training, whoever owns its loop."""


@dataclass
class Trial:
    """`x` is (items, channels, time), or images (items, side, side, 3). `tick` ends the training with `Enough`."""

    x: torch.Tensor
    y: torch.Tensor
    batch_size: int
    device: torch.device
    bfloat16: bool
    tick: Callable[[], None]
    encoder: str = ""
    crop: int = 0

    def autocast(self):
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bfloat16, cache_enabled=False)

    def adam(self, *modules, rate=1e-3, **options):
        weights = [it for module in modules for it in module.to(self.device).parameters() if it.requires_grad]
        return torch.optim.AdamW(weights, rate, fused=True, **options)

    def batches(self, data=None, *, workers=False):
        """Without end. On a GPU every spare core may augment; on a CPU the cores are better left to torch."""
        gpu = self.device.type == "cuda"
        count = max(torch.get_num_threads() - 1, 1) if gpu and workers else 0
        data = TensorDataset(self.x, self.y) if data is None else data
        endless = (index for _ in repeat(None) for index in torch.randperm(len(data)).tolist())
        for batch in DataLoader(data, self.batch_size, sampler=endless, num_workers=count, pin_memory=gpu):
            yield [it.to(self.device, non_blocking=True) for it in batch]

    def step(self, optimiser, loss_of):
        with self.autocast():
            loss = loss_of()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    def loop(self, optimiser, loss_of, batches=None):
        for batch in batches or self.batches():
            self.step(optimiser, lambda batch=batch: loss_of(*batch))
            self.tick()


class Network(nn.Module):
    """One of our convolutional encoders, layer for layer, in torch's own 1-D layers."""

    def __init__(self, trial):
        super().__init__()
        body = BODIES[trial.encoder](trial.x.shape[1], trial.crop)
        self.layers, self.width, self.depth, self.length = _in_1d(body.layers), body.width, body.depth, body.length

    def forward(self, x):
        x = self.layers(x)
        return x.flatten(1) if self.width > 2 * self.depth else torch.cat([x.amax(-1), x.mean(-1)], 1)


def _in_1d(layer):
    match layer:
        case nn.Conv2d():
            sizes = (it[1] for it in (layer.kernel_size, layer.stride, layer.padding))
            return nn.Conv1d(layer.in_channels, layer.out_channels, *sizes, bias=False)
        case nn.BatchNorm2d():
            return nn.BatchNorm1d(layer.num_features)
        case nn.MaxPool2d():
            return nn.MaxPool1d(layer.kernel_size[1], layer.stride[1], layer.padding[1])
        case nn.AvgPool2d():
            return nn.AvgPool1d(layer.kernel_size[1], ceil_mode=True)
        case nn.Dropout():
            return nn.Dropout(layer.p)
    layer = copy.copy(layer)
    layer._modules = {name: _in_1d(it) for name, it in layer._modules.items()}
    return layer


def perceptron(*widths, norm=False):
    hidden = (
        [nn.Linear(a, b), nn.BatchNorm1d(b) if norm else nn.Identity(), nn.ReLU()] for a, b in pairwise(widths[:-1])
    )
    return nn.Sequential(*chain(*hidden), nn.Linear(*widths[-2:]))


def ecg_views(x, crop=250):
    """A stretched crop, a flattened stretch, wander, noise and dropped leads, drawn for each record."""

    def uniform(low, high, leads=1):
        return torch.empty(len(x), leads, 1, device=x.device).uniform_(low, high)

    steps, leads = torch.arange(crop, device=x.device), x.shape[1]
    time = uniform(0, x.shape[2] - 1.1 * crop - 1) + uniform(0.9, 1.1) * steps
    before = time.long().expand(-1, leads, -1)
    x = x.gather(2, before).lerp(x.gather(2, before + 1), time.frac())
    x = torch.where((steps - uniform(0, crop)).abs() < uniform(0, crop / 10), x.mean(2, keepdim=True), x)
    wave = torch.sin(uniform(0.1, 1.25) * 2 * torch.pi * steps / crop + uniform(0, 2 * torch.pi))
    x = x + uniform(-0.5, 0.5, leads) * wave + uniform(0, 0.2) * torch.randn_like(x)
    return (x - x.mean(2, keepdim=True)) * (uniform(0, 1, leads) > 0.5)
