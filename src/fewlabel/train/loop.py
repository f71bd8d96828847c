"""The one loop that trains every objective."""

import statistics
import time
from bisect import bisect_right
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fewlabel.core.errors import PassingError, UserError
from fewlabel.core.progress import progress_bar, quietly, say
from fewlabel.core.seeds import seed_for
from fewlabel.core.spanning import average_, divided_among
from fewlabel.data.batches import BatchSource
from fewlabel.objectives.base import Objective
from fewlabel.train.checkpoint import Checkpoint
from fewlabel.train.device import generator_of, keep_resident_if_it_fits, seeded, synchronise, tuned
from fewlabel.train.room import fitting_size
from fewlabel.train.schedule import Schedule
from fewlabel.train.statistics import spanning_statistics
from fewlabel.train.step import EAGER_STEPS, Step
from fewlabel.train.team import ALONE, Place, SharedError, free_processes, together

CHECKPOINT_SECONDS = 30.0
STEPS_PER_CHECK = 50  # looking at the loss makes the host wait for the device
CHECK_SECONDS = 2.0  # slow steps are looked at sooner: that wait is nothing beside them
TIMED_STEPS, FEWEST_TIMED_STEPS, TIMED_SECONDS = 15, 2, 2.0
WORTH_COMPILING = 180.0  # seconds to come on a GPU: compiling takes about a minute, and saves a third or more
LEAST_SHARE = 4  # of a batch, for each process

Monitor = Callable[[int], object]


def train(
    objective: Objective,
    source: BatchSource,
    schedule: Schedule,
    *,
    title: str = "Training",
    checkpoint: Path | None = None,
    monitors: Sequence[Monitor] = (),
    capture: bool = True,
) -> Tensor:
    """Train `objective` on the source's device and with its seed. Returns each step's loss, shape (steps,).

    Training goes on from `checkpoint` where that file exists. Each monitor is called after every step, with the
    number of steps taken, and ends training by returning True. The objective is left in evaluation mode.
    Any other processes of the job each take a share of every batch.
    """
    if schedule.steps < 1:
        raise UserError(f"{title} needs at least one step.")
    size = size_with_room(objective, source, title)
    arguments = objective, source.resized(size), schedule, title, capture
    try:
        if _processes_for(source) == 1:
            return _train(ALONE, *arguments, checkpoint=checkpoint, monitors=monitors)
        return together(_train, *arguments, checkpoint=checkpoint, monitors=monitors)[0]
    except torch.OutOfMemoryError as error:
        raise PassingError(
            f"{title} ran out of GPU memory. If another job is using the card, wait for it and repeat the command. "
            f"If not, give a batch size under {size:,}."
        ) from error


def size_with_room(objective: Objective, source: BatchSource, title: str) -> int:
    """The largest batch that `train` will take. Ask first where the number of steps depends on it."""
    if (fitting := fitting_size(objective, source, _processes_for(source))) == source.size:
        return max(it.size for it in source.sides)
    say(f"{title}: batches of {source.size:,} do not fit on the GPU, so they have {fitting:,}.")
    return fitting


def _processes_for(source: BatchSource) -> int:
    return free_processes() if min(it.size for it in source.sides) >= LEAST_SHARE * free_processes() else 1


