"""The power spectrum, in a form that is also quick once exported."""

import math

import numpy as np
import torch
from torch import Tensor

MOST_FACTOR = 1024


def power_spectrum(x: Tensor) -> Tensor:
    """Real (..., samples) to (..., samples // 2 + 1).

    On an image, onnxruntime's transform takes longer than a ResNet. An export gets one step of Cooley and Tukey's, as
    matrix products.
    """
    samples = x.shape[-1]
    rows = next(it for it in range(math.isqrt(samples), 0, -1) if samples % it == 0)
    if (columns := samples // rows) > MOST_FACTOR or not torch.compiler.is_exporting():
        return torch.fft.rfft(x).abs().square()
    real, imaginary = (it @ x.unflatten(-1, (rows, columns)) for it in _roots(rows, rows, rows))
    for product, (cosine, sine) in (
        (torch.mul, _roots(rows, columns, samples)),
        (torch.matmul, _roots(columns, columns // 2 + 1, columns)),
    ):
        real, imaginary = (
            product(real, cosine) - product(imaginary, sine),
            product(real, sine) + product(imaginary, cosine),
        )
    return (real.square() + imaginary.square()).mT.flatten(-2)[..., : samples // 2 + 1]


def _roots(rows: int, columns: int, period: int) -> tuple[Tensor, Tensor]:
    """The cosine and sine of row times column, in turns of `period`."""
    angles = 2 * np.pi * np.outer(np.arange(rows), np.arange(columns)) / period
    return torch.tensor(np.cos(angles), dtype=torch.float32), torch.tensor(np.sin(angles), dtype=torch.float32)
