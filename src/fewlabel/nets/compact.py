"""Small encoders that learn in the time a CPU has. They shorten time early, where arithmetic costs most."""

import math

import torch
from torch import Tensor, nn

from fewlabel.nets.layers import ConvBody, conv_unit

FAINT = 0.03  # of the cohort's deviation: larger movements are taken on a logarithmic scale


def _stem(channels: int, samples: int, width: int = 48) -> tuple[nn.Module, int]:
    """The first layer, and its stride. Long crops, of EEG or vibration, meet a bank of long filters."""
    stride = min(max(samples // 256, 2), 8)
    return conv_unit(channels, width, 5 if stride == 2 else 4 * stride + 1, stride), stride


class Compact(ConvBody):
    """256 features."""

    def __init__(self, channels: int, samples: int) -> None:
        stem, stride = _stem(channels, samples)
        super().__init__(
            stem,
            conv_unit(48, 64, 3, 2),
            conv_unit(64, 96, 3, 2),
            conv_unit(96, 96, 3, 2),
            conv_unit(96, 128, 5),  # widens the view to 97 samples: at 100 Hz, from one heartbeat to the next
            length=math.ceil(samples / (8 * stride)),
            depth=128,
        )


class Small(ConvBody):
    """256 features, each of a short stretch. For movement that is enough, and it tells people apart less.

    Each channel also comes in compressed: the sway that tells standing from sitting is a hundredth of a step.
    """

    def __init__(self, channels: int, samples: int) -> None:
        stem, stride = _stem(2 * channels, samples, 32)
        layers = stem, conv_unit(32, 48, 3, 2), conv_unit(48, 64, 3, 2), conv_unit(64, 128, 3)
        super().__init__(*layers, length=math.ceil(samples / (4 * stride)), depth=128)

    def steps(self, x: Tensor) -> Tensor:
        faint = ((x - x.mean(-1, keepdim=True)) / FAINT).asinh() / 3
        return super().steps(torch.cat([x, faint], 1))


class Fine(ConvBody):
    """256 features. Its first layer skips no sample, which the shape of a single heartbeat needs."""

    def __init__(self, channels: int, samples: int) -> None:
        layers = conv_unit(channels, 64, 5), conv_unit(64, 64, 3, 2), conv_unit(64, 96, 3, 2), conv_unit(96, 128, 3)
        super().__init__(*layers, length=math.ceil(samples / 4), depth=128)


class Shallow(ConvBody):
    """384 features. Each step sees little of its neighbours' time, so even a short crop has a future to guess."""

    def __init__(self, channels: int, samples: int) -> None:
        stem, stride = _stem(channels, samples)
        layers = stem, conv_unit(48, 96, 3, 2), conv_unit(96, 192, 3, 2)
        super().__init__(*layers, length=math.ceil(samples / (4 * stride)), depth=192)
