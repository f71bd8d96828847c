"""Patches and slides, seen as square windows of one size."""

import contextvars
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from torch import Tensor

from fewlabel.data.picture import Picture
from fewlabel.data.task import Task
from fewlabel.data.windows import Rows, Windows
from fewlabel.readers.marks import UNMARKED

MOST_READERS = 32
GLANCE = 32  # pixels along a window, at which its shapes are looked for


class Tiles(Windows):
    """Each is (3, samples, samples) of uint8. With a `task` of masks, a fourth channel has each pixel's class."""

    dtype = torch.uint8

    def __init__(self, pictures: Sequence[Picture], samples: int, task: Task | None = None) -> None:
        self.pictures, self.task, self.samples = pictures, task, samples
        self.items = np.arange(len(pictures))
        self.item = self._picture = self.items.repeat([len(it.places) for it in pictures])
        self.places = np.concatenate([it.places for it in pictures])
        self.shape = (3 if task is None else 4, samples, samples)
        self.lazy = task is not None or any(it.is_slide for it in pictures)

    def beside(self, windows: Rows, side: Rows) -> Rows:
        return windows

    def _read(self, index: Rows) -> Tensor:
        x = np.empty((len(index), self.samples, self.samples, self.shape[0]), np.uint8)

        def fill(row: int) -> None:
            picture, (left, top) = self.pictures[self._picture[index[row]]], self.places[index[row]].tolist()
            x[row, ..., :3] = picture.window(left, top, self.samples)
            if self.task:
                x[row, ..., 3] = true_classes(picture, self.task, left, top, self.samples, self.samples)

        if self.lazy and len(index) > 1:
            context = contextvars.copy_context()  # it says whether messages are shown
            with ThreadPoolExecutor(min(os.process_cpu_count() or 1, MOST_READERS)) as readers:
                list(readers.map(lambda row: context.copy().run(fill, row), range(len(index))))
        else:
            for row in range(len(index)):
                fill(row)
        return torch.from_numpy(x).movedim(-1, 1)


def true_classes(picture: Picture, task: Task, x: int, y: int, width: int, height: int) -> np.typing.NDArray[np.uint8]:
    """(height, width): each pixel's place among the task's classes, or `UNMARKED`."""
    classes = np.full((height, width), UNMARKED, np.uint8)
    if marks := picture.marks:
        inside = min(width, picture.size[0] - x), min(height, picture.size[1] - y)
        region = picture.region(x, y, 0)._replace(
            width=max(round(inside[0] * picture.step), 1), height=max(round(inside[1] * picture.step), 1)
        )
        classes[: inside[1], : inside[0]] = task.codes(marks)[marks.indexes(region, *inside, picture.frame)]
    return classes


def with_objects(picture: Picture, task: Task, side: int) -> np.typing.NDArray[np.bool_]:
    """Which of its windows have some class other than the background. A patch's mask is taken to, all over."""
    marks = picture.marks
    if not (marks and (marks.drawn or picture.is_slide)):
        return np.ones(len(picture.places), dtype=bool)
    codes = task.codes(marks)
    is_object = (codes != UNMARKED) & (codes >= task.has_background)
    regions = (picture.region(x, y, side) for x, y in picture.places.tolist())
    return np.array([is_object[marks.indexes(it, GLANCE, GLANCE, picture.frame)].any() for it in regions], dtype=bool)
