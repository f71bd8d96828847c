"""Where an image encoder starts from: random weights, the Hugging Face hub, or a folder or file of the user's."""

import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from pydantic import TypeAdapter, ValidationError
from torch import Tensor

from fewlabel.core.errors import UserError, some
from fewlabel.core.extras import library
from fewlabel.core.progress import hushed, say
from fewlabel.models.hub import Repository, Unavailable
from fewlabel.models.weight_files import (
    SUFFIXES,
    Tensors,
    fitted,
    read_checkpoint,
    refuse_misfit,
    under_prefix,
    with_resnet_names,
)
from fewlabel.nets.backbones import Backbone, build_trunk
from fewlabel.nets.trunks import design_keys, transformers_design

# The name of each ResNet, by whether its blocks are bottlenecks and how many its third stage has.
RESNETS = {(False, 2): "resnet18", (False, 6): "resnet34", (True, 6): "resnet50", (True, 23): "resnet101"}
PATCHES = "patch_embed.proj.weight"
WEIGHT_FILES = ("model.safetensors", "pytorch_model.bin", "model.safetensors.index.json")
FORMS = (
    "Give a timm architecture (resnet50), one with a tag (resnet50.a1_in1k), a model on the Hugging Face hub "
    "(facebook/dinov2-small or hf-hub:facebook/dinov2-small), a folder with config.json and weights, "
    "or a .safetensors, .pt, .pth, .ckpt or .bin file."
)

Files = Callable[..., Path | None]  # the first of some file names that a model has


class Start(NamedTuple):
    backbone: Backbone
    weights: dict[str, Tensor] | None  # the state_dict of `ImageBody(backbone)`; None for random ones
    origin: str  # for the shareable report, so never a path


def is_architecture(name: str) -> bool:
    """Whether `name` is a bare timm architecture, such as "resnet50"."""
    return name in RESNETS.values() or bool(re.fullmatch(r"\w+", name) and library("timm").is_model(name))


def random_start(architecture: str) -> Start:
    return Start(_timm_backbone(architecture, _registered(architecture), {}, architecture), None, "random weights")


def find_start(name: str, architecture: str | None = None) -> Start:
    """The weights that `name` stands for, in any of the `FORMS`. `architecture` says what a lone file holds.

    Raises `Unavailable` where they would have to be downloaded and cannot be.
    """
    path = Path(name).expanduser()
    if is_architecture(name):
        return _imagenet(name)
    if name and path.is_dir():
        return _from_files(lambda *names: next((path / n for n in names if (path / n).is_file()), None), path)
    if path.is_file():
        return _from_file(path, architecture)
    on_hub = re.sub(r"^hf[-_]hub:", "", name)
    if _is_tagged(tagged := on_hub.removeprefix("timm/")):
        return _from_registry(tagged)
    looks_local = on_hub == name and (path.suffix in SUFFIXES or path.parent.is_dir())
    if re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", on_hub) and not looks_local:
        return _from_files(Repository(on_hub).file, on_hub)
    raise UserError(f"There is no encoder, file or folder named {name!r}. {FORMS}")


def _is_tagged(name: str) -> bool:
    return "." in name and name in library("timm").list_pretrained()


def _registered(name: str) -> dict[str, Any]:
    """What timm knows of an architecture's weights, under the name's tag or else the default one."""
    if not (is_architecture(name) or _is_tagged(name)):
        raise UserError(f"There is no timm architecture named {name!r}. Give one such as resnet18 or resnet50.")
    about = library("timm").models.get_pretrained_cfg(name)
    return about.to_dict() if about else {}


def _imagenet(architecture: str) -> Start:
    default = f"{architecture}.{_registered(architecture).get('tag')}"
    if architecture not in RESNETS.values():
        return _from_registry(default if _is_tagged(default) else architecture)
    try:
        return _from_registry(f"{architecture}.tv_in1k")  # its features transfer better than the newer recipes' do
    except Unavailable as error:
        if error.reachable or Repository(f"timm/{default}").has_cached(*WEIGHT_FILES):
            say(f"The weights of timm/{architecture}.tv_in1k cannot be had, so timm/{default} is tried.")
            return _from_registry(default)
        raise


