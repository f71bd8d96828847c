"""The model that a run ships: a blend of predictors, with all it needs to go from raw files to answers."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self, cast

import numpy as np
import pandas as pd
import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from fewlabel.core.notebook import Summarised
from fewlabel.core.settings import Strict
from fewlabel.data.cohort import Cohort
from fewlabel.data.contract import MOST_WINDOW_VALUES
from fewlabel.data.intake import Intake, in_order
from fewlabel.data.part import PLACE, Part, identity
from fewlabel.data.task import Task
from fewlabel.measure.metrics import Array
from fewlabel.models.decision import activate, blended, decide, values_of
from fewlabel.models.gauge import GAUGED_TILES, Gauge, untrained_features
from fewlabel.models.outputs import bags_in, context_of, each_on, jointly, outputs_on, pooled_over, share_descriptors
from fewlabel.models.predictor import Architecture, Predictor
from fewlabel.models.segmentation import Segmenter
from fewlabel.models.stored import loaded, read_versioned, store
from fewlabel.nets.attention import attention
from fewlabel.readers.sheet import NO_FINDING
from fewlabel.train.device import choose_device


class Member(Strict):
    candidate: str
    weight: float
    architecture: Architecture
    trained: bool = False  # whether its features have learnt from labels


class Manifest(Intake):
    """The content of `model.json`."""

    format: Literal[1] = 1
    task: Task
    thresholds: tuple[float, ...]
    offset: tuple[float, ...]
    members: Annotated[tuple[Member, ...], Field(max_length=200)]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        sizes = len(self.thresholds), len(self.offset), len(self.contract.units)
        if not self.members or sizes != (len(self.task.classes), self.task.outputs, len(self.contract.channels)):
            raise ValueError("its classes, thresholds, channels and members do not agree")
        if max(it.architecture.context for it in self.members) * len(self.contract.channels) > 4 * MOST_WINDOW_VALUES:
            raise ValueError("its context is too long")
        return self


class Answer(NamedTuple):
    """`values` (items, outputs) are probabilities, numbers, or each class's share of a mask.

    `tiles` has a row for each tile of the slides. `masks` has each item's mask, or its path if it was written.
    """

    values: Array
    tiles: pd.DataFrame
    masks: list[object] | None = None


class Model(Summarised, nn.Module):
    """Windows (batch, channels, *space) that meet `contract`, to probabilities in class order, or to numbers.

    A signal's windows may come with `context` samples more on each side, as they do in `predict`.
    """

    offset: Tensor

    def __init__(self, manifest: Manifest, predictors: Iterable[nn.Module], gauge: Gauge) -> None:
        super().__init__()
        self.manifest = manifest
        self.contract = manifest.contract
        self.task = manifest.task
        self.predictors = nn.ModuleList(predictors)
        self.gauge = gauge
        self.context = context_of(self.predictors)
        self.pooling = manifest.members[0].architecture.pooling
        self.register_buffer("offset", torch.tensor(manifest.offset), persistent=False)
        self.eval()

    def facts(self) -> dict[str, str]:
        members, total = self.manifest.members, sum(it.weight for it in self.manifest.members)
        blend = ", ".join(f"{it.candidate} {it.weight / total:.0%}" for it in members)
        return {"Input": self.contract.describe(), "Predicts": self.task.describe(), "Blend": blend}

    def forward(self, x: Tensor) -> Tensor:
        return activate(self.task, self.raw(x))

    def raw(self, x: Tensor) -> Tensor:
        return self.blend([it[..., : self.task.outputs] for it in self.each(x)])

    def each(self, x: Tensor) -> list[Tensor]:
        """Each member's raw outputs. One that pools tiles adds its attention score."""
        return jointly(self.predictors, lambda module: module(self.narrowed(x, context_of(module))))

    def narrowed(self, x: Tensor, context: int = 0) -> Tensor:
        """Windows that have come with the model's context, with only so much of it."""
        spare = self.context - context if x.shape[-1] == self.contract.samples + 2 * self.context else 0
        return x[..., spare:-spare] if spare else x

    def blend(self, outputs: Sequence[Tensor]) -> Tensor:
        """The model's raw outputs, from each member's."""
        return blended(outputs, [it.weight for it in self.manifest.members], self.offset)

    def attention(self, judged: Sequence[Tensor], bag: Tensor, bags: int) -> Tensor:
        """Each tile's share of its bag's attention, averaged over the members. `judged` has what they gave for it."""
        weights = torch.tensor([it.weight for it in self.manifest.members])
        return weights / weights.sum() @ torch.stack([attention(it[:, -1], bag, bags) for it in judged])

    def predict(self, cohort: Cohort, *, timeline: bool | None = None, device: str = "auto") -> pd.DataFrame:
        """A row for each item, in the cohort's order. One that cannot be used has its cause under `problem`.

        A whole recording gets a row for each window or beat if `timeline`: by default, where the training labels
        were on spans, or the recording is far longer than any that they were on. So does a slide for each tile: by
        default, where they were on patches. The `prediction` of a mask is an array of positions in `task.classes`.
        """
        (part, lost), chosen = self.items(cohort, timeline), choose_device(device)
        return self.tabulate(part, self.answer(part, chosen), chosen, lost)

    def items(self, cohort: Cohort, timeline: bool | None) -> tuple[Part, pd.DataFrame]:
        return self.manifest.items(cohort, False if self.task.kind == "mask" else timeline)

    def chosen(self, values: Array) -> Array:
        """(items, outputs): 1 for each class that these probabilities call for."""
        return decide(self.task, values, np.array(self.manifest.thresholds))

    def mix(self, values: Array) -> Array:
        """What each item adds to the cohort's mix of classes."""
        return values if self.task.kind == "mask" else self.chosen(values)

    def answer(self, part: Part, device: torch.device, masks: Path | None = None, *, keep: bool = True) -> Answer:
        """For items that meet the contract. Masks are written to the folder `masks`, or else kept if `keep`."""
        tiles = part.table[:0][["file", *PLACE]]
        if not len(part):
            return Answer(np.zeros((0, self.task.outputs)), tiles, [] if self.task.kind == "mask" else None)
        with self._away():
            if self.task.kind == "mask":
                found = self.segmenter(device).over(part, masks, keep=keep)
                return Answer(found.shares, tiles, found.masks)
            if self.pooling:
                return self._attended(part, device)
            outputs = outputs_on(self.predictors, part, self.contract, device, "Predicting")
        values = values_of(self.task, self.blend([it.cpu() for it in outputs]))
        tiled = part.table["x"].notna().to_numpy()
        return Answer(values, self._columns(part.table[tiled][tiles.columns], values[tiled]) if tiled.any() else tiles)

    def values(self, part: Part, device: torch.device) -> Array:
        return self.answer(part, device, keep=False).values

    def mask_of(self, outputs: Tensor) -> Tensor:
        """From the raw outputs of pixels (..., outputs) to their positions among the classes (..., 1)."""
        return (outputs - torch.tensor(self.manifest.thresholds).log()).argmax(-1, keepdim=True)

    def segmenter(self, device: torch.device) -> Segmenter:
        return Segmenter(self.to(device).raw, self.mask_of, self.task, self.contract.samples, device)

    def tabulate(
        self, part: Part, answer: Answer | Array, device: torch.device, lost: pd.DataFrame | None = None
    ) -> pd.DataFrame:
        """The table of predictions for `part`. With the `lost` rows, it is in the order of their cohort."""
        values, masks = (answer.values, answer.masks) if isinstance(answer, Answer) else (answer, None)
        distances = values[:, :1]
        if len(part):
            with self._away():
                (found,) = outputs_on([self.gauge], part.thinned(GAUGED_TILES), self.contract, device, "Comparing")
            distances = found.cpu().numpy()
        if masks is not None:
            part = Part(part.table.assign(found=pd.Series(masks, dtype=object)), part.signals)
        items, columns = part.table, np.hstack([values, distances])
        if lost is not None:
            items, columns = in_order(part, lost, columns)
        table = self._columns(items[identity(items)], columns[:, :-1])
        if masks is not None:
            table["prediction"] = items["found"]
        return table.assign(unfamiliar=columns[:, -1].round(3), problem=items["problem"].to_numpy())

    def save(self, folder: Path) -> None:
        store(self, self.manifest, folder, "model")

    @classmethod
    def load(cls, folder: Path) -> Model:
        manifest = read_versioned(Manifest, folder / "model.json")

        def build() -> Model:
            shells = [Predictor(it.architecture, manifest.contract, manifest.task.outputs) for it in manifest.members]
            return cls(manifest, shells, Gauge(untrained_features(manifest.contract)))

        model = loaded(build, folder / "model.safetensors", pruned=manifest.contract.is_image)
        share_descriptors(cast(Sequence[Predictor], model.predictors))
        return model

    def _columns(self, items: pd.DataFrame, values: Array) -> pd.DataFrame:
        """The items, with their `prediction` and each class's probability."""
        table = items.reset_index(drop=True)
        if self.task.kind == "number":
            return table.assign(prediction=values[:, 0])
        classes = np.array(self.task.classes)
        labels = pd.Series([";".join(classes[row]) or NO_FINDING for row in self.chosen(values) > 0], dtype=object)
        table = table.assign(prediction=labels.mask(np.isnan(values).any(1)).infer_objects())
        return table.join(pd.DataFrame(values, columns=[f"p_{name}" for name in classes]))

    def _attended(self, part: Part, device: torch.device) -> Answer:
        windows, members = part.windows(self.contract), cast(Sequence[Predictor], self.predictors)
        judged = [it.cpu() for it in each_on(members, windows.apart(), device, "Predicting")]
        outputs = [pooled_over(*it, part, windows) for it in zip(members, judged, strict=True)]
        bag = torch.from_numpy(bags_in(part.table, together=self.pooling == "patient"))
        own = values_of(self.task, self.blend([it[:, :-1] for it in judged]))
        tiles = self._columns(part.tiles(self.contract).table[["file", *PLACE]], own)
        if part.table["x"].isna().all():
            tiles["attention"] = self.attention(judged, bag[windows.item], len(part)).numpy()
        of_slides = np.array([it.is_slide for it in part.pictures])[windows.item]
        return Answer(values_of(self.task, self.blend(outputs)), tiles[of_slides])

    @contextmanager
    def _away(self) -> Iterator[None]:
        """The block may move the model to another device."""
        home = self.offset.device
        try:
            yield
        finally:
            self.to(home)
