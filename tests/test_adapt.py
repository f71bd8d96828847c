import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import cli, page_text, quick_fit, tone_cohort, tones, write_edf

import fewlabel as fl
from fewlabel.models import adapted as choices
from fewlabel.models.refitted import levelling
from fewlabel.models.self_training import SelfTraining
from fewlabel.workflows import simulate

pytestmark = pytest.mark.usefixtures("_no_examples", "_few_plots")

QUICK = fl.Settings(
    adapt_steps=8, rocket_features=168, rocket_stride=2, trees=4, context_windows=1, described_windows=200
)


@pytest.fixture(autouse=True)
def _few_penalties(monkeypatch):
    monkeypatch.setattr("fewlabel.models.linear.PENALTIES", (0.1, 0.01))


@pytest.fixture
def adapt(tone_run, tmp_path):
    def adapted(target, name="out", run=tone_run, **options):
        given = {"source": tone_cohort(0, count=120), "settings": QUICK, "device": "cpu", "quiet": True}
        return fl.adapt(run, target, out=tmp_path / name, **given | options)

    return adapted


def stored(run):
    return [(run.folder / name).read_bytes() for name in ("model/model.safetensors", "model/model.json", "split.csv")]


@pytest.mark.parametrize(("method", "marked"), [("joint", False), ("joint", True), ("adast", True)])
def test_changing_the_scoring_labels_changes_no_weight_and_no_choice(method, marked, adapt):
    split = np.repeat(["train", "", "test"], [12, 24, 24]) if marked else np.full(60, "")
    labels = np.resize(["low", "mid", "high"], 60)
    scrambled = np.where(split == "train", labels, np.random.default_rng(0).choice(["low", "high", "other"], 60))
    first, second = (
        adapt(tone_cohort(1, people="q", gain=1.5, label=label, split=split), name, method=method)
        for name, label in (("true", labels), ("scrambled", scrambled))
    )
    assert stored(first) == stored(second)
    facts = [{key: it.results["adaptation"][key] for key in ("choice", "reverse")} for it in (first, second)]
    assert facts[0] == facts[1]
    assert first.results["test"] != second.results["test"]


def test_removing_the_labels_of_the_patients_marked_test_changes_no_weight(adapt):
    split = np.repeat(["", "test"], 30)
    runs = (adapt(tone_cohort(1, people="q", labelled=it, split=split), str(it)) for it in (True, False))
    assert stored(next(runs))[:2] == stored(next(runs))[:2]


def test_the_scored_patients_are_never_adapted_to_and_can_be_scored_again(adapt, tmp_path, readable):
    def target(noise):
        x = tones(np.resize([3, 10, 25], 60), 1)
        x[30:] += np.float32(noise) * tones([40] * 30, 2)
        columns = {"label": np.resize(["low", "mid", "high"], 60), "split": np.repeat(["", "test"], 30)}
        return fl.from_arrays(
            x, patient=[f"secret{it // 3}" for it in range(60)], channels=["a", "b"], rate=64, **columns
        )

    run = adapt(target(0))
    assert stored(run)[:2] == stored(adapt(target(1), "noisy"))[:2]
    measured = run.results["adaptation"]["measured"]
    assert (measured["after"]["patients"], measured["after"]["test"]) == (10, run.results["test"])
    again = fl.evaluate(run, target(0), out=tmp_path / "again", quiet=True).results
    assert (again["test"], again["data"]["left_out"]) == (run.results["test"], {"seen by the model": 30})
    assert "secret" not in page_text(run.report) + (run.folder / "results.json").read_text()
    readable(run.report)


def test_a_shift_that_hides_a_class_is_repaired_for_a_lone_person_without_labels(adapt, tone_run):
    def person(seed):
        x = tones(np.resize([7, 12, 25], 60), seed)
        return fl.from_arrays(x, patient=["one"] * 60, channels=["a", "b"], rate=64)

    run = adapt(person(1), settings=QUICK.replaced(adapt_steps=60))
    before, after = (it.model.predict(person(2)) for it in (tone_run, run))
    right = [(it["prediction"] == np.resize(["low", "mid", "high"], 60)).mean() for it in (before, after)]
    assert right[0] < 0.9 < right[1]
    assert after["unfamiliar"].gt(1).mean() < 0.3 < before["unfamiliar"].gt(1).mean()
    assert run.results["test"] is None
    assert "The gain from adaptation is unmeasured." in run.verdict