def _from_registry(name: str) -> Start:
    """Weights that timm lists itself, which need no config.json."""
    about = _registered(name)
    if not (origin := about.get("hf_hub_id")):
        raise Unavailable(f"timm has no weights for {name} on the hub. Give a file of weights as --encoder.")
    names = [about["hf_hub_filename"]] if about.get("hf_hub_filename") else WEIGHT_FILES
    tensors = _read_weights(Repository(origin).file, origin, *names)
    return _timm_start(_timm_backbone(name, about, {}, origin), tensors, origin)


def _from_file(path: Path, architecture: str | None) -> Start:
    if path.suffix not in SUFFIXES:
        raise UserError(f"{path} is not a file of weights. {FORMS}")
    if architecture is None and path.name in WEIGHT_FILES and path.with_name("config.json").is_file():
        return find_start(str(path.absolute().parent))
    tensors = with_resnet_names(read_checkpoint(path))
    architecture = architecture or _which_resnet(tensors, path)
    start = _timm_start(_timm_backbone(architecture, _registered(architecture), {}, path), tensors, path)
    say(f"{path} does not say how its images were normalised, so the usual values for {architecture} are used.")
    return start


def _which_resnet(tensors: Tensors, path: Path) -> str:
    blocks = {int(at[1]) for key in tensors if (at := re.search(r"\blayer3\.(\d+)\.", key))}
    bottleneck = any(re.search(r"\blayer\d\.\d+\.conv3\.", key) for key in tensors)
    if (name := RESNETS.get((bottleneck, max(blocks, default=0) + 1))) is None:
        raise UserError(
            f"{path} is not a ResNet18, 34, 50 or 101: it holds {some(tensors, 3)}. Name it model{path.suffix} and "
            'give its folder, with a config.json such as {"architecture": "vit_small_patch16_224"}.'
        )
    return name


def _from_files(files: Files, source: str | Path) -> Start:
    """A model in timm's or transformers' format. `source` is its id on the hub, or its folder."""
    if (path := files("config.json")) is None:
        raise UserError(f"{source} has no config.json, so it is in neither timm's nor transformers' format. {FORMS}")
    config = _read_json(path)
    if "architecture" in config:
        about = config.get("pretrained_cfg", config)  # old configs are flat
        name = str(config["architecture"])
        backbone = _timm_backbone(name, _registered(name) | about, config.get("model_args") or {}, source)
        return _timm_start(backbone, _read_weights(files, source, *WEIGHT_FILES), source)
    if "model_type" not in config:
        raise UserError(f"The config.json of {source} names no `architecture` and no `model_type`. {FORMS}")
    backbone = _transformers_backbone(config, files("preprocessor_config.json"), source)
    return _transformers_start(backbone, _read_weights(files, source, *WEIGHT_FILES), source)


def _read_json(path: Path) -> dict[str, Any]:
    try:
        return TypeAdapter(dict[str, Any]).validate_json(path.read_bytes().removeprefix(b"\xef\xbb\xbf"))
    except OSError, ValidationError:
        raise UserError(f"{path} cannot be read as JSON. Copy or download it again.") from None


def _read_weights(files: Files, source: str | Path, *names: str) -> Tensors:
    if (path := files(*names)) is None:
        raise UserError(f"{source} has no {' or '.join(names[:2])}. Copy it again, or give the file of weights itself.")
    if path.suffix != ".json":
        return read_checkpoint(path)
    shards = sorted({Path(shard).name for shard in _read_json(path).get("weight_map", {}).values()})
    if any(it.endswith(".json") for it in shards):
        raise UserError(f"{path} lists another list, rather than files of weights. Copy it again.")
    return {key: value for shard in shards for key, value in _read_weights(files, source, shard).items()}


def _start(backbone: Backbone, state: Tensors, source: str | Path) -> Start:
    origin = "a local file" if isinstance(source, Path) else source
    return Start(backbone, {f"net.{key}": value for key, value in state.items()}, origin)


def _timm_backbone(name: str, about: dict[str, Any], model_args: dict[str, Any], source: object) -> Backbone:
    """`about` is timm's `pretrained_cfg`."""
    arguments = {"img_size": list(about["input_size"][-2:])} if about.get("fixed_input_size") else {}
    # The classifier goes, and a model saved without pooling gets its architecture's.
    arguments |= {key: value for key, value in model_args.items() if key != "num_classes" and value not in ("", None)}
    scale = {ours: about[theirs] for ours, theirs in (("mean", "mean"), ("deviation", "std")) if theirs in about}
    return Backbone.checked({"library": "timm", "name": name.partition(".")[0], "arguments": arguments} | scale, source)


