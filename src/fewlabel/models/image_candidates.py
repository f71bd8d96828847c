"""The candidates for images: each start, frozen and fine-tuned, before and after pretraining on the user's tiles."""

import math
import time
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import torch

from fewlabel.core.progress import say
from fewlabel.core.settings import StartName
from fewlabel.data.development import Development
from fewlabel.models.bags import attend
from fewlabel.models.budgeted import REFIT_SHARE, Budgeted
from fewlabel.models.candidates import Candidate
from fewlabel.models.predictor import Architecture
from fewlabel.models.pretrainer import recipe_architecture
from fewlabel.models.starts import Starts
from fewlabel.models.workbench import Fitted
from fewlabel.nets.texture import Texture

SHARES = {"probe": 0.5, "scratch": 0.07, "pretrain": 0.32, "finetune": 0.07, "report": 0.04}
SLIDE_SHARES = {"probe": 0.6, "pretrain": 0.32, "report": 0.08}
MASK_SHARES = {"scratch": 0.4, "pretrain": 0.14, "finetune": 0.4, "report": 0.06}

PROBED_STAGES = 3
SMALLER_SIDES = (224, 160, 112, 80, 64)
ENLARGED_BELOW, MOST_ENLARGED = 224, 300  # small images show more to a network at twice their size
MOST_TURNS, WHOLE_TURNS = 4, 2
HUB_COST = 4  # of the usual hub encoder, in passes of ResNet18
FEWEST_TUNING_STEPS = 30
TIMED_TILES, OVERRUN = 32, 1.2


def image_shares(development: Development) -> dict[str, float]:
    return MASK_SHARES if development.task.kind == "mask" else SLIDE_SHARES if development.of_slides else SHARES


