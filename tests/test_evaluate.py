import json
import shutil

import numpy as np
import pandas as pd
import pytest
import wfdb
from helpers import cli, page_text, quick_fit, tone_cohort, tones, write_record
from scipy.signal import resample_poly
from sklearn import metrics as oracle

import fewlabel as fl
from fewlabel.data.channels import LEADS
from fewlabel.data.label_map import LabelMap
from fewlabel.data.sketch import resembles, sketch
from fewlabel.data.task import Task
from fewlabel.measure.bootstrap import Bootstrap
from fewlabel.measure.calibration import calibration
from fewlabel.measure.scores import Answers
from fewlabel.workflows.simulate import simulate_cohort

pytestmark = pytest.mark.usefixtures("_no_examples", "_few_plots")


def macro_scores(predictions, sheet, classes):
    table = pd.read_csv(predictions).merge(sheet, on="file")
    truth, chosen = (
        table[it].str.get_dummies(";").reindex(columns=classes, fill_value=0) for it in ("label", "prediction")
    )
    probabilities = table[[f"p_{name}" for name in classes]]
    return np.array([oracle.roc_auc_score(truth, probabilities), oracle.f1_score(truth, chosen, average="macro")])


def test_the_command_scores_shared_classes_and_leaves_out_whom_the_model_saw(ecgs, ecg_run, tmp_path, readable):
    data, home = tmp_path / "data", pd.read_csv(ecgs / "labels.csv")
    simulate_cohort(data, labelled=0, unlabelled=0, tested=40, seed=5)
    sheet = pd.read_csv(data / "labels.csv")[["file", "patient", "label"]].assign(
        patient=lambda it: "secret" + it["patient"]
    )
    # One patient keeps a training id. Another's recording is a training one, in another format, rate and unit.
    trained = home[home["split"].eq("train") & home["site"].eq("north")]
    sheet.loc[sheet["patient"].eq(sheet["patient"][0]), "patient"] = trained["patient"].iloc[0]
    record = fl.load(ecgs / trained["file"].iloc[1]).decoded(fl.load_model(ecg_run).contract)[0].signals[0]
    values = np.round(1000 * resample_poly(record.stretches[0].values, 5, 1, axis=0, padtype="line"))
    wfdb.write_signals(
        data / "copy",
        values[:, ::-1],
        fs=500,
        kind="physical",
        formats="16",
        channel_names=LEADS[::-1],
        units=["uV"] * 12,
        adc_gain=[1] * 12,
        baseline=[0] * 12,
    )
    sheet.loc[len(sheet)] = "copy", "someone", "AF"
    # This hospital calls AF otherwise, never annotates LVH, and has a class of its own.
    sheet.assign(label=sheet["label"].str.replace("AF", "AFIB").str.replace("LVH", "paced")).to_csv(
        tmp_path / "s.csv", index=False
    )

    out = tmp_path / "out"
    done = cli("evaluate", ecg_run, data, "--labels", tmp_path / "s.csv", "--label-map", "AF=AFIB", "--out", out)
    assert done.returncode == 0, done.stderr
    assert "AF = AFIB" in done.stderr
    results, skipped = json.loads((out / "results.json").read_text()), pd.read_csv(out / "skipped.csv")
    assert set(skipped["file"]) == {"copy", *sheet["file"][sheet["patient"].eq(trained["patient"].iloc[0])]}
    assert (results["label_map"]["only_model"], results["label_map"]["only_sheet"]) == (["LVH"], ["paced"])
    shared = ["1AVB", "AF", "LBBB", "ST elevation"]
    here, there = (
        macro_scores(out / "predictions.csv", sheet, shared),
        macro_scores(ecg_run / "predictions.csv", home, shared),
    )
    for figures, expected in ((results["test"], here), (results["drop"]["difference"], there - here)):
        assert [figures[it]["value"] for it in ("macro_auroc", "macro_f1")] == pytest.approx(expected)
        assert figures["macro_auroc"]["low"] < expected[0] < figures["macro_auroc"]["high"]
    assert results["shift"]["shifted"] is False
    assert 0 < results["shift"]["overlap"] <= 1
    assert "secret" not in page_text(out / "report.html") + json.dumps(results)
    readable(out / "report.html")


