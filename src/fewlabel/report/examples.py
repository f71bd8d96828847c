"""The private page: patients' own signals or images, beside their augmented views, and the model's hits and misses."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fewlabel.augment.views import SignalViews, Views
from fewlabel.data.batches import Batch
from fewlabel.data.contract import Contract
from fewlabel.data.part import Part
from fewlabel.data.split import Split
from fewlabel.data.windows import Rows
from fewlabel.measure.metrics import Array
from fewlabel.models.assess import Assessment
from fewlabel.models.evidence import MOST_CHANNELS, evidence
from fewlabel.models.model import Model
from fewlabel.readers.sheet import NO_FINDING
from fewlabel.report.exhibits import Exhibit, Topic
from fewlabel.report.image_examples import answered, patch, spotlit
from fewlabel.report.page import write_page
from fewlabel.report.strips import Strip, traces
from fewlabel.report.timelines import timelines
from fewlabel.report.wording import caption, sentences
from fewlabel.train.device import seeded

EXAMPLES = 3
VIEWS = (
    "Pretraining teaches the encoder that two altered views of one item belong together, so it learns to ignore "
    "whatever the views change. Check that they keep what your labels depend on. These items are drawn at random."
)
SCALED = f"Each channel is scaled by its spread in the cohort; at most {MOST_CHANNELS} are shown."
SHADED = "Shading marks the stretches and the channels whose flattening weakens the answer most."
FADED = "What the answer rested on stays clear, and the rest is faded."
RELIED = "Little is marked where the evidence is all over. This shows what the model used, not that it was right to."
HALVES = "Hits come from the better half of the test items, and misses from the worse."
HEAT = "Each tile has the colour of its own answer, the stronger the more attention it got."


class Shown(NamedTuple):
    """`model` answered the test items `rows`. `timeline` has its predictions all along a few recordings of spans."""

    assessment: Assessment
    rows: np.typing.NDArray[np.bool_]
    model: Model
    device: torch.device
    timeline: pd.DataFrame | None


def write_examples(
    path: Path, split: Split, views: Views, seed: int, scored: Shown | None = None, *, simulated: bool = False
) -> None:
    views, nights = views.cpu(), scored and scored.assessment.nights
    with seeded(seed, torch.device("cpu")):
        topics = [*(_tested(scored, views) if scored else ()), _viewed(split, views, seed)]
    nights = [] if nights is None else nights.to_dict("records")
    write_page(path, "examples.html", topics=topics, nights=nights, simulated=simulated)


def _viewed(split: Split, views: Views, seed: int) -> Topic:
    part, contract, exhibits = split.development, split.contract, []
    labelled = part.table["label"].ne("").to_numpy()
    for row in np.random.default_rng(seed).permutation(np.flatnonzero(labelled | ~labelled.any()))[:EXAMPLES]:
        windows = _item(part, row).windows(contract)
        x = windows.take(torch.tensor([len(windows) // 2 if contract.is_image else 0]))
        shown = dict(zip(("Original", "View 1", "View 2"), [x[0], *views.pair(Batch(x, neighbour=x))], strict=True))
        name = caption(part.table.iloc[row])
        if isinstance(views, SignalViews):
            strips = [
                _signal(it, views, contract, half=title != "Original")._replace(title=title)
                for title, it in shown.items()
            ]
            exhibits.append(Exhibit(name, strips=strips))
        else:
            exhibits.append(Exhibit(name, {title: patch(it) for title, it in shown.items()}))
    title = f"{'Images' if contract.is_image else 'Signals'} and their views"
    return Topic(title, sentences(VIEWS, not contract.is_image and SCALED), exhibits)


def _tested(scored: Shown, views: Views) -> Iterator[Topic]:
    model, right, tested = scored.model, scored.assessment.right, scored.assessment.answered
    if scored.timeline is not None:
        yield timelines(scored.timeline, tested.test.table, model.task)
    hits = right & scored.rows
    found = hits & tested.predictions["prediction"].ne(NO_FINDING).to_numpy()  # most hits are often of nothing
    note = sentences(FADED if model.contract.is_image else SHADED, RELIED)
    if not _has_evidence(model):
        note = HEAT * (model.task.kind != "mask")
    note = sentences(model.task.kind in ("mask", "number") and HALVES, note)
    for title, chosen in (("Hits", found if found.any() else hits), ("Misses", ~right & scored.rows)):
        rows = _typical(np.flatnonzero(chosen), tested.values.max(1))
        yield Topic(title, note, [_explained(scored, views, row) for row in rows])


def _has_evidence(model: Model) -> bool:
    return model.task.kind != "mask" and model.manifest.covers != "slide"


def _explained(scored: Shown, views: Views, row: int) -> Exhibit:
    model, tested = scored.model, scored.assessment.answered
    item, name, answer = _item(tested.test, row), caption(tested.test.table.iloc[row]), tested.predictions["prediction"]
    if model.task.kind != "mask":
        name += f"; predicted {answer.iloc[row]:{'.4g' if model.task.kind == 'number' else ''}}"
    if not _has_evidence(model):
        return answered(name, item, model, scored.device)
    found = evidence(model, item, tested.values[row], scored.device)
    if not isinstance(views, SignalViews):
        return Exhibit(name, spotlit(found))
    stressed = found.channels.tolist() if found.channels is not None and len(found.channels) > 1 else ()
    strip = _signal(found.x, views, model.contract)._replace(stretches=found.places.tolist(), stressed=stressed)
    return Exhibit(name, strips=[strip])


def _item(part: Part, row: int) -> Part:
    return part.at(np.array([row]))


def _typical(rows: Rows, sureness: Array) -> list[int]:
    """Those at the quartiles of how sure the model was, so that none is picked for looking good."""
    ranked = rows[np.argsort(sureness[rows], kind="stable")]
    return ranked[np.unique(len(rows) * np.arange(1, EXAMPLES + 1) // (EXAMPLES + 1))].tolist() if len(rows) else []


def _signal(signal: Tensor, views: SignalViews, contract: Contract, *, half: bool = False) -> Strip:
    scaled = ((signal - signal.mean(-1, keepdim=True)) / views.deviation[:, None])[:MOST_CHANNELS]
    return traces(scaled.numpy(), contract.channels[:MOST_CHANNELS], contract.rate, half=half)
