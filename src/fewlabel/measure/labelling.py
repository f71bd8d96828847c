"""Labels in the form in which they describe clusters and neighbours. Nothing learns from them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewlabel.core.errors import UserError
from fewlabel.core.progress import say
from fewlabel.data.task import Task, infer_task
from fewlabel.data.windows import Rows
from fewlabel.readers.sheet import NO_FINDING

MOST_READ = 20_000


@dataclass(frozen=True)
class Labelling:
    """`truth` (distinct labels, names) is as a task's. `code` is each item's row in it, or -1 where unlabelled."""

    task: Task
    truth: NDArray[np.float64]
    code: Rows

    @classmethod
    def of(cls, labels: pd.Series) -> Labelling | None:
        """None if there are no labels, or none that could set a task."""
        if not len(given := labels[labels.ne("")]):
            return None
        code, texts = pd.factorize(labels.mask(labels.eq("")))
        try:
            task = infer_task(
                given.tolist() if len(given) <= MOST_READ else [*given.sample(MOST_READ, random_state=0), *texts]
            )
            truth = task.truth(list(texts))
        except UserError as error:
            say(f"The labels are not used, since they could not be trained on. {error}")
            return None
        if task.kind == "multilabel":
            truth = np.column_stack([truth, ~truth.any(1)])
        truth, same = np.unique(truth, axis=0, return_inverse=True)  # two spellings are one label
        return cls(task, truth, np.where(code < 0, -1, same.ravel()[code]))

    @property
    def known(self) -> NDArray[np.bool_]:
        return self.code >= 0

    @property
    def names(self) -> tuple[str, ...]:
        return self.task.classes + (NO_FINDING,) * (self.task.kind == "multilabel")

    def likeness(self, item: int, others: Rows) -> float | None:
        """Over the labelled `others`: the share with one of the item's classes, or the mean gap from its number."""
        if not self.known[item] or not len(codes := self.code[others][self.known[others]]):
            return None
        own = self.truth[self.code[item]]
        each = np.abs(self.truth - own)[:, 0] if self.task.kind == "number" else self.truth @ own > 0
        return float(each[codes].mean())
