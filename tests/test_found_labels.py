"""Labels that are found in or beside the recordings."""

import datetime as dt
import time

import edfio
import numpy as np
import pandas as pd
import pytest
import wfdb

import fewlabel as fl
from fewlabel.core.errors import UserError, cause_of
from fewlabel.core.settings import Reading
from fewlabel.readers.labels import found_labels
from fewlabel.readers.labels.beats import AFTER, BEFORE
from fewlabel.readers.labels.stages import stage_of

EVENING = dt.datetime(2020, 3, 4, 22, 0)
NIGHT = [(0, 60, "Sleep stage W"), (60, 30, "Sleep stage 4"), (90, 30, "Movement time"), (120, 30, "Sleep stage R")]
NSRR_NIGHT = [(0, 60, "Wake|0"), (60, 30, "Stage 4 sleep|4"), (90, 30, "Unscored|9"), (120, 30, "REM sleep|5")]
EPOCHS = [(0, "W"), (30, "W"), (60, "N3"), (120, "REM")]


def write_edf(path, seconds=0, annotations=None, start=EVENING):
    """With no `seconds`, only annotations. A `start` that is a time of day has its date anonymised."""
    whole, signal = (edfio.Bdf, edfio.BdfSignal) if path.suffix == ".bdf" else (edfio.Edf, edfio.EdfSignal)
    dated = isinstance(start, dt.datetime)
    path.parent.mkdir(parents=True, exist_ok=True)
    whole(
        [signal(np.sin(np.arange(4 * seconds)), 4, label="EEG")] if seconds else [],
        recording=edfio.Recording(startdate=start.date() if dated else None),
        starttime=start.time() if dated else start,
        annotations=None if annotations is None else [edfio.EdfAnnotation(*it) for it in annotations],
    ).write(path)


