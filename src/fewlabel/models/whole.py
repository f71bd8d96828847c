"""All that `predict` does with one item, as a module of tensors alone, which can be exported."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from fewlabel.data.spacing import PATCH_SPARE, SIGNAL_SPARE, hops_over, start_of
from fewlabel.data.stain import DENSITY, gains_for, with_gains
from fewlabel.data.tiling import TRIED_TILES
from fewlabel.models.decision import activate, called
from fewlabel.models.gauge import GAUGED_TILES
from fewlabel.models.model import Model
from fewlabel.models.segmentation import overlap, ramp
from fewlabel.nets.attention import pooled

PILLOW_STEPS = 2**22  # of its filter's weights, whose rounding decides the ties

Outputs = dict[str, Tensor]
Judged = tuple[Tensor, Tensor]


class Whole(nn.Module):
    """One item to named outputs. `axes` has the names of the item's free axes, by position.

    It lists the places of the item's windows, has each one judged, and puts the answers together. A window is cut only
    when its turn comes, from its place and from what they all share. An exporter puts its own loop in `judging`.
    """

    axes: dict[int, str]

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model, self.side = model, model.contract.samples
        self.judging: Callable[[Tensor, Tensor], Judged] = self.each

    def window(self, place: Tensor, shared: Tensor) -> Tensor:
        """(channels, *space), with its context."""
        raise NotImplementedError

    def judge(self, place: Tensor, shared: Tensor) -> Judged:
        """A window's raw outputs, and how unfamiliar it is. Where tiles are pooled, the first are each member's."""
        model, x = self.model, self.window(place, shared)[None]
        return torch.cat(model.each(x)) if model.pooling else model.raw(x)[0], model.gauge(model.narrowed(x))[0, 0]

    def each(self, places: Tensor, shared: Tensor) -> Judged:
        raw, distances = zip(*(self.judge(it, shared) for it in places), strict=True)
        return torch.stack(raw), torch.stack(distances)

    def of_item(self, raw: Tensor, distance: Tensor) -> Outputs:
        return self.named(raw, distance) | {"raw": raw}

    def named(self, raw: Tensor, distance: Tensor, prefix: str = "") -> Outputs:
        task = self.model.task
        found = {"values" if task.kind == "number" else "probabilities": (values := activate(task, raw))}
        if task.kind != "number":
            found["predicted"] = called(task, values, torch.tensor(self.model.manifest.thresholds))
        return {prefix + name: it for name, it in (found | {"unfamiliar": distance}).items()}


class WholeSignal(Whole):
    """(channels, time). Its windows lie at `starts` (windows,) if there are any, and else are evenly spaced."""

    axes = {1: "time"}

    def forward(self, x: Tensor, starts: Tensor | None = None) -> Outputs:
        firsts = _starts(x.shape[1], self.side, spare=SIGNAL_SPARE)
        if starts is not None:
            firsts = torch.cat([starts, firsts[(_scalar(starts.shape[0]) == 0).expand_as(firsts)]])
        # A negative start becomes an error, rather than a count from the end.
        raw, distances = self.judging(firsts.where(firsts >= 0, x.shape[1]), x)
        return self.of_item(raw.mean(0), distances.mean()) | self.named(raw, distances, "window_")

    def window(self, first: Tensor, x: Tensor) -> Tensor:
        """Where the item ends, the window is repeated to fill itself and its context."""
        length, steps = _scalar(x.shape[1]), torch.arange(-self.model.context, self.side + self.model.context)
        wanted, repeated = first + steps, first + steps % length.clip(max=self.side)
        return x.index_select(1, wanted.where((wanted >= 0) & (wanted < length), repeated))


class WholePatch(Whole):
    """(3, height, width)."""

    axes = {1: "height", 2: "width"}

    def forward(self, x: Tensor) -> Outputs:
        x = _resized(x, side) if (side := self.model.contract.side) else x
        raw, distances = self.over(x, *(_starts(it, self.side, spare=PATCH_SPARE) for it in x.shape[1:]))
        return self.of_item(raw.mean(0), _evenly(distances, GAUGED_TILES).mean())

    def over(self, x: Tensor, tops: Tensor, lefts: Tensor) -> Judged:
        """The windows with those edges, row by row."""
        corners = torch.stack(torch.broadcast_tensors(tops[:, None], lefts), -1).flatten(0, 1)
        stain = self.model.contract.stain
        return self.judging(corners, _restained(x, _gains(x, stain)) if stain else x)

    def window(self, corner: Tensor, x: Tensor) -> Tensor:
        """An image that is too small is mirrored to fill it."""
        for axis in (1, 2):
            folded = (corner[axis - 1] + torch.arange(self.side)) % (twice := 2 * _scalar(x.shape[axis]))
            x = x.index_select(axis, folded.minimum(twice - 1 - folded))
        return x


class WholeMask(WholePatch):
    def forward(self, x: Tensor) -> Outputs:
        tops, lefts = (_starts(it, self.side, overlap(self.side)) for it in x.shape[1:])
        raw, distances = self.over(x, tops, lefts)
        grid = raw.unflatten(0, (tops.shape[0], lefts.shape[0])).permute(4, 0, 2, 1, 3).flatten(3).flatten(1, 2)
        raw = (self._shares(tops, x.shape[1]) @ grid @ self._shares(lefts, x.shape[2]).T).movedim(0, -1)
        return {
            "mask": self.model.mask_of(raw)[..., 0].to(torch.uint8),
            "probabilities": activate(self.model.task, raw).movedim(-1, 0),
            "unfamiliar": _evenly(distances, GAUGED_TILES).mean(),
        }

    def _shares(self, firsts: Tensor, length: int) -> Tensor:
        """(length, windows * side): how much each line of each window counts for each line of the image."""
        spans = firsts[:, None] + torch.arange(self.side)
        weights = ((torch.arange(length)[:, None, None] == spans) * ramp(self.side)).flatten(1)
        return weights / weights.sum(1, keepdim=True)


class WholeSlide(Whole):
    """The tiles that one label stands for: (tiles, 3, side, side)."""

    axes = {0: "tiles"}

    def forward(self, x: Tensor) -> Outputs:
        model, stain = self.model, self.model.contract.stain
        judged, distances = self.judging(x, _gains(_evenly(x, TRIED_TILES), stain) if stain else torch.ones(3))
        members, bag = judged.unbind(1), torch.zeros_like(distances, dtype=torch.long)
        raw = model.blend([pooled(it, bag, 1)[0] for it in members])
        found = self.of_item(raw, _evenly(distances, GAUGED_TILES).mean())
        found |= self.named(model.blend([it[:, :-1] for it in members]), distances, "tile_")
        return found | {"attention": model.attention(members, bag, 1)}

    def window(self, tile: Tensor, gains: Tensor) -> Tensor:
        return _restained(tile, gains) if self.model.contract.stain else tile


def whole_of(model: Model) -> Whole:
    images = WholeSlide if model.pooling else WholeMask if model.task.kind == "mask" else WholePatch
    return (images if model.contract.is_image else WholeSignal)(model)


def _scalar(size: int) -> Tensor:
    """A free size as a tensor, on which the exporter can assume nothing from its example."""
    return torch.scalar_tensor(size, dtype=torch.long)


def _places(count: Tensor) -> Tensor:
    """0, 1 and so on, for a `count` that is at least 1."""
    torch._check((size := count.item()) >= 1)
    return torch.arange(size)


def _starts(length: int, side: int, overlap: int = 0, spare: float = 0.0) -> Tensor:
    hops = hops_over(_scalar(length), side, overlap, spare)
    return start_of(_places(hops + 1), hops, _scalar(length), side)


def _evenly(x: Tensor, most: int) -> Tensor:
    kept = _scalar(x.shape[0]).clip(max=most)
    return x[_places(kept) * x.shape[0] // kept]


def _resized(x: Tensor, side: int) -> Tensor:
    """To a short `side`, as Pillow's bilinear filter does it: across, then down, each time to whole values."""
    lengths = [_scalar(it).double() for it in (x.shape[2], x.shape[1])]
    step = lengths[0].minimum(lengths[1]) / side
    for length in lengths:
        size = (length / step).round()
        old, new = (it.double() + 0.5 for it in (torch.arange(x.shape[2]), _places(size.long())))  # pixels' centres
        scale = length / size
        weights = (1 - (old[:, None] - new * scale).abs() / scale.clip(min=1)).clip(min=0)
        x = x.double() @ ((weights / weights.sum(0) * PILLOW_STEPS).round() / PILLOW_STEPS)
        x = x.where(size == length, (x + 0.5).floor()).mT
    return x.float()


def _gains(x: Tensor, reference: tuple[float, ...]) -> Tensor:
    """For the stain of images (..., 3, height, width)."""
    density = torch.from_numpy(DENSITY)[x.movedim(-3, -1).reshape(-1, 3).long()]
    return gains_for(density, torch.tensor(reference, dtype=torch.float64)).float()


def _restained(x: Tensor, gains: Tensor) -> Tensor:
    return with_gains(x, gains[:, None, None])
