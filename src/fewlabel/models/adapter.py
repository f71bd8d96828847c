"""Adaptation by a recipe, the same for `adapt` and `study`."""

import copy
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor, nn

from fewlabel.data.batches import BatchSource
from fewlabel.data.windows import Windows
from fewlabel.models.planner import FEWEST_STEPS
from fewlabel.models.predictor import Predictor
from fewlabel.models.pretrainer import views_for
from fewlabel.models.workbench import Workbench
from fewlabel.nets.encoder import Encoder
from fewlabel.objectives import ADAPTATION
from fewlabel.objectives.adaptation import Adaptation
from fewlabel.train.device import keep_resident_if_it_fits, seeded
from fewlabel.train.loop import seconds_per_step, train


@dataclass(frozen=True)
class Adapter:
    """The `bench` has the source's labels. Of the target it has only `windows`."""

    bench: Workbench
    windows: Windows
    restyle: nn.Module | None = None

    @property
    def steps(self) -> int:
        """Those of the recipe's epochs. An epoch is a pass over the larger domain, while the other repeats."""
        data = self.bench.development
        return self.bench.recipe.supervised.steps(max(data.labelled_windows, len(self.windows)))

    def steps_within(self, seconds: float, predictor: Predictor) -> int:
        step = seconds_per_step(*self.prepare(copy.deepcopy(predictor)))
        return min(max(int(seconds / step), FEWEST_STEPS), self.steps)

    def prepare(
        self, predictor: Predictor, purpose: str = "adapt", guesses: Tensor | None = None
    ) -> tuple[Adaptation, BatchSource]:
        """What the loop needs to train `predictor`. `guesses` has labels for the target's items, or else NaN."""
        bench, data, recipe = self.bench, self.bench.development, self.bench.recipe
        encoder = predictor.features
        assert isinstance(encoder, Encoder)
        with seeded(bench.seed("adaptation"), bench.device):
            views = views_for(bench.plan.views, encoder, data.contract, data.contract.samples)
            objective = ADAPTATION[recipe.objective](
                encoder, predictor.last, views, data.task.kind, self.windows, self.restyle, **recipe.options
            )
        size = recipe.supervised.batch_size
        items = self.windows.items if guesses is None else self.windows.items[guesses.isfinite().all(1).numpy()]
        other = BatchSource(self.windows, items, size, bench.device, bench.seed((purpose, "target")), guesses)
        seed = bench.seed(purpose)
        return objective, BatchSource(data.windows, data.labelled, size, bench.device, seed, bench.targets, other=other)

    def run(
        self,
        predictor: Predictor,
        steps: int,
        title: str = "Adapting",
        checkpoints: Path | None = None,
        guesses: Tensor | None = None,
    ) -> Tensor:
        """Train `predictor` in place, and return each step's loss."""
        for windows in (self.bench.development.windows, self.windows):
            keep_resident_if_it_fits(windows, self.bench.device)
        objective, source = self.prepare(predictor, title, guesses)
        checkpoint = checkpoints and checkpoints / f"{title}.safetensors"
        losses = train(
            objective, source, self.bench.recipe.supervised.schedule(steps), title=title, checkpoint=checkpoint
        )
        with seeded(self.bench.seed("finish"), self.bench.device):
            objective.finish()
        return losses
