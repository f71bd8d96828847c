import numpy as np
import pandas as pd
import pytest
from helpers import noise, tones, write_record, write_records

import fewlabel as fl
from fewlabel.core.settings import Statements
from fewlabel.data.admission import contract_for
from fewlabel.data.development import Development
from fewlabel.data.intake import Intake
from fewlabel.data.seen import Seen
from fewlabel.data.split import split_cohort
from fewlabel.data.target import Target
from fewlabel.data.task import infer_task

DEFAULTS = fl.Settings()


def develop(cohort, **settings):
    split = split_cohort(cohort, fl.Settings(**settings))
    return Development.of(split.development, split.contract, fl.Settings(**settings))


@pytest.mark.parametrize("seed", range(8))
def test_no_patient_crosses_the_split_or_a_fold_and_every_item_is_counted(seed):
    rng = np.random.default_rng(seed)
    patient, label = rng.integers(60, size=200), rng.choice(["a", "b", "c", ""], 200)
    cohort = fl.from_arrays(tones(np.ones(200)), label=label, patient=patient)
    split = split_cohort(cohort, fl.Settings(seed=seed))
    tested = set(split.test.table["patient"])
    assert not tested & set(split.development.table["patient"])
    assert abs(len(tested) - len(set(patient[label != ""])) / 5) < 1
    assert sorted(pd.concat([split.development.table, split.test.table, split.left_out])["row"]) == list(range(200))
    development = develop(cohort, seed=seed)
    assert pd.Series(development.fold).groupby(development.person).nunique().max() == 1


@pytest.mark.parametrize("seed", range(4))
def test_a_rare_class_gets_its_share_of_the_test_part(seed):
    cohort = fl.from_arrays(tones(np.ones(100)), label=["rare"] * 10 + ["usual"] * 90, patient=range(100))
    labels = split_cohort(cohort, fl.Settings(seed=seed)).test.table["label"]
    assert labels.value_counts().to_dict() == {"usual": 18, "rare": 2}


def test_a_copy_under_a_new_name_is_the_same_patient():
    x = np.tile(tones(np.ones(20)), (2, 1, 1))
    arrays = {"label": ["a", "b"] * 20, "patient": range(40)}
    rows = split_cohort(fl.from_arrays(x, **arrays), DEFAULTS).test.table["row"]
    assert len(rows) == 8
    assert (rows % 20).nunique() == 4


def test_a_copy_across_stated_splits_takes_its_patient_out_of_development():
    x = tones(np.ones(4))[[0, 0, 1, 2, 2, 3]]
    splits = ["test", "train", "train", "val", "train", "train"]
    split = split_cohort(fl.from_arrays(x, label=list("ababab"), patient=list("pqqrst"), split=splits), DEFAULTS)
    assert split.test.table["row"].tolist() == [0]
    assert split.left_out["row"].tolist() == [1, 2]
    assert split.development.table["split"].tolist() == ["val", "val", "train"]


def test_a_blank_split_follows_the_patient_and_val_is_the_first_fold():
    split = ["Test", "", "validation", "", "train", "train", "", ""]
    cohort = fl.from_arrays(tones(np.ones(8)), label=list("abababab"), patient=list("pPqqrstu"), split=split)
    assert split_cohort(cohort, DEFAULTS).test.table["row"].tolist() == [0, 1]
    assert (develop(cohort).fold == 0).tolist() == [True, True, False, False, False, False]


def test_copies_of_test_recordings_are_dropped_from_unlabelled_folders(tmp_path):
    write_records(tmp_path / "data", "abc")
    write_record(tmp_path / "more" / "copy", noise(2) * 1000, unit="uV", gain=1)
    write_record(tmp_path / "more" / "new", noise(7))
    sheet = pd.DataFrame({"file": list("abc"), "patient": [1, 2, 3], "label": "x", "split": ["train", "train", "test"]})
    split = split_cohort(fl.load(tmp_path / "data", sheet), DEFAULTS, [fl.load(tmp_path / "more")])
    assert split.development.table["file"].tolist() == ["a", "b", "new"]
    assert split.left_out["file"].tolist() == ["copy"]


