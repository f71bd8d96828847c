"""Transforms of images, each sample with its own given values. `image_views.py` draws those.

Images are float32, of shape (batch, 3, height, width), on the scale 0 to 255. Nothing here reads a tensor on the
host, so all can be captured in a CUDA graph. Colour transforms work in place, to save passes over the pixels, and
are fastest on the separate planes that `resample` returns.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

WHITE = 255.0
LUMA = (0.2989, 0.587, 0.114)
# The optical density of haematoxylin, eosin and DAB in red, green and blue (Ruifrok and Johnston, 2001).
STAINS = ((0.65, 0.70, 0.29), (0.07, 0.99, 0.11), (0.27, 0.57, 0.78))
BRIGHTNESS, CONTRAST, SATURATION = range(3)


class Box(NamedTuple):
    """The part of each image to show, in whole pixels, and which way round.

    `start`, `length` and `flipped` are (batch, 2): down, then across. `transposed`, (batch,), acts last.
    """

    start: Tensor
    length: Tensor
    flipped: Tensor
    transposed: Tensor

    def centres(self, size: int) -> Tensor:
        """Where the centres of `size` new pixels lie on each axis of the image: (batch, 2, size)."""
        steps = torch.arange(size, device=self.start.device) + 0.5
        steps = torch.where(self.flipped[..., None], size - steps, steps)
        return self.start[..., None] + steps * self.length[..., None] / size


def cut(x: Tensor, start: Tensor, size: int) -> Tensor:
    """The square of `size` px at each sample's `start` (batch, 2), channels-last, in any type and channel count."""
    batch, channels, height, width = x.shape
    rows = x.permute(0, 2, 3, 1).reshape(batch, height, width * channels)
    squares = rows.unfold(1, size, 1).unfold(2, size * channels, channels)
    chosen = squares[torch.arange(batch, device=x.device), start[:, 0], start[:, 1]]
    return chosen.view(batch, size, size, channels).permute(0, 3, 1, 2)


def resample(x: Tensor, box: Box, size: int, kernel: Tensor | None = None) -> Tensor:
    """Each `box` of the square images `x`, of any type, at `size` px: bilinear and anti-aliased, then blurred.

    `kernel` (batch, taps) comes from `gaussian`. Cutting, resizing, flipping and blurring are all linear along each
    axis, so that together they are one matrix for the rows and one for the columns.
    """
    batch, channels, side, _ = x.shape
    weights = _resizing(box, side, size)
    if kernel is not None:
        blurring = _blurring(kernel, size)
        down, across = (blurring @ axis for axis in weights.unbind(1))
    else:
        down, across = weights.unbind(1)
    pixels = x.permute(0, 2, 3, 1).to(torch.float32, memory_format=torch.contiguous_format).flatten(2)
    # In this order the products also turn interleaved colours into planes, with no copy.
    columns = (pixels.mT @ down.mT).view(batch, side, channels * size)
    return _transposed((columns.mT @ across.mT).view(batch, channels, size, size), box)


def resample_mask(mask: Tensor, box: Box, size: int) -> Tensor:
    """As `resample`, for class indexes (batch, 1, side, side), by nearest neighbour."""
    down, across = box.centres(size).long().unbind(1)
    rows = mask.gather(2, down[:, None, :, None].expand(-1, 1, -1, mask.shape[3]))
    return _transposed(rows.gather(3, across[:, None, None].expand(-1, 1, size, -1)), box)


def gaussian(sigma: Tensor, radius: int) -> Tensor:
    """Blur kernels (batch, 2 * radius + 1) for `sigma` (batch,), in px. A sigma of zero changes nothing."""
    offset = torch.arange(-radius, radius + 1, device=sigma.device)
    kernel = (-0.5 * (offset / sigma.clamp(min=1e-3)[:, None]).square()).softmax(1)
    return kernel * (kernel > 1e-7)  # far tails would become denormal numbers, which are slow on a CPU


