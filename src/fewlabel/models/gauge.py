"""How far a window lies from those that a model was made for."""

from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from fewlabel.core.seeds import lots
from fewlabel.data.contract import Contract
from fewlabel.data.part import Part
from fewlabel.data.spacing import evenly
from fewlabel.data.split import FIFTHS
from fewlabel.measure.portrait import described
from fewlabel.models.outputs import item_means
from fewlabel.models.predictor import scale_for
from fewlabel.nets.minirocket import MiniRocket
from fewlabel.nets.texture import Texture

FEATURES, READINGS, COMPONENTS = 504, 250, 32
MOST_WINDOWS, GAUGED_TILES = 2000, 32
FAMILIAR_SHARE = 0.95
OWN_SHARES = (0.97, 0.99, 0.99)  # that each of the three distances alone would let pass


def untrained_features(contract: Contract, examples: Tensor | None = None) -> MiniRocket | Texture:
    """Random convolutions, scaled to `examples`. They learn nothing, so a patient they saw looks like any other."""
    if contract.is_image:
        texture = Texture()
        if examples is not None:
            texture.measure(examples)
        return texture
    stride = max(contract.samples // READINGS, 1)
    features = MiniRocket(scale_for(contract), contract.samples, FEATURES, stride)
    if examples is not None:
        features.scale.measure(examples)
        features.draw(examples, 0)
    return features


class Gauge(nn.Module):
    """Windows (batch, channels, *space) to (batch, 1): how far they lie from home, where 1 in 20 is over 1.

    That is the largest of three distances: of their features, of their amplitude, and of their share of fast waves,
    which a lower sampling rate removes.
    """

    mean: Tensor
    directions: Tensor
    deviations: Tensor
    usual: Tensor
    limits: Tensor

    def __init__(self, features: MiniRocket | Texture) -> None:
        super().__init__()
        self.features = features
        self.register_buffer("mean", torch.zeros(features.width))
        self.register_buffer("directions", torch.zeros(features.width, COMPONENTS))
        self.register_buffer("deviations", torch.ones(COMPONENTS + 1))
        self.register_buffer("usual", torch.zeros(2))
        self.register_buffer("limits", torch.ones(3))

    @classmethod
    def of(cls, part: Part, contract: Contract, device: torch.device) -> Self:
        """For the items of `part`. The limits are set on patients, or blocks of time, that the rest was not set on."""
        windows = part.windows(contract)
        gauge = cls(untrained_features(contract, windows.sample))
        rows = evenly(len(windows), MOST_WINDOWS)
        features = item_means(gauge.features, windows.apart(), rows, device, "Measuring").cpu()
        cues = torch.cat([_cues(x.cpu()) for _, x in windows.chunks(rows, 64)])
        item, count = windows.item[rows], min(COMPONENTS, len(rows) // 10)
        fold = (
            pd.Series(lots(0, "gauge", part.table["person"].to_numpy()[item])).rank(method="dense").to_numpy(int)
            % FIFTHS
        )
        fold = fold if len(set(fold)) > 1 else np.arange(len(rows)) * FIFTHS // len(rows)
        gauge, distances = gauge.cpu(), torch.ones(len(rows), 3)
        for held in (torch.from_numpy(fold == it) for it in set(fold) if len(rows) > 1):
            distances[held] = gauge._fit(features[~held], cues[~held], count)._distances(features[held], cues[held])
        limits = distances.quantile(distances.new_tensor(OWN_SHARES), 0).diagonal().clamp(min=1e-3)
        # A whole recording is asked about once, and a long one window by window.
        scores = (
            pd.Series((distances / limits).amax(1)).groupby(item if part.table["start"].isna().all() else rows).mean()
        )
        gauge._fit(features, cues, count).limits.copy_(limits * max(scores.quantile(FAMILIAR_SHARE), 1e-3))
        return gauge

    def forward(self, x: Tensor) -> Tensor:
        return (self._distances(self.features(x), _cues(x)) / self.limits).amax(1, keepdim=True)

    def _distances(self, features: Tensor, cues: Tensor) -> Tensor:
        """The first is Mahalanobis's, in which all but the main directions share one deviation."""
        centred = features - self.mean
        along = centred @ self.directions
        rest = (centred - along @ self.directions.T).norm(dim=1, keepdim=True)
        spread = (torch.cat([along, rest], 1) / self.deviations).norm(dim=1, keepdim=True)
        return torch.cat([spread, (cues - self.usual).abs()], 1)

    def _fit(self, features: Tensor, cues: Tensor, count: int) -> Self:
        self.mean.copy_(features.mean(0))
        self.usual.copy_(cues.median(0).values)
        _, sizes, directions = torch.linalg.svd(features - self.mean, full_matrices=False)
        variances, count = sizes.square() / len(features), min(count, len(sizes))
        self.directions.zero_()[:, :count] = directions[:count].T
        # All the other directions together count as much as the main ones.
        self.deviations.fill_(1)[:count] = variances[:count]
        self.deviations[-1] = variances[count:].sum() / max(count, 1)
        self.deviations.clamp_(min=1e-6).sqrt_()
        return self


def _cues(x: Tensor) -> Tensor:
    """(batch, 2): the logarithms of the median channel's amplitude, and of the fastest band's share of the power."""
    _, amplitude, spectrum = described(x)
    median = amplitude.sort(1).values[:, (x.shape[1] - 1) // 2]  # ONNX has no median
    return torch.stack([median + 1e-20, spectrum[:, -1] + 1e-9], 1).log()
