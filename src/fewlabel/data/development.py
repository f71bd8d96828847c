"""All that learning may see: the development part, as windows, targets and folds."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from fewlabel.core.errors import UserError
from fewlabel.core.seeds import lots, seed_for
from fewlabel.core.settings import Settings
from fewlabel.data.contract import Contract
from fewlabel.data.part import Part
from fewlabel.data.pixels import PixelSample
from fewlabel.data.pool import pretraining_windows
from fewlabel.data.spacing import evenly
from fewlabel.data.spans import covers
from fewlabel.data.split import FIFTHS, deal
from fewlabel.data.task import Task, infer_task, strata
from fewlabel.data.tiles import Tiles, with_objects
from fewlabel.data.windows import Rows, Windows
from fewlabel.readers.sheet import NO_FINDING

FEWEST_LABELS = 4
FEWER_SHARES, FEWER_DRAWS = (1 / 16, 1 / 8, 1 / 4, 1 / 2), 3  # of the labels, for the curve of what they are worth
CHANCE_AGREEMENT = 0.01  # of every patient's slides, were their labels unrelated
OTHERS_TO_ONE, FEWEST_OTHERS = 3, 500  # windows without an object, beside those with one


@dataclass(frozen=True)
class Development:
    """`truth` (labelled, outputs), `person` and `fold` have a row for each of the items `labelled`.

    If there is a `given_pool`, pretraining sees that instead of all the items.
    """

    part: Part
    contract: Contract
    task: Task
    windows: Windows
    labelled: Rows
    truth: NDArray[np.float64]
    person: NDArray[np.intp]
    fold: NDArray[np.intp]
    folded_by: Literal["patients", "blocks of items"]
    settings: Settings
    given_pool: Windows | None = None

    @classmethod
    def of(cls, part: Part, contract: Contract, settings: Settings, task: Task | None = None) -> Self:
        """The labels set the task, unless an earlier run has."""
        table = part.table[part.table["label"].ne("")]
        if len(table) < FEWEST_LABELS:
            raise UserError(f"Only {len(table)} development items have a label. Label at least {FEWEST_LABELS}.")
        given, task = task, task or infer_task(table["label"].tolist(), settings.task)
        settings = settings.replaced(task=task.kind)
        if task.kind == "mask" and not task.has_background:  # then an image with nothing drawn teaches nothing
            table = table[table["label"].ne(NO_FINDING)]
        table = table[_kept(table, settings)]
        if len(table) < FEWEST_LABELS:
            raise UserError(f"--label-fraction keeps {len(table)} labels, and {FEWEST_LABELS} are needed. Raise it.")
        if task.kind == "number" and not given:  # its centre and scale must not come from labels that were set aside
            task = infer_task(table["label"].tolist(), task.kind)
        by_patient = table["person"].nunique() > 1
        return cls(
            part,
            contract,
            task,
            part.windows(contract),
            table.index.to_numpy(),
            task.truth(table["label"].tolist()),
            pd.factorize(table["person"])[0],
            _folds(table, settings) if by_patient else _blocks(table, settings),
            "patients" if by_patient else "blocks of items",
            settings,
        )

    def joined(self, part: Part, truth: NDArray[np.float64], times: int) -> Self:
        """With other people's labelled items, each so many `times`. Their `truth` may be probabilities."""
        both, person = Part.joined([self.part, *[part] * times]), pd.factorize(part.table["person"])[0]
        fold = person % self.folds if person.any() else np.arange(len(part)) * self.folds // len(part)
        return replace(
            self,
            part=both,
            windows=both.windows(self.contract),
            labelled=np.append(self.labelled, np.arange(len(self.part), len(both))),
            truth=np.vstack([self.truth, *[truth] * times]),
            person=np.append(self.person, np.tile(self.person.max() + 1 + person, times)),
            fold=np.append(self.fold, np.tile(fold, times)),
        )

    @property
    def folds(self) -> int:
        return int(self.fold.max()) + 1

    @property
    def labelled_windows(self) -> int:
        return len(self.windows.of(self.labelled))

    @property
    def prevalence(self) -> NDArray[np.float64]:
        """(outputs,): each class's share of the labelled items, counting an absent one as half an item."""
        return self.truth.mean(0).clip(min=0.5 / len(self.truth))

    @cached_property
    def targets(self) -> Tensor:
        """(labelled, outputs): what a network's raw outputs are trained against."""
        return torch.from_numpy((self.truth - self.task.centre) / self.task.scale).float()

    @cached_property
    def pool(self) -> Windows:
        """What pretraining and scaling see."""
        if self.given_pool:
            return self.given_pool
        pool = self.part.pool()
        if pool is self.part and not self.contract.is_image:
            return self.windows
        return pretraining_windows(pool, self.contract, self.settings)

    @cached_property
    def fewer(self) -> NDArray[np.bool_]:
        """(shares, draws, labelled): which labels each of `FEWER_SHARES` keeps, by class, and nested in each draw."""
        stratum = strata(self.part.table["label"].iloc[self.labelled].tolist(), self.task.kind)
        rng = np.random.default_rng(seed_for(self.settings.seed, "fewer"))
        draws = rng.random((1 if self.of_slides else FEWER_DRAWS, len(stratum)))
        return np.array([[_share_of(lot, stratum, share) for lot in draws] for share in FEWER_SHARES])

    @cached_property
    def of_slides(self) -> bool:
        """Whether labels are on whole slides, so that nothing says which tiles they rest on."""
        return self.task.kind != "mask" and bool(self.part.slides[self.labelled].any())

    @cached_property
    def label_of_patient(self) -> bool:
        """Whether a patient's slides go together: as stated, or else if they agree too well for chance."""
        if not self.of_slides or self.settings.label_of:
            return self.of_slides and self.settings.label_of == "patient"
        label = pd.Series(np.unique(self.truth, axis=0, return_inverse=True)[1].ravel())
        slides, shares = label.groupby(self.person), label.value_counts(normalize=True).to_numpy()
        chance = np.prod([(shares**count).sum() for count in slides.size()])
        return bool(slides.nunique().max() == 1 and chance < CHANCE_AGREEMENT)

    @property
    def pooling(self) -> Literal["slide", "patient"] | None:
        """Whose tiles one label stands for."""
        return "patient" if self.label_of_patient else "slide" if self.of_slides else None

    @cached_property
    def masked(self) -> Windows:
        """The windows of the labelled images that teach something, with their pixels' classes.

        Where objects are rare, only some of the others are kept, or a small lesion would hardly ever be drawn.
        """
        side, pictures = self.contract.samples, [self.part.pictures[it] for it in self.labelled]
        marked = [with_objects(it, self.task, side) for it in pictures]
        kept = np.concatenate(marked)
        others = np.flatnonzero(~kept)
        if self.task.has_background:
            kept[others[evenly(len(others), max(OTHERS_TO_ONE * int(kept.sum()), FEWEST_OTHERS))]] = True
        rows = np.split(kept, np.cumsum([len(it) for it in marked])[:-1])
        return Tiles([it.at(np.flatnonzero(own)) for it, own in zip(pictures, rows, strict=True)], side, self.task)

    @cached_property
    def pixels(self) -> PixelSample:
        return PixelSample.of(self.masked, self.settings.seed)

    @cached_property
    def judged(self) -> Development:
        """What candidates are compared on: itself or, for masks, a copy whose rows are those of `pixels`."""
        if self.task.kind != "mask":
            return self
        item, truth = self.masked.item[self.pixels.window], np.eye(self.task.outputs)[self.pixels.classes]
        rows = {name: getattr(self, name)[item] for name in ("labelled", "person", "fold")}
        return replace(self, task=self.task.of_pixels, truth=truth, **rows)

    @cached_property
    def examples(self) -> tuple[Windows, Rows, Rows]:
        """What a linear head learns from: some items of those windows, and each one's place among `labelled`.

        A span's label holds for every window of it, and a timeline asks about each. A whole recording's may rest on
        a single one.
        """
        if covers(self.part.table) == "recording":
            return self.windows, self.labelled, np.arange(len(self.labelled))
        rows = self.windows.of(self.labelled)
        return self.windows.apart(), rows, np.searchsorted(self.labelled, self.windows.item[rows])


