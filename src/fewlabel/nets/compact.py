"""A small encoder that learns in the time a CPU has."""

from torch import nn

from fewlabel.nets.layers import MaxAndMean, conv_unit


class Compact(nn.Sequential):
    """(batch, channels, 1, time) to (batch, 256). It shortens time early, where arithmetic costs most."""

    width = 256

    def __init__(self, channels: int) -> None:
        super().__init__(
            conv_unit(channels, 48, 5, 2),
            conv_unit(48, 64, 3, 2),
            conv_unit(64, 96, 3, 2),
            conv_unit(96, 96, 3, 2),
            conv_unit(96, 128, 5),  # widens the view to 97 samples: at 100 Hz, from one heartbeat to the next
            MaxAndMean(),
        )
