"""A network with its scaling inside, from signals in physical units to features."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from fewlabel.nets.adast import ADASTBody
from fewlabel.nets.compact import Compact, Shallow
from fewlabel.nets.layers import Body, Standardise
from fewlabel.nets.transformers import ChannelTransformer, PatchTransformer, SmallPatchTransformer
from fewlabel.nets.tstcc import TSTCCBody
from fewlabel.nets.xresnet import XResNet1d50

BODIES: dict[str, Callable[[int, int], Body]] = {
    "compact": Compact,
    "shallow": Shallow,
    "xresnet1d50": XResNet1d50,
    "tstcc": TSTCCBody,
    "transformer": PatchTransformer,
    "small-transformer": SmallPatchTransformer,
    "channel-transformer": ChannelTransformer,
    "adast": ADASTBody,
    "adast-attention": partial(ADASTBody, attention=True),
}


class Encoder(nn.Module):
    """(batch, channels, time) to (batch, width).

    The body sees `crop` samples at once. Longer input is cut into half-overlapping crops, whose features are averaged.
    """

    def __init__(self, name: str, scale: Standardise, crop: int) -> None:
        super().__init__()
        self.name = name
        self.scale = scale
        self.crop = crop
        self.body = BODIES[name](len(scale.mean), crop)
        self.width = self.body.width

    def forward(self, x: Tensor) -> Tensor:
        spare = x.shape[-1] - self.crop
        if spare <= 0:
            return self._encode(x)
        hops = math.ceil(2 * spare / self.crop)
        starts = [spare * hop // hops for hop in range(hops + 1)]
        crops = torch.stack([x.mT[:, start : start + self.crop] for start in starts], dim=1)
        return self._encode(crops.flatten(0, 1).mT).unflatten(0, (-1, len(starts))).mean(1)

    def _encode(self, x: Tensor) -> Tensor:
        return self.body(self.scale(x))