def write(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def write_wfdb(path, marks=(), comment=""):
    """Ten seconds at 100 Hz. Each mark is a sample, a symbol and a note."""
    write(path.with_suffix(".hea"), f"{path.name} 1 100 1000\n{path.name}.dat 16 200 16 0 0 0 0 MLII\n{comment}\n")
    path.with_suffix(".dat").write_bytes(bytes(2000))
    if marks:
        samples, symbols, notes = map(list, zip(*marks, strict=True))
        annotation = wfdb.Annotation(path.name, "atr", np.array(samples), symbols, aux_note=notes)
        wfdb.write_annotations(path.with_suffix(".atr"), annotation)


def nsrr_xml(stages):
    events = "".join(
        f"<ScoredEvent><EventType>{kind}</EventType><EventConcept>{text}</EventConcept>"
        f"<Start>{start}</Start><Duration>{seconds}</Duration></ScoredEvent>"
        for kind, start, seconds, text in [
            ("Respiratory", 5, 40, "Hypopnea"),
            *(("Stages|Stages", *it) for it in stages),
        ]
    )
    return f"<PSGAnnotation><EpochLength>30</EpochLength><ScoredEvents>{events}</ScoredEvents></PSGAnnotation>"


def profusion_xml(codes, seconds=30):
    stages = "".join(f"<SleepStage>{code}</SleepStage>" for code in codes)
    return f"<CMPStudyConfig><EpochLength>{seconds}</EpochLength><SleepStages>{stages}</SleepStages></CMPStudyConfig>"


def find(root, suffix=".edf", codes=None):
    names = sorted(path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file())
    files = [name for name in names if name.endswith(suffix)]
    return found_labels(root, files, [name for name in names if name not in files], Reading(stage_codes=codes))


def starts(found):
    assert set(found.table["problem"]) == {""}
    return list(zip(found.table["start"], found.table["label"], strict=True))


def causes(found):
    return {row.file: cause_of(row.problem) for row in found.table.itertuples() if row.problem}


@pytest.mark.parametrize(
    ("stage", "spellings"),
    [
        ("W", ["W", "wake", "Wake|0", "Sleep stage W", "Stage 0", "SLEEP-S0"]),
        ("N1", ["NREM1", "n1", "Stage 1 sleep|1", "Stage I"]),
        ("N2", ["Stage 2 sleep|2", "Sleep stage N2", "Sleep_stage_2", "S2"]),
        ("N3", ["Sleep stage 4", "S3", "N4", "SWS", "Stage 3/4"]),
        ("REM", ["R", "REM sleep|5", "Sleep stage R"]),
        (None, ["", "2", "2.0", "Sleep stage ?", "Movement time", "N", "NREM", "Stage 5", "Stage -1", "sleep", "N12"]),
    ],
)
def test_spellings_of_stages(stage, spellings):
    assert [stage_of(text) for text in spellings] == [stage] * len(spellings)


@pytest.mark.parametrize("suffix", [".edf", ".bdf"])
def test_a_recordings_own_stages_become_epochs(tmp_path, suffix):
    write_edf(tmp_path / f"a{suffix}", 160, [*NIGHT, (10, None, "Lights off"), (150, 900, "Sleep stage W")])
    found = find(tmp_path, suffix)
    assert starts(found) == EPOCHS
    assert (found.table["end"] - found.table["start"]).eq(30).all()
    assert (found.origin, found.used) == ("hypnograms", ())


def test_stages_keep_true_time_across_a_gap(tmp_path):
    path = tmp_path / "a.edf"
    write_edf(path, 150, NIGHT)
    content = path.read_bytes()
    head, size = bytearray(content[:768]), (len(content) - 768) // 150
    head[192:197], head[236:244] = b"EDF+D", b"121     "
    path.write_bytes(head + content[768 : 768 + 91 * size] + content[768 + 120 * size :])
    assert starts(find(tmp_path)) == EPOCHS


@pytest.mark.parametrize(
    ("recorded", "scored", "offset"),
    [
        (EVENING, EVENING + dt.timedelta(seconds=90), 90),
        (EVENING.replace(microsecond=250_000), EVENING + dt.timedelta(seconds=90.75), 90.5),
        (dt.datetime(2019, 12, 31, 23, 59), dt.datetime(2020, 1, 1, 0, 0, 30), 90),
        (dt.time(23, 59), dt.time(0, 0, 30), 90),
        (dt.time(23, 58, 30), dt.time(0, 0), 90),
        (dt.time(22, 0), EVENING + dt.timedelta(seconds=90), 90),
        (dt.datetime(1985, 1, 1, 23, 59), dt.datetime(1985, 1, 1, 0, 0, 30), 90),
        (EVENING, EVENING - dt.timedelta(seconds=30), -30),
    ],
)
def test_a_separate_hypnogram_is_aligned_by_its_start(tmp_path, recorded, scored, offset):
    write_edf(tmp_path / "a.edf", 300, [], start=recorded)
    write_edf(tmp_path / "a-hypnogram.edf", annotations=NIGHT, start=scored)
    found = find(tmp_path)
    assert starts(found) == [(start + offset, stage) for start, stage in EPOCHS if start + offset >= 0]
    assert found.used == ("a-hypnogram.edf",)


def test_a_start_that_is_erased_or_on_another_day_is_not_believed(tmp_path):
    for name, seconds, scored in [("a", 150, dt.time()), ("b", 300, dt.time()), ("c", 150, EVENING.replace(day=5))]:
        write_edf(tmp_path / f"{name}.edf", seconds)
        write_edf(tmp_path / f"{name}-hypnogram.edf", annotations=NIGHT, start=scored)
    found = find(tmp_path)
    assert causes(found) == {"b.edf": "annotations of another length", "c.edf": "hypnogram outside the recording"}
    assert found.table.loc[found.table["file"].eq("a.edf"), "start"].tolist() == [0, 30, 60, 120]


@pytest.mark.parametrize(
    ("recordings", "hypnogram", "owner"),
    [
        (["SC4001E0-PSG", "SC4002E0-PSG"], "SC4001EC-Hypnogram", "SC4001E0-PSG"),
        (["SN001", "SN002"], "SN001_sleepscoring", "SN001"),
        (["n1", "n10"], "n10-hypnogram", "n10"),
        (["n1"], "n10-hypnogram", None),
        (["n10"], "n1-hypnogram", None),
        (["p1/night", "p2/night"], "p2/night_hyp", "p2/night"),
        (["p1/first", "p2/second"], "p2/hypnogram", "p2/second"),
        (["p1/night", "p2/other"], "p2/night_hyp", None),
        (["edf/p1/night", "edf/p2/night"], "scores/p2/night", "edf/p2/night"),
        (["edf/p1/night"], "scores/p2/night", None),
    ],
)
def test_hypnograms_pair_by_name(tmp_path, capsys, recordings, hypnogram, owner):
    for name in recordings:
        write_edf(tmp_path / f"{name}.edf", 150)
    write_edf(tmp_path / f"{hypnogram}.edf", annotations=NIGHT)
    found = find(tmp_path)
    if owner:
        assert (set(found.table["file"]), starts(found)) == ({f"{owner}.edf"}, EPOCHS)
    else:
        assert found is None
        assert hypnogram in capsys.readouterr().err


def test_ambiguous_pairs_and_differing_scorers_are_problems(tmp_path):
    for name in ("east/a", "west/a", "b"):
        write_edf(tmp_path / f"{name}.edf", 150)
    for name in ("scores/a", "b-hypnogram"):
        write_edf(tmp_path / f"{name}.edf", annotations=NIGHT)
    write(tmp_path / "b.txt", "W\n" * 5)
    ambiguous = dict.fromkeys(["east/a.edf", "west/a.edf"], "ambiguous hypnogram")
    assert causes(find(tmp_path)) == {**ambiguous, "b.edf": "hypnograms that differ"}
    # Nor does leaving one recording out hand the hypnogram to the other.
    found = found_labels(tmp_path, ["east/a.edf", "scores/a.edf"], ["west/a.edf"], Reading())
    assert causes(found) == {"east/a.edf": "ambiguous hypnogram"}


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a-nsrr.xml", nsrr_xml(NSRR_NIGHT)),
        ("a.edf.XML", profusion_xml([0, 0, 4, 6, 5])),
        ("a.txt", "W\nW\nS4\n?\nR\n"),
        ("a.txt", "# first night\r\nSleep stage W\r\nWake\r\nN3\r\n\r\nSleep stage R\r\n\r\n"),
        ("a_stages.csv", "W,W,N3,MT,REM"),
        ("a.csv", "Epoch;Stage\n1;W\n2;W\n3;N3\n4;\n5;R\n"),
        ("a.csv", "start,end,label\n0,60,W\n60,90,N3\n120,150,R\n"),
        ("a_hypnogram.txt", "onset stage\n0 W\n60 N3\n90 ?\n120 R\n"),
        ("a.csv", "onset_s,duration_s,stage\n0,60,W\n60,30,N3\n120,30,R\n"),
        ("a_hypnogram.csv", "onset,stage\n0,W\n30,W\n60,N3\n120,R\n"),
        ("a.csv", "onset,duration,stage,note\n0,60,W,lights off\n60,30,N3\n120,30,R\n"),
        (
            "a_hypnogram.txt",
            "Night one\n\nTime [hh:mm:ss]\tSleep Stage\n22:00:00\tW\n22:00:30\tW\n22:01:00\tS3\n22:02:00\tR",
        ),
        (
            "a_events.tsv",
            "onset\tduration\ttrial_type\n0\t60\tW\n7\tn/a\t3\n60\t30\tN3\n70\t9\tarousal\n120\t30\tREM\n",
        ),
    ],
)
def test_hypnograms_as_xml_and_text(tmp_path, name, text):
    write_edf(tmp_path / "a.edf", 150)
    write(tmp_path / name, text)
    found = find(tmp_path)
    assert (starts(found), found.used) == (EPOCHS, (name,))


