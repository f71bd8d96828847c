"""The one look at the test patients, after every choice has been made: what each blend answers for them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fewlabel.data.part import Part
from fewlabel.measure import scores
from fewlabel.measure.metrics import Array
from fewlabel.measure.scores import Answers
from fewlabel.models.decision import answers_to, plain_thresholds, values_of
from fewlabel.models.develop import BASELINE_HEADS, HEADS, MODEL, Developed
from fewlabel.models.model import Answer
from fewlabel.models.outputs import Together, outputs_on
from fewlabel.models.segmentation import Segmenter

CONSTANT = "constant"

# A blend's name; or that, with the number of one of the development's subsets of the labels.
Key = str | tuple[str, int]


@dataclass(frozen=True)
class Answered:
    """`answers` has each blend's, and those of giving everyone the same. `values` and `predictions` are the model's.

    The `values` of masks are their flattened counts of pixels.
    """

    test: Part
    answers: dict[Key, Answers]
    values: Array
    predictions: pd.DataFrame

    @classmethod
    def of(cls, developed: Developed, test: Part, masks: Path) -> Self:
        """Predicted masks go to the folder `masks`."""
        answering = partial(_of_pixels, masks=masks) if developed.bench.development.task.kind == "mask" else _of_items
        answers, values, answer = answering(developed, test)
        return cls(test, answers, values, developed.model.tabulate(test, answer, developed.bench.device))

    @classmethod
    def pooled(cls, folds: Sequence[Self]) -> Self:
        """In the cohort's order. A candidate that some fold went without is left out."""
        test = Part.joined([it.test for it in folds])
        order = np.argsort(test.table["position"].to_numpy(), kind="stable")
        keys = [key for key in folds[0].answers if all(key in it.answers for it in folds)]
        return cls(
            test.at(order),
            {key: Answers.joined([it.answers[key] for it in folds])[order] for key in keys},
            np.concatenate([it.values for it in folds])[order],
            pd.concat([it.predictions for it in folds]).iloc[order].reset_index(drop=True),
        )


def _of_items(developed: Developed, test: Part) -> tuple[dict[Key, Answers], Array, Answer | Array]:
    """Each candidate's features are worked out once, for its own head and for those of fewer labels."""
    data, fitted, blends = developed.bench.development, developed.fitted, developed.blends
    modules = [it.predictor.with_head(Together([it.predictor.head, *it.fewer])) for it in fitted.values()]
    found = outputs_on(modules, test, data.contract, developed.bench.device, "Scoring")
    outputs = {name: it.cpu().split(data.task.outputs, 1) for name, it in zip(fitted, found, strict=True)}
    answering = partial(answers_to, data.task, scores.truth_of(data.task, test.table["label"].tolist()))

    def values(key: str, head: int = 0) -> Array:
        return values_of(data.task, blends[key].raw({name: outputs[name][head] for name in blends[key].weights}))

    answers: dict[Key, Answers] = {key: answering(values(key), it.thresholds) for key, it in blends.items()}
    for key in {HEADS, BASELINE_HEADS} & set(blends):
        for subset in range(len(developed.bench.fewer)):
            answers[key, subset] = answering(values(key, 1 + subset), blends[key].thresholds)
    usual = np.median(data.truth, 0) if data.task.kind == "number" else data.truth.mean(0)
    constant = answering(np.tile(usual, (len(test), 1)), plain_thresholds(data.task))
    # Folds differ a little in how common each class is, which must not pass for a ranking.
    answers[CONSTANT] = replace(constant, values=0 * constant.values) if data.task.classes else constant
    return answers, values(MODEL), values(MODEL)


def _of_pixels(developed: Developed, test: Part, masks: Path) -> tuple[dict[Key, Answers], Array, Answer | Array]:
    """Each candidate runs once, for its own mask and for the blends'. The constant answer is the commonest object."""
    data, device, fitted = developed.bench.development, developed.bench.device, developed.fitted
    task, blends = data.task, {MODEL: developed.blends[MODEL]} | developed.blends
    thresholds = torch.from_numpy(np.log([it.thresholds for it in blends.values()])).float()
    networks = [it.predictor.to(device).eval() for it in fitted.values()]

    def decide(outputs: Tensor) -> Tensor:
        each = dict(zip(fitted, outputs.chunk(len(fitted), -1), strict=True))
        return (torch.stack([it.raw(each) for it in blends.values()], -2) - thresholds).argmax(-1)

    segmenter = Segmenter(
        lambda x: torch.cat([it(x) for it in networks], -1), decide, task, data.contract.samples, device
    )
    found = segmenter.over(test, masks)
    answers: dict[Key, Answers] = {
        key: scores.pixel_answers(task, found.counts[:, at]) for at, key in enumerate(blends)
    }
    truth = answers[MODEL].truth
    commonest = np.eye(truth.shape[1])[data.judged.prevalence[task.has_background :].argmax()]
    answers[CONSTANT] = Answers(truth, truth * commonest, found.counts[:, 0, 0].sum(1, keepdims=True) * commonest)
    return answers, found.counts[:, 0].reshape(len(test), -1), Answer(found.shares, test.table[:0], found.masks)
