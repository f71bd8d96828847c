"""Heartbeats, found and aligned with tensor operations alone, so that a model carries them with it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

# In seconds. The difference of the two Gaussians passes about 5 to 25 Hz, where a QRS complex has its energy.
NARROW, WIDE, SMOOTHING, LEAST_APART = 0.008, 0.03, 0.033, 0.22
BEFORE, AFTER = 0.34, 0.54
LEVEL_FROM, LEVEL_TO = 0.11, 0.07  # before the peak: between the P wave and the QRS complex
SLOWEST, FASTEST = 0.4, 3.2  # beats a second
LEAST_HEIGHT = 0.4  # of a beat that even the slowest rhythm would have
MOST_ALIGNED = 15
FAR = 1e6


class Beats(NamedTuple):
    """Each is (batch, places), from the tallest peak down. A place that holds no beat is not `found`."""

    time: Tensor
    found: Tensor


def median_of(values: Tensor, kept: Tensor) -> Tensor:
    """Along the last axis, of those `kept`; 0 if there are none. The others go half below and half above."""
    side = (~kept).long().cumsum(-1) % 2 * 2 - 1
    middle = torch.where(kept, values, FAR * side).sort(-1).values[..., (values.shape[-1] - 1) // 2]
    return middle * kept.any(-1)


def _gaussian(seconds: float, reach: float, rate: float) -> Tensor:
    steps = torch.arange(-round(reach * rate), round(reach * rate) + 1)
    return (-((steps / (seconds * rate)) ** 2) / 2).softmax(0)


def _filtered(x: Tensor, taps: Tensor) -> Tensor:
    padded = functional.pad(x, (len(taps) // 2,) * 2, mode="replicate")
    return functional.conv1d(padded, taps.expand(x.shape[1], 1, -1), groups=x.shape[1])


class MedianBeat(nn.Module):
    """ECG (batch, leads, time) at `rate` to its typical beat (batch, leads, `samples`), in the same unit."""

    band: Tensor
    smoothing: Tensor

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate, self.before = rate, round(BEFORE * rate)
        self.samples = self.before + round(AFTER * rate)
        band = _gaussian(NARROW, 3 * WIDE, rate) - _gaussian(WIDE, 3 * WIDE, rate)
        self.register_buffer("band", band, persistent=False)
        self.register_buffer("smoothing", _gaussian(SMOOTHING, 3 * SMOOTHING, rate), persistent=False)

    def find(self, x: Tensor) -> Beats:
        energy = _filtered(x - x.mean(-1, keepdim=True), self.band).square().sum(1, keepdim=True)
        height, reach = _filtered(energy, self.smoothing).sqrt(), round(LEAST_APART * self.rate)
        peaks = height * (height >= functional.max_pool1d(height, 2 * reach + 1, 1, reach))
        seconds = x.shape[-1] / self.rate
        tallest, time = peaks[:, 0].topk(round(FASTEST * seconds))
        return Beats(time, tallest > LEAST_HEIGHT * tallest[:, int(SLOWEST * seconds), None])

    def around(self, x: Tensor, time: Tensor) -> Tensor:
        """(batch, leads, samples, beats): the signal around each `time`, from its level before the QRS complex."""
        index = time[:, None] + torch.arange(self.samples, device=x.device)[:, None] - self.before
        index = index.clamp(0, x.shape[-1] - 1)
        beats = x.gather(2, index.flatten(1)[:, None].expand(-1, x.shape[1], -1)).unflatten(2, index.shape[1:])
        first, last = (self.before - round(it * self.rate) for it in (LEVEL_FROM, LEVEL_TO))
        return beats - beats[:, :, first : last + 1].mean(2, keepdim=True)

    def during(self, beat: Tensor, first: float, last: float) -> Tensor:
        """Of a `beat` (..., samples), the stretch between those seconds from its peak."""
        return beat[..., self.before + round(first * self.rate) : self.before + round(last * self.rate) + 1]

    def aligned(self, x: Tensor, beats: Beats) -> tuple[Tensor, Tensor]:
        """The tallest beats as `around` gives them, and which lie wholly inside: (batch, 1, 1, beats)."""
        time, found = beats.time[:, :MOST_ALIGNED], beats.found[:, :MOST_ALIGNED]
        whole = found & (time >= self.before) & (time - self.before + self.samples <= x.shape[-1])
        return self.around(x, time), whole[:, None, None]

    def forward(self, x: Tensor) -> Tensor:
        return median_of(*self.aligned(x, self.find(x)))
