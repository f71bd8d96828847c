"""Image backbones against torchvision, timm and transformers, and the forms that their weights come in."""

import copy
import json
import os
import socket
from argparse import Namespace

import pytest
import torch
from capture import NoHostTensors
from safetensors.torch import save_file
from torch.nn import functional

from fewlabel.core.errors import UserError
from fewlabel.models import hub
from fewlabel.models.hub import Unavailable
from fewlabel.models.weights import find_start, is_architecture, random_start
from fewlabel.nets.backbones import IMAGENET_DEVIATION, IMAGENET_MEAN, Backbone, ImageBody
from fewlabel.nets.trunks import TimmTrunk

timm = pytest.importorskip("timm")
torchvision = pytest.importorskip("torchvision")
constants = pytest.importorskip("huggingface_hub.constants")

SMALL_VIT = {"embed_dim": 12, "depth": 6, "num_heads": 2}
THIN_RESNET = Backbone(library="timm", name="resnet18", arguments={"channels": [8, 8, 16, 16]})
VIT = Backbone(library="timm", name="vit_tiny_patch16_224", arguments=SMALL_VIT)
SWIN = Backbone(
    library="timm",
    name="swin_tiny_patch4_window7_224",
    arguments={"img_size": 32, "embed_dim": 6, "depths": [1, 1], "num_heads": [1, 1], "window_size": 4},
)


def images(height=32, width=32):
    return 255 * torch.rand(2, 3, height, width, generator=torch.Generator().manual_seed(0))


def normalised(x, mean=IMAGENET_MEAN, deviation=IMAGENET_DEVIATION):
    return torchvision.transforms.functional.normalize(x / 255, mean, deviation)


def loaded(start):
    body = ImageBody(start.backbone).eval()
    body.load_state_dict(start.weights)
    return body


@pytest.fixture(scope="module")
def resnet():
    net = torchvision.models.resnet18()
    net(normalised(images()))  # moves batch norm's statistics off their defaults
    return net.eval()


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    return tmp_path


@pytest.fixture
def thin(monkeypatch):
    """Narrows every ResNet, to save time."""
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, **options: create(name, channels=(4, 4, 8, 8), **options))


@pytest.mark.parametrize(
    ("name", "count"),
    [("resnet18", 11_176_512), ("resnet34", 21_284_672), ("resnet50", 23_508_032), ("resnet101", 42_500_160)],
)
def test_resnets_have_the_published_number_of_parameters(name, count):
    net = TimmTrunk(random_start(name).backbone.name, {"device": "meta"}).net
    assert sum(parameter.numel() for parameter in net.parameters()) == count


