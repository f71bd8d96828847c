"""A network with its scaling inside, from signals in physical units to features."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from fewlabel.core.errors import UserError
from fewlabel.core.registry import Registry
from fewlabel.nets.layers import Body, Standardise

BODIES: Registry[Callable[[int, int], Body]] = Registry(
    "fewlabel.nets",
    {
        "compact": "compact:Compact",
        "small": "compact:Small",
        "fine": "compact:Fine",
        "shallow": "compact:Shallow",
        "xresnet1d50": "xresnet:XResNet1d50",
        "tstcc": "tstcc:TSTCCBody",
        "transformer": "transformers:PatchTransformer",
        "small-transformer": "transformers:SmallPatchTransformer",
        "channel-transformer": "transformers:ChannelTransformer",
        "adast": "adast:ADASTBody",
        "adast-attention": "adast:with_attention",
    },
)


class Encoder(nn.Module):
    """Windows (batch, channels, *space) to (batch, width). It is trained on views that are `crop` long on each axis."""

    def __init__(self, name: str, body: nn.Module, crop: int, width: int) -> None:
        super().__init__()
        self.name, self.body, self.crop, self.width = name, body, crop, width

    def of_signals(self, method: str) -> SignalEncoder:
        if not isinstance(self, SignalEncoder):
            raise UserError(f"{method} is for signals. For images, choose another, such as simclr.")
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