def test_a_noisier_and_weaker_device_is_repaired_by_the_refitted_members(ecg_run, tmp_path, monkeypatch):
    monkeypatch.setattr(simulate, "SITES", (simulate.FAR_SITE,) * 2)
    simulate.simulate_cohort(data := tmp_path / "data", labelled=0, unlabelled=30, tested=50, seed=3)
    options = {"settings": QUICK.replaced(trees=24, rocket_stride=8), "other_people": True, "quiet": True}
    run = fl.adapt(ecg_run, data, data / "labels.csv", out=tmp_path / "out", **options)
    measured = run.results["adaptation"]["measured"]
    assert measured["after"]["calibration"]["brier"] < 0.85 * measured["before"]["calibration"]["brier"]
    names = [it.candidate for it in run.model.manifest.members]
    assert len(names) == len(set(names))  # in the place of the old ones


def test_a_small_drift_in_a_labels_outputs_is_undone_but_a_clinic_of_its_cases_keeps_them():
    truth = (torch.arange(200) < 30).float()[:, None]
    source = 8 * truth - 4 + torch.linspace(-1, 1, 10).repeat(20)[:, None]
    assert levelling(source, truth, source + 1.5) == pytest.approx(-1.5, abs=1e-5)
    assert (source[:30] + levelling(source, truth, source[:30]) > 0).all()
    assert levelling(source, 0 * truth, source + 1.5) == 0


def test_a_target_that_lacks_classes_is_not_pushed_to_have_them(adapt):
    run = adapt(tone_cohort(1, people="q", classes=["low", "low", "low", "mid"], count=96))
    assert run.results["test"]["accuracy"]["value"] == 1


def test_the_unadapted_model_is_kept_where_adaptation_fails(adapt, tone_run, monkeypatch):
    students = SelfTraining.students

    def confused(training):
        found = students(training)
        wrong = [it._replace(outputs=50 * it.outputs.roll(1, 1)) for it in found.mixture.shares]
        training.refitted = replace(found.mixture, shares=wrong)
        return found._replace(mixture=training.refitted, rebalanced=True)

    monkeypatch.setattr(SelfTraining, "students", confused)
    run, fresh = adapt(tone_cohort(1, people="q", labelled=False)), tone_cohort(3)
    assert run.results["adaptation"]["choice"] == "unadapted"
    pd.testing.assert_frame_equal(*(it.model.predict(fresh).filter(like="p_") for it in (run, tone_run)))


def test_rows_marked_train_teach_what_the_source_could_not(adapt):
    def target(split):
        x = tones(np.resize([30, 3], 60), 1)
        label = np.resize(["deep", "low"], 60)
        return fl.from_arrays(x, label=label, patient=np.arange(60) // 2, split=split, channels=["a", "b"], rate=64)

    run = adapt(
        target(np.repeat(["train", "test"], 30)), label_map={"mid": "deep"}, settings=QUICK.replaced(adapt_steps=60)
    )
    measured = run.results["adaptation"]["measured"]
    assert measured["before"]["test"]["accuracy"]["value"] < 0.7
    assert (measured["after"]["test"]["accuracy"]["value"], measured["outcome"]) == (1, "better")


def test_a_lone_patients_test_rows_give_no_score_for_other_people(adapt):
    run = adapt(tone_cohort(1, patient=["one"] * 60, split=np.repeat(["", "test"], 30)))
    assert run.results["test"] is None
    assert run.results["adaptation"]["measured"]["within_patient"]
    assert run.results["data"]["pool"]["items"] == 30


def test_patients_with_the_sources_ids_are_not_scored_and_the_verdict_says_why(adapt, tone_run):
    trained = pd.read_csv(tone_run.folder / "split.csv").query("split == 'train'")["patient"][:30].to_numpy()
    assert "--other-people" in adapt(tone_cohort(1, count=30, patient=trained)).verdict


def test_a_stopped_run_goes_on_to_the_same_model_and_can_be_adapted_again(adapt, monkeypatch):
    target = tone_cohort(1, people="q", labelled=False)
    whole = adapt(target, "whole")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):  # noqa: PT012
        patch.setattr(choices, "_Reverse", lambda *_: exec("raise KeyboardInterrupt"))
        adapt(target, "stopped")
    assert stored(adapt(target, "stopped")) == stored(whole)
    assert adapt(tone_cohort(2, people="r"), "twice", run=whole).results["test"]["accuracy"]["value"] == 1


