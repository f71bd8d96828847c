"""The encoder of TS-TCC (Eldele et al., arXiv 2106.14112)."""

from torch import Tensor, nn

from fewlabel.nets.layers import ConvBody, Dropout, pooled_unit


class TSTCCBody(ConvBody):
    """Three convolutions. Its features are the whole last map, 128 for each step.

    The first kernel and stride follow the length, and are the paper's at its lengths of 128, 178, 3,000 and 5,120.
    """

    def __init__(self, channels: int, samples: int) -> None:
        first = (8, 1) if samples <= 1024 else (25, 3) if samples < 4096 else (32, 4)
        layers: list[nn.Module] = []
        for inputs, outputs, (kernel, stride) in ((channels, 32, first), (32, 64, (8, 1)), (64, 128, (8, 1))):
            layers.append(pooled_unit(inputs, outputs, kernel, stride, 2))
            samples = ((samples - kernel % 2) // stride + 1) // 2 + 1
        layers.insert(1, Dropout(0.35))
        super().__init__(*layers, length=samples, depth=128)
        self.width = self.length * self.depth

    def forward(self, x: Tensor) -> Tensor:
        return self.steps(x).flatten(1)
