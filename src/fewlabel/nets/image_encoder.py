"""An image network with its scaling inside, from windows of pixels to features."""

from typing import Annotated, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torch.nn import functional

from fewlabel.core.settings import Strict
from fewlabel.nets.backbones import Backbone, ImageBody
from fewlabel.nets.encoder import Encoder


class Sight(Strict):
    """How a backbone looks at a window: resized to `side` if there is one, and in so many of its eight `turns`.

    Its features are the pooled maps of its last `stages`, of the first `depth`. Where they are `rooted`, a pattern that
    fills the window counts little more than one that is only there.
    """

    backbone: Backbone
    side: Annotated[int, Field(ge=16, le=2048)] | None = None
    depth: PositiveInt | None = None
    stages: PositiveInt = 1
    turns: Literal[1, 2, 4, 8] = 1
    rooted: bool = False


class ImageEncoder(Encoder):
    """(batch, 3, height, width), from 0 to 255, to (batch, width). Views of `crop` pixels are taken as they are."""

    body: ImageBody

    def __init__(self, sight: Sight, crop: int) -> None:
        body = ImageBody(sight.backbone, sight.depth)
        super().__init__(sight.backbone.name, body, crop, sum(body.pooled_widths[-sight.stages :]))
        self.sight = sight

    def forward(self, x: Tensor) -> Tensor:
        x, side = x.float(), self.sight.side
        if side and x.shape[-1] not in (side, self.crop):
            x = functional.interpolate(x, side, mode="bilinear", antialias=side < x.shape[-1])
        # Tissue has no upright, so the mean over orientations only removes noise.
        turned = [_turned(x, turn) for turn in range(self.sight.turns)]
        if torch.compiler.is_exporting():  # the graph then has the network once
            return self._encode(torch.cat(turned)).unflatten(0, (len(turned), -1)).mean(0)
        return torch.stack([self._encode(it) for it in turned]).mean(0)

    def _encode(self, x: Tensor) -> Tensor:
        found = self.body(x) if self.sight.stages == 1 else torch.cat(self.body.pooled(x)[-self.sight.stages :], 1)
        # A transformer's features are no amounts of anything.
        return found * (found.abs() + 1e-6).rsqrt() if self.sight.rooted and not self.body.trunk.plain else found


def _turned(x: Tensor, turn: int) -> Tensor:
    """Those that differ most come first."""
    flipped = ((), (2, 3), (2,), (3,), (2, 3), (), (3,), (2,))[turn]
    x = x.flip(flipped) if flipped else x
    return x.mT if turn % 2 else x


class ImageMaps(ImageEncoder):
    """To the scaled image and each stage's map, finest first, for a decoder."""

    def forward(self, x: Tensor) -> list[Tensor]:  # type: ignore[override]
        return [x.float() / 64 - 2, *self.body.maps(x.float())]
