"""A model as one ONNX graph.

The graph is two loops: over the batch's items, and within that over an item's windows. So the networks are traced at
one fixed size, which is quick and suits any encoder, and neither working memory nor an answer depends on the batch.
"""

import os
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, cast

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # onnxruntime reads it as it is imported

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
import torch
from onnx_ir.passes import common as passes
from torch import Tensor, nn
from torch.export import Dim

from fewlabel import __version__
from fewlabel.core.errors import UserError
from fewlabel.core.garbage import accumulating
from fewlabel.core.progress import hushed
from fewlabel.models.model import Model
from fewlabel.models.whole import Judged, Whole, WholeSignal, whole_of
from fewlabel.nets.minirocket import MiniRocket

PRODUCER, OPSET, IR_VERSION = "fewlabel", 18, 8
INPUT, STARTS, BATCH = "x", "starts", "batch"
TOLERANCE = 1e-3
FIX = "Upgrade torch, onnxscript and onnxruntime, or fit with another --encoder."
MOST_BYTES = 2**31 - 2**24  # of weights: protobuf holds 2 GiB


class _Input(NamedTuple):
    example: Tensor
    free: Iterable[int] = ()  # axes


class _Judge(nn.Module):
    """The body of the loop over windows."""

    def __init__(self, whole: Whole) -> None:
        super().__init__()
        self.whole = whole

    def forward(self, place: Tensor, shared: Tensor) -> Judged:
        return self.whole.judge(place, shared)


@accumulating()
def graph_of(model: Model) -> ir.Model:
    whole, item = whole_of(model), examples(model, 1)[0]
    place, shared, *judged = _rehearsed(whole, item)

    def empty_loop(places: Tensor, shared: Tensor) -> Any:
        stacked, kinds = [(places.shape[0], *it.shape[1:]) for it in judged], [it.dtype for it in judged]
        return torch.onnx.ops.symbolic_multi_out("::Scan", [places, shared], dtypes=kinds, shapes=stacked)

    whole.judging, given = empty_loop, [_Input(item, whole.axes)]
    if isinstance(whole, WholeSignal) and model.manifest.covers != "recording":
        given.append(_Input(torch.arange(3), free=[0]))
    outer, names = _traced(whole, *given)
    inner, _ = _traced(_Judge(whole), _Input(place), _Input(shared, range(1, shared.ndim)))
    (loop,) = (node for node in outer if node.op_type == "Scan")
    inner.inputs.pop().replace_all_uses_with(cast(ir.Value, loop.inputs[1]))
    loop.resize_inputs(1)
    loop.attributes.update({it.name: it for it in ir.convenience.convert_attributes(_looping(inner))})
    return _tidied(_over_items(outer, whole.axes, names))


@torch.no_grad()
def _rehearsed(whole: Whole, item: Tensor) -> list[Tensor]:
    """What the loop over windows is given for the first of an item's, then what it gives for them all."""
    seen: list[Tensor] = []

    def noting(places: Tensor, shared: Tensor) -> Judged:
        seen.extend([places[0].clone(), shared.contiguous(), *(judged := whole.each(places, shared))])
        return judged

    whole.judging = noting
    whole(item)
    return seen


def examples(model: Model, count: int) -> Tensor:
    """So many made-up items of a few windows each, on the scale of the training data."""
    side, draws = model.contract.samples, torch.Generator().manual_seed(0)
    if not isinstance(features := model.gauge.features, MiniRocket):
        shape = (2, 3, side, side) if model.pooling else (3, side, side + side // 2)
        return torch.randint(96, 256, (count, *shape), generator=draws).float()
    noise = torch.randn(count, len(model.contract.channels), 2 * (side + model.context) + 1, generator=draws)
    return features.scale.mean[:, None] + features.scale.deviation[:, None] * noise


def signature(graph: ir.Model) -> dict[str, str]:
    """The type and shape of each input and output, by name."""

    def described(value: ir.Value) -> str:
        assert value.dtype
        optional = "optional " * isinstance(value.type, ir.OptionalType)
        return f"{optional}{value.dtype.numpy()} ({', '.join(map(str, value.shape or ()))})"

    return {str(it.name): described(it) for it in (*graph.graph.inputs, *graph.graph.outputs)}


def serialised(graph: ir.Model, metadata: Mapping[str, str]) -> bytes:
    graph.metadata_props.update(metadata)
    return ir.to_proto(graph).SerializeToString()


def is_ours(path: Path) -> bool:
    """An ONNX file opens with its version and its producer."""
    opening = onnx.ModelProto(ir_version=IR_VERSION, producer_name=PRODUCER).SerializeToString()
    with path.open("rb") as file:
        return file.read(len(opening)) == opening


def checked(content: bytes, model: Model) -> float:
    """How far onnxruntime's outputs are from torch's, which must be little. A large output may differ in proportion.

    They are the raw ones, since a sure answer hides an error. Of three `examples` the median counts: on noise, rounding
    can decide where a heartbeat is.
    """
    x, whole, options = examples(model, 3), whole_of(model), onnxruntime.SessionOptions()
    name = "probabilities" if model.task.kind == "mask" else "raw"
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])
    with torch.no_grad():
        expected = np.stack([whole(it)[name] for it in x])
    errors = np.abs(session.run([name], {INPUT: x.numpy()})[0] - expected) / (1 + np.abs(expected))
    difference = float(np.median(errors.reshape(len(x), -1).max(1)))
    if not difference <= TOLERANCE:
        raise UserError(f"In ONNX the model's answers differ by {difference:.2g}, so nothing was written. {FIX}")
    return difference