@pytest.mark.parametrize(
    ("name", "header", "line"),
    [
        ("a.csv", "Timestamp,Stage", "{:%H:%M:%S},{}"),
        ("a.csv", "Date,Clock,Stage", "04.03.20,{:%I:%M:%S %p},{}"),
        ("a.csv", "Start Time,Stage", "{:%Y-%m-%d %H:%M:%S},{}"),
        ("a_Sleep profile.txt", "Start Time: 04.03.2020 22:00:30\nRate: 30 s\n", "{:%H:%M:%S},000; {}"),
    ],
)
def test_times_of_day_place_a_hypnogram_that_starts_late(tmp_path, name, header, line):
    write_edf(tmp_path / "a.edf", 150)
    night = [(30, "W"), (60, "W"), (90, "N2"), (120, "REM")]
    lines = [line.format(EVENING + dt.timedelta(seconds=start), stage) for start, stage in night]
    write(tmp_path / name, "\n".join([header, *lines]))
    assert starts(find(tmp_path)) == night


def test_a_hypnogram_beside_a_wfdb_record(tmp_path):
    write(tmp_path / "a.hea", "a 1 1 150\na.dat 16 200 16 0 0 0 0 EEG\n")
    write(tmp_path / "a.txt", "W\nW\nN3\n?\nR\n")
    assert starts(find(tmp_path, ".hea")) == EPOCHS


