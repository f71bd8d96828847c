"""What every candidate yields: features and a head, made of tensors only, with the scaling inside."""

import copy
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Annotated, Literal, Self

import numpy as np
import pandas as pd
import torch
from pydantic import Field, NonNegativeInt, PositiveInt, model_validator
from torch import Tensor, nn

from fewlabel.core.errors import UserError
from fewlabel.core.progress import progress_bar
from fewlabel.core.settings import Strict
from fewlabel.data.contract import Contract
from fewlabel.data.part import Part
from fewlabel.data.windows import Rows, Windows
from fewlabel.models.memory import recalled
from fewlabel.models.stored import weights_digest
from fewlabel.nets.attention import AttentionHead, pooled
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
from fewlabel.train.device import tuned
from fewlabel.train.team import ALONE, Place, free_processes, together

# Time steps, or pixels, that run at once. A CPU is fastest when the intermediate results stay in its cache.
STEPS_AT_ONCE = {"cpu": 32_000, "cuda": 512_000}
PIXELS_AT_ONCE = {"cpu": 200_000, "cuda": 6_400_000}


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


def encoder_for(architecture: Architecture, contract: Contract) -> Encoder:
    if architecture.sight and contract.is_image:
        return (ImageMaps if architecture.masks else ImageEncoder)(architecture.sight, architecture.crop)
    if architecture.name not in BODIES or architecture.crop > contract.samples or contract.is_image:
        raise UserError(f"{architecture.name} with crops of {architecture.crop} is no encoder for these windows.")
    return SignalEncoder(architecture.name, scale_for(contract), architecture.crop)


class Predictor(nn.Module):
    """Windows (batch, channels, *space) in the contract's units, to raw outputs (batch, outputs).

    Those of masks are (batch, height, width, outputs). With pooling, one more output is the window's attention score.
    """

    def __init__(self, architecture: Architecture, contract: Contract, outputs: int) -> None:
        super().__init__()
        self.architecture = architecture
        self.features: MiniRocket | Descriptors | Texture | Encoder
        finder = MedianBeat(contract.rate) if architecture.heartbeats and contract.rate else None
        self.median_beat = None if architecture.name == Descriptors.name else finder
        contract = contract.of_beats(self.median_beat.samples) if self.median_beat else contract
        if architecture.name == Descriptors.name:
            beat_at = round(BEFORE * (contract.rate or 0))
            self.features = Descriptors(scale_for(contract), contract.samples, architecture.context, finder, beat_at)
        elif architecture.name == MiniRocket.name:
            self.features = MiniRocket(
                scale_for(contract), contract.samples, architecture.features, architecture.stride
            )
        elif architecture.name == Texture.name and contract.is_image:
            self.features = Texture()
        else:
            self.features = encoder_for(architecture, contract)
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


def context_of(module: nn.Module) -> int:
    """The samples that it takes on each side of a window."""
    return max((it.context for it in module.modules() if isinstance(it, Descriptors)), default=0)


def windows_at_once(windows: Windows, device: torch.device, module: nn.Module | None = None) -> int:
    if len(windows.shape) > 2:
        return math.ceil(PIXELS_AT_ONCE[device.type] / windows.samples**2)
    # As tensors, MiniRocket holds some hundreds of values for each time step. Its compiled loop wants many windows.
    rockets = [part.stride / 4 for part in (module.modules() if module else ()) if isinstance(part, MiniRocket)]
    times = 4 if rockets and device.type == "cpu" else min([1, *rockets])
    return math.ceil(STEPS_AT_ONCE[device.type] * times / windows.samples)


@contextmanager
def inference(device: torch.device) -> Iterator[None]:
    """Neither TF32 nor kernels chosen by timing, so that another process or a CPU gives the same answers."""
    exact = torch.backends.cudnn.flags(enabled=True, benchmark=False, deterministic=True, allow_tf32=False)
    with torch.no_grad(), tuned(device), exact:
        yield


def item_means(module: nn.Module, windows: Windows, items: Rows, device: torch.device, title: str) -> Tensor:
    """The module's float32 output, averaged over the windows of each of the sorted `items`: (items, width)."""
    windows = windows.widened(context) if (context := context_of(module)) else windows
    wanted = windows.of(items)
    owners = np.searchsorted(items, windows.item[wanted])
    arguments = module.to(device).eval(), windows, wanted, owners, device, title
    if free_processes() > 1 and len(wanted) >= free_processes() * windows_at_once(windows, device, module):
        shares = together(_sums, *arguments)
        total = shares[0][1].new_zeros(len(items), shares[0][1].shape[1])
        for first, sums in shares:
            total[first : first + len(sums)] += sums
    else:
        _, total = _sums(ALONE, *arguments)
    return total.div_(torch.from_numpy(np.bincount(owners)).to(device)[:, None])


