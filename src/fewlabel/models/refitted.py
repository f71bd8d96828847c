"""The cheap candidates of `fit`, fitted again on the source as the target's device might have recorded it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import takewhile

import numpy as np
import torch
from torch import Tensor

from fewlabel.core.seeds import seed_for
from fewlabel.data.recording import Recording
from fewlabel.data.windows import Rows, SignalWindows
from fewlabel.models.budgeted import Budgeted
from fewlabel.models.candidates import signal_candidates
from fewlabel.models.develop import Developed, develop
from fewlabel.models.planner import Planner
from fewlabel.models.workbench import Workbench

MOST_COPIES, ENOUGH_WITH_COPIES = 4, 1200  # of each labelled window, and windows in all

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


def refitted(bench: Workbench, style: Style, planner: Planner) -> Developed:
    """Those on fixed features, blended by how they do on held-out patients in that `style`."""
    data = bench.development
    rows = np.tile(np.arange(len(data.labelled)), max(copies_of(data.labelled_windows), 1))
    part = data.part.at(data.labelled[rows])
    windows = _Styled(part.recordings, data.contract.samples, style, bench.seed("style"))
    facts = {name: getattr(data, name)[rows] for name in ("truth", "person", "fold")}
    data = replace(data, part=part, windows=windows, labelled=windows.items, given_pool=windows, **facts)
    styled = Budgeted(data, bench.recipe, bench.architecture, bench.device, bench.root_seed, planner)
    return develop(styled, takewhile(lambda it: it[1].blended and not it[1].trained, signal_candidates(styled)))