def test_an_unlabelled_cohort_loses_what_its_own_columns_give_to_the_test_part():
    cohort = fl.from_arrays(tones([1, 2]), label=["a", "b"], patient=["p", "q"], split=["train", "test"])
    extra = fl.from_arrays(tones([3, 4, 5, 6]), patient=["Q", "r", "r", "s"], split=["", "Testing", "", ""])
    assert split_cohort(cohort, DEFAULTS, [extra]).left_out["row"].tolist() == [0, 1, 2]


def test_a_test_patients_unmarked_recording_is_not_adapted_to():
    cohort = fl.from_arrays(tones([1, 2, 3]), patient=list("ppq"), split=["test", "", ""])
    intake = Intake(contract=contract_for([cohort], DEFAULTS), statements=Statements(), covers="recording", longest=1)
    assert Target.unlabelled(cohort, intake).pool.table["row"].tolist() == [2]


def test_test_rows_in_any_spelling_have_no_say_in_the_contract():
    long, short = (fl.from_arrays(tones([1], samples=it), split=[split]) for it, split in ((128, ""), (64, "TEST")))
    assert contract_for([long, short, short], DEFAULTS).samples == 128


def test_whoever_has_a_near_copy_of_a_test_recording_is_neither_trained_on_nor_adapted_to():
    x = tones(np.ones(4), samples=512)[[0, 0, 1, 2]] * np.float32([1, 2, 1, 1])[:, None, None]
    cohort = fl.from_arrays(x, label=list("abab"), patient=list("pqqr"), split=["test", "train", "train", "train"])
    split = split_cohort(cohort, DEFAULTS)
    target = Target.labelled(cohort, Intake.of(split.development, split.contract, Statements()), Seen(), DEFAULTS)
    assert split.development.table["row"].tolist() == target.pool.table["row"].tolist() == [3]


@pytest.mark.parametrize(("patient", "exclude"), [("q", "more"), ("", ())])
def test_an_unlabelled_folder_loses_what_the_sheet_gives_to_the_test_part(tmp_path, patient, exclude):
    write_records(tmp_path, ["a", "b", "more/c", "more/d"])
    sheet = pd.DataFrame({"file": ["a", "b", "more/c"], "patient": ["p", "q", patient], "label": "x"})
    cohort = fl.load(tmp_path, sheet.assign(split=["train", "test", "test"]), exclude=exclude)
    assert split_cohort(cohort, DEFAULTS, [fl.load(tmp_path / "more")]).development.table["file"].tolist() == ["a", "d"]


def test_a_one_hot_table_is_classes_in_its_own_order():
    labels = fl.from_arrays(tones(np.ones(50)), label=np.eye(25)[np.arange(50) % 25]).table["label"].tolist()
    np.testing.assert_array_equal(infer_task(labels).truth(labels)[:25], np.eye(25))


def test_an_unlabelled_folder_inside_the_data_is_counted_once(tmp_path):
    write_records(tmp_path, ["a", "more/b"])
    cohort = fl.load(tmp_path, pd.DataFrame({"file": ["a"], "patient": 1, "label": "x"}))
    split = split_cohort(cohort, DEFAULTS, [fl.load(tmp_path / "more")])
    assert (split.development.table["file"].tolist(), len(split.left_out)) == (["a", "b"], 0)


def test_a_file_of_an_unknown_patient_is_left_out_until_the_user_says_whose_it_is(tmp_path):
    write_records(tmp_path, ["p1/a", "p1/b", "p2/c"])
    sheet = pd.DataFrame({"file": ["a", "c"], "patient": ["p1", "p2"], "label": "x", "split": ["test", "train"]})
    assert split_cohort(fl.load(tmp_path, sheet), DEFAULTS).left_out["problem"][0].startswith("patient unknown")
    for way in ("folder", r"(p\d)/"):
        split = split_cohort(fl.load(tmp_path, sheet, patient_from=way), DEFAULTS)
        assert split.left_out["problem"][0].startswith("unlabelled test patient")
    with pytest.raises(fl.UserError, match="gives '1' for a, but its patient column says 'p1'"):
        fl.load(tmp_path, sheet, patient_from=r"\d")


