"""The commands on patches, masks and slides, with a tiny network and no download."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from helpers import cli, page_text, quick_fit
from images import filled, texture, write_image, write_slide
from matplotlib.path import Path as Outline
from PIL import Image
from safetensors.torch import save_file
from sklearn.metrics import f1_score
from test_tiles import tissue

import fewlabel as fl
from fewlabel.models import starts
from fewlabel.models.grid import StudyBook
from fewlabel.models.hub import Unavailable
from fewlabel.workflows import demo
from fewlabel.workflows.simulate_tissue import simulate_patches

TINY = fl.Settings(
    folds=1,
    encoder="test_resnet",
    weights="random",
    view_size=32,
    probe_size=32,
    probe_turns={"random": 2},
    fine_tune=True,
    pretrain_steps=6,
    pretrain_batch_size=16,
    held_out_folds=1,
    scratch_steps=10,
    finetune_steps=10,
    attention_steps=40,
)


@pytest.fixture(scope="module")
def patches(tmp_path_factory):
    simulate_patches(folder := tmp_path_factory.mktemp("patches"), count=120, size=48)
    return folder


@pytest.fixture(scope="module")
def faded(tmp_path_factory):
    """Other people's patches, from a laboratory that stains more weakly."""
    simulate_patches(folder := tmp_path_factory.mktemp("faded"), count=60, size=48, seed=1)
    for path in folder.glob("images/*.png"):
        write_image(path, (255 * (np.asarray(Image.open(path)) / 255) ** [0.4, 0.5, 0.7]).astype(np.uint8))
    return folder


@pytest.fixture(scope="module")
def patch_run(patches, tmp_path_factory):
    return quick_fit(patches, tmp_path_factory.mktemp("runs") / "run", labels=patches / "labels.csv", settings=TINY)


@pytest.fixture(scope="module")
def mask_run(patches, tmp_path_factory):
    settings = TINY.replaced(scratch_steps=50, finetune_steps=5)
    return quick_fit(patches, tmp_path_factory.mktemp("runs") / "run", labels=patches / "masks.csv", settings=settings)


@pytest.fixture(scope="module")
def slide_run(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            demo, "SLIDES", {"labelled": 16, "unlabelled": 0, "tested": 8, "pixels": 512, "lesion_share": 0.12}
        )
        patch.setattr(demo, "TILES", {**TINY.model_dump(exclude_defaults=True), "size": 32, "mpp": 1.5})
        return fl.demo(tmp_path_factory.mktemp("runs") / "demo", tissue=True, device="cpu", quiet=True)


def test_patches_are_classified_and_the_model_repeats_itself_on_another_format(patch_run, patches, tmp_path, readable):
    results, tested = patch_run.results, pd.read_csv(patch_run.folder / "predictions.csv")
    assert list(results["candidates"]) == [
        "texture",
        *(f"random_{it}" for it in ("probe", "finetune", "pretrained_probe", "pretrained_finetune")),
    ]
    truth = tested.merge(pd.read_csv(patches / "labels.csv"), on="file")["label"]
    assert results["test"]["macro_f1"]["value"] == pytest.approx(f1_score(truth, tested["prediction"], average="macro"))
    assert results["test"]["macro_f1"]["value"] > 0.8
    assert "P00" not in page_text(patch_run.report)
    for file in tested["file"]:
        write_image((tmp_path / file).with_suffix(".tif"), Image.open(patches / file).convert("RGBA"))
    again = fl.predict(patch_run.folder, tmp_path, quiet=True)
    np.testing.assert_allclose(again.filter(like="p_"), tested.filter(like="p_"), atol=1e-4)
    readable(patch_run.examples)


def test_masks_are_cross_validated_too(patches, tmp_path):
    sheet = pd.read_csv(patches / "masks.csv").drop(columns="split", errors="ignore")[:24]
    settings = TINY.replaced(folds=2, scratch_steps=2, finetune_steps=2, pretrain_steps=2)
    run = quick_fit(patches, tmp_path, labels=sheet, settings=settings)
    masks = pd.read_csv(tmp_path / "predictions.csv")["prediction"]
    assert len(set(masks)) == run.results["data"]["test"]["items"] == 24
    assert all((tmp_path / it).is_file() for it in masks)


