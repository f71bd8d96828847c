"""Long recordings: spans, gaps, timelines, sleep and beats."""

import numpy as np
import pandas as pd
import pytest
import torch
import wfdb
from helpers import cli, page_text, quick_fit, tones, write_edf, write_record
from sklearn.metrics import cohen_kappa_score

import fewlabel as fl
from fewlabel.data.admission import contract_for
from fewlabel.data.channels import kind_of
from fewlabel.data.contract import infer_contract
from fewlabel.data.heartbeats import find_beats
from fewlabel.readers.source import Channel, Header
from fewlabel.report.findings import findings
from fewlabel.workflows.job import Job

HZ = {"W": 12, "N2": 6, "N3": 1.5, "R": 3}


def write_clock(path, seconds):
    """A table whose one channel tells the time."""
    pd.DataFrame({"time": seconds, "value": seconds}).to_csv(path, index=False, float_format="%.3f")


def spans(*rows):
    return pd.DataFrame(rows, columns=["start", "end", "label"]).assign(file="a", patient="p")


def decoded(cohort, **settings):
    contract = contract_for([cohort], fl.Settings(**settings))
    part, lost = cohort.decoded(contract)
    return part, lost, part.windows(contract)


def first_and_last(windows):
    return windows.take(torch.arange(len(windows)))[:, 0, [0, -1]].double().round(decimals=1).tolist()


@pytest.mark.parametrize("hole", ["rows", "values"])
def test_no_window_spans_a_gap_and_later_labels_keep_their_time(hole, tmp_path):
    time = np.arange(8000) / 10
    table = pd.DataFrame({"time": time, "value": np.where((time < 100) | (time >= 700), time, np.nan)})
    (table.dropna() if hole == "rows" else table).to_csv(tmp_path / "a.csv", index=False)
    sheet = spans((0, 20, "a"), (300, 320, "b"), (80, 720, "c"), (750, 770, "d"), (790, 900, "e"))
    part, lost, windows = decoded(fl.load(tmp_path, sheet), window=20)
    assert part.table["label"].tolist() == ["a", "c", "d"]
    assert first_and_last(windows) == [[0, 19.9], [80, 99.9], [700, 719.9], [750, 769.9]]
    assert lost["problem"].str.partition(":")[0].tolist() == ["no signal", "outside the signal"]
    whole = part.wholes().signals[0]
    assert np.shares_memory(part.signals[0].stretches[0].values, whole.stretches[0].values)
    assert whole.tiles(300) == [
        (0, 300),
        (300, 600),
        (600, 900),
        (7000, 7200),
        (7200, 7500),
        (7500, 7800),
        (7800, 8000),
    ]


def test_a_short_span_is_centred_in_the_signal_around_it_and_spans_set_the_window(tmp_path):
    write_clock(tmp_path / "a.csv", np.arange(1000) / 10)
    sheet = spans((0, 1, "a"), (49, 51, "b"), (99, 100, "a"))
    assert first_and_last(decoded(fl.load(tmp_path, sheet), window=10)[2]) == [[0, 9.9], [45, 54.9], [90, 99.9]]
    assert decoded(fl.load(tmp_path, spans(*[(4 * n, 4 * n + 4, "a") for n in range(20)])))[2].samples == 40


def test_decimal_commas_row_order_and_a_patient_given_once_change_nothing(tmp_path):
    write_clock(tmp_path / "a.csv", np.arange(1000) / 10)
    (tmp_path / "s.csv").write_text("File;Patient;START;End;label\na;;12,5;20;b\na.csv;p;0;12,5;a\n")
    tables = [
        fl.load(tmp_path, it, exclude="s.csv").table
        for it in (tmp_path / "s.csv", spans((0, 12.5, "a"), (12.5, 20, "b")))
    ]
    pd.testing.assert_frame_equal(*(table.drop(columns="file") for table in tables))


def test_spans_in_the_wrong_unit_are_refused(tmp_path):
    write_clock(tmp_path / "a.csv", np.arange(1000) / 10)
    sheet = spans(*[(100 * n, 100 * n + 100, "ab"[n % 2]) for n in range(10)])
    assert "spans cannot be used (8 outside the signal, 1 no signal" in fl.inspect(tmp_path, sheet).summary


def test_records_of_unequal_length_lose_their_padding(tmp_path):
    lines = [",".join(map(str, range(length))) + ":a" for length in (20, 45, 20)]
    (tmp_path / "x.ts").write_text("@problemName x\n@univariate true\n@classLabel true a\n@data\n" + "\n".join(lines))
    part, _, windows = decoded(fl.load(tmp_path))
    assert [it.samples for it in part.signals] == [20, 45, 20]
    assert windows.samples == 20
    sheet = pd.DataFrame({"row": range(3), "split": ["test", "train", "test"]})
    assert contract_for([fl.load(tmp_path, sheet)], fl.Settings()).samples == 45


