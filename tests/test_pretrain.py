"""`pretrain`, `embed`, and carrying an encoder into `fit`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import BRIEF, cli, page_text, quick_fit, tones
from sklearn.linear_model import LogisticRegression

import fewlabel as fl
from fewlabel.core.books import shipped
from fewlabel.models.recipes import Book
from fewlabel.models.stored import weights_digest
from fewlabel.objectives import ADAPTATION, PRETRAINING
from fewlabel.objectives.byol import BYOL
from fewlabel.objectives.simclr import SimCLR
from fewlabel.workflows.job import Job

pytestmark = pytest.mark.usefixtures("_no_examples")

KIND = np.arange(120) % 3
X = tones(4 + 6 * KIND)
PATIENTS = np.array([f"person{n // 2}" for n in range(120)])


def cohort(x=X, **columns):
    return fl.from_arrays(x, **{"label": KIND, "patient": PATIENTS, "rate": 64} | columns)


def pretrain(data, out, **options):
    return fl.pretrain(data, out=out, **{"epochs": 2, "batch_size": 16, "device": "cpu", "quiet": True} | options)


def brief_fit(cohort, out, **options):
    return quick_fit(cohort, out, **{"settings": BRIEF} | options)


def split_after(encoder, cohort):
    return Job.of(cohort, None, (), BRIEF, "cpu", {"encoder": encoder.folder}).split


def patients_tested(run):
    split = pd.read_csv(run.folder / "split.csv")
    return set(split["patient"][split["split"] == "test"])


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return pretrain(cohort(), tmp_path_factory.mktemp("encoder"))


@pytest.mark.parametrize("kind", ["ecg", "eeg", "motion", "signal"])
def test_every_shipped_recipe_is_sound_for_every_kind_of_signal(kind):
    books = [Book.named(name) for name in shipped() if name != "histopathology"]
    assert {book.recipe(method, kind).objective for book in books for method in book.methods} == {
        *PRETRAINING,
        *ADAPTATION,
    }


@pytest.mark.parametrize(
    "options", [*({"method": it} for it in PRETRAINING), {"recipe": "ts-tcc", "method": "TS-TCC"}], ids=str
)
def test_every_method_gives_an_encoder_whose_features_separate_the_classes(options, tmp_path):
    output = pretrain(fl.from_arrays(X, rate=64), tmp_path, **options)
    assert not output.results["health"]["collapsed"]
    assert len(output.results["curves"]["Pretraining"]["step"]) == 2 * (120 // 16)
    vectors = fl.embed(tmp_path, fl.from_arrays(X, rate=64)).vectors
    assert LogisticRegression(max_iter=500).fit(vectors[:90], KIND[:90]).score(vectors[90:], KIND[90:]) > 0.6
    torch.testing.assert_close(
        fl.load_encoder(tmp_path).encoder(torch.from_numpy(X[:3])), torch.from_numpy(vectors[:3]), atol=1e-4, rtol=1e-4
    )


def test_after_views_of_two_kinds_batch_norm_describes_plain_windows(tmp_path):
    pretrain(fl.from_arrays(X, rate=64), tmp_path, recipe="ts-tcc")
    encoder, spreads = fl.load_encoder(tmp_path).encoder, []
    encoder.body.layers[0][1].register_forward_hook(
        lambda norm, _, out: spreads.append(out.std((0, 2, 3)) / norm.weight)
    )
    encoder(torch.from_numpy(X))
    np.testing.assert_allclose(spreads[0].detach(), 1, atol=0.05)


def test_the_commands_pretrain_on_several_folders_embed_and_fit(ecgs, tmp_path):
    more = shutil.copytree(ecgs, tmp_path / "copy")
    arguments = ecgs, more, "--labels", ecgs / "labels.csv", "--epochs", 1, "--out", tmp_path / "encoder"
    done = cli("pretrain", *arguments)
    assert done.returncode == 0, done.stderr
    assert "Sets aside   40 test patients" in done.stderr
    assert "ECG, 12 channels" in done.stderr
    assert json.loads((tmp_path / "encoder/results.json").read_text())["data"]["left_out"].keys() == {"copy"}
    assert "already holds this run" in cli("pretrain", *arguments).stderr

    assert cli("embed", tmp_path / "encoder", ecgs, "--out", tmp_path / "e.npz").returncode == 0
    fl.embed(tmp_path / "encoder", ecgs, ecgs / "labels.csv", out=tmp_path / "e.parquet")
    arrays, table = np.load(tmp_path / "e.npz"), pd.read_parquet(tmp_path / "e.parquet")
    assert arrays["file"].tolist() == table["file"].tolist()
    np.testing.assert_array_equal(arrays["embedding"], np.stack(table["embedding"]))
    assert {"label", "patient", "split"} < set(table)

    (settings := tmp_path / "brief.toml").write_text(BRIEF.to_toml())
    options = "--labels", ecgs / "labels.csv", "--settings", settings, "--encoder", tmp_path / "encoder"
    assert cli("fit", ecgs, *options, "--out", tmp_path / "run").returncode == 0
    run = fl.Run(tmp_path / "run")
    assert "Pretraining" not in run.results["curves"]
    assert run.results["data"]["test"]["patients"] == 40
    assert str(tmp_path) not in (run.folder / "settings.toml").read_text() + page_text(run.report)
    np.testing.assert_array_equal(fl.embed(run.folder, ecgs).vectors, arrays["embedding"])


def test_pretraining_depends_on_no_label_and_no_test_patient(tmp_path):
    split = np.where(np.arange(120) < 30, "test", "train")
    other = np.where(split[:, None, None] == "test", tones(KIND, seed=1), X)
    pretrain(cohort(split=split), tmp_path / "a")
    pretrain(cohort(other, split=split, label=KIND[::-1]), tmp_path / "b")
    pretrain(cohort(other, split=split[::-1]), tmp_path / "c")
    a, b, c = ((tmp_path / name / "encoder/encoder.safetensors").read_bytes() for name in "abc")
    assert a == b != c


def test_fit_inherits_the_encoders_split_whatever_its_own_seed(encoder, tmp_path, readable):
    run = brief_fit(cohort(), tmp_path, encoder=encoder.folder, seed=7)
    assert patients_tested(run) == patients_tested(encoder) != set()
    assert "could not be checked" not in run.verdict
    shared = [encoder.report, encoder.folder / "results.json", encoder.folder / "encoder/encoder.json"]
    assert "person" not in "".join(map(page_text, shared))
    readable(encoder.report)


def test_nobody_whom_the_encoder_saw_is_scored(encoder, tmp_path):
    fresh, split = tones(4 + 6 * KIND, seed=1), np.where(np.arange(120) < 60, "test", "train")
    unseen = patients_tested(encoder) & set(PATIENTS[:60])
    same_people = split_after(encoder, cohort(fresh, split=split))
    assert set(same_people.test.table["patient"]) == unseen
    assert same_people.causes() == {"seen by the encoder": 60 - 2 * len(unseen)}

    renamed = split_after(encoder, cohort(patient=np.char.add(PATIENTS, "x"), split=split))
    assert set(renamed.test.table["patient"]) == {f"{name}x" for name in unseen}

    others = brief_fit(cohort(fresh, split=split), tmp_path / "c", encoder=encoder.folder, other_people=True)
    assert len(patients_tested(others)) == 30
    assert "could not be checked" in others.verdict

    # A run passes on whom it saw itself, too.
    strangers = np.char.add(PATIENTS, "x")
    again = brief_fit(cohort(fresh, patient=strangers, split=split[::-1]), tmp_path / "d", encoder=others.folder)
    assert again.results["test"] is None
    assert "whom the encoder has not seen" in again.verdict


def test_new_patients_fill_up_a_test_part_that_the_encoder_left_small(encoder, tmp_path):
    known = min(patients_tested(encoder)) == PATIENTS
    x, patients = (
        np.where(known[:, None, None], X, tones(4 + 6 * KIND, 1)),
        np.where(known, PATIENTS, np.char.add(PATIENTS, "x")),
    )
    test = split_after(encoder, cohort(x, patient=patients)).test.table
    assert min(patients_tested(encoder)) in set(test["patient"])
    assert test["patient"].nunique() == pytest.approx(60 / 5, abs=1)


def test_file_names_are_not_patient_ids_that_other_folders_share(tmp_path):
    for seed, visit in enumerate("ab"):
        (tmp_path / visit).mkdir()
        for number, x in enumerate(tones(4 + 6 * KIND[:30], seed, 1)):
            np.save(tmp_path / visit / f"r{number}.npy", x[0])
    sheet = pd.DataFrame({"file": [f"r{number}" for number in range(30)], "label": KIND[:30]})
    both = pretrain([tmp_path / "a", tmp_path / "b"], tmp_path / "both", labels=sheet, one_file_per_patient=True)
    assert both.results["data"]["recordings"] == 24 + 30
    first = pretrain(tmp_path / "a", tmp_path / "first", labels=sheet, one_file_per_patient=True)

    def unchecked(visit, sheet, **options):
        return Job.of(tmp_path / visit, sheet, (), BRIEF, "cpu", {"encoder": first.folder, **options}).unchecked

    assert unchecked("a", sheet, one_file_per_patient=True) == ""
    assert unchecked("b", sheet.assign(patient=range(30))) == "patients"


def test_a_folder_with_an_encoders_name_is_not_passed_over_and_a_carried_plan_repeats(encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = shutil.copytree(encoder.folder, Path("tstcc"))
    with pytest.raises(fl.UserError, match=r"Write \./tstcc"):
        brief_fit(cohort(), "run", encoder="tstcc")
    untested = cohort(split=["train"] * 120)
    first = brief_fit(untested, "a", encoder=folder)
    again = brief_fit(untested, "b", encoder="./tstcc", settings="a/settings.toml")
    assert first.results["encoder"]["carried"]
    assert weights_digest(first.model) == weights_digest(again.model)


def test_an_encoder_without_its_private_list_works_and_the_report_says_what_is_unchecked(encoder, tmp_path):
    copy = shutil.copytree(encoder.folder / "encoder", tmp_path / "shared")
    run = brief_fit(cohort(tones(8 + 12 * KIND, samples=512), rate=128), tmp_path / "run", encoder=copy)
    assert (run.model.contract.rate, run.model.contract.samples) == (64, 256)
    assert "without its list of whom it saw" in run.verdict
    assert "never saw" not in run.verdict


def test_an_encoder_that_does_not_fit_the_data_is_refused(encoder, tmp_path):
    with pytest.raises(fl.UserError, match=r"The encoder takes Signal, 2 channels.*--channel-map"):
        brief_fit(cohort(X[:, :1]), tmp_path / "run", encoder=encoder.folder)
    with pytest.raises(fl.UserError, match="holds no encoder"):
        brief_fit(cohort(), tmp_path / "run", encoder=tmp_path)
    with pytest.raises(fl.UserError, match="holds only an encoder"):
        fl.predict(encoder.folder, cohort())
    with pytest.raises(fl.UserError, match="MAE hides patches"):
        pretrain(cohort(), tmp_path / "run", method="mae", encoder="compact")
    assert not (tmp_path / "run").exists()


def test_embed_keeps_the_row_of_an_unusable_item_and_replaces_only_its_own_output(encoder, tmp_path):
    x, path = X[:4].copy(), tmp_path / "e.npz"
    x[1] = np.nan
    for _ in range(2):
        embedding = fl.embed(encoder.folder, fl.from_arrays(x, rate=64), out=path, quiet=True)
    assert np.isnan(embedding.vectors).all(1).tolist() == embedding.table["problem"].ne("").tolist() == [0, 1, 0, 0]
    assert np.load(path)["row"].tolist() == [0, 1, 2, 3]
    np.savez(path, x=X)
    with pytest.raises(fl.UserError, match="not an earlier output"):
        fl.embed(encoder.folder, path, out=path)


class Shortcut(BYOL):
    """With no predictor and no slow network, a constant answer is the best one."""

    compared = SimCLR.compared

    def __init__(self, encoder, views):
        super().__init__(encoder, views)
        self.projector = torch.nn.Linear(encoder.width, 16)

    def forward(self, batch):
        return -torch.cosine_similarity(*self.compared(self.views.pair(batch)).chunk(2)).mean()


def test_a_collapsed_encoder_is_reported_and_never_used(tmp_path, monkeypatch):
    monkeypatch.setitem(PRETRAINING.added, "simclr", Shortcut)
    with pytest.raises(fl.UserError, match="collapsed"):
        pretrain(cohort(), tmp_path / "encoder", epochs=15)
    assert "The encoder collapsed." in page_text(tmp_path / "encoder/report.html")
    with pytest.raises(fl.UserError, match="collapsed"):
        fl.embed(tmp_path / "encoder", cohort())

    run = brief_fit(cohort(), tmp_path / "run", settings=BRIEF.replaced(pretrain_steps=90))
    assert "The encoder collapsed." in run.verdict
    assert set(run.results["candidates"]) == {"trees", "linear", "minirocket", "random_probe", "scratch"}
    assert run.results["test"]["macro_f1"]["value"] > 0.9


@pytest.mark.parametrize("method", ["mae", "tstcc"])
def test_fit_takes_another_method_and_the_users_own_views(method, tmp_path):
    settings = BRIEF.replaced(views={"transforms": {"neighbour": 0.5, "shift": 0.2}})
    run = brief_fit(cohort(split=["train"] * 120), tmp_path, settings=settings, method=method)
    assert run.results["encoder"]["views"] == "neighbour 0.5, shift 0.2"
    assert fl.Settings.read(tmp_path / "settings.toml").views == settings.views
    assert fl.load_encoder(tmp_path).manifest.method == method