def test_the_plan_repeats_and_test_patients_change_no_weight(patch_run, patches, faded, tmp_path):
    folder, split = shutil.copytree(patches, tmp_path / "data"), pd.read_csv(patch_run.folder / "split.csv")
    for file, other in zip(split.query("split == 'test'")["file"], faded.glob("images/*"), strict=False):
        shutil.copy(other, folder / file)
    run = quick_fit(folder, tmp_path / "run", labels=folder / "labels.csv", settings=patch_run.folder / "settings.toml")
    assert run.results["test"] != patch_run.results["test"]
    torch.testing.assert_close(*(fl.load_model(it.folder).state_dict() for it in (run, patch_run)), atol=0, rtol=0)


def test_a_count_is_predicted(patches, tmp_path):
    options = {"labels": patches / "labels.csv", "label_column": "cells", "task": "number"}
    results = quick_fit(patches, tmp_path, settings=TINY.replaced(fine_tune=False), **options).results
    assert results["test"]["mae"]["value"] < 0.6 * results["constant"]["mae"]


def test_masks_are_learnt_written_and_scored_elsewhere(mask_run, patches, tmp_path, readable):
    tested = pd.read_csv(mask_run.folder / "predictions.csv")
    found = np.array([Image.open(mask_run.folder / it) for it in tested["prediction"]])
    truth = np.array([Image.open(patches / it.replace("images", "masks")) for it in tested["file"]])
    dice = mask_run.results["test"]["dice"]["value"]
    assert dice == pytest.approx(f1_score(truth.ravel() > 0, found.ravel() > 0))
    assert dice > 0.7

    simulate_patches(tmp_path / "large", count=6, size=101, seed=2)
    table = fl.predict(mask_run.folder, tmp_path / "large", out=tmp_path / "out.csv", quiet=True)
    assert {Image.open(tmp_path / it).size for it in table["prediction"]} == {(101, 101)}
    assert json.loads((tmp_path / table["prediction"][0]).with_suffix(".geojson").read_text())["features"]
    options = {"out": tmp_path / "evaluated", "other_people": True, "quiet": True}
    evaluated = fl.evaluate(mask_run.folder, tmp_path / "large", tmp_path / "large/masks.csv", **options)
    assert evaluated.results["test"]["dice"]["value"] > 0.6
    assert "IoU" in page_text(evaluated.report)
    with pytest.raises(fl.UserError, match="not on pixels or whole slides"):
        fl.adapt(mask_run.folder, tmp_path / "large", out=tmp_path / "adapted")
    readable(mask_run.report, mask_run.examples)


def test_labels_on_slides_alone_give_a_heat_map_that_finds_the_lesion(slide_run, readable):
    assert slide_run.results["simulated"]
    assert slide_run.results["test"]["macro_auroc"]["value"] > 0.9
    hits = []
    for file, tiles in pd.read_csv(slide_run.folder / "test-maps/tiles.csv").groupby("file"):
        assert tiles["attention"].sum() == pytest.approx(1, abs=1e-3)
        x, y, side = tiles.loc[(tiles["attention"] * tiles["p_tumour"]).idxmax(), ["x", "y", "side"]]
        drawn = json.loads((slide_run.folder / "data/truth" / file).with_suffix(".geojson").read_text())["features"]
        hits += [
            Outline(it["geometry"]["coordinates"][0]).contains_point((x + side / 2, y + side / 2)) for it in drawn[:1]
        ]
    assert hits == [True] * 4
    assert len(list(slide_run.folder.glob("test-maps/*.png"))) == 8
    readable(slide_run.examples)


