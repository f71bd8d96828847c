"""The cheap candidates of `fit`, fitted again on the source as the target's device might have recorded it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np
import torch
from torch import Tensor, nn

from fewlabel.core.seeds import seed_for
from fewlabel.data.recording import Recording
from fewlabel.data.windows import Rows, SignalWindows
from fewlabel.models.budgeted import Budgeted
from fewlabel.models.candidates import signal_candidates
from fewlabel.models.develop import MODEL, develop
from fewlabel.models.mixture import Mixture, shares_of
from fewlabel.models.planner import Planner
from fewlabel.models.workbench import Workbench

MOST_COPIES, ENOUGH_WITH_COPIES = 4, 1200  # of each labelled window, and windows in all
LOW_QUANTILE = 0.3
MOST_LEVELLED = 0.25  # of the way from those without a label to those with it

Style = Callable[[Tensor, torch.Generator], Tensor]


def copies_of(examples: int) -> int:
    """How many varied copies of each of so few are worth their time."""
    return min(MOST_COPIES, ENOUGH_WITH_COPIES // examples)


class _Styled(SignalWindows):
    """Each read is styled by draws of its own, so that a run repeats."""

    def __init__(self, recordings: Sequence[Recording], samples: int, style: Style, seed: int) -> None:
        super().__init__(recordings, samples)
        self._style, self._seed = style, seed

    def _read(self, index: Rows) -> Tensor:
        return self._style(super()._read(index), torch.Generator().manual_seed(seed_for(self._seed, *index[:1])))


def refitted(
    bench: Workbench, style: Style, planner: Planner, on_target: Callable[[nn.Module], Tensor]
) -> tuple[Mixture, set[str]]:
    """Those on fixed features, blended by how they do on held-out patients in that `style`, and all that were tried."""
    data = bench.development
    rows = np.tile(np.arange(len(data.labelled)), max(copies_of(data.labelled_windows), 1))
    part = data.part.at(data.labelled[rows])
    windows = _Styled(part.recordings, data.contract.samples, style, bench.seed("style"))
    facts = {name: getattr(data, name)[rows] for name in ("truth", "person", "fold")}
    data = replace(data, part=part, windows=windows, labelled=windows.items, given_pool=windows, **facts)
    styled = Budgeted(data, bench.recipe, bench.architecture, bench.device, bench.root_seed, planner)
    found = develop(styled, takewhile(lambda it: it[1].blended and not it[1].trained, signal_candidates(styled)))
    blend = found.blends[MODEL]
    shares = shares_of(found.members, [found.fitted[name].predictor for name in blend.weights], on_target)
    mixture = Mixture(shares, blend.offset, blend.thresholds)
    if data.task.kind == "multilabel":
        held_out = blend.raw({name: found.fitted[name].held_out for name in blend.weights})
        held = held_out.isfinite().all(1)
        mixture = replace(mixture, offset=blend.offset + levelling(held_out[held], data.targets[held], mixture.outputs))
    return mixture, set(found.fitted)


def levelling(source: Tensor, truth: Tensor, target: Tensor) -> Tensor:
    """What to add to each label's raw outputs on the `target`, for those without it to lie as they do in the `source`.

    A low quantile stands for them. It fails where most of the target have the label, so it never moves a case far.
    """
    cases, others = ((source * it).sum(0) / it.sum(0) for it in (truth, 1 - truth))
    most = (MOST_LEVELLED * (cases - others)).nan_to_num().clamp(min=0)
    return (source.quantile(LOW_QUANTILE, 0) - target.quantile(LOW_QUANTILE, 0)).clamp(-most, most)
