"""Hand-made features: a signal's spectrum and the spread of its values, in a window and around it."""

import math
from itertools import combinations, pairwise

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from fewlabel.nets.ecg_descriptors import TINY, among_beats, rhythm
from fewlabel.nets.heartbeats import MedianBeat
from fewlabel.nets.layers import Standardise

QUANTILES = (0.0, 0.02, 0.1, 0.25, 0.5, 0.75, 0.9, 0.98, 1.0)
MOST_FRAME, MOST_BANDS, FEWEST_BANDS, BANDS_IN_ALL = 512, 48, 8, 400
LAGS = (1, 2, 4, 8)
MOST_CORRELATED = 12


def _log(x: Tensor) -> Tensor:
    return (x + TINY).log()


def _quantiles(x: Tensor, shares: tuple[float, ...] = QUANTILES) -> Tensor:
    return x.sort(-1).values[..., [round(share * (x.shape[-1] - 1)) for share in shares]]


class Spectra(nn.Module):
    """(batch, channels, time) to the power in each band and half-overlapping frame: (batch, channels, bands, frames).

    The bands widen with their frequency, from that of one cycle a frame.
    """

    basis: Tensor
    bands: Tensor

    def __init__(self, frame: int, bands: int) -> None:
        super().__init__()
        self.frame, cycles = frame, torch.arange(1, frame // 2 + 1)
        angles = 2 * math.pi * (torch.arange(frame)[:, None] * cycles % frame) / frame
        taper = torch.hann_window(frame + 2, periodic=False)[1:-1, None] / frame**0.5
        self.register_buffer("basis", torch.cat([angles.cos(), angles.sin()], 1) * taper, persistent=False)
        edges = np.unique(np.geomspace(4, len(cycles) + 4, bands + 1).round().astype(int)) - 4
        members = torch.stack([(cycles > low) & (cycles <= high) for low, high in pairwise(edges.tolist())], 1)
        self.register_buffer("bands", members / members.sum(0), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        frames = x.unfold(-1, self.frame, self.frame // 2)
        cosine, sine = ((frames - frames.mean(-1, keepdim=True)) @ self.basis).chunk(2, -1)
        return ((cosine.square() + sine.square()) @ self.bands).mT


class SignalDescriptors(nn.Module):
    """Scaled windows (batch, channels, `samples`) to (batch, features)."""

    def __init__(self, channels: int, samples: int) -> None:
        super().__init__()
        bands = min(max(BANDS_IN_ALL // channels, FEWEST_BANDS), MOST_BANDS)
        self.spectra = Spectra(min(max(samples // 2, 4), MOST_FRAME), bands)
        # The loudness of the fast waves beats in time with a knocking bearing, or with spindles.
        self.envelope = Spectra(min(max(samples // 8, 4), MOST_FRAME), bands) if samples >= 4 * MOST_FRAME else None
        self.pairs = [list(it) for it in zip(*combinations(range(min(channels, MOST_CORRELATED)), 2), strict=True)]

    def forward(self, x: Tensor) -> Tensor:
        power, slope = self.spectra(x), x.diff()
        shares = power.mean(-1) / (power.mean(-1).sum(-1, keepdim=True) + TINY)
        thirds = [it.mean(-1, keepdim=True) for it in x.tensor_split(3, -1)]
        found = [_log(power.mean(-1)), _log(shares), _log(power).std(-1), -(shares * _log(shares)).sum(-1)]
        found += [
            _quantiles(x).asinh(),
            (thirds[2] - thirds[0]).asinh(),
            (thirds[1] - x.mean(-1, keepdim=True)).asinh(),
        ]
        found += [*self._spread(x), *self._spread(slope), *self._spread(slope.diff()), *self._orders(x)]
        if self.envelope:
            beating = self.envelope(functional.avg_pool1d(slope.abs(), 4, ceil_mode=True)).mean(-1)
            found.append(_log(beating / (beating.sum(-1, keepdim=True) + TINY)))
        if self.pairs:
            unit = functional.normalize(x - x.mean(-1, keepdim=True), dim=-1, eps=1e-3)
            found.append((unit @ unit.mT)[:, self.pairs[0], self.pairs[1]])
        return torch.cat([it.flatten(1) for it in found], 1)

    def _spread(self, x: Tensor) -> list[Tensor]:
        """The size of the deviations, their shape, and how their size comes and goes."""
        centred = x - x.mean(-1, keepdim=True)
        power = centred.square().mean(-1, keepdim=True)
        unit = centred / (power + TINY).sqrt()
        loudness = functional.avg_pool1d(unit.square(), max(x.shape[-1] // 32, 2))
        shape = [unit.pow(3).mean(-1).asinh(), _log(unit.square().square().mean(-1)), unit.abs().mean(-1)]
        return [_log(power), *shape, _log(_quantiles(loudness, (0.1, 0.5, 0.9, 1.0)) + 1e-3)]

    def _orders(self, x: Tensor) -> list[Tensor]:
        """How often the signal rises, and how often it keeps its direction, at several lags."""
        found = []
        for lag in (it for it in LAGS if 4 * it < x.shape[-1]):
            rises = (30 * (x[..., lag:] - x[..., :-lag])).tanh()  # not the sign, which rounding would decide
            found += [rises.mean(-1), (rises[..., lag:] * rises[..., :-lag]).mean(-1)]
        return found


class Descriptors(nn.Module):
    """Windows (batch, channels, `samples` + 2 * `context`) to (batch, width). One without its context is repeated.

    With a `finder` of heartbeats they describe the rhythm, or with a context the beat at sample `beat_at`. Otherwise
    the context is whole windows, whose features are averaged on each side.
    """

    name = "descriptors"

    def __init__(
        self, scale: Standardise, samples: int, context: int = 0, finder: MedianBeat | None = None, beat_at: int = 0
    ) -> None:
        super().__init__()
        self.scale, self.samples, self.context, self.finder, self.beat_at = scale, samples, context, finder, beat_at
        self.general = None if finder else SignalDescriptors(len(scale.mean), samples)
        self.width = self(torch.zeros(1, len(scale.mean), samples)).shape[1]

    def forward(self, x: Tensor) -> Tensor:
        if self.context and x.shape[-1] == self.samples:
            x = x[..., torch.arange(-self.context, self.samples + self.context, device=x.device) % self.samples]
        if self.finder:
            x = self.scale(x)
            return among_beats(x, self.context + self.beat_at, self.finder) if self.context else rhythm(x, self.finder)
        assert self.general
        if not self.context:
            return self.general(self.scale(x))
        side = self.context // self.samples
        windows = x.unflatten(-1, (2 * side + 1, self.samples)).transpose(1, 2)
        each = self.general(self.scale(windows.flatten(0, 1))).unflatten(0, (-1, 2 * side + 1))
        return torch.cat([each[:, side], each[:, :side].mean(1), each[:, side + 1 :].mean(1)], 1)