def test_a_patients_slides_share_one_answer_if_the_label_is_theirs(slide_run, tmp_path):
    data = slide_run.folder / "data"
    sheet = pd.read_csv(data / "labels.csv").sort_values(["split", "label"])
    sheet["patient"] = [f"person {it // 2}" for it in range(len(sheet))]
    settings = TINY.replaced(size=32, mpp=1.5, attention_steps=5)
    run = quick_fit(data, tmp_path / "run", labels=sheet, settings=settings)
    tested = pd.read_csv(run.folder / "predictions.csv").merge(sheet, on="file")
    assert tested.groupby("patient")["p_tumour"].nunique().tolist() == [1] * 4


def test_the_command_maps_a_patch_model_over_a_slide_only_at_a_stated_scale(patch_run, slide_run, tmp_path):
    (slides := tmp_path / "slides").mkdir()
    shutil.copy(slide_run.folder / "data/P0000.tif", slides)
    write_slide(slides / "glass.svs", filled(512, 512), 1)
    with pytest.raises(fl.UserError, match="--mpp"):
        fl.predict(patch_run.folder, slides, quiet=True)
    done = cli("predict", patch_run.folder, slides, "--mpp", 1, "--out", tmp_path / "tiles.csv")
    assert done.returncode == 0, done.stderr
    table = pd.read_csv(tmp_path / "tiles.csv")
    assert table.set_index("file").loc["glass.svs", "problem"].startswith("no tissue")
    drawn = json.loads((tmp_path / "tiles-maps/P0000.geojson").read_text())["features"]
    assert len(drawn) == table["prediction"].count() > 30


def test_an_encoder_of_patches_and_slides_is_carried_into_fit_and_embeds(patches, slide_run, tmp_path):
    sources, settings = [patches, slide_run.folder / "data"], TINY.replaced(size=48, tiles_per_slide=5)
    encoder = fl.pretrain(
        sources, patches / "labels.csv", out=tmp_path / "encoder", settings=settings, mpp=1, quiet=True
    )
    assert encoder.results["data"]["windows"] == 96 + 24 * 5
    frozen = TINY.replaced(fine_tune=False)
    run = quick_fit(
        patches, tmp_path / "run", labels=patches / "labels.csv", settings=frozen, encoder=encoder.folder, mpp=1
    )
    assert run.results["data"]["test"]["items"] == 24
    assert list(run.results["candidates"]) == ["texture", "random_probe", "pretrained_probe"]
    assert fl.embed(encoder.folder, patches, quiet=True).vectors.shape[0] == 120


def test_with_no_weights_at_hand_it_says_so_and_goes_on_from_random(patches, tmp_path, monkeypatch, capsys):
    def offline(*_):
        raise Unavailable("The weights cannot be downloaded.")

    monkeypatch.setattr(starts, "find_start", offline)
    options = {
        "labels": patches / "labels.csv",
        "settings": TINY.model_copy(update={"weights": None, "fine_tune": False}),
    }
    run = quick_fit(patches, tmp_path / "run", quiet=False, **options)
    assert "Going on from random weights" in capsys.readouterr().err
    assert "No pretrained weights could be had" in page_text(run.report)
    with pytest.raises(fl.UserError, match="cannot be downloaded"):
        quick_fit(patches, tmp_path / "asked", weights="imagenet", **options)


def test_a_file_of_weights_is_a_start_and_other_weights_under_its_name_are_another_run(patches, tmp_path):
    def fit():
        settings = TINY.replaced(starts=("hub",), fine_tune=False)
        return quick_fit(patches, tmp_path / "run", labels=patches / "labels.csv", settings=settings, weights=path)

    path, network = tmp_path / "secret.safetensors", timm.create_model("test_resnet", num_classes=0)
    save_file(network.state_dict(), path)
    run = fit()
    assert list(run.results["candidates"]) == ["texture", "hub_probe", "hub_pretrained_probe"]
    assert str(tmp_path) not in page_text(run.report) + (run.folder / "settings.toml").read_text()
    save_file({name: 2 * it for name, it in network.state_dict().items()}, path)
    with pytest.raises(fl.UserError, match="--out"):
        fit()


