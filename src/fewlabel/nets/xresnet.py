"""xResNet1d50, the encoder of the out-of-distribution ECG paper (arXiv 2304.06427)."""

import math

from torch import Tensor, nn

from fewlabel.nets.layers import ConvBody, conv_norm, conv_unit

NARROW, WIDE = 64, 256


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, stride: int) -> None:
        super().__init__()
        widen = conv_norm(NARROW, WIDE, 1)
        nn.init.zeros_(widen.get_parameter("1.weight"))  # each block starts as the identity
        self.main = nn.Sequential(conv_unit(inputs, NARROW, 1), conv_unit(NARROW, NARROW, 5, stride), widen)
        self.skip = nn.Sequential()
        if stride > 1:
            self.skip.append(nn.AvgPool2d((1, stride), ceil_mode=True))
        if inputs != WIDE:
            self.skip.append(conv_norm(inputs, WIDE, 1))

    def forward(self, x: Tensor) -> Tensor:
        return self.main(x).add_(self.skip(x)).relu_()


class XResNet1d50(ConvBody):
    """512 features."""

    def __init__(self, channels: int, samples: int) -> None:
        stem = [conv_unit(channels, 32, 5, 2), conv_unit(32, 32, 5), conv_unit(32, NARROW, 5)]
        strides = [1, 1, 1, 2, 1, 1, 1, 2, 1, 1, 1, 1, 1, 2, 1, 1]  # stages of 3, 4, 6 and 3 blocks
        blocks = [Bottleneck(WIDE if index else NARROW, stride) for index, stride in enumerate(strides)]
        super().__init__(
            *stem, nn.MaxPool2d((1, 3), (1, 2), (0, 1)), *blocks, length=math.ceil(samples / 32), depth=WIDE
        )