def _kept(table: pd.DataFrame, settings: Settings) -> NDArray[np.bool_]:
    lot = np.array(lots(settings.seed, "labels", table.index))
    return _share_of(lot, strata(table["label"].tolist(), settings.task), settings.label_fraction)


def _share_of(lot: np.ndarray, stratum: NDArray[np.intp], share: float) -> NDArray[np.bool_]:
    """That share of each stratum, and all that a smaller share would keep."""
    by_class = pd.Series(lot).groupby(stratum)
    return (by_class.rank() <= (share * by_class.transform("size")).round().clip(lower=1)).to_numpy()


def _folds(table: pd.DataFrame, settings: Settings) -> NDArray[np.intp]:
    """Patients marked val, if there are some, are the first fold."""
    others = table["split"].ne("val").to_numpy()
    if others.all() or not others.any():
        return deal(table, FIFTHS, settings, "folds")
    fold = np.zeros(len(table), dtype=np.intp)
    fold[others] = 1 + deal(table[others], FIFTHS - 1, settings, "folds")
    return fold


def _blocks(table: pd.DataFrame, settings: Settings) -> NDArray[np.intp]:
    """For a single patient: runs of consecutive items, since neighbours in time resemble each other."""
    by_class = table.groupby(strata(table["label"].tolist(), settings.task))
    block = by_class.cumcount() * FIFTHS // by_class["label"].transform("size")
    return pd.factorize(block if block.any() else np.arange(len(table)) % FIFTHS, sort=True)[0]