@pytest.mark.parametrize(
    ("names", "kind"),
    [
        ("EEG Fpz-Cz,EOG horizontal", "eeg"),
        ("C4-M1,O2-M1", "eeg"),
        ("Fp1,F3,C3", "eeg"),
        ("c1,c2,c3", "signal"),
        ("f1,f2,f3,f4", "signal"),
        ("Fx,Fy,Fz", "signal"),
        ("T1,P1,F1,speed", "signal"),
        ("t1,t2,t3,t4,t5,t6", "signal"),
        ("TP9,AF7,AF8,TP10", "eeg"),
        ("x,y,z", "motion"),
        ("X_acc,Y_acc,Z_acc", "motion"),
        ("ax,ay,az,gx,gy,gz", "motion"),
        ("MLII,V1", "ecg"),
    ],
)
def test_the_kind_of_signal_is_read_from_its_channels(names, kind):
    assert kind_of(names.split(","), [""] * len(names.split(","))) == kind


def test_mixed_rates_take_the_fastest_and_a_sleep_study_keeps_its_electrodes():
    psg = [("EEG Fpz-Cz", 256), ("EOG left", 128), ("EMG submental", 1), ("Resp", 1), ("Temp", 1), ("ECG", 256)]
    band = [("BVP", 64), ("EDA", 4), ("Temp", 4), ("Event marker", 64)]
    for channels, kept, rate in ((psg, 2, 128), (band, 3, 64)):
        header = Header(tuple(Channel(name, "", hz) for name, hz in channels), 10_000)
        contract = infer_contract([header], fl.Settings())
        assert (list(contract.channels), contract.rate) == ([name for name, _ in channels[:kept]], rate)


@pytest.fixture(scope="module")
def nights(tmp_path_factory):
    """Nights of 40 epochs with their stages inside, at 32 Hz; some stages are scored wrongly. The last starts late."""
    folder, rng = tmp_path_factory.mktemp("nights"), np.random.default_rng(0)
    for night in range(6):
        stages = ["W"] * 8 + rng.choice(list(HZ), 16).repeat(2).tolist()
        stages[:20] = ["W"] * 20 if night == 5 else stages[:20]
        signal = 50 * tones([30 * HZ[it] for it in stages], night, 1, 960).flatten()
        stages[20:23] = ["W", "N2", "N3"]
        notes = [(30 * index, 30, f"Sleep stage {it.removeprefix('N')}") for index, it in enumerate(stages)]
        write_edf(folder / f"secret{night}.edf", signal, rate=32, annotations=notes)
    return folder


@pytest.fixture(scope="module")
def sleep_run(nights, tmp_path_factory):
    # The sheet says only who is who. The stages come from the files.
    sheet = pd.DataFrame({"file": [f"secret{n}" for n in range(6)], "patient": list("aabcde")})
    sheet["split"] = ["test"] * 3 + ["train"] * 3
    return quick_fit(fl.load(nights, sheet), tmp_path_factory.mktemp("sleep"), trim_wake=8)


def test_wake_is_trimmed_in_a_run_but_never_in_a_prediction(nights, sleep_run):
    assert sleep_run.results["settings"]["trim_wake"] == 8
    assert sleep_run.results["data"]["left_out"] == {"trimmed wake": 5}
    assert len(fl.predict(sleep_run.folder, nights / "secret5.edf", quiet=True)) == 40


def test_a_sleep_report_has_kappa_and_each_nights_agreement_but_names_no_night(nights, sleep_run, readable):
    truth = fl.load(nights).table.assign(file=lambda it: it["file"].str.removesuffix(".edf"))
    scored = pd.read_csv(sleep_run.folder / "predictions.csv").merge(truth, on=["file", "start", "end"])
    results = sleep_run.results
    assert len(scored) == 120
    assert (
        0.7
        < results["test"]["kappa"]["value"]
        == pytest.approx(cohen_kappa_score(scored["label"], scored["prediction"]))
    )
    errors = (scored["prediction"].ne("W").astype(int) - scored["label"].ne("W")).groupby(scored["file"]).sum() / 2
    assert errors.any()
    assert results["sleep"]["minutes"]["errors"] == sorted(errors)
    assert results["sleep"]["efficiency"]["mae"]["value"] == pytest.approx(errors.abs().mean() * 100 / 20)
    assert "Cohen's kappa is" in sleep_run.verdict
    assert "secret" not in page_text(sleep_run.report) + (sleep_run.folder / "results.json").read_text()
    assert all(text in page_text(sleep_run.examples) for text in ("secret0", "Each test night", "Minutes<"))
    readable(sleep_run.report, sleep_run.examples)


def test_the_verdict_names_the_classes_that_no_test_patient_has(sleep_run):
    assert "leaves out" not in sleep_run.verdict
    classes = [row | {"positives": 0} if row["name"] == "REM" else row for row in sleep_run.results["classes"]]
    finding = findings(sleep_run.results | {"classes": classes})[0]
    assert "The score leaves out REM, which no test patient has." in finding.detail