def test_a_training_checkpoint_gives_torchvisions_outputs(resnet, tmp_path):
    state = {f"model.resnet.{key}": value for key, value in resnet.state_dict().items() if "num_batches" not in key}
    state["model.resnet.fc.2.weight"] = torch.ones(2, 2)
    torch.save({"state_dict": state, "hparams": Namespace(rate=1), "epoch": 3}, tmp_path / "mrs_smith.ckpt")
    start = find_start(str(tmp_path / "mrs_smith.ckpt"))
    assert "smith" not in start.origin + start.backbone.model_dump_json()

    body, x = loaded(start), images(50, 75)
    expected = [resnet.relu(resnet.bn1(resnet.conv1(normalised(x))))]
    for stage in (torch.nn.Sequential(resnet.maxpool, resnet.layer1), resnet.layer2, resnet.layer3, resnet.layer4):
        expected.append(stage(expected[-1]))
    torch.testing.assert_close(body.maps(x), expected, atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(body.pooled(x), [one.mean((2, 3)) for one in expected], atol=1e-4, rtol=1e-4)
    assert (body.strides, body.widths) == ([2, 4, 8, 16, 32], [64, 64, 128, 256, 512])


@pytest.mark.parametrize(("backbone", "strides"), [(THIN_RESNET, [2, 4, 8, 16, 32]), (VIT, [16] * 5), (SWIN, [4, 8])])
def test_a_body_takes_any_size_and_a_shallow_one_is_its_beginning(backbone, strides):
    body, shallow = ImageBody(backbone).eval(), ImageBody(backbone, depth=len(strides) - 1).eval()
    assert shallow.state_dict().keys() < body.state_dict().keys()
    shallow.load_state_dict({key: body.state_dict()[key] for key in shallow.state_dict()})
    for x in (images(37, 70), images(9, 9)):
        maps, pooled = body.maps(x), body.pooled(x)
        sizes = [functional.max_pool2d(x, 1, stride).shape[2:] for stride in strides]
        assert [one.shape for one in maps] == [(2, n, *size) for n, size in zip(body.widths, sizes, strict=True)]
        assert [one.shape[1] for one in pooled] == body.pooled_widths
        assert torch.equal(pooled[-1], body(x))
        torch.testing.assert_close(shallow.maps(x), maps[:-1])
        torch.testing.assert_close(shallow(x), pooled[-2])


@pytest.mark.parametrize("backbone", [THIN_RESNET, VIT])
def test_a_copy_trains_all_its_own_parameters_without_the_host(backbone):
    original = ImageBody(backbone)
    body = copy.deepcopy(original).to("meta")
    with NoHostTensors():
        body(torch.empty(2, 3, 40, 40, device="meta")).sum().backward(inputs=list(body.parameters()))
    assert all(parameter.grad is not None for parameter in body.parameters())
    assert all(parameter.grad is None for parameter in original.parameters())


def test_the_seed_alone_sets_a_random_body():
    def built(seed):
        torch.manual_seed(seed)
        return ImageBody(THIN_RESNET).state_dict()

    torch.testing.assert_close(built(0), built(0), atol=0, rtol=0)
    assert not torch.equal(built(0)["net.conv1.weight"], built(1)["net.conv1.weight"])
    assert built(0)["net.bn1.num_batches_tracked"] == 0


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"name": "hf-hub:timm/resnet18.a1_in1k"}, "bare architecture"),
        ({"name": "resnet19"}, "resnet19"),
        ({"arguments": {"pretrained": True}}, "pretrained"),
        ({"arguments": {"checkpoint_path": "weights.pt"}}, "checkpoint_path"),
        ({"arguments": {"block_args": {"from": "/home/me"}}}, "block_args"),
        ({"arguments": {"colour": 1}}, "colour"),
        ({"deviation": [1, 0, 1]}, "deviation"),
    ],
)
def test_a_design_that_is_wrong_or_would_load_something_is_refused(change, named):
    with pytest.raises(UserError, match=named):
        ImageBody(Backbone.checked({"library": "timm", "name": "resnet18"} | change, "model.json"))


@pytest.mark.usefixtures("thin")
@pytest.mark.parametrize("name", ["resnet34", "resnet50"])
def test_a_resnet_is_known_by_its_tensors_and_the_momentum_copy_is_left(name, tmp_path):
    state = torch.nn.Sequential(*timm.create_model(name).children()).state_dict()
    both = {f"module.encoder_k.{key}": value + 1 for key, value in state.items()}
    save_file(both | {f"module.encoder_q.{key}": value for key, value in state.items()}, tmp_path / "moco.safetensors")
    start = find_start(str(tmp_path / "moco.safetensors"))
    assert start.backbone.name == name
    assert torch.equal(start.weights["net.layer4.1.conv2.weight"], state["7.1.conv2.weight"])


@pytest.mark.usefixtures("thin")
@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("layer2.1.bn1.running_var", None),
        ("layer4.0.conv1.weight", torch.ones(3)),
        ("layer1.2.conv1.weight", torch.ones(3)),
        ("bn1.bias", torch.full([64], torch.nan)),
    ],
)
def test_a_missing_misshapen_spare_or_broken_tensor_is_named(key, value, tmp_path):
    state = timm.create_model("resnet18").state_dict() | {key: value}
    torch.save(state, tmp_path / "weights.pth")
    with pytest.raises(UserError, match=key):
        find_start(str(tmp_path / "weights.pth"), "resnet18")


def test_code_in_a_checkpoint_is_not_run(tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"hook": MakesFolder()}, tmp_path / "weights.pt")
    with pytest.raises(UserError, match=r"weights\.pt"):
        find_start(str(tmp_path / "weights.pt"))
    assert not (tmp_path / "ran").exists()