@pytest.mark.parametrize("name", ["a.txt", "a_stage.txt"])
def test_numbers_need_a_scheme(tmp_path, name):
    write_edf(tmp_path / "a.edf", 120)
    write(tmp_path / name, "0\n4\n9\n1\n")
    for codes in (None, "0=W,1=REM", "aasm2", "0=W,0=REM", "0=dozing"):
        with pytest.raises(UserError, match="--stage-codes"):
            find(tmp_path, codes=codes)
    assert starts(find(tmp_path, codes="aasm")) == [(0, "W"), (30, "REM"), (90, "N1")]
    assert starts(find(tmp_path, codes="RK")) == [(0, "W"), (30, "N3"), (90, "N1")]
    found = find(tmp_path, codes="0=wake, 1=R, 4=?")
    assert (starts(found), found.origin) == ([(0, "W"), (90, "REM")], "hypnograms (0=W, 1=REM)")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.txt", "W\n" * 3, "annotations of another length"),
        ("a.txt", "W\n" * 7, "annotations of another length"),
        ("a.csv", "onset,duration,stage\n0,3000,W\n3000,3000,N1\n", "annotations of another length"),
        ("a.txt", "W\nW\nJane Doe\nW\nW\n", "unknown stage"),
        ("a.csv", "onset,duration,stage\n0,1e15,W\n", "implausible hypnogram"),
        ("a.csv", "onset,duration,stage\n0,inf,W\n", "implausible hypnogram"),
        ("a.csv", "onset,duration,stage\n0,60,W\n30,60,N2\n", "overlapping stages"),
        ("a.csv", "onset,duration,stage\n0,20,W\n20,20,N2\n", "other epoch length"),
        ("a.xml", profusion_xml([0, 0, 8, 0, 0]), "unknown stage"),
        ("a.xml", profusion_xml([0] * 5, seconds=20), "other epoch length"),
        ("a.xml", profusion_xml([0] * 5)[:-9], "unreadable hypnogram"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY b "0">]>' + profusion_xml(["&b;"] * 5), "unreadable hypnogram"),
        ("a_stages.csv", "epoch,stage\n1,W\n3,W\n", "unreadable hypnogram"),
        ("a_stages.csv", "epoch,stage\n2,W\n3,W\n4,W\n5,W\n", "unreadable hypnogram"),
        ("a_stages.txt", "0 30 W\n30 60 W\n", "unreadable hypnogram"),
        ("a-hypnogram.edf", "cut short", "unreadable hypnogram"),
    ],
)
def test_a_hypnogram_that_cannot_be_used_is_its_files_problem(tmp_path, name, text, cause):
    write_edf(tmp_path / "a.edf", 150)
    write_edf(tmp_path / "b.edf", 150, NIGHT)
    write(tmp_path / name, text)
    found = find(tmp_path)
    assert causes(found) == {"a.edf": cause}
    assert found.table["file"].value_counts().to_dict() == {"b.edf": 4, "a.edf": 1}


def test_other_files_beside_a_recording_are_not_hypnograms(tmp_path):
    write_edf(tmp_path / "a.edf", 150, [(3, None, "Awake"), (9, None, "7")])
    write(tmp_path / "a.txt", "The patient was awake, and\nthen left.")
    write(tmp_path / "a.csv", "0\n1\n" * 300)
    write(tmp_path / "a.xml", "<device/>")
    write(tmp_path / "a_events.tsv", "onset\tduration\tvalue\n1\t0.5\t1\n2\t0.5\t2\n")
    write(tmp_path / "a_stages.csv", "file,start,end,prediction,p_W\na.edf,0,30,W,0.9\n")
    write(tmp_path / "a_events.txt", "22:00:10;Patient awake\n22:01:00;Cable loose\n")
    assert find(tmp_path) is None