@dataclass
class ImageCandidates:
    """`bench` is that of the run's own start."""

    bench: Budgeted
    starts: Starts
    own: StartName
    _benches: dict[StartName, Budgeted] = field(default_factory=dict)
    _timings: dict[object, float] = field(default_factory=dict)

    def __iter__(self) -> Iterator[tuple[str, Candidate]]:
        """Each is to be fitted before the next is asked for, since what is tried depends on the time left."""
        data, planner = self.bench.development, self.bench.planner
        frozen = data.task.kind != "mask"
        if frozen:
            planner.decide("probe_size", self._probe_size)
        names = planner.decide("starts", self._affordable_starts)
        turns = planner.decide("probe_turns", partial(self._affordable_turns, names)) if frozen else {}
        planner.reserve(self._seconds_to_score(names, turns))
        if frozen and planner.settings.pretrain_steps is None:
            self._warn_of_overrun(names)
        benches = {name: self._bench(name) for name in names}
        probe = "attention pooling" if data.of_slides else "linear probe"
        if frozen and not data.pooling:
            yield "texture", Candidate("Colour and texture, linear model", _simple_features, blended=False)
        for name in names if frozen else ():
            fit = partial(self._probe, benches[name], turns.get(name, 1), False)
            yield (
                f"{name}_probe",
                Candidate(f"{self._title(name)}, {probe}", fit, blended=name != "random" or len(names) == 1),
            )
        if self._probes_whole(names):
            fit = partial(self._probe_whole, min(turns["imagenet"], WHOLE_TURNS))
            yield "imagenet_whole_probe", Candidate(f"{self._title('imagenet')}, last stage, linear probe", fit)
        chosen = planner.decide("trained_starts", partial(self._worth_training, benches))
        tunes = not data.of_slides and planner.decide("fine_tune", partial(self._affords_tuning, benches[self.own]))
        for name in chosen:
            bench, title = benches[name], self._title(name)
            further = self.bench if self.bench.carried else bench
            if tunes:
                yield (
                    f"{name}_finetune",
                    Candidate(f"{title}, fine-tuned", partial(_tune, bench, False), trained=True, on_trial=frozen),
                )
            key, title = f"{name}_pretrained", f"{title}, pretrained here"
            if self.bench.carried:
                key, title = "pretrained", "Pretrained encoder"
            if further.collapsed:
                say(f"  {title}: left out, since the encoder collapsed")
                continue
            if frozen:
                fit = partial(self._probe, further, turns.get(name, 1), True)
                yield f"{key}_probe", Candidate(f"{title}, {probe}", fit, pretrained=True)
            if tunes:
                fit = partial(_tune, further, True)
                yield (
                    f"{key}_finetune",
                    Candidate(f"{title}, fine-tuned", fit, pretrained=True, trained=True, on_trial=frozen),
                )

    def _title(self, name: StartName) -> str:
        start = self._bench(name).start
        assert start is not None
        source = {"random": "random weights", "imagenet": "ImageNet", "hub": start.origin}[name]
        return source if name == "hub" and "/" in source else f"{start.backbone.name} from {source}"

    def _bench(self, name: StartName) -> Budgeted:
        bench, data = self.bench, self.bench.development
        if name == self.own and not bench.carried:
            return bench
        if name not in self._benches:
            start = self.starts.find(name, needed=True)
            architecture, title = recipe_architecture(bench.recipe, data.contract, start), f"Pretraining from {name}"
            self._benches[name] = replace(bench, architecture=architecture, start=start, carried=None, title=title)
        return self._benches[name]

    def _probe(self, bench: Budgeted, turns: int, pretrained: bool, _: Budgeted, title: str) -> Fitted:
        architecture = self._frozen(bench, turns=turns)
        start = bench.starting_from(bench.pretrained, architecture) if pretrained else bench.untrained(architecture)
        with nullcontext() if pretrained else bench.planner.once():  # folds remember its features
            if bench.development.of_slides:
                return attend(bench, start, bench.settings.attention_steps, title)
            return bench.probe(start, title)

    def _probes_whole(self, names: tuple[StartName, ...]) -> bool:
        """ImageNet's network as most people probe it, where ours is cut short. It depends less on stain and scanner."""
        data = self.bench.development
        if "imagenet" not in names or data.of_slides or data.task.kind == "mask":
            return False
        sight = self._bench("imagenet").architecture.sight
        return bool(sight and sight.depth)

    def _probe_whole(self, turns: int, _: Budgeted, title: str) -> Fitted:
        bench = self._bench("imagenet")
        with bench.planner.once():
            return bench.probe(bench.untrained(self._frozen(bench, stages=1, depth=None, turns=turns)), title)

    def _frozen(self, bench: Budgeted, **changes: Any) -> Architecture:
        """Middle stages describe texture better than the last, which ImageNet has narrowed to its own classes."""
        data, own = bench.development, bench.architecture
        assert own.sight is not None
        rooted = data.task.kind != "number" and not data.of_slides
        usual = {"side": bench.settings.probe_size, "stages": PROBED_STAGES, "rooted": rooted}
        sight = own.sight.model_copy(update=usual | changes)
        return own.replaced(sight=sight, crop=sight.side, pooling=data.pooling)

    def _pass_seconds(self, name: StartName, side: int | None = None) -> float:
        """For one look at every window that is labelled or to be scored."""
        bench, data, side = self._bench(name), self.bench.development, side or self.bench.settings.probe_size
        if (name, side) not in self._timings:
            architecture = self._frozen(bench, side=side) if side else bench.tunable
            self._timings[name, side] = bench.seconds_per_window(bench.untrained(architecture))
        return (data.labelled_windows + self.bench.to_score) * (self._timings[name, side] + self._seconds_to_read)

    @cached_property
    def _seconds_to_read(self) -> float:
        windows = self.bench.development.windows
        if not windows.lazy or windows.resident is not None:
            return 0
        started = time.perf_counter()
        count = len(windows.take(torch.arange(len(windows))[len(windows) // 2 :][:TIMED_TILES]))
        return (time.perf_counter() - started) / count

    def _warn_of_overrun(self, names: tuple[StartName, ...]) -> None:
        seconds = sum(map(self._pass_seconds, (*names, self.own)))
        if seconds > max(OVERRUN * 60 * (self.bench.settings.minutes or 0), 60):
            say(
                f"  Every tile is used, and that alone will take about {seconds / 60:,.0f} minutes, which is over the "
                "budget. A larger --mpp or --size gives fewer tiles."
            )

    def _probe_size(self) -> int:
        size, data = self.bench.development.contract.samples, self.bench.development
        wanted = min(2 * size, MOST_ENLARGED) if size < ENLARGED_BELOW and not data.of_slides else size
        passes = 1 + (1 + (self.own != "random")) / self.bench.planner.repeats
        per_pixel = passes * self._pass_seconds(self.own, wanted) / wanted**2
        *larger, least = sorted({wanted, *(it for it in (size, *SMALLER_SIDES) if it < wanted)}, reverse=True)
        return next((it for it in larger if per_pixel * it**2 <= self.bench.planner.seconds_for("probe")), least)

    def _affordable_starts(self) -> tuple[StartName, ...]:
        """A hub encoder that the user did not name is fetched only if there is time to use it."""
        wanted = self.starts.wanted if self.own == self.starts.wanted[0] else (self.own,)
        if "hub" in wanted[1:] and (
            self.bench.development.task.kind == "mask"
            or (3 + HUB_COST) * self._pass_seconds("random") > self.bench.planner.seconds_for("probe")
        ):
            wanted = tuple(name for name in wanted if name != "hub")
        found = tuple(name for name in wanted if self.starts.find(name))
        if self.bench.development.of_slides and 3 * self._pass_seconds(self.own) > self.bench.planner.seconds_left:
            return found[:1]
        return found

    def _affordable_turns(self, names: tuple[StartName, ...]) -> dict[StartName, int]:
        """The cheapest doubling comes first. The own start is probed twice: before and after pretraining."""
        turns = dict.fromkeys(names, 1)
        costs = {
            name: self._pass_seconds(name) * (1 / self.bench.planner.repeats + (name == self.own)) for name in names
        }
        if self._probes_whole(names):
            costs["imagenet"] += self._pass_seconds("imagenet") / self.bench.planner.repeats
        seconds = self.bench.planner.seconds_for("probe") - sum(costs.values())
        while growing := [it for it in names if turns[it] < MOST_TURNS and (it != "random" or it == self.own)]:
            name = min(growing, key=lambda it: costs[it] * turns[it])
            if self.bench.development.of_slides or (seconds := seconds - costs[name] * turns[name]) < 0:
                break
            turns[name] *= 2
        return turns

    def _seconds_to_score(self, names: tuple[StartName, ...], turns: dict[StartName, int]) -> float:
        """What must be kept for the end: the test part under every candidate, and the pretrained encoder's probe."""
        settings, data = self.bench.settings, self.bench.development
        if settings.pretrain_steps and (data.of_slides or settings.finetune_steps):
            return 0
        share = self.bench.to_score / (self.bench.to_score + data.labelled_windows)
        own = self._pass_seconds(self.own) * turns.get(self.own, 1)
        if not turns:
            return 2 * own * (share + (1 - share) / data.folds)
        whole = self._probes_whole(names) and self._pass_seconds("imagenet") * min(turns["imagenet"], WHOLE_TURNS)
        return own + share * (whole + sum(self._pass_seconds(name) * count for name, count in turns.items()))

    def _worth_training(self, benches: dict[StartName, Budgeted]) -> tuple[StartName, ...]:
        """The own start, and all others if each can have the recipe's whole training, as on a GPU."""
        bench, data = benches[self.own], self.bench.development
        if len(benches) == 1 or self.bench.carried or data.of_slides:
            return (self.own,)
        steps = 2 * bench.supervised_steps() * (data.folds + REFIT_SHARE)
        steps += 4 * bench.recipe.pretraining.steps(len(data.pool))
        seconds = 0.0
        for each in benches.values():
            if (seconds := seconds + steps * each.supervised_step_seconds) > bench.planner.seconds_left:
                return (self.own,)
        bench.planner.decide("epochs", lambda: bench.recipe.pretraining.epochs)
        return tuple(benches)

    def _affords_tuning(self, bench: Budgeted) -> bool:
        if bench.development.task.kind == "mask" or bench.settings.scratch_steps:
            return True
        steps = math.floor(bench.planner.seconds_for("scratch") / bench.supervised_step_seconds)
        if steps < FEWEST_TUNING_STEPS:
            say(f"  Fine-tuning: left out, since the budget allows only {steps} steps of it")
        return steps >= FEWEST_TUNING_STEPS


def _simple_features(bench: Budgeted, title: str) -> Fitted:
    return bench.probe(bench.untrained(Architecture(name=Texture.name)), title)


def _tune(bench: Budgeted, pretrained: bool, _: Budgeted, title: str) -> Fitted:
    if pretrained:
        return bench.supervise(bench.starting_from(bench.pretrained), "finetune", title)
    return bench.supervise(bench.untrained(), "scratch", title)
