"""Random transforms of signals.

Each takes a batch of shape (batch, channels, time), draws anew for every sample on the batch's device, and leaves
its input alone. None reads a tensor on the host, so all can be captured in a CUDA graph. Results keep time-major
memory (channels last), which is how the store and the convolutions hold signals.
"""

import math

import torch
from torch import Tensor


def _uniform(x: Tensor, low: float, high: float, channels: int = 1) -> Tensor:
    """One draw for each sample, or each of its channels: shape (batch, channels, 1)."""
    return x.new_empty(len(x), channels, 1).uniform_(low, high)


def random_crop(x: Tensor, samples: int, *, stretch: float = 0.0) -> Tensor:
    """Cut `samples` from a random place, played at a speed within ``1 ± stretch``."""
    batch, channels, length = x.shape
    speed = _uniform(x, 1 - stretch, 1 + stretch).clamp(max=(length - 1) / max(samples - 1, 1))
    room = (length - 1 - speed * (samples - 1)).clamp(min=0)
    start = (_uniform(x, 0, 1) * (room.floor() + 1)).floor()
    position = (start + speed * torch.arange(samples, device=x.device)).view(batch, samples).clamp(max=length - 1)
    before = position.floor()
    first_row = torch.arange(batch, device=x.device)[:, None] * length
    rows = x.mT.reshape(batch * length, channels)

    def at(time: Tensor) -> Tensor:
        return rows.index_select(0, (first_row + time.long()).flatten())

    crop = at(before).lerp_(at((before + 1).clamp(max=length - 1)), (position - before).view(-1, 1))
    return crop.view(batch, samples, channels).mT


def rotate(x: Tensor, sensors: Tensor, angle: float) -> Tensor:
    """Turn all of a sample's three-axis sensors by one rotation, of about `angle` radians around each axis.

    `sensors`, shape (count, 3), has each sensor's x, y and z channel. Their values must be in physical units.
    """
    turn = angle * torch.randn(len(x), 1, 1, 3, device=x.device)
    size = turn.norm(dim=-1, keepdim=True)
    axis = turn / size.clamp(min=1e-12)
    vectors = x.mT.index_select(2, sensors.flatten()).unflatten(2, (-1, 3))
    along = axis * (axis * vectors).sum(-1, keepdim=True)
    turned = along + (vectors - along) * size.cos() + torch.linalg.cross(axis, vectors) * size.sin()  # Rodrigues
    return x.mT.index_copy(2, sensors.flatten(), turned.flatten(2)).mT


def drop_channels(x: Tensor, probability: float) -> Tensor:
    """Zero each channel with `probability`, but never all of a sample's channels."""
    draw = _uniform(x, 0, 1, x.shape[1])
    return x * ((draw >= probability) | (draw == draw.amax(1, keepdim=True)))


def scale_channels(x: Tensor, spread: float) -> Tensor:
    """Multiply each channel's deviation from its mean by a factor between exp(-spread) and exp(spread)."""
    level = x.mean(-1, keepdim=True)
    return (x - level) * _uniform(x, -spread, spread, x.shape[1]).exp() + level


def baseline_wander(x: Tensor, amplitude: Tensor | float, *, cycles: float) -> Tensor:
    """Add a slow sine of up to `cycles` periods, with a size of up to `amplitude` drawn for each channel."""
    time = torch.linspace(0, 2 * math.pi, x.shape[-1], device=x.device)
    wave = torch.sin(_uniform(x, cycles / 10, cycles) * time + _uniform(x, 0, 2 * math.pi))
    return torch.addcmul(x, wave, amplitude * _uniform(x, -1, 1, x.shape[1]))


def gaussian_noise(x: Tensor, deviation: Tensor | float) -> Tensor:
    """Add white noise whose deviation is drawn for each sample, up to `deviation`."""
    return torch.addcmul(x, torch.randn(x.mT.shape, device=x.device).mT, deviation * _uniform(x, 0, 1))


def mask_time(x: Tensor, share: float) -> Tensor:
    """Zero one stretch on all channels, covering up to `share` of the time."""
    length = x.shape[-1]
    width = _uniform(x, 0, share * length)
    offset = torch.arange(length, device=x.device) - _uniform(x, 0, 1) * (length - width)
    return x * ((offset < 0) | (offset >= width))