def test_predict_gives_a_timeline_that_agrees_with_fit_and_draws_it(nights, sleep_run, tmp_path):
    done = cli("predict", sleep_run.folder, nights, "--out", tmp_path / "p.csv", "--page", tmp_path / "p.html")
    assert done.returncode == 0, done.stderr
    table, tested = pd.read_csv(tmp_path / "p.csv"), pd.read_csv(sleep_run.folder / "predictions.csv")
    assert list(table)[:4] == ["file", "start", "end", "prediction"]
    assert table["start"].tolist() == list(range(0, 1200, 30)) * 6
    np.testing.assert_allclose(table.filter(like="p_")[:120], tested.filter(like="p_"), atol=1e-5)
    assert (tmp_path / "p.html").read_text().count("Minutes") == 6

    rows = pd.DataFrame({"file": ["secret1", "secret0", "secret0"], "start": [60, 5000, 0], "end": [90, 5030, 240]})
    listed = fl.predict(sleep_run.folder, nights, rows=rows, out=tmp_path / "p.csv", quiet=True)
    assert listed[["file", "start", "end"]].to_numpy().tolist() == rows.to_numpy().tolist()
    assert listed["prediction"].fillna("").tolist() == ["W", "", "W"]
    assert len(sleep_run.model.predict(fl.load(nights), timeline=False)) == 6


def test_runs_of_a_stage_become_epochs_and_distant_wake_can_be_trimmed(nights):
    sheet = spans((0, 300, "Wake"), (300, 360, "N2"), (360, 900, "Wake"), (900, 930, "REM"), (930, 1192, "Wake"))
    sheet = pd.concat([sheet.assign(file=f"secret{n}", patient=n, split=it) for n, it in enumerate(("train", "test"))])
    assert len(fl.load(nights, sheet, include="secret[01]")) == 2 * 40
    split = Job.of(nights, sheet, (), None, "cpu", {"include": "secret[01]", "trim_wake": 1}).split
    assert split.development.table["start"].tolist() == split.test.table["start"].tolist() == list(range(240, 990, 30))
    assert split.left_out["problem"].str.startswith("trimmed wake").all()


def test_unlabelled_time_is_pretrained_on_but_none_of_a_test_patients(nights):
    rows = [
        (f"secret{n}", n, 30 * k, 30 * k + 30, "ab"[k % 2], "train" if n else "test")
        for n in range(3)
        for k in range(4)
    ]
    sheet = pd.DataFrame(rows, columns=["file", "patient", "start", "end", "label", "split"])
    data = Job.of(nights, sheet, (), None, "cpu", {}).development
    assert (len(data.windows), len(data.pool)) == (8, 80)


def test_a_model_of_whole_recordings_gives_a_timeline_only_for_far_longer_ones(tone_run):
    long = np.hstack(tones(np.resize([3, 25], 60), seed=1))[None]
    short, table = (
        tone_run.model.predict(fl.from_arrays(x, rate=64, channels=["a", "b"])) for x in (long[..., :1000], long)
    )
    assert "start" not in short
    assert table["end"].tolist() == list(range(2, 121, 2))
    assert (table["prediction"] == np.resize(["low", "high"], 60)).mean() > 0.9


def heartbeats(seed, rate=200, count=80):
    """An ECG (time, 1) with a T wave after each beat, the beats' samples, and their symbols."""
    rng = np.random.default_rng(seed)
    times, symbols = 1 + rng.uniform(0.7, 1.1, count).cumsum(), rng.choice(["N", "V"], count)
    since = np.arange(int((times[-1] + 1) * rate))[:, None] / rate - times
    height, width = np.where(symbols == "N", 1, -1.5), np.where(symbols == "N", 0.012, 0.035)
    waves = height * np.exp(-0.5 * (since / width) ** 2) + 0.3 * np.exp(-0.5 * ((since - 0.28) / 0.06) ** 2)
    return (
        waves.sum(1, keepdims=True) + rng.normal(0, 0.02, (len(since), 1)),
        (times * rate).round().astype(int),
        symbols,
    )


def test_beats_are_found():
    signal, beats, _ = heartbeats(0)
    np.testing.assert_allclose(find_beats(signal, 200), beats, atol=4)


@pytest.mark.usefixtures("_no_examples")
def test_a_model_of_beats_uses_annotated_beats_and_otherwise_finds_them(tmp_path):
    for name in range(5):
        signal, beats, symbols = heartbeats(name)
        write_record(tmp_path / "data" / str(name), signal, rate=200, names=["MLII"])
        if name < 4:
            wfdb.wrann(str(name), "atr", beats, symbols.tolist(), write_dir=str(tmp_path / "data"))
    run = quick_fit(fl.load(tmp_path / "data", one_file_per_patient=True), tmp_path / "run")
    table, tested = (
        fl.predict(run.folder, tmp_path / "data", quiet=True),
        pd.read_csv(run.folder / "predictions.csv", dtype={"file": str}),
    )
    assert run.model.manifest.covers == "beat"
    assert len(tested.merge(table, on=["file", "start", "end", "prediction"])) == len(tested) == 80
    assert (table.loc[table["file"] == "4", "prediction"] == symbols).mean() > 0.95
