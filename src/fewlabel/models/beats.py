"""A second workbench for ECGs, on which each window is its median beat: a tenth of the arithmetic, and no noise."""

from dataclasses import replace

import torch

from fewlabel.core.books import OURS
from fewlabel.data.contract import Contract
from fewlabel.data.recording import Recording
from fewlabel.data.spacing import evenly
from fewlabel.data.windows import Rows, SignalWindows, Windows
from fewlabel.models.budgeted import Budgeted
from fewlabel.models.outputs import item_means
from fewlabel.models.pretrainer import recipe_architecture
from fewlabel.models.recipes import Book
from fewlabel.models.workbench import Fitted
from fewlabel.nets.heartbeats import MedianBeat

LEAST_SECONDS, LEAST_RATE = 4, 50
MOST_POOLED_BEATS = 100_000


def has_heartbeats(contract: Contract, more_seconds: float = 0) -> bool:
    """Whether a window of it holds enough beats to align."""
    rate = contract.rate or 0
    return contract.kind == "ecg" and rate >= LEAST_RATE and contract.samples / rate + more_seconds >= LEAST_SECONDS


def on_beats(bench: Budgeted) -> Budgeted:
    return bench.kept("beats", lambda: _on_beats(bench))


def from_ecgs(fitted: Fitted, contract: Contract) -> Fitted:
    """What was fitted on median beats, made to find them itself."""
    assert contract.rate
    predictor = fitted.predictor.with_head(fitted.predictor.head)
    predictor.median_beat = MedianBeat(contract.rate)
    predictor.architecture = predictor.architecture.replaced(heartbeats=True)
    return replace(fitted, predictor=predictor)


def _on_beats(bench: Budgeted) -> Budgeted:
    data = bench.development
    assert data.contract.rate
    finder = MedianBeat(data.contract.rate)

    def beats_of(windows: Windows, rows: Rows) -> list[Recording]:
        flat = item_means(torch.nn.Sequential(finder, torch.nn.Flatten()), windows.apart(), rows, bench.device, "Beats")
        beats = flat.unflatten(1, (-1, finder.samples)).mT.contiguous().cpu().numpy()
        return [Recording.unbroken(it) for it in beats]

    labelled, pooled = data.windows.of(data.labelled), evenly(len(data.pool), MOST_POOLED_BEATS)
    pool = beats_of(data.pool, pooled)
    all_there = data.pool is data.windows and len(pooled) == len(data.pool)
    windows = SignalWindows(
        [pool[row] for row in labelled] if all_there else beats_of(data.windows, labelled), finder.samples
    )
    windows.items, windows.item = data.windows.items, data.windows.item[labelled]
    contract = data.contract.of_beats(finder.samples)
    recipe = Book.named(OURS).recipe(None, contract.kind, {"supervised": {"batch_size": bench.plan.batch_size}})
    return replace(
        bench,
        development=replace(data, contract=contract, windows=windows, given_pool=SignalWindows(pool, finder.samples)),
        recipe=recipe,
        architecture=recipe_architecture(recipe, contract),
        carried=None,
        title="Pretraining on median beats",
        prefix="beat_",
    )
