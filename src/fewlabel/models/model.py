"""The model that a run ships: a blend of predictors, with all it needs to go from raw files to answers."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pandas as pd
import torch
from pydantic import model_validator
from torch import Tensor, nn

from fewlabel.core.settings import Strict
from fewlabel.data.cohort import Cohort
from fewlabel.data.intake import Intake, in_order
from fewlabel.data.part import Part, identity
from fewlabel.data.task import Task
from fewlabel.measure.metrics import Array
from fewlabel.models.decision import activate, decide, values_of
from fewlabel.models.gauge import Gauge, untrained_features
from fewlabel.models.predictor import Architecture, Predictor, outputs_on
from fewlabel.models.stored import load_weights, read_versioned, store
from fewlabel.readers.sheet import NO_FINDING
from fewlabel.train.device import choose_device


class Member(Strict):
    candidate: str
    weight: float
    architecture: Architecture


class Manifest(Intake):
    """The content of `model.json`."""

    format: Literal[1] = 1
    task: Task
    thresholds: tuple[float, ...]
    offset: tuple[float, ...]
    members: tuple[Member, ...]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        sizes = len(self.thresholds), len(self.offset), len(self.contract.units)
        if not self.members or sizes != (len(self.task.classes), self.task.outputs, len(self.contract.channels)):
            raise ValueError("its classes, thresholds, channels and members do not agree")
        return self


class Model(nn.Module):
    """Windows (batch, channels, samples) that meet `contract`, to probabilities in class order, or to numbers."""

    offset: Tensor

    def __init__(self, manifest: Manifest, predictors: Iterable[nn.Module], gauge: Gauge) -> None:
        super().__init__()
        self.manifest = manifest
        self.contract = manifest.contract
        self.task = manifest.task
        self.predictors = nn.ModuleList(predictors)
        self.gauge = gauge
        self.register_buffer("offset", torch.tensor(manifest.offset), persistent=False)
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        return activate(self.task, self.blend([predictor(x) for predictor in self.predictors]))

    def blend(self, outputs: Sequence[Tensor]) -> Tensor:
        """The model's raw outputs, from each member's."""
        weighted = (member.weight * output for member, output in zip(self.manifest.members, outputs, strict=True))
        return sum(weighted, self.offset.to(outputs[0].device))

    def predict(self, cohort: Cohort, *, timeline: bool | None = None, device: str = "auto") -> pd.DataFrame:
        """A row for each item, in the cohort's order. One that cannot be used has its cause under `problem`.

        A whole recording gets a row for each window or beat if `timeline`: by default, where the training labels
        were on spans, or the recording is far longer than any that they were on.
        """
        part, lost = self.manifest.items(cohort, timeline)
        chosen = choose_device(device)
        return self.tabulate(part, self.values(part, chosen), chosen, lost)

    def chosen(self, values: Array) -> Array:
        """(items, outputs): 1 for each class that these probabilities call for."""
        return decide(self.task, values, np.array(self.manifest.thresholds))

    def tabulate(
        self, part: Part, values: Array, device: torch.device, lost: pd.DataFrame | None = None
    ) -> pd.DataFrame:
        """The table of predictions for `part`. With the `lost` rows, it is in the order of their cohort."""
        distances = self._outputs([self.gauge], part, device, "Comparing")[0].numpy() if len(part) else values[:, :1]
        items, columns = part.table, np.hstack([values, distances])
        if lost is not None:
            items, columns = in_order(part, lost, columns)
        table, values = items[identity(items)].reset_index(drop=True), columns[:, :-1]
        if self.task.kind == "number":
            table["prediction"] = values[:, 0]
        else:
            classes = np.array(self.task.classes)
            labels = pd.Series([";".join(classes[row]) or NO_FINDING for row in self.chosen(values) > 0])
            table["prediction"] = labels.mask(np.isnan(values).any(1))
            table = table.join(pd.DataFrame(values, columns=[f"p_{name}" for name in classes]))
        return table.assign(unfamiliar=columns[:, -1].round(3), problem=items["problem"].to_numpy())

    def save(self, folder: Path) -> None:
        store(self, self.manifest, folder, "model")

    @classmethod
    def load(cls, folder: Path) -> Self:
        manifest = read_versioned(Manifest, folder / "model.json")
        with torch.random.fork_rng([]):  # the weights drawn here are all overwritten
            shells = [
                Predictor(part.architecture, manifest.contract, manifest.task.outputs) for part in manifest.members
            ]
        model = cls(manifest, shells, Gauge(untrained_features(manifest.contract)))
        load_weights(model, folder / "model.safetensors")
        return model

    def values(self, part: Part, device: torch.device) -> Array:
        """(items, outputs): the probabilities or numbers for items that meet the contract."""
        if not len(part):
            return np.zeros((0, self.task.outputs))
        return values_of(self.task, self.blend(self._outputs(self.predictors, part, device, "Predicting")))

    def _outputs(self, modules: Iterable[nn.Module], part: Part, device: torch.device, title: str) -> list[Tensor]:
        home = self.offset.device
        outputs = outputs_on(modules, part, self.contract, device, title)
        self.to(home)
        return [output.cpu() for output in outputs]
