"""A small encoder that learns in the time a CPU has."""

import math

from fewlabel.nets.layers import ConvBody, conv_unit


class Compact(ConvBody):
    """256 features. It shortens time early, where arithmetic costs most."""

    def __init__(self, channels: int, samples: int) -> None:
        # Long crops, of EEG or vibration, meet a bank of long filters first.
        stride = min(max(samples // 256, 2), 8)
        super().__init__(
            conv_unit(channels, 48, 5 if stride == 2 else 4 * stride + 1, stride),
            conv_unit(48, 64, 3, 2),
            conv_unit(64, 96, 3, 2),
            conv_unit(96, 96, 3, 2),
            conv_unit(96, 128, 5),  # widens the view to 97 samples: at 100 Hz, from one heartbeat to the next
            length=math.ceil(samples / (8 * stride)),
            depth=128,
        )