def test_a_timm_folder_gives_timms_outputs_though_its_config_leaves_out_the_gates(tmp_path):
    unsaid = {"init_values": 0.5, "mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}
    net = timm.create_model(VIT.name, img_size=32, num_classes=0, **SMALL_VIT, **unsaid).eval()
    about = {"mean": [0.7, 0.6, 0.7], "std": [0.2, 0.3, 0.1], "input_size": [3, 32, 32]}
    config = {"architecture": VIT.name, "model_args": SMALL_VIT | {"global_pool": ""}, "pretrained_cfg": about}
    (tmp_path / "config.json").write_text(json.dumps(config))
    torch.save(net.state_dict(), tmp_path / "pytorch_model.bin")
    expected = net(normalised(images(), about["mean"], about["std"]))
    torch.testing.assert_close(loaded(find_start(str(tmp_path)))(images()), expected, atol=1e-4, rtol=1e-4)


def test_a_transformers_folder_gives_its_outputs_and_loads_strictly(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.ViTConfig(
        hidden_size=8, num_hidden_layers=2, num_attention_heads=2, intermediate_size=8, image_size=48
    )
    classifier = transformers.ViTForImageClassification(config).eval()
    classifier.save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"image_mean": [0.5] * 3, "image_std": [0.4] * 3}))
    start = find_start(str(tmp_path))
    body = loaded(start)
    tokens = classifier.vit(normalised(images(), [0.5], [0.4]), interpolate_pos_encoding=True).last_hidden_state
    torch.testing.assert_close(body(images()), tokens[:, 0], atol=1e-4, rtol=1e-4)
    torch.testing.assert_close(body.maps(images())[-1].flatten(2).mT, tokens[:, 1:], atol=1e-4, rtol=1e-4)

    for change in ({"name": "timm_wrapper"}, {"arguments": {"attn_implementation": "flash_attention_2"}}):
        with pytest.raises(UserError, match=r"timm_wrapper|attn_implementation"):
            ImageBody(start.backbone.model_copy(update=change))
    save_file(
        {k: v for k, v in classifier.state_dict().items() if "cls_token" not in k}, tmp_path / "model.safetensors"
    )
    with pytest.raises(UserError, match=r"lacks embeddings\.cls_token"):
        find_start(str(tmp_path))


@pytest.mark.usefixtures("thin")
def test_offline_the_cache_serves_and_the_torchvision_recipe_is_preferred(empty_cache, capsys):
    with pytest.raises(Unavailable, match="HF_HUB_OFFLINE"):
        find_start("resnet18")
    for tag in ("a1_in1k", "tv_in1k"):
        folder = empty_cache / f"models--timm--resnet18.{tag}"
        for part in ("refs", "snapshots/0"):
            (folder / part).mkdir(parents=True)
        (folder / "refs/main").write_text("0")
        save_file(timm.create_model("resnet18").state_dict(), folder / "snapshots/0/model.safetensors")
        assert find_start("resnet18").origin == f"timm/resnet18.{tag}"
    assert find_start("hf-hub:timm/resnet18.a1_in1k").origin == "timm/resnet18.a1_in1k"
    assert "Downloading" not in capsys.readouterr().err


@pytest.mark.usefixtures("empty_cache")
def test_a_hub_that_never_answers_is_given_up_on(monkeypatch, capsys):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"http://127.0.0.1:{silent.getsockname()[1]}"
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr("huggingface_hub.hf_hub_url", lambda *_: address)
        monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: pytest.fail("it went on to download"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(hub, "ANSWER_SECONDS", 0.05)
        with pytest.raises(Unavailable, match=r"cannot be reached.*Timeout"):
            find_start("someone/encoder")
    assert "Downloading the weights of someone/encoder" in capsys.readouterr().err


@pytest.mark.usefixtures("empty_cache")
@pytest.mark.parametrize("name", ["resnet19", "resnet18.no_such_tag", "weights/gone.pth", "/no/such/folder", ""])
def test_an_unknown_name_is_told_the_forms(name):
    assert not is_architecture(name)
    with pytest.raises(UserError, match="Give a timm architecture"):
        find_start(name)
