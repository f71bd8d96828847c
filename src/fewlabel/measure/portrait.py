"""What is kept of a cohort in order to compare another with it."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from fewlabel.core.seeds import lots
from fewlabel.core.tensors import read_tensors, write_tensors
from fewlabel.data.part import Part
from fewlabel.data.windows import Rows, Windows
from fewlabel.measure.metrics import Array
from fewlabel.nets.fourier import power_spectrum

MOST_WINDOWS = 1000
BAND_EDGES = np.array([0, 1 / 64, 1 / 16, 1 / 8, 1 / 4, 1 / 2, 1])  # as shares of half the sampling rate


def sampled(part: Part, windows: Windows, most: int = MOST_WINDOWS) -> Rows:
    """Some of the part's `windows`, as evenly shared among its patients as can be."""
    person = part.table["person"].to_numpy()[windows.item]
    draw = pd.Series(np.random.default_rng(0).random(len(windows)))
    return np.sort(np.lexsort((draw, draw.groupby(person).rank()))[:most])


@dataclass(frozen=True)
class Portrait:
    """A row for each of some windows: its `item` and `person` by number, and its `features`.

    `level` and `amplitude` (windows, channels) are means and deviations in the contract's units. `spectrum` (windows,
    bands) has each band's share of the power. `mix` has the cohort's share of each predicted class, or nothing.
    """

    item: NDArray[np.int64]
    person: NDArray[np.int64]
    features: Array
    level: Array
    amplitude: Array
    spectrum: Array
    mix: Array

    @classmethod
    def of(cls, part: Part, windows: Windows, rows: Rows, features: torch.Tensor) -> Self:
        """Of those `rows` of the part's `windows`."""
        pieces = [described(x.cpu()) for _, x in windows.chunks(rows, 64)]
        level, amplitude, spectrum = (torch.cat(it).numpy() for it in zip(*pieces, strict=True))
        item = windows.item[rows].astype(np.int64)
        person = pd.factorize(np.array(lots(0, "portrait", part.table["person"].iloc[item])), sort=True)[0]
        return cls(item, person.astype(np.int64), features.cpu().numpy(), level, amplitude, spectrum, np.zeros(0))

    @property
    def patients(self) -> int:
        return int(self.person.max()) + 1

    def with_mix(self, chosen: Array) -> Self:
        """`chosen` (items, classes) marks what a model predicts for the cohort."""
        return replace(self, mix=chosen.mean(0))

    def save(self, path: Path) -> None:
        write_tensors(path, {it.name: torch.from_numpy(getattr(self, it.name)) for it in fields(self)})

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**{name: tensor.numpy() for name, tensor in read_tensors(path).items()})


def described(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """The level, amplitude and spectrum of windows, as a portrait has them. An image is read row by row."""
    x = x.flatten(2).float()
    amplitude, level = torch.std_mean(x, -1)
    # The taper keeps slow drift from leaking into the fast bands. Every channel counts alike, whatever its unit.
    scaled = (
        (x - level[..., None]) / amplitude[..., None].clamp(min=1e-20) * torch.hann_window(x.shape[-1], device=x.device)
    )
    power = power_spectrum(scaled).sum(1)
    edges = np.searchsorted(np.linspace(0, 1, power.shape[1]), BAND_EDGES[1:-1], "right")
    bands = torch.stack([it.sum(1) for it in power.tensor_split(edges.tolist(), 1)], 1)
    return level, amplitude, bands / bands.sum(1, keepdim=True).clamp(min=1e-20)
