"""The model that a run ships: a blend of predictors, with all it needs to go from raw files to answers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pandas as pd
import torch
from pydantic import TypeAdapter, ValidationError, model_validator
from safetensors import SafetensorError
from torch import Tensor, nn

from fewlabel.core.errors import UserError, cause_of, some
from fewlabel.core.files import write_json
from fewlabel.core.progress import say
from fewlabel.core.settings import Statements, Strict
from fewlabel.core.tensors import read_tensors, write_tensors
from fewlabel.data.cohort import Cohort, Part, identity
from fewlabel.data.contract import Contract
from fewlabel.data.task import Task
from fewlabel.data.windows import Windows
from fewlabel.evaluate.metrics import Array
from fewlabel.models.decision import activate, decide, values_of
from fewlabel.models.predictor import Architecture, Predictor, item_means
from fewlabel.readers.sheet import NO_FINDING
from fewlabel.train.device import choose_device

FORMAT: Literal[1] = 1


class Member(Strict):
    candidate: str
    weight: float
    architecture: Architecture


class Manifest(Strict):
    """The content of `model.json`. `statements` are those that the training files needed."""

    format: Literal[1] = FORMAT
    contract: Contract
    statements: Statements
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

    def __init__(self, manifest: Manifest, predictors: Sequence[Predictor]) -> None:
        super().__init__()
        self.manifest = manifest
        self.contract = manifest.contract
        self.task = manifest.task
        self.predictors = nn.ModuleList(predictors)
        self.register_buffer("offset", torch.tensor(manifest.offset), persistent=False)
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        return activate(self.task, self.blend([predictor(x) for predictor in self.predictors]))

    def blend(self, outputs: Sequence[Tensor]) -> Tensor:
        """The model's raw outputs, from each member's."""
        weighted = (member.weight * output for member, output in zip(self.manifest.members, outputs, strict=True))
        return sum(weighted, self.offset.to(outputs[0].device))

    def predict(self, cohort: Cohort, *, device: str = "auto") -> pd.DataFrame:
        """A row for each item, in the cohort's order. One that cannot be used has its cause under `problem`."""
        if not isinstance(cohort, Cohort):
            raise UserError("predict takes a cohort. Make one with fewlabel.load or fewlabel.from_arrays.")
        part, lost = cohort.decoded(self.contract, self.manifest.statements)
        if len(lost):
            causes = some(lost["problem"].map(cause_of).unique())
            say(f"No prediction for {len(lost):,} of {len(cohort):,} ({causes}): see the problem column.")
        values = np.full((len(cohort), self.task.outputs), np.nan)
        if len(part):
            values[part.table["position"]] = self._values(part, choose_device(device))
        return self.tabulate(pd.concat([part.table, lost]).sort_values("position"), values)

    def tabulate(self, items: pd.DataFrame, values: Array) -> pd.DataFrame:
        """The table of predictions for these items."""
        table = items[identity(items)].reset_index(drop=True)
        if self.task.kind == "number":
            table["prediction"] = values[:, 0]
        else:
            classes = np.array(self.task.classes)
            chosen = decide(self.task, values, np.array(self.manifest.thresholds)) > 0
            labels = pd.Series([";".join(classes[row]) or NO_FINDING for row in chosen])
            table["prediction"] = labels.mask(np.isnan(values).any(1))
            table = table.join(pd.DataFrame(values, columns=[f"p_{name}" for name in classes]))
        return table.assign(problem=items["problem"].to_numpy())

    def save(self, folder: Path) -> None:
        write_tensors(folder / "model.safetensors", self.state_dict())
        write_json(folder / "model.json", self.manifest.model_dump(mode="json"))

    @classmethod
    def load(cls, folder: Path) -> Self:
        manifest = _read_manifest(folder / "model.json")
        with torch.random.fork_rng([]):  # the weights drawn here are all overwritten
            shells = [
                Predictor(part.architecture, manifest.contract, manifest.task.outputs) for part in manifest.members
            ]
        model = cls(manifest, shells)
        weights = folder / "model.safetensors"
        try:
            model.load_state_dict(read_tensors(weights))
        except (OSError, SafetensorError, RuntimeError) as error:
            cause = " ".join(str(error).split())[:200]
            raise UserError(
                f"{weights} is damaged, or another model's ({cause}). Copy the model folder again."
            ) from None
        return model

    def _values(self, part: Part, device: torch.device) -> Array:
        windows, items = Windows(part.signals, self.contract.samples), np.arange(len(part))
        home = self.offset.device
        outputs = [item_means(predictor, windows, items, device, "Predicting") for predictor in self.predictors]
        self.to(home)
        return values_of(self.task, self.blend(outputs))


def _read_manifest(path: Path) -> Manifest:
    try:
        content = TypeAdapter(dict[str, object]).validate_json(path.read_bytes())
    except ValidationError:
        raise UserError(f"{path} is not valid JSON. Copy the model folder again.") from None
    if content.get("format") != FORMAT:
        raise UserError(
            f"{path} has format version {content.get('format')}, and this fewlabel reads version {FORMAT}. "
            "Upgrade fewlabel."
        )
    return Manifest.checked(content, path)
