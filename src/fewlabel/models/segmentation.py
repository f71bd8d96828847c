"""Masks for images of any size: overlapping windows are averaged, a band of rows at a time."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor
from torch.nn import functional

from fewlabel.core.geojson import write_regions
from fewlabel.core.maps import picture_paths
from fewlabel.core.progress import progress_bar
from fewlabel.data.part import Part
from fewlabel.data.picture import Picture
from fewlabel.data.spacing import starts
from fewlabel.data.task import Task
from fewlabel.data.tiles import Tiles, true_classes
from fewlabel.measure.metrics import Array
from fewlabel.models.outputs import inference, windows_at_once
from fewlabel.readers.marks import UNMARKED, write_mask

OVERLAP = 1 / 8  # of a window
MOST_MASK_PIXELS = 100_000_000  # a larger slide's mask keeps every second pixel, or third, and so on


def overlap(side: int) -> int:
    return round(OVERLAP * side)


def ramp(side: int) -> Tensor:
    """(side,): how much each row or column of a window counts. A window knows least at its edges."""
    return torch.minimum(torch.arange(side), torch.arange(side).flip(0)).add(1).clamp(max=overlap(side)).float()


class Segmented(NamedTuple):
    """`classes` (height, width) is the first answer's mask, with `step` of the file's pixels to each of its own.

    `counts` (answers, 3, classes) has each answer's true, rightly found and found pixels, among the annotated ones.
    """

    classes: NDArray[np.uint8]
    step: float
    counts: Array

    def shares(self, task: Task) -> Array:
        return np.array([np.count_nonzero(self.classes == it) for it in range(task.outputs)]) / self.classes.size

    def write(self, path: Path, task: Task, origin: tuple[int, int]) -> None:
        """A PNG in the convention of the training masks, and the same outlines as GeoJSON beside it."""
        write_mask(path, self.classes, task.classes)
        skip = [0] * task.has_background
        write_regions(
            path.with_suffix(".geojson"), self.classes, task.classes, step=self.step, skip=skip, origin=origin
        )


class Masks(NamedTuple):
    """For each image: its classes' `shares`, its `counts` as in `Segmented`, and its mask or that one's path."""

    shares: Array
    counts: Array
    masks: list[object]


@dataclass(frozen=True)
class Segmenter:
    """`network` gives raw outputs (batch, side, side, any). `decide` turns those into classes (..., answers)."""

    network: Callable[[Tensor], Tensor]
    decide: Callable[[Tensor], Tensor]
    task: Task
    side: int
    device: torch.device

    def over(self, part: Part, folder: Path | None = None, *, keep: bool = False) -> Masks:
        """Masks go to `folder`, and their paths are relative to where that lies. Without one, `keep` holds them."""
        paths, rows = picture_paths(folder, part.table["file"]) if folder else [None] * len(part), []
        with progress_bar("Segmenting", len(part)) as advance:
            for picture, path in zip(part.pictures, paths, strict=True):
                found = self(picture)
                if folder and path:
                    found.write(path, self.task, picture.source.describe().origin if picture.is_slide else (0, 0))
                kept = found.classes if keep else None
                mask = path.relative_to(folder.parent).as_posix() if folder and path else kept
                rows.append((found.shares(self.task), found.counts, mask))
                advance(1)
        shares, counts, masks = zip(*rows, strict=True)
        return Masks(np.array(shares), np.array(counts), list(masks))

    def classes_of(self, x: Tensor) -> NDArray[np.int64]:
        """The first answer's, for windows (batch, 3, side, side)."""
        with inference(self.device):
            return self.decide(self.network(x.to(self.device)).cpu())[..., 0].numpy()

    def __call__(self, picture: Picture) -> Segmented:
        (width, height), count = picture.size, self.task.outputs
        skip = math.ceil(math.sqrt(width * height / MOST_MASK_PIXELS))
        kept, tables = [], []
        for top, classes in self._bands(picture):
            kept.append(classes[-top % skip :: skip, ::skip, 0].copy())
            tables.append(self._confusions(picture, top, classes))
        table = np.sum(tables, 0)
        sums = table.sum(2), table.diagonal(axis1=1, axis2=2), table.sum(1)[:, :count]
        mask, step = np.concatenate(kept), picture.step * skip
        if not picture.is_slide and step != 1:
            mask, step = np.asarray(Image.fromarray(mask).resize(picture.frame, Image.Resampling.NEAREST)), 1
        return Segmented(mask, step, np.stack(sums, 1).astype(float))

    def _confusions(self, picture: Picture, top: int, classes: NDArray[np.uint8]) -> NDArray[np.int64]:
        """(answers, true class, found class or none): counts of a band's annotated pixels."""
        (height, width, answers), count = classes.shape, self.task.outputs
        tables = np.zeros((answers, count, count + 1), np.int64)
        if picture.marks:
            truth = true_classes(picture, self.task, 0, top, width, height)
            known = truth != UNMARKED
            if self.task.has_background:  # most of a slide, and quicker to count at once
                known &= (truth > 0) | (functools.reduce(np.maximum, np.moveaxis(classes, -1, 0)) > 0)
                tables[:, 0, 0] = np.count_nonzero(truth != UNMARKED) - np.count_nonzero(known)
            pairs = truth[known].astype(np.int32)[:, None] * (count + 1) + np.minimum(classes[known], count)
            tables += np.reshape([np.bincount(it, minlength=count * (count + 1)) for it in pairs.T], tables.shape)
        return tables

    def _bands(self, picture: Picture) -> Iterator[tuple[int, NDArray[np.uint8]]]:
        """Each band's first row and its classes (rows, width, answers). Off a slide's tissue, nothing is found."""
        (width, height), side = picture.size, self.side
        tops, lefts = starts(height, side, overlap(side)).tolist(), starts(width, side, overlap(side))
        weight = (ramp(side)[:, None] * ramp(side))[..., None]
        nothing = 0 if self.task.has_background else UNMARKED
        with inference(self.device):
            outputs = self.network(torch.zeros(1, 3, 32, 32, device=self.device)).shape[-1]
            sums = torch.zeros(side, max(width, side), outputs + 1)
            for top, bottom in zip(tops, [*tops[1:], height], strict=True):
                row = self._with_tissue(picture, top, lefts)
                windows = Tiles([row], side)
                for index, x in windows.chunks(np.arange(len(windows)), windows_at_once(windows, self.device)):
                    for left, raw in zip(row.places[index, 0], self.network(x.to(self.device)).cpu(), strict=True):
                        sums[:, left : left + side] += torch.cat([raw * weight, weight], -1)
                columns = sums[0, :width, -1].nonzero()[:, 0]  # the others are glass, and cost nothing
                pending, rows = sums[:, columns], bottom - top
                seen = pending[:rows, :, -1] > 0
                done = pending[:rows][seen]
                found = self.decide(done[:, :-1] / done[:, -1:]).to(torch.uint8)
                classes = torch.full((rows, width, found.shape[-1]), nothing, dtype=torch.uint8)
                classes[:, columns] = classes[:, columns].index_put_((seen,), found)
                yield top, classes.numpy()
                sums[:, columns] = functional.pad(pending[rows:], (0, 0, 0, 0, 0, min(rows, side)))

    def _with_tissue(self, picture: Picture, top: int, lefts: NDArray[np.int32]) -> Picture:
        """With those windows of a row that meet one of its own."""
        near = np.unique(picture.places[np.abs(picture.places[:, 1] - top) < self.side, 0])
        meets = np.searchsorted(near, lefts + self.side) > np.searchsorted(near, lefts - self.side, "right")
        lefts = lefts[meets] if picture.is_slide else lefts
        return replace(picture, places=np.column_stack([lefts, np.full_like(lefts, top)]))