def _resizing(box: Box, side: int, size: int) -> Tensor:
    """Each old pixel's weight in each new one, (batch, 2, size, side): a triangle that widens when shrinking."""
    start, length = box.start[..., None], box.length[..., None]
    old = torch.arange(side, device=start.device) + 0.5
    old = torch.where((old > start) & (old < start + length), old, torch.inf)
    reach = (length / size).clamp(min=1)
    weights = (old[:, :, None] - box.centres(size)[..., None]).abs_().sub_(reach[..., None]).clamp_(max=0)
    return weights.div_(weights.sum(3, keepdim=True))


def _blurring(kernel: Tensor, size: int) -> Tensor:
    """Convolution with `kernel`, reflected at the edges, as matrices (batch, size, size)."""
    batch, taps = kernel.shape
    pixel = torch.arange(size, device=kernel.device)
    source = pixel[:, None] + torch.arange(taps, device=kernel.device) - taps // 2
    source = size - 1 - (size - 1 - source.abs()).abs()
    matrices = kernel.new_zeros(batch, size, size)
    return matrices.scatter_add_(2, source.expand(batch, -1, -1), kernel[:, None].expand(-1, size, -1))


def _transposed(x: Tensor, box: Box) -> Tensor:
    return torch.where(_each(~box.transposed), x, x.mT)  # in this order, it is laid out as `x` is


def _each(values: Tensor) -> Tensor:
    return values[:, None, None, None]


def _luma(x: Tensor) -> Tensor:
    red, green, blue = x.split(1, 1)
    return (red * LUMA[0]).add_(green, alpha=LUMA[1]).add_(blue, alpha=LUMA[2])


def adjust_(x: Tensor, part: Tensor, factor: Tensor) -> Tensor:
    """Multiply each sample's own `part` (BRIGHTNESS, CONTRAST or SATURATION) by its `factor`. Both are (batch,).

    All three move away from a grey: black, the image's mean, or the pixel's own.
    """
    grey = _luma(x)
    level = grey.mean((2, 3), keepdim=True) * _each(part == CONTRAST)
    return x.lerp_(torch.addcmul(level, grey, _each(part == SATURATION).float()), _each(1 - factor)).clamp_(0, WHITE)


def turn_hue_(x: Tensor, turn: Tensor) -> Tensor:
    """Turn the hue of HSV by `turn` (batch,), a share of the colour circle."""
    red, green, blue = x.split(1, 1)
    low, high = x.amin(1, keepdim=True), x.amax(1, keepdim=True)
    chroma = high - low
    # In sixths of the circle, either way from red. This one formula holds in all six sectors.
    hue = (green + blue).sub_(red).sub_(low).div_(chroma.clamp(min=1e-6)).add_(1).copysign_(green - blue)
    hue = torch.add(_each(turn + 2), hue, alpha=1 / 6).frac_()
    # A primary is full within one sixth of its own hue, and absent beyond two. Red's lies opposite cyan's.
    for plane, centre, base, slope in ((red, 3 / 6, low, 6), (green, 2 / 6, high, -6), (blue, 4 / 6, high, -6)):
        away = (hue - centre).abs_().sub_(1 / 6).clamp_(0, 1 / 6)
        plane.copy_(base).addcmul_(chroma, away, value=slope)
    return x


def restain_(x: Tensor, scale: Tensor, shift: Tensor, stains: Tensor, unmixing: Tensor) -> Tensor:
    """Scale and shift (batch, 3) the amount of each stain, as do Tellez et al. (arXiv 1808.05896).

    `stains` has each one's optical density as a column, and `unmixing` is its inverse.
    """
    # Counting from 1 keeps black finite.
    light = x.add_(1).div_(WHITE + 1).log_().flatten(2)
    light = torch.baddbmm(math.log(WHITE + 1) - stains @ shift[..., None], stains * scale[:, None] @ unmixing, light)
    return x.copy_(light.view_as(x)).exp_().sub_(1).clamp_(0, WHITE)


def grey_(x: Tensor, chosen: Tensor) -> Tensor:
    """Take all colour from the samples that are `chosen` (batch,)."""
    return x.lerp_(_luma(x), _each(chosen).float())