def test_statements_about_patients_that_cannot_be_trusted_are_refused(tmp_path):
    write_records(tmp_path, ["p1/visit/a", "p2/visit/b"])
    with pytest.raises(fl.UserError, match="may be one patient or two"):
        fl.load(tmp_path, patient_from="folder")
    with pytest.raises(fl.UserError, match="patient 1 has 2 recordings"):
        fl.load(tmp_path, pd.DataFrame({"file": ["a", "b"], "patient": 1}), one_file_per_patient=True)


def test_losing_over_a_fifth_of_the_recordings_stops_the_job(tmp_path):
    write_records(tmp_path, "abcd")
    (tmp_path / "d.dat").write_bytes(b"")
    cohort = fl.load(tmp_path, pd.DataFrame({"file": list("abcd"), "label": "x"}), one_file_per_patient=True)
    with pytest.raises(fl.UserError, match=r"1 of 4 recordings cannot be used \(1 unreadable\)"):
        split_cohort(cohort, DEFAULTS)


def test_a_damaged_npz_is_reported_as_that_and_not_as_lacking_patients(tmp_path):
    (tmp_path / "a.npz").write_text("damaged")
    with pytest.raises(fl.UserError, match=r"1 of 1 recordings cannot be used \(1 unreadable\)"):
        split_cohort(fl.load(tmp_path), DEFAULTS)
    np.savez(tmp_path / "b.npz", x=tones([1, 2]), label=["a", "b"], patient=[1, 2])
    with pytest.raises(fl.UserError, match="1 of 3 recordings cannot be used"):
        split_cohort(fl.load(tmp_path), DEFAULTS)


def test_label_fractions_are_nested_and_keep_every_class():
    labels = ["a"] * 200 + ["b"] * 97 + ["c"] * 3
    cohort = fl.from_arrays(tones(np.ones(300)), label=labels, patient=range(300), split=["train"] * 300)
    small, large = (develop(cohort, label_fraction=fraction) for fraction in (0.05, 0.5))
    assert small.truth.sum(0).tolist() == [10, 5, 1]
    assert set(small.labelled) < set(large.labelled)
    assert len(small.windows) == 300


@pytest.mark.parametrize(
    ("labels", "kind", "classes"),
    [
        (["b", "a", "b"], "class", ("a", "b")),
        (["Sinus", "sinus.", "Sinus", "AF"], "class", ("AF", "Sinus")),
        (["A", "a", "N"], "class", ("A", "N", "a")),
        (["MI; CD", "MI"], "multilabel", ("CD", "MI")),
        (["AF", "None"], "multilabel", ("AF",)),
        (["10", "2", "1"] * 3, "class", ("1", "2", "10")),
        (["164889003", "426177001", "427084000"], "class", ("164889003", "426177001", "427084000")),
        (["54", "61", "70", "23"], "number", ()),
        (["30%", "31 %", "45%"], "number", ()),
        (["0,5", "1,25", "2"], "number", ()),
    ],
)
def test_the_task_is_read_from_the_labels(labels, kind, classes):
    task = infer_task(labels)
    assert (task.kind, task.classes) == (kind, classes)


@pytest.mark.parametrize(
    "labels",
    [
        ["1206.5", "1413", "-0.25"],
        ["1206,5", "1413", "\N{MINUS SIGN}0,25"],
        ["1,206.5", "1,413", "-0.25"],
        ["1.206,5", "1.413", "-0,25"],
        ["1 206,5", "1'413", "-0,25"],
    ],
)
def test_numbers_are_read_in_any_regional_style(labels):
    assert infer_task(labels).truth(labels)[:, 0].tolist() == [1206.5, 1413, -0.25]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([*map(str, range(40, 60)), ">89"], "'>89' is not a number"),
        (["1,200", "950", "2,300"], "decimals or thousands"),
        ([f"{size} mm" for size in range(20)], "Nearly every label is different"),
        (["MI", "MI, CD"], "Join them with ';'"),
        (["a", "a"], "Every development label is 'a'"),
    ],
)
def test_ambiguous_labels_are_refused(labels, message):
    with pytest.raises(fl.UserError, match=message):
        infer_task(labels)