def test_a_number_is_adapted_too(tmp_path):
    def cohort(seed):
        pitch = np.random.default_rng(seed).uniform(3, 20, 60)
        return fl.from_arrays(tones(pitch, seed), label=pitch.round(2), patient=100 * seed + np.arange(60))

    run = quick_fit(cohort(0), tmp_path / "run")
    adapted = fl.adapt(run, cohort(1), source=cohort(0), out=tmp_path / "adapted", settings=QUICK, quiet=True)
    assert adapted.results["test"]["mae"]["value"] < 3
    assert fl.evaluate(run, cohort(1), out=tmp_path / "out", quiet=True).results["drop"]["difference"]["mae"]["low"]


def test_the_command_finds_the_source_and_keeps_a_new_devices_channel(tmp_path):
    def nights(folder, name, seeds):
        rows = []
        for seed in seeds:
            deep = np.random.default_rng(seed).random(12) < 0.5
            write_edf(
                tmp_path / folder / f"n{seed}.edf",
                30 * tones(np.where(deep, 20, 150), seed, 1, 480).ravel(),
                rate=16,
                name=name,
            )
            rows += [(f"n{seed}", seed, 30 * at, 30 * at + 30, "N3" if it else "W") for at, it in enumerate(deep)]
        return pd.DataFrame(rows, columns=["file", "patient", "start", "end", "label"])

    sheet = nights("lab", "C4-M1", [0])
    quick_fit(fl.load(tmp_path / "lab", sheet), tmp_path / "run")
    nights("band", "AF7-Fpz", [1, 2]).to_csv(tmp_path / "band.csv", index=False)
    (tmp_path / "quick.toml").write_text(QUICK.to_toml())
    arguments = (
        "--channel-map",
        "C4-M1=AF7-Fpz",
        "--labels",
        tmp_path / "band.csv",
        "--settings",
        tmp_path / "quick.toml",
    )
    done = cli("adapt", tmp_path / "run", tmp_path / "band", *arguments, "--out", tmp_path / "adapted")
    assert done.returncode == 0, done.stderr
    assert "AF7-Fpz stands in for C4-M1" in page_text(tmp_path / "adapted/report.html")
    table = fl.predict(tmp_path / "adapted", tmp_path / "band", quiet=True)
    assert table["prediction"].tolist() == pd.read_csv(tmp_path / "band.csv")["label"].tolist()

    night = pd.read_csv(tmp_path / "band.csv")[:12].assign(split=["", "test"] * 6)
    lone = fl.adapt(
        tmp_path / "adapted",
        tmp_path / "band/n1.edf",
        night.assign(patient="new"),
        out=tmp_path / "lone",
        settings=QUICK,
        quiet=True,
    )
    assert lone.results["data"]["pool"]["items"] == 6

    options = {"out": tmp_path / "moved", "channel_map": {"C4-M1": "AF7-Fpz"}, "settings": QUICK, "quiet": True}
    shutil.move(tmp_path / "lab", tmp_path / "archive")
    with pytest.raises(fl.UserError, match=r"no longer at .*--source"):
        fl.adapt(tmp_path / "run", tmp_path / "band", **options)
    nights("others", "C4-M1", [3])
    with pytest.raises(fl.UserError, match="only 0 of the 12"):
        fl.adapt(tmp_path / "run", tmp_path / "band", source=tmp_path / "others", **options)
    assert fl.adapt(tmp_path / "run", tmp_path / "band", source=tmp_path / "archive", **options).finished


@pytest.mark.parametrize(
    ("options", "message"),
    [({"method": "magic"}, "adast"), ({"method": "target-only"}, "no method"), ({"source": None}, "--source")],
)
def test_a_mistake_is_named_and_nothing_is_written(options, message, adapt, tmp_path):
    with pytest.raises(fl.UserError, match=message):
        adapt(tone_cohort(1, people="q"), **options)
    assert not (tmp_path / "out").exists()
