"""A network with its scaling inside, from signals in physical units to features."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from fewlabel.core.errors import UserError
from fewlabel.nets.adast import ADASTBody
from fewlabel.nets.compact import Compact, Fine, Shallow, Small
from fewlabel.nets.layers import Body, Standardise
from fewlabel.nets.transformers import ChannelTransformer, PatchTransformer, SmallPatchTransformer
from fewlabel.nets.tstcc import TSTCCBody
from fewlabel.nets.xresnet import XResNet1d50

BODIES: dict[str, Callable[[int, int], Body]] = {
    "compact": Compact,
    "small": Small,
    "fine": Fine,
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
    """Windows (batch, channels, *space) to (batch, width). It is trained on views that are `crop` long on each axis."""

    def __init__(self, name: str, body: nn.Module, crop: int, width: int) -> None:
        super().__init__()
        self.name, self.body, self.crop, self.width = name, body, crop, width

    def of_signals(self, method: str) -> "SignalEncoder":
        if not isinstance(self, SignalEncoder):
            raise UserError(f"{method} is for signals. For images, choose simclr, moco, byol or swav.")
        return self


class SignalEncoder(Encoder):
    """Input longer than `crop` is cut into half-overlapping crops, whose features are averaged."""

    body: Body

    def __init__(self, name: str, scale: Standardise, crop: int) -> None:
        body = BODIES[name](len(scale.mean), crop)
        super().__init__(name, body, crop, body.width)
        self.scale = scale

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
