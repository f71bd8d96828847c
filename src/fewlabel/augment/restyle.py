"""Giving one domain's signals the gain and spectrum of another's, or its images their stain."""

import torch
from torch import Tensor, nn
from torch.nn import functional

SEGMENT = 64  # samples: only the broad shape of a spectrum is a device's
MOST_GAIN = 10.0
MOST_STRENGTH = 1.25
NOISY_STRENGTHS = 0.5, MOST_STRENGTH
LEAST_DENSITY = 0.01


def _bounded(change: Tensor) -> Tensor:
    return change.exp().clamp(1 / MOST_GAIN, MOST_GAIN).log()


class LogSpectrum(nn.Module):
    """Windows (batch, channels, time) to (batch, channels * bands): the logarithm of each band's amplitude."""

    def forward(self, x: Tensor) -> Tensor:
        size = min(SEGMENT, x.shape[-1] // 2 * 2)
        segments = x.unfold(-1, size, size // 2)
        segments = (segments - segments.mean(-1, keepdim=True)) * torch.hann_window(size, device=x.device)
        power = torch.fft.rfft(segments).abs().square().mean(-2)
        return (power + 1e-8 * power.amax((1, 2), keepdim=True) + 1e-30).log().flatten(1) / 2


def _filtered(x: Tensor, gains: Tensor) -> Tensor:
    """By the logarithmic `gains` (batch, channels, bands). Each window's level stays."""
    level, samples = x.mean(-1, keepdim=True), x.shape[-1]
    fine = functional.interpolate(gains, samples + 1, mode="linear", align_corners=True)
    mirrored = torch.cat([x, x.flip(-1)], -1) - level  # so that its two ends do not meet in a step
    return torch.fft.irfft(torch.fft.rfft(mirrored) * fine.exp())[..., :samples] + level


class Restyle(nn.Module):
    """Filters each window by its own random share of `change` (channels, bands), in `LogSpectrum`'s terms.

    The filter is the Monge map between two spectra (Gnassounou et al., arXiv 2305.18831).
    """

    change: Tensor

    def __init__(self, change: Tensor) -> None:
        super().__init__()
        self.register_buffer("change", _bounded(change), persistent=False)

    @torch.no_grad()
    def forward(self, x: Tensor) -> Tensor:
        return _filtered(x, MOST_STRENGTH * torch.rand(len(x), 1, 1, device=x.device) * self.change)

    def with_noise(self, spectrum: Tensor, x: Tensor, generator: torch.Generator) -> Tensor:
        """The same spectrum by other means, on the host: what a band gains beyond the whole channel is added noise.

        `spectrum` (channels, bands) is that of a usual window, as `LogSpectrum` gives it.
        """
        change, strength = self.change.cpu(), torch.empty(len(x), 1, 1).uniform_(*NOISY_STRENGTHS, generator=generator)
        gains = strength * change.minimum((change * (2 * spectrum).softmax(1)).sum(1, keepdim=True))
        missing = (2 * strength * change).exp() - (2 * gains).exp()
        white = torch.hann_window(2 * change.shape[1] - 2).square().sum()  # the power of unit noise in each band
        noise = torch.randn(x.shape, generator=generator)
        noise = _filtered(noise - noise.mean(-1, keepdim=True), spectrum + (missing.clamp(min=1e-12) / white).log() / 2)
        return _filtered(x, gains) + noise


def _density(x: Tensor) -> Tensor:
    return -((x.float() + 1) / 256).log()


class LogDensity(nn.Module):
    """Images (batch, 3, height, width) to (batch, 3): the logarithm of each colour's mean optical density."""

    def forward(self, x: Tensor) -> Tensor:
        return (_density(x).mean((2, 3)) + LEAST_DENSITY).log()


class Restain(nn.Module):
    """Scales each image's densities by its own random share of `change` (3,), in `LogDensity`'s terms.

    Glass has none, and so stays white.
    """

    change: Tensor

    def __init__(self, change: Tensor) -> None:
        super().__init__()
        self.register_buffer("change", _bounded(change).view(3, 1, 1), persistent=False)

    @torch.no_grad()
    def forward(self, x: Tensor) -> Tensor:
        strength = MOST_STRENGTH * torch.rand(len(x), 1, 1, 1, device=x.device)
        return (256 * (-_density(x) * (strength * self.change).exp()).exp() - 1).round().clamp(0, 255).to(x.dtype)