def test_another_stain_is_a_shift_and_adapting_repairs_it(patch_run, faded, tmp_path):
    options = {"other_people": True, "settings": fl.Settings(adapt_steps=30), "device": "cpu", "quiet": True}
    results = fl.adapt(patch_run.folder, faded, faded / "labels.csv", out=tmp_path / "adapted", **options).results
    before, after = (results["adaptation"]["measured"][it]["test"]["macro_f1"]["value"] for it in ("before", "after"))
    assert results["shift"]["shifted"]
    assert after > before + 0.1
    assert len(fl.predict(tmp_path / "adapted", faded, quiet=True).dropna(subset="prediction")) == 60


def test_the_histopathology_study_scores_classes_masks_and_slides_and_pretrains_on_a_set_with_no_label(
    patches, slide_run, tmp_path
):
    grids = StudyBook.read("histopathology", quick=True).active_grids()
    assert grids["resolution"].pretrain_mpp == ((1,), (0.5,), (0.25,), (1, 0.5, 0.25))
    (tmp_path / "study.toml").write_text(
        'extends = "histopathology"\n[quick]\nmost_items = 16\nmost_view_size = 32\nmost_batch_size = 8\n'
        'pretraining_scale = 1e-5\nsupervised_scale = 0.01\ncommon.encoder = "test_resnet"\n'
        "common.attention = { epochs = 1, batch_size = 8, rate = 1e-3 }\n"
        'grids.starts = { encoder = "test_resnet", start = "random", label_fraction = 1 }\n'
        'grids.resolution = { data = "slides", pretrain_mpp = [2, [1, 2]] }\ngrids.optimiser.data = "classes"\n'
        + "".join(f"grids.{it}.skip = true\n" for it in grids if it not in ("starts", "resolution", "optimiser"))
    )
    simulate_patches(tmp_path / "more", count=8, size=48, seed=3)
    data = {"classes": patches, "masks": patches, "slides": slide_run.folder / "data", "more": tmp_path / "more"}
    labels = {
        "classes": patches / "labels.csv",
        "masks": patches / "masks.csv",
        "slides": data["slides"] / "labels.csv",
    }
    options = {"out": tmp_path / "out", "quick": True, "other_people": True, "mpp": 1, "size": 48, "quiet": True}
    output = fl.study(tmp_path / "study.toml", data, labels, **options)
    table = pd.read_csv(output.folder / "results.csv")
    scored = table[table["metric"].isin(["macro_f1", "dice"]) & table["class"].isna()]
    assert scored.query("grid == 'starts'").groupby("data")["protocol"].agg(list).to_dict() == {
        "classes": ["scratch", "random", "probe", "finetune"],
        "masks": ["scratch", "finetune"],
        "slides": ["random", "probe"],
    }
    assert scored.query("grid == 'resolution'")["pretrain_mpp"].dropna().tolist() == ["2", "1+2"]
    assert scored.query("grid == 'optimiser' and protocol == 'probe'")["method"].nunique() == 3
    assert "pretrained and frozen" in page_text(output.report)


def test_a_slides_label_reaches_no_model_a_stain_reference_does_and_glass_gets_no_prediction(tmp_path):
    settings, weights = TINY.replaced(size=32, mpp=2, attention_steps=5, normalise_stain=True), []
    sheet = pd.DataFrame({"file": list("01234567"), "patient": range(8), "label": list("ab" * 4)})
    for name in ("first", "second"):
        for seed in range(8):
            write_slide(tmp_path / name / f"{seed}.svs", tissue(256, seed), label=texture(64, 64, len(name)))
        run = quick_fit(
            fl.load(tmp_path / name, sheet.assign(split=["train"] * 6 + ["test"] * 2)),
            tmp_path / f"{name} run",
            settings=settings,
        )
        weights.append((run.folder / "model/model.safetensors").read_bytes())
    assert weights[0] == weights[1]
    assert run.model.contract.stain
    write_slide(tmp_path / "first/glass.svs", filled(256, 256))
    table = fl.predict(run.folder, tmp_path / "first", quiet=True).set_index("file")
    assert table["prediction"].isna().tolist() == [False] * 8 + [True]
    assert table.loc["glass.svs", "problem"].startswith("no tissue")