def _sums(
    place: Place, module: nn.Module, windows: Windows, wanted: Rows, owners: Rows, device: torch.device, title: str
) -> tuple[int, Tensor]:
    """Of this process's share of the `wanted` windows: the first of their `owners`, and the sums from that one on."""
    wanted, owners = (np.array_split(it, place.processes)[place.process] for it in (wanted, owners))
    first, size, total = int(owners.min()) if place.process else 0, windows_at_once(windows, device, module), None
    rows = torch.from_numpy(owners - first).to(device).split(size)
    with inference(device), recalled(module), progress_bar(title, len(wanted)) as advance:
        for own, (_, x) in zip(rows, windows.chunks(wanted, size, device), strict=True):
            output = module(x.to(device, non_blocking=True))
            total = output.new_zeros(owners.max() + 1 - first, output.shape[1]) if total is None else total
            total.index_add_(0, own, output)
            advance(len(own))
    assert total is not None
    return first, total


def bags_in(table: pd.DataFrame, *, together: bool) -> Rows:
    """A number for each item, which a known patient's whole images share if `together`."""
    shared = table["patient"].fillna("").ne("") & table["x"].isna() & together
    return pd.factorize(np.where(shared, "/" + table["patient"].fillna("").str.casefold(), np.arange(len(table))))[0]


def pooled_over(predictor: Predictor, judged: Tensor, part: Part, windows: Windows) -> Tensor:
    """Each item's raw outputs, from what a predictor that pools gave for each of the part's `windows`."""
    bag = torch.from_numpy(bags_in(part.table, together=predictor.architecture.pooling == "patient")).to(judged.device)
    heads = judged.chunk(len(predictor.head.each) if isinstance(predictor.head, Together) else 1, 1)
    return torch.cat([pooled(it, bag[windows.item], len(part))[bag] for it in heads], 1)


class Together(nn.Module):
    """Several modules' outputs side by side. After a call, `widths` has each one's."""

    def __init__(self, modules: Iterable[nn.Module]) -> None:
        super().__init__()
        self.each = nn.ModuleList(modules)

    def forward(self, x: Tensor) -> Tensor:
        outputs = [it(x) for it in self.each]
        self.widths = [it.shape[-1] for it in outputs]
        return torch.cat(outputs, -1) if len(outputs) > 1 else outputs[0]


def jointly(modules: Iterable[nn.Module], run: Callable[[nn.Module], Tensor]) -> list[Tensor]:
    """What `run` would give for each module. Those that begin alike run as one, so that the beginning runs once."""
    groups, outputs = defaultdict(list), dict[int, Tensor]()
    for at, (key, first, rest) in enumerate(map(_divided, modules)):
        groups[key].append((at, first, rest))
    for places, firsts, rests in (zip(*group, strict=True) for group in groups.values()):
        joined = Together(rests)
        outputs |= dict(zip(places, run(nn.Sequential(firsts[0], joined)).split(joined.widths, -1), strict=True))
    return [outputs[at] for at in sorted(outputs)]


def _divided(module: nn.Module) -> tuple[object, nn.Module, nn.Module]:
    """A key that is equal for equal first parts, its first part, and the rest."""
    if not isinstance(module, Predictor):
        return module, nn.Identity(), module
    if module.median_beat:
        return MedianBeat, module.median_beat, nn.Sequential(module.features, module.head)
    return module.features, module.features, module.head


def share_descriptors(predictors: Iterable[Predictor]) -> None:
    """Make equal descriptors one module again, as they were before they were saved, so that they run `jointly`."""
    known: dict[object, Descriptors] = {}
    for it in predictors:
        if isinstance(own := it.features, Descriptors):
            it.features = known.setdefault((own.context, own.width, weights_digest(own)), own)


def each_on(modules: Iterable[nn.Module], windows: Windows, device: torch.device, title: str) -> list[Tensor]:
    """The `item_means` of all items, for each module. Windows that are slow to read are read once for them all."""
    run = partial(item_means, windows=windows, items=windows.items, device=device, title=title)
    if windows.lazy:
        return list(run(joined := Together(modules)).split(joined.widths, -1))
    return jointly(modules, run)


def outputs_on(
    modules: Iterable[nn.Module], part: Part, contract: Contract, device: torch.device, title: str
) -> list[Tensor]:
    """Each module's outputs for all of `part`: the mean over an item's windows, unless they pool them themselves."""
    windows, modules = part.windows(contract), list(modules)
    if not (isinstance(first := modules[0], Predictor) and first.architecture.pooling):
        return each_on(modules, windows, device, title)
    return [pooled_over(first, it, part, windows) for it in each_on(modules, windows.apart(), device, title)]
