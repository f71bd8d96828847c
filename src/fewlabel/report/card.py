"""What an exported model says of itself: in its metadata, and in the model card beside it."""

import hashlib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fewlabel import __version__
from fewlabel.core.progress import printable
from fewlabel.models.model import Model
from fewlabel.models.predictor import beat_at
from fewlabel.report.findings import findings
from fewlabel.report.page import PAGES

NOTICE = (
    "This model is for research. It is not a medical device, and no regulator has assessed it. Do not use it to "
    "diagnose or treat anyone."
)
OUTPUTS = {
    "probabilities": "Each class's probability, in the order of the classes.",
    "values": "The number, in the labels' own unit.",
    "predicted": "Which classes are called, by the model's thresholds.",
    "mask": "Each pixel's position among the classes, by the model's thresholds.",
    "unfamiliar": "The distance from the training data, of which about 1 in 20 score over 1. If most of yours do, "
    "check their unit and scale.",
    "raw": "The output before it becomes a probability or a number.",
    "attention": "Each tile's share of the attention.",
}
# What Markdown would obey inside a line: an underscore only at the edge of a word.
MARKUP = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.IGNORECASE)

# The type and shape of each input and output, by name.
Signature = Mapping[str, str]


def metadata(model: Model, signature: Signature) -> dict[str, str]:
    facts = {
        "contract": model.contract.model_dump(mode="json")
        | {"context": model.context, "covers": model.manifest.covers},
        "classes": model.task.classes,
        "thresholds": model.manifest.thresholds,
    }
    words = "\n".join(f"{name}, {shape}: {meaning}" for name, shape, meaning in _explained(model, signature))
    encoded = {key: json.dumps(value, ensure_ascii=False) for key, value in facts.items()}
    return encoded | {"task": model.task.kind, "usage": words, "notice": NOTICE}


def card(model: Model, signature: Signature, results: dict[str, Any] | None, file: str) -> str:
    """For the ONNX `file` of that name. `results` are the run's, which hold nothing about any one patient."""
    text = PAGES.get_template("card.md").render(
        model=model,
        file=file,
        notice=NOTICE,
        version=__version__,
        explained=_explained(model, signature),
        results=results,
        findings=findings(results) if results else [],
        before_peak=beat_at(model.contract),
    )
    return _sealed(text)


def is_untouched(path: Path) -> bool:
    """Whether the file is a card that nobody has added to."""
    text = path.read_text("utf-8", "replace")
    return text == _sealed(text.rpartition("\n\n<!--")[0])


def _sealed(text: str) -> str:
    seal = hashlib.sha256(text.encode()).hexdigest()[:16]
    return f"{text}\n\n<!-- fewlabel replaces this card only while it matches {seal} -->\n"


def _as_text(value: object) -> str:
    return MARKUP.sub(r"\\\g<0>", printable(str(value)).replace("\n", " "))


PAGES.filters |= {"text": _as_text, "repr": repr}


def _explained(model: Model, signature: Signature) -> list[tuple[str, str, str]]:
    meanings = OUTPUTS | (_image_inputs(model) if model.contract.is_image else _signal_inputs(model))
    for piece in ("window", "tile"):
        meanings |= {f"{piece}_{name}": f"As {name}, for each {piece} alone." for name in OUTPUTS}
    return [(name, shape, meanings[name]) for name, shape in signature.items()]


def _signal_inputs(model: Model) -> dict[str, str]:
    contract, samples = model.contract, model.contract.samples
    rate = f"at {contract.rate:g} Hz" if contract.rate else "at the rate of the training data"
    x = (
        f"Recordings in the contract's channels, order and units, {rate}, without NaN. Do not scale them. "
        "Cut them at gaps, and where the sensor was off and they are flat. "
        f"One longer than a window of {samples} samples is covered by evenly spaced windows, and gets one answer for "
        f"them all. For a timeline, trim it to a multiple of {samples} and read the window outputs. A shorter one is "
        "repeated to fill a window, of which it should have half at least."
    )
    if model.context:
        x += (
            f" Each window is judged with the {model.context} samples on each side of it, so give the whole recording "
            "rather than pieces of it."
        )
    starts = "The first sample of each window, which must end inside x. Left out or empty, they are evenly spaced."
    if model.manifest.covers == "beat":
        starts += f" This model judges heartbeats: give each QRS peak's sample, less {beat_at(contract)}."
    return {"x": x, "starts": starts}


def _image_inputs(model: Model) -> dict[str, str]:
    contract, side = model.contract, model.contract.samples
    scale = (
        f"at {contract.mpp:.4g} microns per pixel" if contract.mpp else "at the magnification of the training images"
    )
    if model.pooling:
        whose = "all of one patient's slides" if model.pooling == "patient" else "one slide"
        where = "all over" if contract.all_tiles else "wherever there is tissue"
        x = f"An item is the tiles of {whose}, {scale}, {where}."
    elif contract.side:
        x = f"Patches with as much tissue as those in training. Each is resized to a short side of {contract.side}."
    else:
        x = f"Images of any size, {scale}."
    if not model.pooling:
        x += f" One larger than {side} x {side} is covered by windows of that size."
    stain = " Stain is normalised inside." * bool(contract.stain)
    return {"x": f"Red, green and blue from 0 to 255, as in the file: do not divide by 255. {x}{stain}"}
