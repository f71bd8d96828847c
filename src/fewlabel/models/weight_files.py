"""Reading other people's checkpoints, and finding a network's tensors among whatever else they hold."""

import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Collection, Mapping
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from fewlabel.core.errors import UserError, some

Tensors = dict[str, Tensor]

SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt", ".bin", ".tar", ".torch")
# What training puts on top of an encoder.
ON_TOP = re.compile(r"fc(?!_norm)|head|classif|last_linear|proj|pred|proto|decoder|mask_token|queue|aux", re.I)
# The second copy of an encoder, which its method does not release.
SHADOW = re.compile(r"encoder_k\b|key_encoder|momentum|target|student|(\b|_)ema(\b|_)")
# A ResNet saved as nn.Sequential(*resnet.children()).
NUMBERED_RESNET = {"0": "conv1", "1": "bn1", "4": "layer1", "5": "layer2", "6": "layer3", "7": "layer4", "9": "fc"}


class _Inert:
    """Stands in for the settings and callbacks in a training checkpoint, so that none of their code runs."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


def read_checkpoint(path: Path) -> Tensors:
    """Every tensor in the file, with the keys of nested dictionaries joined by dots."""
    try:
        content = safetensors.torch.load_file(path) if path.suffix == ".safetensors" else _unpickled(path)
        tensors = _flattened(content)
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise UserError(
            f"{path} cannot be read as plain tensors ({type(error).__name__}). It is damaged, or needs its own code. "
            "Copy it again, or save the network's state_dict() alone."
        ) from None
    if not tensors:
        raise UserError(f"{path} holds no named tensors. Save the network's state_dict(), not the network.")
    return tensors


def _unpickled(path: Path) -> object:
    foreign = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
    stand_ins = [(type("Inert", (_Inert,), {}), name) for name in foreign]
    with torch.serialization.safe_globals([*stand_ins]), warnings.catch_warnings(action="ignore"):
        return torch.load(path, map_location="cpu", weights_only=True)


def _flattened(content: object, prefix: str = "") -> Tensors:
    tensors: Tensors = {}
    for key, value in content.items() if isinstance(content, Mapping) else ():
        name = f"{prefix}{key}"
        tensors |= {name: value} if isinstance(value, Tensor) else _flattened(value, f"{name}.")
    return tensors


def with_resnet_names(tensors: Tensors) -> Tensors:
    """The tensors, with torchvision's names where a ResNet's parts are numbered."""
    prefixes = [key.removesuffix("4.0.conv1.weight") for key in tensors if re.search(r"\b4\.0\.conv1\.weight$", key)]
    for prefix in prefixes:
        if f"{prefix}1.running_mean" in tensors:
            part = re.compile(rf"(?<=^{re.escape(prefix)})[014-79](?=\.)")
            tensors = {part.sub(lambda at: NUMBERED_RESNET[at[0]], key): value for key, value in tensors.items()}
    return tensors


def under_prefix(tensors: Tensors, wanted: Collection[str], source: object) -> Tensors:
    """The tensors under the prefix that has most of the `wanted` names, with that prefix taken off."""
    votes = Counter(
        key[: dot.end()] for key in tensors for dot in re.finditer(r"^|\.", key) if key[dot.end() :] in wanted
    )
    most = max(votes.values(), default=0)
    best = [prefix for prefix, count in votes.items() if count == most] or [""]
    best = [prefix for prefix in best if not SHADOW.search(prefix)] or best
    if len(best) > 1 and most > len(wanted) / 2:
        raise UserError(f"{source} holds several encoders ({some(best)}). Save the one that you want by itself.")
    return {key.removeprefix(best[0]): value for key, value in tensors.items() if key.startswith(best[0])}


def fitted(tensors: Tensors, net: nn.Module, source: object, name: str) -> Tensors:
    """Exactly the `state_dict` of `net`, taken from `tensors`. Only what sits on top of an encoder may be left over."""
    wanted = net.state_dict()
    # Old checkpoints lack batch norm's counter, which no output depends on.
    found = {key: value for key, value in wanted.items() if key.endswith("num_batches_tracked")} | tensors
    computed = {key for key, _ in net.named_buffers()}
    refuse_misfit(
        source,
        name,
        missing=[key for key in wanted if key not in found],
        misshapen=[(key, found[key].shape, value.shape) for key, value in wanted.items() if key in found],
        spare=[key for key in found if key not in wanted and key not in computed],
    )
    if broken := [key for key in wanted if not found[key].float().isfinite().all()]:
        raise UserError(f"{source} has values that are not finite in {some(broken, 3)}. Use an earlier checkpoint.")
    return {key: found[key].detach().to(value.dtype) for key, value in wanted.items()}


def refuse_misfit(
    source: object,
    name: str,
    missing: Collection[str],
    misshapen: Collection[tuple[str, torch.Size, torch.Size]],
    spare: Collection[str],
) -> None:
    """`misshapen` holds (tensor, the shape found, the shape wanted)."""
    shapes = [f"{key} as {tuple(found)}, not {tuple(wanted)}" for key, found, wanted in misshapen if found != wanted]
    unplaced = [key for key in spare if not ON_TOP.match(key)]
    faults = {"lacks {}": missing, "has {}": shapes, "has {}, for which there is no place": unplaced}
    if said := [form.format(some(keys, 3)) for form, keys in faults.items() if keys]:
        raise UserError(f"{source} does not fit {name}: it {'; it '.join(said)}. Check the file and the architecture.")
