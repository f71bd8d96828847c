"""Running modules over the windows of items, without learning."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from fewlabel.core.progress import progress_bar
from fewlabel.data.contract import Contract
from fewlabel.data.part import Part
from fewlabel.data.windows import Rows, Windows
from fewlabel.models.memory import recalled
from fewlabel.models.predictor import Predictor
from fewlabel.models.stored import weights_digest
from fewlabel.nets.attention import pooled
from fewlabel.nets.descriptors import Descriptors
from fewlabel.nets.heartbeats import MedianBeat
from fewlabel.nets.minirocket import MiniRocket
from fewlabel.train.device import products_in_tf32, tuned
from fewlabel.train.team import ALONE, Place, free_processes, together

# Time steps, or pixels, that run at once. A CPU is fastest when the intermediate results stay in its cache.
STEPS_AT_ONCE = {"cpu": 32_000, "cuda": 512_000}
PIXELS_AT_ONCE = {"cpu": 200_000, "cuda": 6_400_000}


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
    with torch.no_grad(), tuned(device), exact, products_in_tf32(False):
        yield


def item_means(module: nn.Module, windows: Windows, items: Rows, device: torch.device, title: str) -> Tensor:
    """The module's float32 output, averaged over the windows of each of the sorted `items`: (items, width)."""
    windows = windows.widened(context_of(module))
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