def test_items_of_other_classes_are_not_scored_and_a_model_alone_has_no_drop(tone_run, tmp_path):
    labels = np.resize(["Low", "medium", "noise"], 30)
    shutil.copytree(tone_run.folder / "model", tmp_path / "passed-on")
    found = fl.evaluate(
        tmp_path / "passed-on",
        tone_cohort(1, count=30, label=labels),
        out=tmp_path / "out",
        label_map={"medium": "mid"},
        quiet=True,
    )
    assert found.results["test"]["accuracy"]["value"] == 1
    assert found.results["data"]["left_out"] == {"other class": 10}
    assert found.results["drop"] is found.results["shift"] is None
    assert "could not be checked" in found.verdict


def test_a_real_drop_is_called_and_equal_ids_can_be_other_people(tone_run, tmp_path):
    swapped = tone_cohort(1, count=30, label=np.resize(["mid", "low", "high"], 30), patient=np.arange(30).astype(str))
    found = fl.evaluate(tone_run, swapped, out=tmp_path / "drop", quiet=True)
    assert found.results["drop"]["outcome"] == "lower"
    assert found.results["drop"]["difference"]["accuracy"]["value"] == pytest.approx(2 / 3)
    seen = pd.read_csv(tone_run.folder / "split.csv").query("split == 'train'")["patient"].iloc[0]
    namesake = tone_cohort(1, count=3, patient=[seen] * 3)
    with pytest.raises(fl.UserError, match="--other-people"):
        fl.evaluate(tone_run, namesake, out=tmp_path / "same", quiet=True)
    assert (
        fl.evaluate(tone_run, namesake, out=tmp_path / "same", other_people=True, quiet=True).results["patients"] == 1
    )


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"label": ["x"] * 6}, {}, "match none.*--label-map"),
        ({}, {"label_map": {"low": "lo"}}, "low=lo must pair"),
        ({"label": None}, {}, "has a label"),
        ({"patient": None}, {}, "which patient"),
        ({"channels": ["a", "z"]}, {}, "--channel-map"),
    ],
)
def test_a_mistake_is_named_and_nothing_is_written(columns, options, message, tone_run, tmp_path):
    with pytest.raises(fl.UserError, match=message):
        fl.evaluate(tone_run, tone_cohort(1, people="q", count=6, **columns), out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_classes_are_merged_on_either_side_and_stages_match_in_any_spelling():
    task, labels = Task(kind="class", classes=("N1", "N2", "N3", "REM", "W")), ["light", "S3", "S4", "Wake", "R"]
    matched = LabelMap.of(task, labels, {"N1": "light", "N2": "light"})
    assert matched.facts()["matched"] == {"N1 or N2": ["light"], "N3": ["S3", "S4"], "REM": ["R"], "W": ["Wake"]}
    values = np.tile([0.1, 0.3, 0.2, 0.25, 0.15], (5, 1))
    assert matched.grouped(values)[0] == pytest.approx([0.4, 0.2, 0.25, 0.15])
    assert matched.truth(labels).argmax(1).tolist() == [0, 1, 1, 3, 2]
    assert matched.completed(matched.truth(labels), values)[0] == pytest.approx([0.25, 0.75, 0, 0, 0])


def test_a_pair_is_read_one_way_whatever_the_labels_and_overrides_equal_names():
    numbered = LabelMap.of(Task(kind="class", classes=tuple("0123")), list("134"), {0: 1, 1: 2, 2: 3, 3: 4})
    assert numbered.facts()["matched"] == {"0": ["1"], "2": ["3"], "3": ["4"]}
    flutter = LabelMap.of(Task(kind="multilabel", classes=("AF", "SB")), ["AF;SB", "AFIB"], {"AF": "AFIB"}).facts()
    assert (flutter["matched"], flutter["only_sheet"]) == ({"AF": ["AFIB"], "SB": ["SB"]}, ["AF"])


def test_a_training_file_is_known_by_another_of_its_channels(tmp_path):
    for number, x in enumerate(tones(np.resize([3, 12], 20))):
        write_record(tmp_path / "data" / ("slow", "fast")[number % 2] / f"r{number}", x.T, names=("C3", "C4"))
    run = quick_fit(tmp_path / "data", tmp_path / "run", one_file_per_patient=True, channels=["C3"])
    options = {"one_file_per_patient": True, "channel_map": {"C3": "C4"}, "quiet": True}
    found = fl.evaluate(run, tmp_path / "data", out=tmp_path / "out", **options).results
    assert (found["patients"], found["data"]["left_out"], found["channel_map"]) == (
        4,
        {"seen by the model": 16},
        {"C3": ["C4"]},
    )


@pytest.mark.parametrize("shared", ["a step", "a template"])
def test_what_many_recordings_share_makes_none_a_copy(shared):
    x = tones(np.full(200, 5), samples=256).transpose(0, 2, 1)
    x = x + 500 * (np.arange(256)[:, None] > 40) if shared == "a step" else x[0] + 0.02 * x
    sketches = [sketch(it) for it in np.float32(x)]
    assert not resembles(sketches[:100], sketches[100:]).any()


def test_a_label_that_the_sheet_never_has_is_not_taught_as_absent():
    matched = LabelMap.of(Task(kind="multilabel", classes=("a", "b")), ["a", "none"], {})
    assert matched.completed(matched.truth(["a", "none"]), np.full((2, 2), 0.7)).tolist() == [[1, 0.7], [0, 0.7]]


def test_calibration_is_the_mean_gap_between_stated_and_observed():
    stated, truth = np.repeat([0.25, 0.95], 20)[:, None], np.r_[np.arange(20) < 5, np.arange(20) < 10][:, None] * 1.0
    figures = calibration("multilabel", Answers(truth, stated, truth), Bootstrap(np.arange(40)))
    assert figures["error"] == pytest.approx(0.45 / 2)
    opposed = Answers(np.tile([1.0, 0], (40, 1)), np.full((40, 2), 0.5), np.zeros((40, 2)))
    assert calibration("multilabel", opposed, Bootstrap(np.arange(40)))["error"] == 0.5
    assert figures["brier"] == pytest.approx(oracle.brier_score_loss(truth, stated))


def test_a_sketch_survives_noise_and_gain_and_tells_other_recordings_apart():
    x = tones(np.full(400, 5), samples=256).transpose(0, 2, 1)
    copies = [sketch(1000 * it + 3 * np.float32(np.random.default_rng(0).normal(size=it.shape))) for it in x]
    assert resembles(copies, [sketch(it) for it in x[:200]]).tolist() == [True] * 200 + [False] * 200


def test_about_one_in_twenty_home_items_is_unfamiliar_and_most_of_a_new_devices_are(tone_run):
    home, louder = (tone_run.model.predict(tone_cohort(7, count=600, gain=gain))["unfamiliar"] > 1 for gain in (1, 2))
    assert 0.01 <= home.mean() <= 0.1
    assert louder.mean() > 0.9


def test_fit_holds_domains_out_and_says_where_the_domain_alone_gives_the_label(tmp_path):
    domain = np.repeat(["north", "south", "East"], 60)
    label = np.where(np.arange(180) % 10 == 0, domain == "south", domain == "north").astype(int).astype(str)
    label[120:] = np.resize(["0", "1"], 60)

    def fitted(name, noise):
        x = tones(np.where(domain == "north", 3, 9))
        x[120:] += np.float32(noise) * tones([20] * 60, 1)
        x[-1] = 1.001 * x[0]
        cohort = fl.from_arrays(x, label=label, patient=np.arange(180), domain=domain)
        return quick_fit(cohort, tmp_path / name, hold_out="east")

    run, other = fitted("run", 0), fitted("other", 3)
    assert (run.folder / "model/model.safetensors").read_bytes() == (
        other.folder / "model/model.safetensors"
    ).read_bytes()
    (held,), (domains,) = run.results["held_out_domains"], run.results["domains"]
    assert (held["patients"], held["test"]["macro_auroc"]["value"] < 0.7, held["drop"]["outcome"]) == (
        59,
        True,
        "lower",
    )
    assert (
        [it["name"] for it in domains["groups"]]
        == [it["group"] for it in run.results["subgroups"]]
        == ["north", "south"]
    )
    assert "The domain alone predicts 0, 1." in run.verdict
    assert other.results["held_out_domains"][0]["shift"]["shifted"]
    with pytest.raises(fl.UserError, match=r"no domain named 'west'.*north"):
        quick_fit(tone_cohort(0, domain=["north"] * 60), tmp_path / "none", hold_out="west")


def test_a_domain_that_says_nothing_raises_no_warning(ecg_run):
    assert [(it["column"], it["given_away"]) for it in fl.Run(ecg_run).results["domains"]] == [("site", [])]
