"""The extractor and attention of ADAST (Eldele et al., arXiv 2107.04470)."""

from torch import Tensor, nn

from fewlabel.nets.layers import ConvBody, Dropout, pooled_unit

# For each block: channels, kernel, stride, pooling and dropout. Short crops get AdaTime's (arXiv 2203.08321).
LONG_BLOCKS = (32, 25, 6, 2, 0.1), (64, 8, 1, 3, 0.1), (128, 8, 1, 3, 0.1)
SHORT_BLOCKS = (64, 5, 1, 2, 0.5), (128, 8, 1, 2, 0.0), (128, 8, 1, 2, 0.0)
LONG_FROM = 500  # samples


class Attention(nn.Module):
    """Each of the steps (batch, length, depth) becomes a weighted mean of them all. There is no value map."""

    def __init__(self, depth: int) -> None:
        super().__init__()
        self.query, self.key = nn.Linear(depth, depth // 2), nn.Linear(depth, depth // 2)

    def forward(self, steps: Tensor) -> Tensor:
        return (self.query(steps) @ self.key(steps).mT).softmax(-1) @ steps


class ADASTBody(ConvBody):
    """Three convolutions. Its features are the whole last map, 128 for each step."""

    def __init__(self, channels: int, samples: int, *, attention: bool = False) -> None:
        layers: list[nn.Module] = []
        for outputs, kernel, stride, pool, dropout in LONG_BLOCKS if samples >= LONG_FROM else SHORT_BLOCKS:
            layers += [pooled_unit(channels, outputs, kernel, stride, pool), Dropout(dropout)]
            channels, samples = outputs, ((samples - kernel % 2) // stride + 3) // pool
        super().__init__(*layers, length=samples, depth=channels)
        self.width = self.length * self.depth
        self.attention = Attention(self.depth) if attention else nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.attention(self.steps(x)).flatten(1)


def with_attention(channels: int, samples: int) -> ADASTBody:
    return ADASTBody(channels, samples, attention=True)
