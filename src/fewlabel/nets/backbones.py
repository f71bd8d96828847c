"""Image encoders: the plain data that names one, and the network built from it."""

import math
import re
from typing import Annotated, Literal

import torch
from pydantic import Field, FiniteFloat, JsonValue, field_validator
from torch import Tensor, nn
from torch.nn import functional

from fewlabel.core.errors import UserError
from fewlabel.core.settings import Strict
from fewlabel.nets.trunks import TimmTrunk, TransformersTrunk, Trunk

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_DEVIATION = (0.229, 0.224, 0.225)
MOST_SIDE, MOST_NUMBER = 2048, 100_000
# Arguments that steer a library's loader, and say nothing of the network.
LOADER_ARGUMENT = re.compile(
    r"pretrained(?!_window)|checkpoint|cache|file|url|hub|remote|^(device|dtype|features_only|model_name|pruned)$"
)

Positive = Annotated[FiniteFloat, Field(gt=0)]


class Backbone(Strict):
    """All that is needed to build the empty network. People pass it around, so it can name no file, address or code."""

    library: Literal["timm", "transformers"]
    name: str  # a timm architecture without its tag, or a transformers model_type
    arguments: dict[str, JsonValue] = {}
    # The checkpoint's own normalisation, on the 0..1 scale.
    mean: tuple[FiniteFloat, FiniteFloat, FiniteFloat] = IMAGENET_MEAN
    deviation: tuple[Positive, Positive, Positive] = IMAGENET_DEVIATION

    @field_validator("name")
    @classmethod
    def _is_bare(cls, name: str) -> str:
        if not re.fullmatch(r"\w+", name):
            raise ValueError(f"{name!r} is not a bare architecture, such as resnet18")
        return name

    @field_validator("arguments")
    @classmethod
    def _load_nothing(cls, arguments: dict[str, JsonValue]) -> dict[str, JsonValue]:
        for key, value in arguments.items():
            if LOADER_ARGUMENT.search(key) or re.search(r"[/\\]", f"{key}{value}"):
                raise ValueError(f"{key} could load something from outside, which a network's design may not")
            most = MOST_SIDE if "size" in key and re.match("ima?ge?|patch|window", key) else MOST_NUMBER
            if any(isinstance(it, int) and it > most for it in (value if isinstance(value, list) else [value])):
                raise ValueError(f"{key} is over {most:,}")
        return arguments


def build_trunk(backbone: Backbone) -> Trunk:
    kind = TimmTrunk if backbone.library == "timm" else TransformersTrunk
    try:
        return kind(backbone.name, backbone.arguments)
    except UserError:
        raise
    except Exception as error:  # the libraries have no one error for a bad argument
        if not backbone.arguments:
            raise
        raise UserError(
            f"{backbone.library} cannot build {backbone.name} with its arguments ({error}). "
            f"Check them, or upgrade {backbone.library}."
        ) from None


def resized(x: Tensor, size: tuple[int, int]) -> Tensor:
    return x if x.shape[2:] == size else functional.interpolate(x, size, mode="bilinear")


class ImageBody(nn.Module):
    """Takes float images (batch, 3, height, width) of any size, on the 0..255 scale.

    With `depth`, only that many stages are kept, and the feature is the mean of the last one's map.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, backbone: Backbone, depth: int | None = None) -> None:
        super().__init__()
        self.backbone, self.depth = backbone, depth
        self.trunk = build_trunk(backbone)
        self.net: nn.Module = self.trunk.net
        for name, values in (("mean", backbone.mean), ("deviation", backbone.deviation)):
            self.register_buffer(name, 255 * torch.tensor(values).view(3, 1, 1), persistent=False)

        # One blank image tells the shapes. In eval mode it moves no statistic and draws no random number.
        with torch.no_grad():
            maps, feature = self.eval()._run(torch.zeros(1, 3, *self.trunk.usual))
        if depth is not None:
            if not 1 <= depth <= len(maps):
                raise UserError(f"{backbone.name} has {len(maps)} stages, so a depth of {depth} is out of range.")
            self.trunk.prune(depth)
        ratios = [self.trunk.usual[0] / one.shape[2] for one in maps[:depth]]
        self.strides = [round(ratio) if self.trunk.plain else 2 ** round(math.log2(ratio)) for ratio in ratios]
        if self.trunk.step > 1:  # the coarsest map needs a whole pixel
            self.trunk.smallest = max(self.trunk.smallest, self.strides[-1])
        self.widths = [one.shape[1] for one in maps[:depth]]
        self.width = feature.shape[1] if depth is None else self.widths[-1]
        self.pooled_widths = [*self.widths[:-1], self.width]

        self.train().requires_grad_()
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d):
                layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)

    def freeze(self, stages: int) -> None:
        """Stop the gradients of all weights that those first stages' maps depend on."""
        if stages:
            weights, training = list(self.parameters()), self.training
            with torch.enable_grad():
                found = self.eval()._run(torch.zeros(1, 3, *self.trunk.usual))[0][:stages][-1]
                gradients = torch.autograd.grad(found.sum(), weights, allow_unused=True)
            for weight, gradient in zip(weights, gradients, strict=True):
                weight.requires_grad_(gradient is None)
            self.train(training)

    def _run(self, x: Tensor) -> tuple[list[Tensor], Tensor]:
        x = resized((x - self.mean) / self.deviation, self.trunk.size_for(x.shape[2], x.shape[3]))
        maps, feature = self.trunk.run(x.contiguous(memory_format=torch.channels_last))
        return maps, maps[-1].mean((2, 3)) if feature is None else feature

    def forward(self, x: Tensor) -> Tensor:
        """The network's own pooled feature, (batch, width)."""
        return self._run(x)[1]

    def maps(self, x: Tensor) -> list[Tensor]:
        """Each stage's map, finest first: (batch, widths[i], height / strides[i], width / strides[i]), rounded up."""
        sizes = [(-(-x.shape[2] // stride), -(-x.shape[3] // stride)) for stride in self.strides]
        return [resized(one, size) for one, size in zip(self._run(x)[0], sizes, strict=True)]

    def pooled(self, x: Tensor) -> list[Tensor]:
        """Each stage's spatial mean, (batch, pooled_widths[i]). The last stage gives `forward(x)` instead."""
        maps, feature = self._run(x)
        return [*(one.mean((2, 3)) for one in maps[:-1]), feature]