def _traced(module: nn.Module, *inputs: _Input) -> tuple[ir.Graph, list[str]]:
    """Its graph, and the names of its outputs if it returns a dictionary."""
    given, free = tuple(it.example for it in inputs), [dict.fromkeys(it.free, Dim.DYNAMIC) for it in inputs]
    try:
        with warnings.catch_warnings(action="ignore"), hushed("torch.onnx"), torch.no_grad():
            program = torch.onnx.export(
                module.eval(), given, dynamic_shapes=tuple(free), opset_version=OPSET, optimize=False, verbose=False
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0][:200]
        raise UserError(f"torch cannot convert this model to ONNX ({cause}). {FIX}") from error
    assert program
    assert program.exported_program
    ir.passes.Sequential(passes.InlinePass(), passes.ShapeInferencePass(strict_mode=False))(program.model)
    return program.model.graph, program.exported_program.call_spec.out_spec.context


def _looping(body: ir.Graph) -> dict[str, Any]:
    return {"body": body, "num_scan_inputs": 1}


def _over_items(body: ir.Graph, axes: dict[int, str], names: Iterable[str]) -> ir.Graph:
    """The graph that runs `body` on each item of a batch."""
    item = body.inputs[0]
    assert item.shape
    free = {str(item.shape[at]): name for at, name in axes.items()}

    def batched(name: str, value: ir.Value) -> ir.Value:
        sizes = (it if isinstance(it, int) else free.get(str(it), "windows") for it in value.shape or ())
        return ir.val(name, value.dtype, [BATCH, *sizes])

    inputs, nodes = [batched(INPUT, item)], []
    if len(body.inputs) > 1:
        inputs.append(ir.val(STARTS, shape=["windows"], type=ir.OptionalType(ir.TensorType(ir.DataType.INT64))))
        nodes += _or_empty(inputs[-1])
        body.inputs.pop().replace_all_uses_with(nodes[-1].outputs[0])
    outputs = [batched(*it) for it in zip(names, body.outputs, strict=True)]
    nodes.append(ir.node("Scan", inputs[:1], _looping(body), outputs=outputs))
    return ir.Graph(inputs, outputs, nodes=nodes, opset_imports={"": OPSET}, name=PRODUCER)


def _or_empty(optional: ir.Value) -> list[ir.Node]:
    """Nodes, of which the last gives the optional input's integers, or none."""
    branches = {
        "then_branch": ir.node("OptionalGetElement", [optional]),
        "else_branch": ir.node("Constant", [], {"value": ir.tensor(np.zeros(0, np.int64))}),
    }
    graphs = {name: ir.Graph([], node.outputs, nodes=[node], name=name) for name, node in branches.items()}
    is_given = ir.node("OptionalHasElement", [optional])
    return [is_given, ir.node("If", is_given.outputs, graphs)]


def _tidied(graph: ir.Graph) -> ir.Model:
    """With each weight once, and without the exporter's notes, which name files on this machine."""
    model = ir.Model(graph, ir_version=IR_VERSION, producer_name=PRODUCER, producer_version=__version__)
    met = [it for node in graph.all_nodes() for it in (*node.inputs, *node.outputs) if it]
    inner = [it for it in dict.fromkeys(met) if it not in (*graph.inputs, *graph.outputs)]
    ir.convenience.rename_values(inner, [f"v{at}" for at in range(len(inner))])  # the loops were named apart
    for value in inner:
        value.metadata_props.clear()
    for at, node in enumerate(graph.all_nodes()):
        node.name = f"n{at}"
        # onnxruntime has no kernel for CastLike, and warns of each that it meets.
        if node.op_type == "CastLike" and (like := node.inputs[1]) and like.dtype:
            node.op_type = "Cast"
            node.resize_inputs(1)
            node.attributes.add(ir.AttrInt64("to", like.dtype))
    ir.passes.Sequential(
        passes.ClearMetadataAndDocStringPass(),
        passes.RemoveUnusedNodesPass(),
        passes.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        passes.DeduplicateHashedInitializersPass(size_limit=MOST_BYTES),
    )(model)
    weights = [it.const_value for own in model.graphs() for it in own.initializers.values()]
    if (size := sum(it.nbytes for it in weights if it)) > MOST_BYTES:
        raise UserError(
            f"The model has {size / 1e9:.1f} GB of weights, and one ONNX file holds 2.1. Fit a smaller --encoder."
        )
    return model
