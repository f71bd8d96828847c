"""Building blocks of the signal networks.

A 1-D convolution is written as a 2-D one of height 1, since only those have channels-last kernels.
"""

import torch
from torch import Tensor, nn


class Dropout(nn.Dropout):
    """On a CPU, drawing the mask is most of dropout's cost. This takes four values' chances from each draw."""

    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p and x.is_cpu):
            return super().forward(x)
        draws = torch.empty(-(-x.numel() // 4), dtype=torch.int64).random_(-(2**63), None).view(torch.int16)
        last_dropped = round(self.p * (2**16 - 1)) - 2**15
        kept = draws[: x.numel()].clamp_(last_dropped, last_dropped + 1).sub_(last_dropped).to(x.dtype)
        return (x * kept.as_strided(x.shape, torch.empty_like(x, device="meta").stride())).div_(1 - self.p)


def conv_norm(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    """Convolution and batch norm over (batch, inputs, 1, time)."""
    convolution = nn.Conv2d(inputs, outputs, (1, kernel), (1, stride), (0, kernel // 2), bias=False)
    nn.init.kaiming_normal_(convolution.weight)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))


def conv_unit(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Sequential:
    """Convolution, batch norm and ReLU."""
    return conv_norm(inputs, outputs, kernel, stride).append(nn.ReLU(inplace=True))


def pooled_unit(inputs: int, outputs: int, kernel: int, stride: int, pool: int) -> nn.Sequential:
    """Convolution with torch's own scale, which the papers' rates go with; batch norm; max pooling and ReLU.

    The last two commute, and in this order ReLU has fewer values to pass over.
    """
    unit = conv_norm(inputs, outputs, kernel, stride)
    unit[0].reset_parameters()  # type: ignore[operator]
    return unit.extend([nn.MaxPool2d((1, pool), (1, pool), (0, 1)), nn.ReLU(inplace=True)])


class Body(nn.Module):
    """A network from scaled crops (batch, channels, samples) to features (batch, `width`).

    It is built from the crops' channels and samples. On the way it has `length` steps of `depth` values.
    """

    width: int
    length: int
    depth: int

    def steps(self, x: Tensor) -> Tensor:
        """(batch, length, depth)."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        steps = self.steps(x)
        return torch.cat([steps.max(1).values, steps.mean(1)], dim=1)


class ConvBody(Body):
    def __init__(self, *layers: nn.Module, length: int, depth: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(*layers).to(memory_format=torch.channels_last)
        self.length, self.depth, self.width = length, depth, 2 * depth

    def steps(self, x: Tensor) -> Tensor:
        return self.layers(x.mT.contiguous().unsqueeze(1).permute(0, 3, 1, 2)).squeeze(2).mT


def perceptron(inputs: int, hidden: int, outputs: int, *, norm: bool = True) -> nn.Sequential:
    """A head with one hidden layer, batch-normalised if `norm`."""
    normalise = nn.BatchNorm1d(hidden) if norm else nn.Identity()
    return nn.Sequential(nn.Linear(inputs, hidden), normalise, nn.ReLU(inplace=True), nn.Linear(hidden, outputs))


class Standardise(nn.Module):
    """Scales each channel of (batch, channels, time) by the cohort's statistics.

    With `own_level`, each sample is centred on its own mean, for signals whose offset means nothing. Otherwise the
    cohort's mean is used, which keeps such things as the direction of gravity.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, channels: int, *, own_level: bool) -> None:
        super().__init__()
        self.own_level = own_level
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("deviation", torch.ones(channels))

    def measure(self, examples: Tensor) -> None:
        """Take the statistics from `examples` (count, channels, time), discounting the wildest few."""
        levels = examples.mean(-1)
        self.mean.copy_(levels.clamp(*levels.quantile(levels.new_tensor([0.02, 0.98]), dim=0)).mean(0))
        power = self._centred(examples).square().mean(-1)
        deviation = power.clamp(max=power.quantile(0.98, dim=0)).mean(0).sqrt()
        self.deviation.copy_(deviation.where(deviation > 1e-6 * self.mean.abs(), 1))  # a flat channel stays finite

    def forward(self, x: Tensor) -> Tensor:
        return self._centred(x) / self.deviation[:, None]

    def _centred(self, x: Tensor) -> Tensor:
        return x - (x.mean(-1, keepdim=True) if self.own_level else self.mean[:, None])
