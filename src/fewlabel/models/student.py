"""Self-training: a network learns the blend's surest answers for unlabelled windows, class by class."""

import copy

import numpy as np
import torch
from torch import Tensor

from fewlabel.data.batches import BatchSource
from fewlabel.data.development import Development
from fewlabel.data.spacing import evenly
from fewlabel.data.spans import covers
from fewlabel.data.windows import Rows
from fewlabel.models.budgeted import Budgeted
from fewlabel.models.model import Model
from fewlabel.models.outputs import item_means, jointly
from fewlabel.models.predictor import Predictor
from fewlabel.models.pretrainer import views_for
from fewlabel.objectives.supervised import Supervised
from fewlabel.train.loop import seconds_per_step, train

TITLE = "Pretrained encoder, self-trained"
SUREST_SHARE = 0.8
FEWEST_WINDOWS, MOST_WINDOWS = 200, 6000
FEWEST_STEPS, MOST_EPOCHS = 100, 20
RATE = 0.4  # of the recipe's


def unlabelled_windows(data: Development) -> Rows:
    """Those to guess at: none, unless each has one class and they outnumber the labelled ones."""
    if data.task.kind != "class" or data.contract.is_image:
        return np.zeros(0, dtype=np.intp)
    items = np.setdiff1d(data.windows.items, data.labelled)
    if covers(data.part.table) == "beat":  # a window of a whole recording has no beat in its place
        items = items[data.part.table["start"].notna().to_numpy()[items]]
    rows = data.windows.of(items)
    return (
        rows[evenly(len(rows), MOST_WINDOWS)] if len(rows) >= max(data.labelled_windows, FEWEST_WINDOWS) else rows[:0]
    )


def surest(outputs: Tensor) -> Tensor:
    """Of raw `outputs` (items, classes), the rows of the surest share of each class, so that no easy one takes over."""
    sureness, guess = outputs.log_softmax(1).max(1)
    ranked = sureness.argsort(descending=True, stable=True)
    members = [ranked[guess[ranked] == it] for it in guess.unique()]
    return torch.cat([it[: round(SUREST_SHARE * len(it))] for it in members])


def self_trained(bench: Budgeted, teacher: Model, start: Predictor) -> Predictor | None:
    """A copy of `start`, as sure of itself as its teacher. None if there is no time, or nothing to guess at."""
    data, plan, windows = bench.development, bench.plan, bench.development.windows.apart()
    rows = unlabelled_windows(data)
    if not len(rows) or bench.settings.student_steps == 0 or "student" not in bench.planner.shares:
        return None
    own = data.windows.of(data.labelled)
    targets = torch.zeros(len(windows), data.task.outputs)
    targets[own] = bench.targets[data.windows.item[own]]

    def parts(predictor: Predictor, taught: Rows) -> tuple[Supervised, BatchSource]:
        views = views_for(plan.views, bench.pretrained, data.contract)
        source = BatchSource(windows, taught, 2 * plan.batch_size, bench.device, bench.seed(TITLE), targets)
        return Supervised(predictor.features, predictor.head, views, "class"), source

    def affordable() -> int:
        guessing = len(rows) * sum(bench.seconds_per_window(it) for it in teacher.predictors)
        steps = (bench.planner.seconds_for("student") - guessing) / seconds_per_step(*parts(copy.deepcopy(start), rows))
        most = MOST_EPOCHS * len(rows) // (2 * plan.batch_size)
        return max(min(int(steps), most), FEWEST_STEPS) if guessing < bench.planner.seconds_left else 0

    if not (steps := bench.planner.decide("student_steps", affordable)):
        return None
    guessed = teacher.blend(
        jointly(teacher.predictors, lambda it: item_means(it, windows, rows, bench.device, "Guessing").cpu())
    )
    sure = surest(guessed)
    targets[rows[sure]] = torch.eye(data.task.outputs)[guessed[sure].argmax(1)]
    student = copy.deepcopy(start)
    schedule = plan.replaced(rate=RATE * plan.rate).schedule(steps)
    bench.losses[TITLE] = train(
        *parts(student, np.union1d(own, rows[sure])), schedule, title=TITLE, checkpoint=bench.checkpoint(TITLE)
    )
    answered = item_means(student, windows, rows, bench.device, TITLE).cpu()
    for tensor in student.last.parameters():
        tensor.data *= guessed.std(1).mean() / answered.std(1).mean().clamp(min=1e-6)
    return student
