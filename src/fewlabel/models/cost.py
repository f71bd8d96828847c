"""How long a study's experiments will take, from a few timed steps of each network."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from torch import nn

from fewlabel.data.batches import BatchSource
from fewlabel.models.experiment import Experiment
from fewlabel.models.protocols import CHECKS
from fewlabel.objectives.base import Objective
from fewlabel.train.loop import seconds_per_step

MOST_TIMED_BATCH = {"cpu": 32, "cuda": 4096}
MOST_TIMED_IMAGES = {"cpu": 8, "cuda": 256}
FORWARD_SHARE = 0.3  # of a training step
SECONDS_TO_SCORE = 1.0
SECONDS_TO_MAP = 3.0


@dataclass
class Cost:
    """Adds experiments up. `encoders` has the key of each encoder that is counted, or that is trained already."""

    encoders: set[str] = field(default_factory=set)
    seconds: float = 0.0
    _seconds_per_window: dict[object, float] = field(default_factory=dict)

    def add(self, experiment: Experiment) -> None:
        """Raises `UserError` for an experiment that cannot be run."""
        recipe, subject, protocol = experiment.recipe, experiment.subject, experiment.cell.protocol
        bench, images = experiment.bench(), subject.contract.is_image
        most = (MOST_TIMED_IMAGES if images else MOST_TIMED_BATCH)[experiment.device.type]
        pool = experiment.pool() if experiment.pretrains else None
        tests = experiment.others() if protocol == "overlap" else experiment.tests(pool)
        small = recipe.replaced(
            pretraining=recipe.pretraining.replaced(batch_size=min(recipe.pretraining.batch_size, most)),
            supervised=recipe.supervised.replaced(batch_size=min(recipe.supervised.batch_size, most)),
            masks=recipe.masks and recipe.masks.replaced(batch_size=min(recipe.masks.batch_size, most)),
        )
        data, network = bench.development, (bench.tunable.model_dump_json(), subject.contract)

        def supervised() -> tuple[Objective, BatchSource]:
            predictor, items = bench.untrained(), data.labelled if data.task.kind == "mask" else data.windows.items
            head = predictor.head if not data.pooling else nn.Linear(predictor.features.width, data.task.outputs)
            return replace(bench, recipe=small).supervised(predictor.features, head, items, "trial")

        if experiment.grid.adapts:
            adapter = experiment.adapter(replace(bench, recipe=small))
            each = self._timed((*network, recipe.objective), lambda: adapter.prepare(bench.untrained()))
            size = min(recipe.supervised.batch_size, len(data.windows))
            self.seconds += experiment.adapter(bench).steps * size * each + SECONDS_TO_SCORE
            return
        seconds, learning = 0.0, self._timed(network, supervised)
        if pool is not None:
            pretrainer, key = replace(experiment.pretrainer(pool), recipe=small), experiment.encoder_key(pool)
            windows, plan = len(pretrainer.windows), recipe.pretraining
            each = self._timed((*network, recipe.objective, str(recipe.options)), pretrainer.prepare)
            rounds = (key not in self.encoders) + (protocol == "class-aware")
            seconds += rounds * plan.steps(windows) * min(plan.batch_size, windows) * each
            self.encoders.add(key)
        if protocol == "overlap":
            self.seconds += seconds + len(tests) * SECONDS_TO_MAP
            return
        labelled, plan = bench.labelled_views, bench.plan
        items = sum(map(len, tests.values())) + len(subject.validation) * (1 + CHECKS * experiment.is_judged)
        scored = items * labelled / len(data.labelled)
        if protocol not in ("probe", "random"):
            seconds += plan.steps(labelled) * min(plan.batch_size, labelled) * learning
        if protocol not in ("scratch", "finetune"):
            scored += labelled
        crops = 1 if images else math.ceil(2 * subject.contract.samples / bench.architecture.crop) - 1
        self.seconds += seconds + scored * crops * FORWARD_SHARE * learning + SECONDS_TO_SCORE

    def _timed(self, key: object, prepare: Callable[[], tuple[Objective, BatchSource]]) -> float:
        if key not in self._seconds_per_window:
            objective, source = prepare()
            if source.targets is not None:
                source.targets.nan_to_num_()  # unlabelled items fill the batch
            self._seconds_per_window[key] = seconds_per_step(objective, source) / source.size
        return self._seconds_per_window[key]
