"""Features of an image's colour and texture that learn nothing."""

import torch
from torch import Tensor, nn
from torch.nn import functional

FILTERS, SCALES, MOST_SIDE = 24, (1, 2, 4), 128


class Texture(nn.Module):
    """(batch, 3, side, side), from 0 to 255, to (batch, width): how random filters respond, at three scales."""

    name = "texture"
    width = 6 + 2 * FILTERS * len(SCALES)
    filters: Tensor
    mean: Tensor
    deviation: Tensor

    def __init__(self) -> None:
        super().__init__()
        filters = torch.randn(FILTERS, 3, 3, 3, generator=torch.Generator().manual_seed(0))
        self.register_buffer("filters", filters - filters.mean((2, 3), keepdim=True))
        self.register_buffer("mean", torch.zeros(self.width))
        self.register_buffer("deviation", torch.ones(self.width))

    def measure(self, examples: Tensor) -> None:
        """Give every feature a like spread among `examples`."""
        deviation, mean = torch.std_mean(torch.cat([self(it) for it in examples.split(16)]), 0, correction=0)
        self.mean.copy_(mean)
        self.deviation.copy_(deviation + 1e-3)

    def forward(self, x: Tensor) -> Tensor:
        edge = max(x.shape[-1] - MOST_SIDE, 0) // 2
        x = x[..., edge : edge + MOST_SIDE, edge : edge + MOST_SIDE] / 255
        features = [x.mean((2, 3)), x.std((2, 3))]
        for scale in SCALES:
            response = functional.conv2d(functional.avg_pool2d(x, scale), self.filters)
            features += [(response.abs().mean((2, 3)) + 0.01).log(), (response > 0.05).float().mean((2, 3))]
        return (torch.cat(features, 1) - self.mean) / self.deviation
