"""Which transforms make a view, for each kind of signal."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from fewlabel.augment import signals
from fewlabel.data.contract import Contract

Purpose = Literal["pretraining", "supervised"]

ECG_CROP_SECONDS = 2.5


@dataclass(frozen=True, kw_only=True)
class Strengths:
    """Arguments of the transforms in `signals`; zero leaves one out. Wander and noise are in channel deviations."""

    stretch: float = 0.0
    rotate: float = 0.0
    scale: float = 0.0
    wander: float = 0.0
    noise: float = 0.0
    mask: float = 0.0
    drop: float = 0.0


# ECG views leave voltage alone: it is how hypertrophy is read.
STRENGTHS: dict[tuple[str, Purpose], Strengths] = {
    ("ecg", "pretraining"): Strengths(stretch=0.1, wander=0.5, noise=0.2, mask=0.2, drop=0.5),
    ("ecg", "supervised"): Strengths(stretch=0.1, wander=0.5, noise=0.1, mask=0.2, drop=0.2),
    ("motion", "pretraining"): Strengths(stretch=0.25, rotate=0.3, scale=0.5, noise=0.1),
    ("motion", "supervised"): Strengths(stretch=0.15, rotate=0.3, scale=0.3, noise=0.1),
    ("signal", "pretraining"): Strengths(stretch=0.25, scale=0.5, noise=0.1),
    ("signal", "supervised"): Strengths(stretch=0.15, scale=0.3, noise=0.1),
}


def crop_samples(contract: Contract) -> int:
    """How much of a window a network sees at once."""
    if contract.kind == "ecg" and contract.rate:
        return min(contract.samples, round(ECG_CROP_SECONDS * contract.rate))
    return max(contract.samples // 2, min(contract.samples, 64))


class Views(nn.Module):
    """Draws one view of each window: (batch, channels, time) to (batch, channels, crop), in the data's own units.

    `deviation`, of shape (channels,), is each channel's standard deviation in the cohort. `sensors` has the x, y
    and z channel of each three-axis sensor.
    """

    deviation: Tensor
    sensors: Tensor

    def __init__(
        self, strengths: Strengths, crop: int, deviation: Tensor, sensors: Sequence[Sequence[int]] = ()
    ) -> None:
        super().__init__()
        self.strengths = strengths
        self.crop = crop
        self.register_buffer("deviation", deviation[:, None].clone(), persistent=False)
        self.register_buffer("sensors", torch.tensor(sensors, dtype=torch.long), persistent=False)

    @torch.no_grad()
    def forward(self, x: Tensor) -> Tensor:
        strengths = self.strengths
        x = signals.random_crop(x, self.crop, stretch=strengths.stretch)
        if strengths.rotate:
            x = signals.rotate(x, self.sensors, strengths.rotate)
        if strengths.scale:
            x = signals.scale_channels(x, strengths.scale)
        if strengths.mask:
            # Masked to the channel's own level: a step down to zero would reveal the record's offset.
            level = x.mean(-1, keepdim=True)
            x = signals.mask_time(x - level, strengths.mask) + level
        if strengths.wander:
            x = signals.baseline_wander(x, strengths.wander * self.deviation, cycles=1.25)
        if strengths.noise:
            x = signals.gaussian_noise(x, strengths.noise * self.deviation)
        if strengths.drop:
            x = signals.drop_channels(x, strengths.drop)
        return x
