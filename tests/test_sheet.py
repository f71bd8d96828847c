import numpy as np
import openpyxl
import pandas as pd
import pytest
from helpers import write_records

import fewlabel as fl
from fewlabel.core.tables import write_table

CLEAN = "file,patient,label\nx/a,007,Bloc é\nx/b,7,MI;CD\ny/c,8,\n"
EXPECTED = [["007", "Bloc é"], ["7", "MI;CD"], ["8", ""]]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_records(tmp_path_factory.mktemp("data"), ["x/a", "x/b", "y/c"])


def loaded(data, tmp_path, text, encoding="utf-8", **options):
    (tmp_path / "sheet.csv").write_bytes(text.encode(encoding))
    return fl.load(data, tmp_path / "sheet.csv", **options).table


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace("MI;CD", '"MI;CD"').replace(",", ";"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("file,patient,label", "File,PATIENT, Label "),
        "Study labels, final\n\n" + CLEAN + ",,\n\n",
        CLEAN.replace("/", "\\"),
        CLEAN.replace("x/a", "./x/a.hea").replace("x/b", "b.dat").replace("y/c", "C"),
        CLEAN.replace("8,", "8.0,n/a"),
        CLEAN + "x/a,007,Bloc é\n",
        "file,patient,label\ny/c,8,\nx/b,7,MI;CD\nx/a,007,Bloc é\n",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_sheet_as_people_save_it_reads_like_the_clean_one(data, tmp_path, text, encoding):
    assert loaded(data, tmp_path, text, encoding)[["patient", "label"]].to_numpy().tolist() == EXPECTED


def test_excel_and_data_frames_read_like_csv(data, tmp_path):
    sheet = pd.DataFrame(
        {"file": ["x/a", "x/b", "y/c"], "patient": ["007", 7, 8.0], "label": ["Bloc é", "MI;CD", None]}
    )
    sheet.to_excel(tmp_path / "sheet.xlsx", index=False, startrow=2)
    for labels in (sheet, tmp_path / "sheet.xlsx"):
        assert fl.load(data, labels).table[["patient", "label"]].to_numpy().tolist() == EXPECTED


def test_a_merged_cell_holds_for_each_of_its_rows(data, tmp_path):
    book = openpyxl.Workbook()
    for row in (["file", "patient"], ["a", "P1"], ["b"], ["c"]):
        book.active.append(row)
    book.active.merge_cells("B2:B3")
    book.save(tmp_path / "sheet.xlsx")
    assert fl.load(data, tmp_path / "sheet.xlsx").table["patient"].tolist() == ["P1", "P1", ""]


def test_other_headers_and_indicator_columns_are_mapped(data, tmp_path):
    text = "ecg,who,MI,CD\na,1,1,1.0\nb,2,0,0\nc,3,,\n"
    table = loaded(data, tmp_path, text, file_column="ecg", patient_column="who", label_column=["MI", "CD"])
    assert table["label"].tolist() == ["MI;CD", "none", ""]
    assert table["patient"].tolist() == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name,label\na,MI\n", "no column is headed 'file'.*--file-column"),
        (CLEAN + "a,007,CD\n", "rows 2 and 5 both describe x/a, and differ in label"),
        (CLEAN.replace(",", ";"), "row 3 has more cells than the header"),
        ("file,label,Label\na,MI,CD\n", "2 columns are headed 'label'"),
        ("file,label,start,end\na,MI,5,5\n", "row 2 runs from '5' to '5'"),
        ("file,label,start\na,MI,5\n", "Give a start and a later end"),
        ("file,label,start,end\na,MI,22:30:00,22:30:30\n", "in seconds from the recording's start"),
        ("file,label,start,end\na,MI,0,2\na,CD,0,2.0\n", "rows 2 and 3 both describe a, and differ in label"),
        ("file,mask\na,a.png\n", "'mask' column"),
        ('file,label\na,"MI\nb,CD\nc,CD\n', "row 2 has a stray quote"),
        ("file,label\nq/a,MI\n", "matches no file: it names 'q/a'.*'x/a'"),
        ("file,patient\na,#REF!\n", "row 2 has '#REF!' for its patient"),
        ('file,label\na,"MI\nb,CD"\n', "row 2 has 'MI.*for its label"),
        ("", "no column is headed 'file'"),
    ],
)
def test_an_ambiguous_sheet_is_refused_with_the_cause(data, tmp_path, text, message):
    with pytest.raises(fl.UserError, match=message):
        loaded(data, tmp_path, text)


def test_a_base_name_in_two_folders_is_refused(tmp_path):
    with pytest.raises(fl.UserError, match=r"row 2: 'a' could be any of x/a\.hea, y/a\.hea"):
        loaded(write_records(tmp_path / "data", ["x/a", "y/a"]), tmp_path, "file,label\na,MI\n")