def _train(
    place: Place,
    objective: Objective,
    source: BatchSource,
    schedule: Schedule,
    title: str,
    capture: bool,
    checkpoint: Path | None = None,
    monitors: Sequence[Monitor] = (),
) -> Tensor:
    device, shared = source.device, place.processes > 1
    for side in source.sides if place.process else ():
        if schedule.steps * side.size > place.processes * len(side.windows):  # else streaming reads fewer
            keep_resident_if_it_fits(side.windows, device)
    source = source.resized(max(it.size for it in source.sides), *place)
    statistics_span: AbstractContextManager[list[Tensor]] = nullcontext([])
    if shared:
        statistics_span = spanning_statistics(objective.to(device), device)
    with (
        tuned(device),
        seeded(source.seed, device),
        torch.enable_grad(),
        divided_among(place.processes),
        statistics_span as drifting,
    ):
        objective.size_for(len(source.pool), source.size)
        phases = objective.to(device).train().phases()
        steps = [Step(objective, phase, source.batch, optimiser=schedule, capture=capture) for phase in phases]
        shares = np.cumsum([0, *(phase.share for phase in phases)])
        bounds = np.round(shares / shares[-1] * schedule.steps).astype(int).tolist()
        saved = Checkpoint(checkpoint, objective, [it for step in steps for it in step.optimisers], device)
        taken = len(earlier := saved.restore(place))
        losses = torch.cat([earlier, torch.zeros(schedule.steps - taken)]).to(device)
        watch, stop = _Watch(taken), False

        with progress_bar(title, schedule.steps, taken) as advance, ExitStack() as graphs:
            for step in steps:
                graphs.callback(step.release)
            while taken < schedule.steps and not stop:
                phase = bisect_right(bounds, taken) - 1
                step, first, end = steps[phase], bounds[phase], bounds[phase + 1]
                if shared:  # so that no process needs a stored random state, and their number may change
                    generator_of(device).manual_seed(seed_for(source.seed, (taken, place.process)))
                if taken == first:
                    objective.before_phase(phase)
                    objective.train()
                source.fill(taken)
                losses[taken] = step(schedule.rate_at((taken - first + 0.5) / (end - first)), taken / schedule.steps)
                average_(drifting)
                taken += 1
                look, stop = place.agreed((watch.is_due(taken), any([it(taken) is True for it in monitors])))  # noqa: C419
                if look or stop or taken == schedule.steps:
                    _require_finite(losses[:taken], title)
                    repays = watch.seconds_each(taken) * (end - taken) > WORTH_COMPILING
                    if step.may_compile and place.agreed(repays):
                        step.compile()
                    if taken == schedule.steps or watch.should_save():
                        saved.save(losses[:taken])
                advance(1)
    objective.eval().zero_grad()
    return losses[:taken].cpu()


class _Watch:
    """When to look at the loss, and when to save."""

    def __init__(self, taken: int) -> None:
        self.saved_at = self.looked_at = time.monotonic()
        self.taken, self.warm_from = taken, taken + EAGER_STEPS + 1

    def is_due(self, taken: int) -> bool:
        return taken % STEPS_PER_CHECK == 0 or time.monotonic() - self.looked_at > CHECK_SECONDS

    def seconds_each(self, taken: int) -> float:
        """Of the steps since the last look, or 0 if those included the slow first ones."""
        now = time.monotonic()
        seconds = (now - self.looked_at) / (taken - self.taken) if self.taken >= self.warm_from else 0
        self.looked_at, self.taken = now, taken
        return seconds

    def should_save(self) -> bool:
        if due := self.looked_at - self.saved_at >= CHECKPOINT_SECONDS:
            self.saved_at = self.looked_at
        return due


def seconds_per_step(objective: Objective, source: BatchSource) -> float:
    """Time a step once it is warm. This trains `objective`, so pass one that will be thrown away."""
    warm_up = EAGER_STEPS + 1 if source.device.type == "cuda" else 1
    times = []

    def timed_enough(taken: int) -> bool:
        synchronise(source.device)
        if taken >= warm_up:
            times.append(time.perf_counter())
        enough = len(times) > FEWEST_TIMED_STEPS and times[-1] - times[0] >= TIMED_SECONDS
        return enough and len(objective.phases()) == 1  # a first phase says little of what later ones cost

    with quietly():
        train(objective, source, Schedule(steps=EAGER_STEPS + 1 + TIMED_STEPS, rate=1e-4), monitors=[timed_enough])
    return float(statistics.median(np.diff(times)))


def _require_finite(losses: Tensor, title: str) -> None:
    broken = losses.isfinite().logical_not().nonzero()
    if len(broken):
        raise SharedError(
            f"{title} stopped: the loss was not finite at step {int(broken[0]) + 1}. The last good checkpoint is "
            "kept. Look for recordings with extreme values, or lower learning_rate in a settings file."
        )
