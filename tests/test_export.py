"""An exported model gives what `predict` gives. Exporting is slow, so each model here stands for many kinds."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from helpers import CPU, cli, heartbeats, tones
from images import texture, write_image, write_slide
from markdown_it import MarkdownIt
from test_tiles import tissue

import fewlabel as fl
from fewlabel.core.settings import Statements
from fewlabel.data.contract import Contract
from fewlabel.data.stain import USUAL_DENSITY
from fewlabel.data.task import Task
from fewlabel.models import onnx_file
from fewlabel.models.gauge import Gauge, untrained_features
from fewlabel.models.model import Manifest, Member, Model
from fewlabel.models.predictor import Architecture, Predictor
from fewlabel.models.trees import grow
from fewlabel.models.weights import random_start
from fewlabel.nets.fourier import power_spectrum
from fewlabel.nets.image_encoder import Sight

STORED = Path(__file__).with_name("stored") / "1"  # trees, a linear model, MiniRocket, median beats and a network
CLASSES = Task(kind="class", classes=("a", "b", "c"))
LEADS = {"channels": ["I", "II"], "rate": 100, "unit": "mV"}


def run(path, x, **inputs):
    session = onnx_file.onnxruntime.InferenceSession(path)
    found = session.run(None, {"x": np.asarray(x, np.float32)} | inputs)
    return dict(zip((it.name for it in session.get_outputs()), found, strict=True))


def snippet(card):
    return re.search(r"```python\n(.*?)```", card.read_text(), re.DOTALL)[1]


def by_snippet(exported, monkeypatch):
    monkeypatch.chdir(exported.file.parent)
    exec(snippet(exported.card), names := {})
    return names["answer"]


def assert_as_predicted(found, table, prefix=""):
    """The table has a row for each item or, with a prefix, for each piece of the first."""
    found = {
        name.removeprefix(prefix): it[0] if prefix else it for name, it in found.items() if name.startswith(prefix)
    }
    expected = table.filter(regex="^p_")
    np.testing.assert_allclose(found["probabilities"], expected, atol=1e-3)
    called = [";".join(expected.columns.str[2:][row]) or "none" for row in found["predicted"]]
    assert called == table["prediction"].tolist()
    if "unfamiliar" in table:
        np.testing.assert_allclose(found["unfamiliar"], table["unfamiliar"], rtol=0.01, atol=2e-3)


def untrained(contract, task, examples, *architectures, covers="recording"):
    """A blend whose answers vary among windows like the `examples`, without being sure."""
    torch.manual_seed(0)
    predictors = [Predictor(it, contract, task.outputs).eval().requires_grad_(False) for it in architectures]
    for it in predictors:
        deviation, mean = torch.std_mean(it(examples).flatten(0, -2)[:, : task.outputs], 0)
        it.last.weight /= deviation[:, None]
        it.last.bias.sub_(mean).div_(deviation)
    members = [Member(candidate="any", weight=0.7 / at, architecture=it) for at, it in enumerate(architectures, 1)]
    intake = {"contract": contract, "statements": Statements(), "covers": covers, "longest": contract.samples}
    settled = {"thresholds": [0.2, 0.3, 0.5][: len(task.classes)], "offset": [0.1, 0, -0.2][: task.outputs]}
    manifest = Manifest(**intake, **settled, task=task, members=members)
    return Model(manifest, predictors, Gauge(untrained_features(contract, examples)))


def ecgs(count, samples):
    gaps = np.linspace(0.6, 0.9, count)
    return np.stack([heartbeats(np.arange(0.4, 30, it), it / 4, samples, seed) for seed, it in enumerate(gaps)])


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    done = cli("export", STORED / "model", "--out", folder / "ecg.onnx", "--quiet")
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    return folder / "ecg.onnx"


@pytest.fixture
def _converted_already(exported, monkeypatch):
    monkeypatch.setattr(onnx_file, "graph_of", lambda model: onnx_file.ir.load(exported))


@pytest.mark.parametrize("samples", [300, 500, 510, 511, 1730])
def test_recordings_of_any_length_get_predicts_answers_in_any_batch(exported, samples):
    x = ecgs(6, samples)
    assert_as_predicted(found := run(exported, x), fl.predict(STORED, fl.from_arrays(x, **LEADS), quiet=True))
    assert np.ptp(found["probabilities"], axis=0).min() > 0.1
    assert np.array_equal(run(exported, x[3:4])["probabilities"], found["probabilities"][3:4])


def test_the_cards_snippet_needs_only_onnxruntime_which_has_nothing_to_warn_of(exported):
    np.save(exported.with_name("item.npy"), (x := ecgs(3, 500))[1])
    after = "import sys; assert not {'torch', 'fewlabel'} & set(sys.modules); np.save('answer.npy', answer)"
    code = snippet(exported.with_suffix(".md")) + after
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=exported.parent, capture_output=True, text=True, check=False
    )
    assert (done.returncode, done.stderr) == (0, "")
    expected = fl.predict(STORED, fl.from_arrays(x, **LEADS), quiet=True).loc[1, ["p_fast", "p_flat"]].astype(float)
    np.testing.assert_allclose(np.load(exported.with_name("answer.npy")), expected, atol=1e-3)


def test_the_file_and_card_say_what_the_model_is_and_nothing_of_this_machine(exported):
    onnx.checker.check_model(exported)
    metadata, card = {it.key: it.value for it in onnx.load(exported).metadata_props}, exported.with_suffix(".md")
    contract = json.loads(metadata["contract"])
    assert [contract[it] for it in ("channels", "units", "rate", "samples")] == [["I", "II"], ["mV"] * 2, 100, 500]
    assert json.loads(metadata["classes"]) == ["fast", "flat"]
    assert json.loads(metadata["thresholds"]) == list(fl.load_model(STORED).manifest.thresholds)
    for words in ("not a medical device", "| macro AUROC | 1.000 | 0.478 to 1.000 |", "| Test | 12 | 12 |"):
        assert words in card.read_text()
    for content in (exported.read_bytes(), card.read_bytes()):
        assert not re.search(rb"\.py\b|site-packages|stored|stack_trace", content)


@pytest.mark.usefixtures("_converted_already")
def test_a_model_alone_gets_no_scores_and_its_classes_stay_text(tmp_path):
    model, names = fl.load_model(STORED), ("<img src=x> | *a* [b](c) `d` _e_ &amp;", "N_1\n# www.x.org")
    model.task = model.task.replaced(classes=names)
    card = fl.export(model, out=tmp_path / "model.onnx", quiet=True).card.read_text()
    assert "scores are not known" in card
    pieces = [piece for it in MarkdownIt().enable("table").parse(card) for piece in it.children or ()]
    assert {it.type for it in pieces} == {"text", "strong_open", "strong_close", "code_inline"}
    assert {name.replace("\n", " ") for name in names} <= {it.content for it in pieces}


@pytest.mark.usefixtures("_converted_already")
def test_only_its_own_untouched_files_are_replaced(exported, tmp_path):
    own = shutil.copytree(exported.parent, tmp_path / "own") / exported.name
    done = fl.export(STORED, out=own, quiet=True)
    done.card.write_text(done.card.read_text().replace("## Limits", "## Limits\n\nAdults only."))
    onnx.save(onnx.ModelProto(ir_version=8, producer_name="pytorch"), tmp_path / "theirs.onnx")
    (tmp_path / "README.md").write_text("Notes")
    before = {it: it.read_bytes() for it in tmp_path.rglob("*.*")}
    for out in (own, tmp_path / "theirs.onnx", tmp_path / "README.onnx"):
        with pytest.raises(fl.UserError, match="not as this command left it"):
            fl.export(STORED, out=out)
    with pytest.raises(fl.UserError, match=r"ends in \.onnx"):
        fl.export(STORED, out=tmp_path / "model")
    assert {it: it.read_bytes() for it in tmp_path.rglob("*.*")} == before


@pytest.mark.usefixtures("_converted_already")
def test_a_file_that_answers_otherwise_is_not_written_even_where_the_model_is_sure(tmp_path):
    model = fl.load_model(STORED)
    model.offset += 0.1
    with pytest.raises(fl.UserError, match=r"answers differ by .* nothing was written"):
        fl.export(model, out=tmp_path / "model.onnx", quiet=True)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("samples", [9, 13, 35, 1000, 1031, 48 * 48])
def test_the_exported_spectrum_is_numpys(samples, monkeypatch):
    monkeypatch.setattr(torch.compiler, "is_exporting", lambda: True)
    x = tones([2, 3], samples=samples)
    np.testing.assert_allclose(power_spectrum(torch.from_numpy(x)), abs(np.fft.rfft(x)) ** 2, rtol=1e-3, atol=1e-3)


def test_an_epoch_is_judged_with_its_neighbours_up_to_the_recordings_ends(tmp_path, monkeypatch):
    contract = Contract(kind="eeg", channels=("a", "b"), units=("", ""), rate=100, samples=2100)
    epochs = torch.from_numpy(tones(np.geomspace(20, 900, 30), samples=2100))
    wide, plain = Architecture(name="descriptors", context=4200), Architecture(name="tstcc", crop=1500)
    model = untrained(contract, CLASSES, epochs, wide, plain, covers="span")
    shape, forest = grow(model.predictors[0].features(epochs), torch.eye(3).repeat_interleave(10, 0), "class", 5, 0)
    model.predictors[0].head, model.predictors[0].architecture = forest, wide.replaced(trees=shape)
    exported = fl.export(model, out=tmp_path / "model.onnx", quiet=True)
    night = np.hstack(tones([30, 700, 100, 40, 400, 200], seed=1, samples=2100))
    cohort = fl.from_arrays(night[None], channels=["a", "b"], rate=100)
    assert_as_predicted(found := run(exported.file, night[None]), timeline := model.predict(cohort), "window_")
    assert_as_predicted(found, model.predict(cohort, timeline=False))
    assert_as_predicted(run(exported.file, night[None], starts=np.array([8400, 2100])), timeline.loc[[4, 1]], "window_")
    for outside in (-1, 10_501):
        with pytest.raises(Exception, match="out of data bounds"):
            run(exported.file, night[None], starts=np.array([outside]))
    np.save(tmp_path / "item.npy", night)
    assert np.array_equal(by_snippet(exported, monkeypatch), found["window_probabilities"][0])


def test_beats_are_judged_where_their_peaks_are_said_to_be(tmp_path, monkeypatch):
    contract = Contract(kind="ecg", channels=("I", "II"), units=("mV", "mV"), rate=100, samples=100)
    among = Architecture(name="descriptors", heartbeats=True, context=300)
    model = untrained(contract, CLASSES, torch.from_numpy(ecgs(8, 100)), among, covers="beat")
    recording = heartbeats(np.cumsum(np.random.default_rng(0).uniform(0.5, 1, 20)), samples=1500)
    table = model.predict(fl.from_arrays(recording[None], **LEADS))
    np.save(tmp_path / "item.npy", recording)
    np.save(tmp_path / "peaks.npy", (100 * table["start"] + 60).round())
    found = by_snippet(fl.export(model, out=tmp_path / "model.onnx", quiet=True), monkeypatch)
    np.testing.assert_allclose(found, table.filter(regex="^p_"), atol=1e-3)
    assert np.ptp(found, axis=0).min() > 0.02


def for_images(task, *architectures, covers="recording", **terms):
    plain = {"kind": "image", "channels": ("red", "green", "blue"), "units": ("",) * 3, "rate": None, "samples": 32}
    examples = torch.from_numpy(np.stack([texture(32, 32, it) for it in range(12)])).movedim(-1, 1).float()
    return untrained(Contract(**plain, **terms, stain=USUAL_DENSITY), task, examples, *architectures, covers=covers)


def network(**terms):
    return Sight(backbone=random_start("test_resnet").backbone, depth=2, **terms)


def test_patches_are_resized_restained_and_cut_inside(tmp_path, monkeypatch):
    probe = Architecture(name="test_resnet", crop=24, sight=network(side=24, turns=4, stages=2, rooted=True))
    model = for_images(Task(kind="number", centre=50, scale=10), probe, side=48)
    exported = fl.export(model, out=tmp_path / "model.onnx", quiet=True)
    pale = texture(48, 48) // 16 + 240
    for pixels in (texture(48, 48), pale, texture(30, 41, 1), texture(96, 96, 2), texture(333, 70, 3)):
        expected = fl.predict(model, write_image(tmp_path / "item.png", pixels), quiet=True).iloc[0]
        assert by_snippet(exported, monkeypatch) == pytest.approx([expected["prediction"]], abs=0.01)
        unfamiliar = run(exported.file, [pixels.transpose(2, 0, 1)])["unfamiliar"]
        assert unfamiliar == pytest.approx([expected["unfamiliar"]], rel=0.01)


def test_masks_of_any_size_are_joined_from_their_windows(tmp_path, monkeypatch):
    model = for_images(
        CLASSES.replaced(kind="mask"), Architecture(name="test_resnet", crop=32, sight=network(), masks=True)
    )
    exported = fl.export(model, out=tmp_path / "model.onnx", quiet=True)
    for size in ((32, 32), (20, 75), (101, 64)):
        expected = fl.predict(model, write_image(tmp_path / "item.png", texture(*size)), quiet=True)["prediction"][0]
        assert (by_snippet(exported, monkeypatch) == expected).mean() > 0.999
        assert len(np.unique(expected)) > 1


def test_a_slides_tiles_are_restained_together_and_pooled_by_attention(tmp_path, monkeypatch):
    model = for_images(CLASSES, *[Architecture(name="texture", pooling="slide")] * 2, covers="slide", mpp=1)
    for it in model.predictors:
        it.head.score.weight *= 30
    exported = fl.export(model, out=tmp_path / "model.onnx", quiet=True)
    cohort = fl.load(write_slide(tmp_path / "slide.svs", tissue(512, 0)))
    part, _ = model.items(cohort, None)
    (slide,), tiles = part.pictures, model.answer(part, CPU).tiles
    x = np.stack([slide.source.pixels(slide.region(*it, 32), 32, 32) for it in slide.places.tolist()]).transpose(
        0, 3, 1, 2
    )
    assert_as_predicted(found := run(exported.file, [x]), model.predict(cohort))
    assert_as_predicted(found, tiles, "tile_")
    np.testing.assert_allclose(found["attention"][0], tiles["attention"], atol=1e-4)
    assert tiles["attention"].max() > 1.5 * tiles["attention"].min()
    np.save(tmp_path / "item.npy", x)
    assert np.array_equal(by_snippet(exported, monkeypatch), found["probabilities"][0])