def _timm_start(backbone: Backbone, tensors: Tensors, source: str | Path) -> Start:
    net = _empty(backbone)
    tensors = under_prefix(tensors, net.state_dict(), source)
    if unsaid := _unsaid_arguments(tensors, net.state_dict()):
        backbone = backbone.model_copy(update={"arguments": backbone.arguments | unsaid})
        net = _empty(backbone)
    try:
        return _start(backbone, fitted(tensors, net, source, backbone.name), source)
    except UserError as misfit:
        # timm can translate its own older names, and those of a model's authors.
        try:
            translated = sys.modules[type(net).__module__].checkpoint_filter_fn(tensors, net)
            if PATCHES in tensors and tensors[PATCHES].shape[-2:] != translated[PATCHES].shape[-2:]:
                raise misfit  # it also resamples another model's patches to fit
            return _start(backbone, fitted(translated, net, source, backbone.name), source)
        except Exception:
            raise misfit from None


def _empty(backbone: Backbone) -> Any:
    """The library's network, built without moving the caller's random numbers."""
    with torch.random.fork_rng(devices=[]):
        return build_trunk(backbone).net


def _unsaid_arguments(tensors: Tensors, wanted: Tensors) -> dict[str, Any]:
    """What the model cards of UNI and Virchow pass by hand, as their tensors show it."""
    unsaid: dict[str, Any] = {}
    if "blocks.0.ls1.gamma" in tensors.keys() - wanted:
        unsaid["init_values"] = 1e-5
    found, built = (state.get("blocks.0.mlp.fc2.weight") for state in (tensors, wanted))
    if found is not None and built is not None and (len(found), 2 * found.shape[-1]) == built.shape:
        say("This model's MLPs are gated, which its config does not say. They are taken to be SwiGLU.")
        unsaid |= {"mlp_layer": "SwiGLUPacked", "act_layer": "silu"}
    return unsaid


def _transformers_backbone(config: dict[str, Any], preprocessor: Path | None, source: object) -> Backbone:
    name = str(config["model_type"])
    if "AutoModel" in config.get("auto_map", {}):
        raise UserError(f"{source} needs code of its own, which fewlabel does not run. Choose another encoder.")
    if name == "clip":
        name, config = "clip_vision_model", config.get("vision_config") or {}
    arguments = {key: config[key] for key in sorted(design_keys(name) & config.keys())}
    scale = {}
    steps = _read_json(preprocessor) if preprocessor else {}
    if not steps.get("do_normalize", True):
        scale = {"mean": (0, 0, 0), "deviation": (1, 1, 1)}
    elif {"image_mean", "image_std"} <= steps.keys():
        scale = {"mean": steps["image_mean"], "deviation": steps["image_std"]}
    else:
        say(f"{source} does not say how its images were normalised, so ImageNet's values are used.")
    return Backbone.checked({"library": "transformers", "name": name, "arguments": arguments} | scale, source)


def _transformers_start(backbone: Backbone, tensors: Tensors, source: str | Path) -> Start:
    """The library places the tensors, since it renames them between its versions."""
    kind, config, options = transformers_design(backbone.name, backbone.arguments)
    bars = library("transformers.utils.logging")
    shown = bars.is_progress_bar_enabled()
    bars.disable_progress_bar()
    try:
        with hushed("transformers"):
            net, report = kind.from_pretrained(
                None,
                config=config,
                state_dict=tensors,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
                **options,
            )
    finally:
        if shown:
            bars.enable_progress_bar()
    parts = tuple(f"{part}." for part, _ in net.named_children())
    spare = [
        key for key in report["unexpected_keys"] if key.removeprefix(f"{net.base_model_prefix}.").startswith(parts)
    ]
    missing = [key for key in report["missing_keys"] if not key.endswith("num_batches_tracked")]
    refuse_misfit(source, backbone.name, sorted(missing), sorted(report["mismatched_keys"]), sorted(spare))
    return _start(backbone, fitted(net.state_dict(), net.float(), source, backbone.name), source)