def test_beats_in_aami_classes(tmp_path):
    symbols = {10: "N", 100: "L", 200: "a", 250: "~", 300: "E", 400: "F", 500: "/", 990: "V"}
    write_wfdb(tmp_path / "100", [(5, "+", "(N"), *((at, symbol, "") for at, symbol in symbols.items())], "#Dx: 1")
    write_wfdb(tmp_path / "101")
    write_wfdb(tmp_path / "102")
    (tmp_path / "102.atr").write_bytes(b"\x01")
    found = find(tmp_path, ".hea")
    beats = found.table[found.table["file"].eq("100.hea")]
    assert beats["label"].tolist() == list("NSVFQ")
    np.testing.assert_allclose(beats[["start", "end"]], np.arange(1, 6)[:, None] + [-BEFORE, AFTER])
    assert (causes(found), found.used) == ({"102.hea": "unreadable annotations"}, ("100.atr", "102.atr"))


def test_rhythm_marks_alone_give_rhythm_spans(tmp_path):
    write_wfdb(tmp_path / "a", [(50, "+", "(N"), (300, "~", ""), (400, "+", "(AFIB")])
    table = find(tmp_path, ".hea").table
    assert table[["start", "end", "label"]].to_numpy().tolist() == [[0.5, 4, "N"], [4, 10, "AFIB"]]


def test_diagnoses_in_headers(tmp_path):
    for name, comment in {
        "a": "#Dx: 164889003,59118001",
        "b": "# Dx: 426783006\r",
        "c": "#Dx: Unknown",
        "d": "",
    }.items():
        write_wfdb(tmp_path / name, comment=comment)
    table = find(tmp_path, ".hea").table
    assert table.to_numpy().tolist() == [["a.hea", "164889003;59118001", ""], ["b.hea", "426783006", ""]]


def test_events_that_recur_are_spans(tmp_path, capsys):
    events = [(0, 30, "S1"), (0, 30, "noise; hum"), (30, 30, "S2"), (40, None, "blink")]
    write_edf(tmp_path / "a.edf", 60, [*events, (1, 2, "Jane Doe coughs"), (4, 2, "Jane Doe coughs")])
    write_edf(tmp_path / "b.edf", 70)
    write_edf(tmp_path / "b_events.edf", annotations=events, start=EVENING + dt.timedelta(seconds=20))
    found = find(tmp_path)
    assert found.table[["file", "start", "end", "label"]].to_numpy().tolist() == [
        ["a.edf", 0, 30, "S1;noise, hum"],
        ["a.edf", 30, 60, "S2"],
        ["b.edf", 20, 50, "S1;noise, hum"],
        ["b.edf", 50, 70, "S2"],
    ]
    assert "do not recur" in capsys.readouterr().err


def test_one_kind_of_event_does_not_hide_class_folders(tmp_path):
    for number in range(6):
        write_edf(tmp_path / ("ill" if number % 2 else "well") / f"{number}.edf", 5, [(1, 1, "artefact")])
    assert find(tmp_path).origin == "class folders"


def write_wearable(path, time=None, **columns):
    """Ten seconds at 10 Hz. Each of `columns` has a value for each fifth of that."""
    table = pd.DataFrame({"time": np.arange(100) / 10 if time is None else time, "acc": np.sin(np.arange(100))})
    table.assign(**{name: np.repeat(values, 20) for name, values in columns.items()}).to_csv(path, index=False)


def spans_in(cohort):
    assert {channel.name for channel in cohort.channels()} == {"acc"}
    return cohort.table[["start", "end", "label"]].to_numpy().tolist()


def test_runs_of_a_label_column_are_spans_in_true_time(tmp_path, capsys):
    seconds = np.r_[0:20, 620:700] / 10
    activity, codes = ["walk", "walk", "", "none", "none"], [1, 1, 1, 2, 2]
    write_wearable(tmp_path / "a.csv", seconds, activity_id=codes, Activity=activity, exercise=codes)
    assert spans_in(fl.load(tmp_path)) == [[0, 2, "walk"], [62, 64, "walk"], [66, 70, "none"]]
    assert "column Activity, not activity_id" in capsys.readouterr().err
    assert spans_in(fl.load(tmp_path, label_column="exercise")) == [[0, 2, "1"], [62, 66, "1"], [66, 70, "2"]]
    for name, message in {"acc": "read as a channel", "absent": "No recording has a column"}.items():
        with pytest.raises(UserError, match=message):
            fl.load(tmp_path, label_column=name)