def test_an_unmatched_row_is_kept_with_its_near_match(tmp_path):
    table = loaded(write_records(tmp_path / "data", ["007", *"abcde"]), tmp_path, "file\n7\na\nb\nc\nd\ne\n")
    assert table.set_index("file").loc["7", "problem"].endswith("Is it 007?")
    with pytest.raises(fl.UserError, match=r"1 rows name no file, while 4 recordings have no row.*Is it 007\?"):
        loaded(tmp_path / "data", tmp_path, "file\n7\na\nb\n")


def test_an_excluded_file_is_not_taken_for_a_slip(data, tmp_path):
    assert loaded(data, tmp_path, CLEAN, exclude="y").set_index("file").loc["y/c", "problem"].startswith("excluded")


@pytest.mark.parametrize("label", ["EF≤40", "ST↑", "фибрилляция"])
def test_symbols_in_utf_8_and_notes_over_several_lines_survive(data, tmp_path, label):
    text = f'file,label,note\na,{label},"SR, LAD, LVH, old MI,\nST dep"\nb,x,\nc,x,\n'
    assert loaded(data, tmp_path, text)["label"].tolist() == [label, "x", "x"]


def test_lists_of_labels_and_very_large_ids_survive_a_data_frame(data):
    patients = pd.array([2**60, 2**60 + 1, None], dtype="Int64")
    sheet = pd.DataFrame({"file": list("abc"), "label": [["MI", "CD"], ["MI"], []], "patient": patients})
    arrays = fl.from_arrays(np.ones((3, 20)), label=sheet["label"].tolist(), patient=sheet["patient"])
    for cohort in (fl.load(data, sheet), arrays):
        assert cohort.table["label"].tolist() == ["MI;CD", "MI", "none"]
        assert cohort.table["patient"].tolist() == [str(2**60), str(2**60 + 1), ""]


def test_a_sheet_replaces_the_labels_in_an_npz_and_keeps_its_patients(tmp_path):
    np.savez(tmp_path / "c.npz", x=np.ones((3, 1, 20)), label=["a", "b", "c"], patient=[5, 6, 7])
    table = loaded(tmp_path / "c.npz", tmp_path, "row,label\n2,z\n0,\n")
    assert table[["row", "label", "patient"]].to_numpy().tolist() == [[0, "", "5"], [1, "", "6"], [2, "z", "7"]]
    assert loaded(tmp_path / "c.npz", tmp_path, "row,patient\n2,MRN1\n")["patient"].tolist() == ["", "", "MRN1"]
    with pytest.raises(fl.UserError, match="has no record 3"):
        loaded(tmp_path / "c.npz", tmp_path, "row,label\n3,z\n")


def test_arrays_spell_patients_and_labels_as_a_sheet_does():
    table = fl.from_arrays(np.ones((2, 20)), label=["1", "1.0"], patient=["7.0", "7"]).table
    assert table[["label", "patient"]].to_numpy().tolist() == [["1", "7"], ["1", "7"]]


def test_formulas_are_written_as_text_and_read_back_unchanged(data, tmp_path):
    labels = ["=cmd|' /C calc'!A0", "-1.5", "+ve"]
    write_table(tmp_path / "out.csv", pd.DataFrame({"file": ["a", "b", "c"], "label": labels}))
    assert pd.read_csv(tmp_path / "out.csv")["label"].tolist() == ["'" + labels[0], "-1.5", "'+ve"]
    assert fl.load(data, tmp_path / "out.csv").table["label"].tolist() == labels


def test_inspect_names_a_sheet_that_was_not_given_and_sums_up_one_that_was(tmp_path):
    write_records(tmp_path, "abc")
    (tmp_path / "ages.csv").write_text("file,label\na,31\nb,45.5\nc,80\n")
    (tmp_path / "who.csv").write_text("file,patient\na,1\n")
    assert f"Perhaps {tmp_path / 'ages.csv'}." in fl.inspect(tmp_path, quiet=True).summary
    lines = fl.inspect(tmp_path, tmp_path / "ages.csv", quiet=True).summary.splitlines()
    assert {"Labels       3 items: from 31 to 80, with a median of 45.5", "Ignored      who.csv"} < set(lines)


def test_a_domain_or_subgroup_has_one_spelling(tmp_path):
    write_records(tmp_path, "ab")
    (tmp_path / "a.csv").write_text("file,domain,site\na,1.0,Zu\u0308rich\nb,1,Zürich\n", "utf-8")
    table = fl.load(tmp_path, tmp_path / "a.csv").table
    assert table[["subgroup:domain", "subgroup:site"]].to_numpy().tolist() == [["1", "Zürich"]] * 2


def test_a_formulas_error_in_a_workbook_is_no_blank(tmp_path):
    write_records(tmp_path, "a")
    pd.DataFrame({"file": ["a"], "split": ["#REF!"]}).to_excel(tmp_path / "a.xlsx", index=False)
    with pytest.raises(fl.UserError, match="row 2 has '#REF!' for its split"):
        fl.load(tmp_path, tmp_path / "a.xlsx")
