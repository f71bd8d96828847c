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


def _time(x: Tensor) -> Tensor:
    return torch.arange(x.shape[-1], device=x.device)


def _taken_at(x: Tensor, time: Tensor) -> Tensor:
    """Each sample's values at its own whole-numbered `time`, of shape (batch, samples)."""
    batch, channels, length = x.shape
    index = torch.arange(batch, device=x.device)[:, None] * length + time.long()
    return x.mT.reshape(-1, channels).index_select(0, index.flatten()).view(batch, -1, channels).mT


def _interpolated(x: Tensor, position: Tensor) -> Tensor:
    """Each sample's values at its own `position`, of shape (batch, 1, samples)."""
    last = x.shape[-1] - 1
    position = position.clamp(0, last)
    before = position.floor()
    return _taken_at(x, before[:, 0]).lerp_(_taken_at(x, (before[:, 0] + 1).clamp(max=last)), position - before)


def _in_stretch(x: Tensor, most: float, least: float) -> Tensor:
    """True along one stretch of each sample's last axis, of a share between `least` and `most`."""
    length = x.shape[-1]
    width = _uniform(x, least * length, most * length)
    offset = _time(x) - _uniform(x, 0, 1) * (length - width)
    return (offset >= 0) & (offset < width)


def _white(x: Tensor) -> Tensor:
    return torch.randn(x.mT.shape, device=x.device).mT


def random_crop(x: Tensor, samples: int, *, stretch: float = 0.0) -> Tensor:
    """Cut `samples` from a random place, played at a speed within ``1 ± stretch``."""
    length = x.shape[-1]
    speed = _uniform(x, 1 - stretch, 1 + stretch).clamp(max=(length - 1) / max(samples - 1, 1))
    room = (length - 1 - speed * (samples - 1)).clamp(min=0)
    start = (_uniform(x, 0, 1) * (room.floor() + 1)).floor()
    return _interpolated(x, start + speed * torch.arange(samples, device=x.device))


def slice_and_resize(x: Tensor, share: float) -> Tensor:
    """Cut away up to `share` of the time at the ends, and stretch the rest back to the full length."""
    kept = _uniform(x, 1 - share, 1)
    return _interpolated(x, _uniform(x, 0, 1) * (1 - kept) * (x.shape[-1] - 1) + kept * _time(x))


def time_warp(x: Tensor, change: float, pieces: float = 3) -> Tensor:
    """Of twice `pieces` equal pieces, lengthen a random half by the share `change` and shorten the others as much."""
    count = 2 * int(pieces)
    piece = (x.shape[-1] - 1) / count
    durations = piece * torch.where(_uniform(x, 0, 1, count).argsort(1) < count // 2, 1 + change, 1 - change)
    played = ((_time(x) - (durations.cumsum(1) - durations)) / durations).clamp(0, 1)
    return _interpolated(x, piece * played.sum(1, keepdim=True))


def shift(x: Tensor, share: float) -> Tensor:
    """Roll the time by up to `share` of its length, in either direction."""
    length = x.shape[-1]
    return _taken_at(x, (_time(x) + _uniform(x, -share * length, share * length)[:, 0].round()) % length)


def permute(x: Tensor, bound: float) -> Tensor:
    """Cut into fewer than `bound` pieces at random places, and shuffle them alike on all channels."""
    batch, _, length = x.shape
    most_cuts = min(round(bound) - 2, length - 1)
    if most_cuts < 1:
        return x
    cuts = 1 + torch.rand(batch, length - 1, device=x.device).topk(most_cuts).indices[..., None]
    used = torch.arange(1, most_cuts + 1, device=x.device)[:, None] < _uniform(x, 0, most_cuts + 1)
    piece = (used & (cuts <= _time(x))).sum(1)
    turn = torch.rand(batch, most_cuts + 1, device=x.device).gather(1, piece)
    return _taken_at(x, turn.argsort(dim=1, stable=True))


def rotate(x: Tensor, angle: float, *, sensors: Tensor) -> Tensor:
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


def negate(x: Tensor, probability: float) -> Tensor:
    """Flip the sign of all of a sample's channels with `probability`."""
    return x * torch.where(_uniform(x, 0, 1) < probability, -1, 1)


def scale_channels(x: Tensor, up: float, down: float | None = None) -> Tensor:
    """Multiply each channel's deviation from its mean by a factor between exp(-down) and exp(up)."""
    level = x.mean(-1, keepdim=True)
    return (x - level) * _uniform(x, -(up if down is None else down), up, x.shape[1]).exp() + level


def scale_steps(x: Tensor, spread: float, mean: float = 1.0) -> Tensor:
    """Multiply each time step, on all channels alike, by a normal draw of this `spread` and `mean`."""
    return x * (mean + spread * _white(x[:, :1]))


def baseline_wander(x: Tensor, most: float, least: float = 0.0, *, unit: Tensor | float = 1.0, cycles: float) -> Tensor:
    """Add a slow sine of up to `cycles` periods. Its sign, and its size in `unit`, are drawn for each channel."""
    time = torch.linspace(0, 2 * math.pi, x.shape[-1], device=x.device)
    wave = torch.sin(_uniform(x, cycles / 10, cycles) * time + _uniform(x, 0, 2 * math.pi))
    size = _uniform(x, least, most, x.shape[1]).copysign(_uniform(x, -1, 1, x.shape[1]))
    return torch.addcmul(x, wave, unit * size)


def gaussian_noise(x: Tensor, most: float, least: float = 0.0, *, unit: Tensor | float = 1.0) -> Tensor:
    """Add white noise whose deviation, in `unit`, is drawn for each sample."""
    return torch.addcmul(x, _white(x), unit * _uniform(x, least, most))


def emg_noise(x: Tensor, deviation: float, *, unit: Tensor | float = 1.0, above: float) -> Tensor:
    """Add noise of this `deviation` in `unit`, with no power below `above`, a share of the Nyquist frequency."""
    spectrum = torch.fft.rfft(_white(x))
    noise = torch.fft.irfft(spectrum * (_time(spectrum) >= above * (x.shape[-1] // 2)), x.shape[-1])
    return x + noise * (deviation * unit / noise.std(-1, keepdim=True))


def mask_time(x: Tensor, most: float, least: float = 0.0) -> Tensor:
    """Flatten one stretch on all channels, covering a share of the time between `least` and `most`."""
    # To each channel's own level: a step down to zero would reveal the record's offset.
    return torch.where(_in_stretch(x, most, least), x.mean(-1, keepdim=True), x)


def mask_frequencies(x: Tensor, share: float) -> Tensor:
    """Remove one band from all channels, covering up to `share` of the spectrum. The level stays."""
    spectrum = torch.fft.rfft(x)
    kept = ~_in_stretch(spectrum.real, share, 0) | (_time(spectrum) == 0)
    return torch.fft.irfft(spectrum * kept, x.shape[-1])
