import re
import shutil
import tomllib
from functools import partial

import numpy as np
import pandas as pd
import pytest
from helpers import BRIEF, noise, page_text, quick_fit, tones, write_record
from sklearn import metrics as oracle

import fewlabel as fl
from fewlabel.data.channels import LEADS

PATIENTS = np.arange(120) // 2
CLASSES = np.array(["low", "mid", "high"])
KIND = np.arange(120) % 3
brief_fit = partial(quick_fit, settings=BRIEF)
no_examples = pytest.mark.usefixtures("_no_examples")


def model_files(run):
    return {path.name: path.read_bytes() for path in (run / "model").iterdir()}


@no_examples
def test_replacing_the_test_patients_changes_no_weight_or_threshold(ecgs, ecg_run, tmp_path):
    data = shutil.copytree(ecgs, tmp_path / "data")
    sheet = pd.read_csv(data / "labels.csv", dtype=str)
    tested = sheet["split"] == "test"
    for seed, file in enumerate(sheet["file"][tested]):
        write_record(data / file, 5 * noise(seed, 2000, 12), rate=200, names=LEADS)
    sheet.loc[tested, "label"] = np.resize(["AF", "none", "LVH;never seen"], tested.sum())
    run = fl.fit(data, sheet, out=tmp_path / "run", settings=ecg_run / "settings.toml", device="cpu", quiet=True)
    assert model_files(run.folder) == model_files(ecg_run)
    assert run.results["test"] != fl.Run(ecg_run).results["test"]
    assert run.results["unknown_classes"] == ["never seen"]


@no_examples
def test_one_development_label_is_enough_to_change_the_model(tmp_path):
    """So the comparison above can fail."""
    for name, label in (("a", "ababa"), ("b", "ababb")):
        cohort = fl.from_arrays(
            tones([3, 9, 3, 9, 3], samples=9), label=list(label), patient=range(5), split=["train"] * 5
        )
        brief_fit(cohort, tmp_path / name)
    assert model_files(tmp_path / "a") != model_files(tmp_path / "b")


@no_examples
def test_a_timed_run_writes_a_plan_in_steps_that_repeats_it(tmp_path):
    cohort = fl.from_arrays(tones(2 + 4 * KIND, samples=32), label=CLASSES[KIND], patient=PATIENTS, rate=173.61)
    timed = quick_fit(cohort, tmp_path / "timed", settings=fl.Settings(rocket_features=168), minutes=0.02, folds=2)
    plan = tomllib.loads((timed.folder / "settings.toml").read_text())
    assert "minutes" not in plan
    assert plan["finetune_steps"] <= plan["scratch_steps"]
    repeated = quick_fit(cohort, tmp_path / "repeated", settings=timed.folder / "settings.toml")
    assert model_files(repeated.folder) == model_files(timed.folder)

    predictions = pd.read_csv(timed.folder / "predictions.csv")
    assert list(predictions) == ["file", "row", "prediction", "p_high", "p_low", "p_mid", "unfamiliar", "problem"]
    f1 = oracle.f1_score(CLASSES[KIND][predictions["row"]], predictions["prediction"], average="macro")
    assert timed.results["test"]["macro_f1"]["value"] == pytest.approx(f1)
    assert f1 > 0.9
    assert timed.results["skill"] == "better"


def test_two_processes_cannot_share_a_folder(tmp_path):
    with (
        fl.Run(tmp_path).claimed("a"),
        pytest.raises(fl.UserError, match="Another process"),
        fl.Run(tmp_path).claimed("a"),
    ):
        pass


@no_examples
def test_a_number_is_predicted_in_its_own_unit(tmp_path):
    pitch = np.random.default_rng(0).uniform(3, 15, 120)
    run = brief_fit(fl.from_arrays(tones(pitch), label=1000 + 10 * pitch, patient=PATIENTS), tmp_path)
    predictions = pd.read_csv(tmp_path / "predictions.csv")
    error = oracle.mean_absolute_error(1000 + 10 * pitch[predictions["row"]], predictions["prediction"])
    assert list(run.results["test"]) == ["mae"]
    assert run.results["test"]["mae"]["value"] == pytest.approx(error)
    assert error < 8 < run.results["constant"]["mae"]


