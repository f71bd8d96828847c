"""Learning from labels on whole slides: attention over the frozen features of all their tiles."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from fewlabel.core.settings import TaskKind
from fewlabel.data.batches import Batch, BatchSource
from fewlabel.data.recording import Recording
from fewlabel.data.spacing import evenly
from fewlabel.data.windows import SignalWindows
from fewlabel.measure.spread import floored
from fewlabel.models.linear import base_outputs
from fewlabel.models.outputs import bags_in, item_means
from fewlabel.models.predictor import Predictor
from fewlabel.models.workbench import Fitted, Workbench
from fewlabel.nets.attention import COMPONENTS, AttentionHead, pooled
from fewlabel.objectives.base import Objective
from fewlabel.objectives.supervised import label_loss
from fewlabel.train.device import seeded
from fewlabel.train.loop import train

MEASURED_TILES, MOST_TAUGHT_TILES = 4096, 1024
WHITENING = 0.5  # each direction is divided by its deviation to this power
NOISE = 1.0


class Bagged(Objective):
    """The batch has each bag's tiles as (batch, components, tiles)."""

    def __init__(self, head: AttentionHead, kind: TaskKind) -> None:
        super().__init__()
        self.head, self.kind = head, kind

    def forward(self, batch: Batch) -> Tensor:
        assert batch.target is not None
        bags, _, tiles = batch.x.shape
        # Noise that a slide's tiles share stands for its stain and scanner, which must not give it away.
        x = batch.x + NOISE * (torch.randn_like(batch.x[..., :1]) + torch.randn_like(batch.x)) / 2
        bag = torch.arange(bags * tiles, device=x.device) // tiles
        return label_loss(self.kind, pooled(self.head.judge(x.mT.flatten(0, 1)), bag, bags), batch.target)


def attend(bench: Workbench, predictor: Predictor, steps: int | None, title: str) -> Fitted:
    """Fit only the head, once without each fold and once on all labels."""
    data, head = bench.development, predictor.head
    assert isinstance(head, AttentionHead)
    rows = data.windows.of(data.labelled)
    components = _components(bench, predictor, head, rows, title)
    bag = bags_in(data.part.table.iloc[data.labelled], together=data.label_of_patient)
    tile_bag = bag[np.searchsorted(data.labelled, data.windows.item[rows])]
    sizes, first = np.bincount(tile_bag), np.unique(bag, return_index=True)[1]
    members = np.split(np.argsort(tile_bag, kind="stable"), sizes.cumsum()[:-1])
    tiles = [Recording.unbroken(_telling(components.numpy()[it])) for it in members]
    bags = SignalWindows(tiles, min(int(sizes.max()), MOST_TAUGHT_TILES))  # a smaller bag is repeated to fill
    # A patient's slides may differ in label where the user has put them together.
    targets = torch.zeros(len(sizes), data.task.outputs).index_add_(0, torch.from_numpy(bag), data.targets)
    targets /= torch.from_numpy(np.bincount(bag))[:, None]
    plan = bench.recipe.attention

    def trained(own: AttentionHead, taught: np.typing.NDArray[np.bool_], name: str) -> None:
        own.last.bias.data.copy_(base_outputs(data.task.kind, targets[torch.from_numpy(taught)]))
        source = BatchSource(bags, np.flatnonzero(taught), plan.batch_size, bench.device, bench.seed(name), targets)
        train(Bagged(own, data.task.kind), source, plan.schedule(steps or plan.steps(len(bags))), title=name)

    held_out = torch.zeros_like(targets)
    for fold in range(data.folds):
        held = data.fold[first] == fold
        trained(own := copy.deepcopy(head), ~held if not held.all() else held, f"{title}, fold {fold + 1}")
        with torch.no_grad():
            for it in np.flatnonzero(held).tolist():
                judged = own.cpu().judge(components[members[it]])
                held_out[it] = pooled(judged, torch.zeros(len(judged), dtype=torch.long), 1)[0]
    fewer = []
    for kept in bench.fewer.numpy() if bench.with_fewer else ():
        fewer.append(own := copy.deepcopy(head))
        trained(own, np.isin(np.arange(len(sizes)), bag[kept]), f"{title}, fewer labels")
    trained(head, np.ones(len(sizes), dtype=bool), f"{title}, all labels")
    return Fitted(predictor, held_out[bag], fewer)


def _telling(tiles: np.ndarray) -> np.ndarray:
    """Of a large bag's (tiles, components), the most unusual ones and a spread of the rest. A lesion is unusual."""
    if len(tiles) <= MOST_TAUGHT_TILES:
        return tiles
    order, half = np.argsort(-np.square(tiles - tiles.mean(0)).sum(1), kind="stable"), MOST_TAUGHT_TILES // 2
    return tiles[np.r_[order[:half], order[half:][evenly(len(tiles) - half, half)]]]


def _components(bench: Workbench, predictor: Predictor, head: AttentionHead, rows: np.ndarray, title: str) -> Tensor:
    """Set the head's projection on some of these tiles, and return all their components. Each tile is read once."""
    windows, measured = (
        bench.development.windows.apart(),
        np.isin(np.arange(len(rows)), evenly(len(rows), MEASURED_TILES)),
    )
    features = item_means(predictor.features, windows, rows[measured], bench.device, title)
    deviation, mean = torch.std_mean(features, 0, correction=0)
    scale = floored(deviation)
    with seeded(bench.seed("components"), bench.device):
        _, sizes, basis = torch.svd_lowrank((features - mean) / scale, q=min(COMPONENTS, *features.shape))
    sizes = (sizes / len(features) ** 0.5).clamp(min=1e-3)
    kept = sizes ** (1 - WHITENING)
    weight = (basis * kept / sizes / kept.square().mean().sqrt()).T / scale
    head.project.weight.zero_()[: len(weight)] = weight
    head.project.bias.copy_(-head.project.weight @ mean)
    components = torch.empty(len(rows), COMPONENTS)
    first = torch.from_numpy(measured)
    components[first] = head.project(features).cpu()
    if not measured.all():
        both = nn.Sequential(predictor.features, head.project)
        components[~first] = item_means(both, windows, rows[~measured], bench.device, title).cpu()
    return components