def test_a_label_column_needs_a_rate_only_if_it_changes(tmp_path, capsys):
    for name in "ab":
        write_wearable(tmp_path / f"{name}.csv", 100 * np.arange(100), label=[name] * 5)
    table = fl.load(tmp_path).table
    assert (table["label"].tolist(), table["start"].isna().all()) == (["a", "b"], True)
    write_wearable(tmp_path / "b.csv", 100 * np.arange(100), label=list("aabbb"))
    assert not fl.load(tmp_path).table["label"].any()
    assert "--rate" in capsys.readouterr().err
    assert spans_in(fl.load(tmp_path, rate=10)) == [[0, 10, "a"], [0, 4, "a"], [4, 10, "b"]]


def in_folders(folders, count=4):
    return [
        f"{folder}/r{place}_{number}.npy" for place, folder in enumerate(folders.split()) for number in range(count)
    ]


@pytest.mark.parametrize(
    "folders",
    ["Z O N F S", "patients controls", "0 1", "W N1 N2 N3 REM", "AF SB 1AVB", "grade1 grade2", "01_cat 02_dog"],
)
def test_class_folders(tmp_path, folders):
    files = [f"unpacked/{name}" for name in in_folders(f"{folders} unlabelled")]
    table = found_labels(tmp_path, files, [], Reading()).table
    assert list(table) == ["file", "label", "problem"]
    assert table["label"].value_counts().to_dict() == dict.fromkeys(folders.split(), 4)


def test_class_folders_within_splits(tmp_path):
    table = found_labels(tmp_path, in_folders("train/a train/b Validation/a test/b", 2), [], Reading()).table
    assert (table["split"] + "/" + table["label"]).unique().tolist() == ["val/a", "test/b", "train/a", "train/b"]


@pytest.mark.parametrize(
    "files",
    [
        *map(in_folders, ["records100/00000 records100/01000", "sub-01 sub-02", "sub-ab sub-cd", "S1 S2 S3", "1 2 3"]),
        *map(in_folders, ["2020-01-02 2020-01-03", "jan feb", "site_a site_b", "hospitalA hospitalB", "AB12 CD34"]),
        *map(in_folders, ["train test", "raw filtered", "only", "a/x b/y", "train/ann train/bob test/cy", "train/a b"]),
        in_folders("ann bob cy", 1),
        [f"{person}/{task}.npy" for person in ("ann", "bob") for task in ("walk", "sit", "run")],
    ],
)
def test_other_folders_are_not_classes(tmp_path, files):
    assert found_labels(tmp_path, files, [], Reading()) is None


@pytest.mark.parametrize(
    ("path", "patient_from", "classes"),
    [
        ("{kind}/{who}/{task}.npy", "folder", {"ill", "well"}),
        ("train/{kind}/{who}/{task}.npy", "^(.*)/", {"ill", "well"}),
        ("{who}/{kind}/{task}.npy", "^[^/]+/", {"ill", "well"}),
        ("{kind}/{who}_{task}.npy", "([a-z]+)_", {"ill", "well"}),
        ("{who}/{who}_{task}.npy", "folder", None),
        ("{who}/{who}_{task}.npy", "^[^/]+", None),
        ("{who}/{who}_{task}.npy", "([a-z]+)_", None),
    ],
)
def test_a_patients_folder_is_passed_over(tmp_path, path, patient_from, classes):
    people = {"ann": "ill", "bob": "ill", "cy": "well", "di": "well"}
    files = [path.format(who=who, kind=people[who], task=task) for who in people for task in ("rest", "walk", "run")]
    found = found_labels(tmp_path, files, [], Reading(patient_from=patient_from))
    assert (found and set(found.table["label"])) == classes


def test_many_files_with_no_labels_are_passed_quickly(tmp_path):
    files = [f"{number // 100}/{number}.npy" for number in range(20_000)]
    began = time.process_time()
    assert found_labels(tmp_path, files, [f"notes/about_{number}.txt" for number in range(20_000)], Reading()) is None
    assert time.process_time() - began < 10