@no_examples
def test_labels_that_mean_nothing_claim_no_skill_and_no_gain(tmp_path):
    label = np.random.default_rng(0).choice(CLASSES, 300)
    run = brief_fit(fl.from_arrays(tones(np.full(300, 5)), label=label, patient=range(300)), tmp_path)
    assert "does not show that the model is any better than guessing" in run.verdict
    assert "Pretraining helped" not in run.verdict


@pytest.mark.parametrize("patients", [PATIENTS, np.zeros(120)], ids=["many patients", "one patient"])
@no_examples
def test_without_test_rows_there_is_a_model_and_no_test_score(tmp_path, patients):
    x = tones(4 + 5 * KIND)
    run = brief_fit(fl.from_arrays(x, label=CLASSES[KIND], patient=patients, split=["train"] * 120), tmp_path)
    assert run.results["test"] is None
    assert "There is no test score" in run.report.read_text()
    assert run.results["held_out"]["by"] == ("patients" if patients.any() else "blocks of items")
    assert run.model.predict(fl.from_arrays(x))["prediction"].tolist() == CLASSES[KIND].tolist()


@pytest.mark.parametrize("label", [list("ababa"), ["a", "none", "a;b", "none", "b"], [0.5, 1, 2, 3, 4]])
def test_five_labels_are_enough_to_finish_and_too_few_to_claim_anything(tmp_path, label):
    run = brief_fit(
        fl.from_arrays(tones([3, 9, 3, 9, 3], channels=1, samples=9), label=label, patient=range(5)), tmp_path
    )
    assert run.results["pretraining"]["outcome"] == "too few patients"
    assert run.results["data"]["test"] == {"items": 1, "patients": 1, "folds": 0}


def test_what_is_passed_on_names_no_patient_or_file(ecg_run):
    assert re.search(r"P\d{4}_\d", page_text(ecg_run / "examples.html"))
    for name in ("report.html", "results.json", "settings.toml", "model/model.json"):
        text = page_text(ecg_run / name)
        assert not re.search(r"P\d{4}|Simulated by|labels\.csv", text)
        assert str(ecg_run.parent.parent) not in text


def test_labels_stay_text_in_pages_plots_and_tables(tmp_path):
    names = np.array(["<script>alert(1)</script>", r"$\frac{$", "=1+1"])
    brief_fit(fl.from_arrays(tones(4 + 5 * KIND), label=names[KIND], patient=PATIENTS), tmp_path)
    for page in ("report.html", "examples.html"):
        assert "<script" not in page_text(tmp_path / page)
    assert "&lt;script&gt;alert(1)" in (tmp_path / "report.html").read_text()
    assert set(pd.read_csv(tmp_path / "predictions.csv")["prediction"]) == {*names[:2], "'=1+1"}


@no_examples
def test_what_the_user_stated_for_training_files_also_holds_for_prediction(tmp_path):
    x = tones(4 + 5 * KIND)
    np.savez(tmp_path / "c.npz", x=1000 * x, label=CLASSES[KIND], patient=PATIENTS)
    run = brief_fit(tmp_path / "c.npz", tmp_path / "run", unit="uV", rate=64)
    silent = fl.predict(run.folder, tmp_path / "c.npz", quiet=True).filter(like="p_")
    stated = run.model.predict(fl.from_arrays(x, unit="mV", rate=64)).filter(like="p_")
    np.testing.assert_allclose(silent, stated, atol=1e-3)


@no_examples
def test_a_rate_to_work_at_is_not_taken_for_the_rate_of_later_files(tmp_path):
    x = tones([3, 9, 3, 9], samples=24)
    np.savez(tmp_path / "c.npz", x=x, label=list("abab"), patient=[1, 1, 1, 2], rate=100)
    model = brief_fit(tmp_path / "c.npz", tmp_path / "run", rate=50).model
    assert model.contract.samples == 12
    assert model.predict(fl.from_arrays(x))["problem"].str.startswith("no sampling rate").all()


@pytest.mark.gpu
def test_a_model_fitted_on_a_gpu_predicts_the_same_on_a_cpu(ecgs, tmp_path):
    quick_fit(fl.load(ecgs, ecgs / "labels.csv"), tmp_path, device="cuda")
    on_gpu = pd.read_csv(tmp_path / "predictions.csv")
    on_cpu = fl.predict(tmp_path, ecgs, rows=on_gpu, device="cpu", quiet=True)
    np.testing.assert_allclose(on_cpu.filter(like="p_"), on_gpu.filter(like="p_"), atol=5e-3)
