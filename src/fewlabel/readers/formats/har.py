"""UCI HAR as published: an `Inertial Signals` folder has a file for each channel, with a line for each window."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fewlabel.readers.source import Channel, File, Header

FIRST_FILE = re.compile(r"(^|/)body_acc_x_(train|test)\.txt$")
CHANNELS = tuple(
    Channel(f"{sensor}_{axis}", unit, 50.0)
    for sensor, unit in [("body_acc", "g"), ("body_gyro", "rad/s"), ("total_acc", "g")]
    for axis in "xyz"
)


class HarWindows(File):
    """Found by the file of its first channel."""

    def describe(self) -> Header:
        lines = [line for line in self.path.read_bytes().splitlines() if line.strip()]
        if not lines:
            raise ValueError("it is empty")
        companions = tuple(self._file(channel).name for channel in CHANNELS[1:])
        return Header(CHANNELS, len(lines[0].split()), records=len(lines), companions=companions)

    def read(self, channels: Sequence[int]) -> Sequence[NDArray[Any]]:
        header = self.describe()
        values = []
        for path in (self._file(CHANNELS[channel]) for channel in channels):
            values.append(np.loadtxt(path, np.float32, ndmin=2))
            if values[-1].shape != (header.records, header.samples):
                raise ValueError(f"{path.name} does not hold the same windows as {self.path.name}. Copy it again")
        return values

    def _file(self, channel: Channel) -> Path:
        return self.path.with_name(self.path.name.replace(CHANNELS[0].name, channel.name))
