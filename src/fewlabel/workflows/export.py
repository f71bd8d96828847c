"""A model as one ONNX file, with its card."""

import copy
from pathlib import Path
from typing import NamedTuple

from fewlabel.core.errors import UserError
from fewlabel.core.files import write_bytes, write_text
from fewlabel.core.progress import quietly, say
from fewlabel.models import onnx_file
from fewlabel.models.model import Model
from fewlabel.report import card
from fewlabel.workflows.compared import Earlier
from fewlabel.workflows.load import PathLike
from fewlabel.workflows.output import Output


class Exported(NamedTuple):
    """The ONNX `file` and its `card`. `difference` is between onnxruntime's and torch's outputs on made-up items."""

    file: Path
    card: Path
    difference: float


def export(run: Model | Output | PathLike, *, out: PathLike, quiet: bool = False) -> Exported:
    """Write the whole model to the ONNX file `out`, and a model card in Markdown beside it.

    The card has scores if `run` is a run, or the model folder inside one. Nothing is written unless onnxruntime gives
    the model's own answers.
    """
    path = Path(out).expanduser()
    if path.suffix.casefold() != ".onnx":
        raise UserError(f"--out is {path}. Give the name of a file that ends in .onnx.")
    beside = path.with_suffix(".md")
    for target, is_ours in ((path, onnx_file.is_ours), (beside, card.is_untouched)):
        if target.exists() and not (target.is_file() and is_ours(target)):
            raise UserError(f"{target} exists, and is not as this command left it. Give --out a new file name.")
    with quietly(quiet):
        if isinstance(run, Model):
            model, results = copy.deepcopy(run).cpu().eval(), None
        else:
            earlier = Earlier.of(run)
            model, results = earlier.model, it.results if (it := Output(earlier.folder)).finished else None
        say("Converting the model to ONNX, and checking it with onnxruntime.")
        graph = onnx_file.graph_of(model)
        content = onnx_file.serialised(graph, card.metadata(model, onnx_file.signature(graph)))
        difference = onnx_file.checked(content, model)
    text = card.card(model, onnx_file.signature(graph), results, path.name)
    write_bytes(path, content)
    write_text(beside, text)
    return Exported(path, beside, difference)
