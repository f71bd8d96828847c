"""All that `predict` does with one item, as modules of tensors alone, which can be exported.

A `Judge` answers for one window. The `Whole` of a signal, a patch or a slide cuts it into windows, and puts their
answers together.
"""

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
# What a judge gives for each of some windows, stacked.
Judging = Callable[[Tensor], tuple[Tensor, Tensor]]


class Judge(nn.Module):
    """One window (channels, *space), with its context, to the model's raw outputs and to how unfamiliar it is.

    Where tiles are pooled, the first are each member's: (members, outputs + 1).
    """

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model

    def forward(self, window: Tensor) -> tuple[Tensor, Tensor]:
        model, x = self.model, window[None]
        return torch.cat(model.each(x)) if model.pooling else model.raw(x)[0], model.gauge(model.narrowed(x))[0, 0]

    def each(self, windows: Tensor) -> tuple[Tensor, Tensor]:
        raw, distances = zip(*map(self, windows), strict=True)
        return torch.stack(raw), torch.stack(distances)


class Whole(nn.Module):
    """One item to named outputs. `axes` has the names of the item's free axes, by position."""

    axes: dict[int, str]

    def __init__(self, model: Model, judging: Judging) -> None:
        super().__init__()
        self.model, self.judging = model, judging
        self.side, self.context = model.contract.samples, model.context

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
        length, firsts = x.shape[1], _starts(x.shape[1], self.side, spare=SIGNAL_SPARE)
        if starts is not None:
            firsts = torch.cat([starts, firsts[(_scalar(starts.shape[0]) == 0).expand_as(firsts)]])
        firsts = firsts.where(firsts >= 0, length)[:, None]  # an error, rather than a count from the end
        # Where the item ends, a window is repeated to fill itself and its context.
        steps = torch.arange(-self.context, self.side + self.context)
        wanted, repeated = firsts + steps, firsts + steps % _scalar(length).clip(max=self.side)
        raw, distances = self.judging(x[:, wanted.where((wanted >= 0) & (wanted < length), repeated)].transpose(0, 1))
        return self.of_item(raw.mean(0), distances.mean()) | self.named(raw, distances, "window_")


class WholePatch(Whole):
    """(3, height, width)."""

    axes = {1: "height", 2: "width"}

    def forward(self, x: Tensor) -> Outputs:
        if side := self.model.contract.side:
            x = _resized(x, side)
        x = _restained(x, x, self.model.contract.stain)
        raw, distances = self.judging(_windows(x, *self.spans(x, spare=PATCH_SPARE)))
        return self.of_item(raw.mean(0), _evenly(distances, GAUGED_TILES).mean())

    def spans(self, x: Tensor, overlap: int = 0, spare: float = 0.0) -> list[Tensor]:
        """The rows that each row of windows covers, (windows, side); then the same for columns."""
        return [_starts(it, self.side, overlap, spare)[:, None] + torch.arange(self.side) for it in x.shape[1:]]


class WholeMask(WholePatch):
    def forward(self, x: Tensor) -> Outputs:
        x = _restained(x, x, self.model.contract.stain)
        rows, columns = self.spans(x, overlap(self.side))
        raw, distances = self.judging(_windows(x, rows, columns))
        grid = raw.unflatten(0, (rows.shape[0], columns.shape[0])).permute(4, 0, 2, 1, 3).flatten(3).flatten(1, 2)
        raw = (self._shares(rows, x.shape[1]) @ grid @ self._shares(columns, x.shape[2]).T).movedim(0, -1)
        return {
            "mask": self.model.mask_of(raw)[..., 0].to(torch.uint8),
            "probabilities": activate(self.model.task, raw).movedim(-1, 0),
            "unfamiliar": _evenly(distances, GAUGED_TILES).mean(),
        }

    def _shares(self, spans: Tensor, length: int) -> Tensor:
        """(length, windows * side): how much each line of each window counts for each line of the image."""
        weights = ((torch.arange(length)[:, None, None] == spans) * ramp(self.side)).flatten(1)
        return weights / weights.sum(1, keepdim=True)


class WholeSlide(Whole):
    """The tiles that one label stands for: (tiles, 3, side, side)."""

    axes = {0: "tiles"}

    def forward(self, x: Tensor) -> Outputs:
        model = self.model
        judged, distances = self.judging(_restained(x, _evenly(x, TRIED_TILES), model.contract.stain))
        members, bag = judged.unbind(1), torch.zeros_like(distances, dtype=torch.long)
        raw = model.blend([pooled(it, bag, 1)[0] for it in members])
        found = self.of_item(raw, _evenly(distances, GAUGED_TILES).mean())
        found |= self.named(model.blend([it[:, :-1] for it in members]), distances, "tile_")
        return found | {"attention": model.attention(members, bag, 1)}


def whole_of(model: Model, judging: Judging) -> Whole:
    images = WholeSlide if model.pooling else WholeMask if model.task.kind == "mask" else WholePatch
    return (images if model.contract.is_image else WholeSignal)(model, judging)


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


def _windows(x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """(windows, 3, side, side), row by row. An image that is too small is mirrored to fill them."""
    for axis, spans in ((2, columns), (1, rows)):
        folded = spans % (twice := 2 * _scalar(x.shape[axis]))
        x = x.index_select(axis, folded.minimum(twice - 1 - folded).flatten()).unflatten(axis, spans.shape)
    return x.permute(1, 3, 0, 2, 4).flatten(0, 1)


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


def _restained(x: Tensor, measured: Tensor, reference: tuple[float, ...] | None) -> Tensor:
    """Images (..., 3, height, width), with the gains that bring the `measured` ones to the reference."""
    if not reference:
        return x
    density = torch.from_numpy(DENSITY)[measured.movedim(-3, -1).reshape(-1, 3).long()]
    gains = gains_for(density, torch.tensor(reference, dtype=torch.float64))
    return with_gains(x.movedim(-3, -1), gains.float()).movedim(-1, -3)
