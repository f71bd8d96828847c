"""What every candidate yields: features and a head, made of tensors only, with the scaling inside."""

import copy
from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor, nn

from fewlabel.core.errors import UserError
from fewlabel.core.settings import Strict
from fewlabel.data.contract import Contract
from fewlabel.nets.attention import AttentionHead
from fewlabel.nets.descriptors import Descriptors
from fewlabel.nets.encoder import BODIES, Encoder, SignalEncoder
from fewlabel.nets.forest import Forest
from fewlabel.nets.heartbeats import MedianBeat
from fewlabel.nets.image_encoder import ImageEncoder, ImageMaps, Sight
from fewlabel.nets.layers import Standardise
from fewlabel.nets.minirocket import MiniRocket
from fewlabel.nets.texture import Texture
from fewlabel.nets.unet import Decoder
from fewlabel.readers.labels.beats import BEFORE


class Trees(Strict):
    """The shape of a forest."""

    count: Annotated[int, Field(ge=1, le=100_000)]
    leaves: Annotated[int, Field(ge=1, le=10_000_000)]
    depth: Annotated[int, Field(ge=0, le=100)]
    link: Literal["log", "logit", "identity"]
    apart: bool = False

    def built(self, outputs: int) -> Forest:
        return Forest(self.count, max(self.leaves, self.count), self.depth, outputs, self.link, apart=self.apart)


class Architecture(Strict):
    """Enough to build a predictor's empty shell. It names a network, never code.

    One for images has a `sight`. It may give `masks`, or be for `pooling` the tiles of a slide or a patient.
    One for an ECG may work on its `heartbeats`. Descriptors may take a `context` of so many samples on each side.
    """

    name: str
    crop: Annotated[int, Field(ge=1, le=1_000_000)] = 1  # of an encoder
    features: Annotated[int, Field(ge=0, le=100_000)] = 0  # of MiniRocket, like the stride
    stride: PositiveInt = 1
    sight: Sight | None = None
    masks: bool = False
    pooling: Literal["slide", "patient"] | None = None
    heartbeats: bool = False
    context: Annotated[NonNegativeInt, Field(le=10_000_000)] = 0
    trees: Trees | None = None

    @model_validator(mode="after")
    def _is_known(self) -> Self:
        if not self.sight and self.name not in (*BODIES, MiniRocket.name, Descriptors.name, Texture.name):
            raise ValueError(
                f"there is no network named {self.name!r}. If it is your own, give it to fewlabel.register"
            )
        return self


def scale_for(contract: Contract) -> Standardise:
    return Standardise(len(contract.channels), own_level=contract.kind in ("ecg", "eeg"))


def beat_at(contract: Contract) -> int:
    """Where the QRS peak is, in a window that holds one labelled beat."""
    return round(BEFORE * (contract.rate or 0))


def encoder_for(architecture: Architecture, contract: Contract) -> Encoder:
    if architecture.sight and contract.is_image:
        return (ImageMaps if architecture.masks else ImageEncoder)(architecture.sight, architecture.crop)
    if architecture.name not in BODIES or architecture.crop > contract.samples or contract.is_image:
        raise UserError(f"{architecture.name} with crops of {architecture.crop} is no encoder for these windows.")
    return SignalEncoder(architecture.name, scale_for(contract), architecture.crop)


def _features_for(
    architecture: Architecture, contract: Contract, finder: MedianBeat | None
) -> MiniRocket | Descriptors | Texture | Encoder:
    if architecture.name == Descriptors.name:
        return Descriptors(scale_for(contract), contract.samples, architecture.context, finder, beat_at(contract))
    if architecture.name == MiniRocket.name:
        return MiniRocket(scale_for(contract), contract.samples, architecture.features, architecture.stride)
    if architecture.name == Texture.name and contract.is_image:
        return Texture()
    return encoder_for(architecture, contract)


class Predictor(nn.Module):
    """Windows (batch, channels, *space) in the contract's units, to raw outputs (batch, outputs).

    Those of masks are (batch, height, width, outputs). With pooling, one more output is the window's attention score.
    """

    def __init__(self, architecture: Architecture, contract: Contract, outputs: int) -> None:
        super().__init__()
        self.architecture = architecture
        finder = MedianBeat(contract.rate) if architecture.heartbeats and contract.rate else None
        self.median_beat = None if architecture.name == Descriptors.name else finder  # they take every beat
        seen = contract.of_beats(self.median_beat.samples) if self.median_beat else contract
        self.features = _features_for(architecture, seen, finder)
        self.head: nn.Module
        if architecture.trees:
            self.head = architecture.trees.built(outputs)
        elif isinstance(self.features, ImageMaps):
            self.head = Decoder(self.features.body.widths, outputs)
        else:
            self.head = (AttentionHead if architecture.pooling else nn.Linear)(self.features.width, outputs)

    @property
    def last(self) -> nn.Linear:
        """The layer that gives the raw outputs."""
        last = getattr(self.head, "last", self.head)
        assert isinstance(last, nn.Linear)
        return last

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(self.median_beat(x) if self.median_beat else x))

    def with_head(self, head: nn.Module) -> Self:
        """A predictor that shares its features."""
        other = copy.copy(self)
        other._modules = self._modules | {"head": head}
        return other
