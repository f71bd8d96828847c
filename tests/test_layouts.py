"""Sheets for public sets, from small folders in their publishers' layouts."""

import shlex
import subprocess
import sys

import h5py
import numpy as np
import pandas as pd
import pytest
import writers
from test_found_labels import NIGHT, NSRR_NIGHT, nsrr_xml, profusion_xml, write, write_edf, write_wfdb

import fewlabel as fl
from fewlabel.core.errors import UserError
from fewlabel.workflows.sheet import sheet

DATABASE = """ecg_id,patient_id,age,sex,site,device,scp_codes,strat_fold,filename_lr,filename_hr
1,7.0,56.0,1,0.0,CS-12,"{'LVH': 50.0, 'IMI': 0.0, 'AFIB': 0.0}",8,records100/00000/1_lr,records500/00000/1_hr
2,8.0,300.0,0,,AT-6,"{'SR': 0.0}",9,records100/00000/2_lr,records500/00000/2_hr
3,9.0,,0,1.0,AT-6,"{'IRBBB': 100.0}",10,records100/00000/3_lr,records500/00000/3_hr
4,9.0,,0,1.0,AT-6,"{'IRBBB': 100.0}",10,records100/00000/4_lr,records500/00000/4_hr
"""


@pytest.fixture
def ptbxl(tmp_path):
    root = tmp_path / "download" / "ptb-xl"
    write(root / "ptbxl_database.csv", DATABASE)
    write(root / "scp_statements.csv", ",diagnostic_class\nLVH,HYP\nIMI,MI\nIRBBB,CD\nSR,\nAFIB,\n")
    for number in (1, 2, 3):
        write(root / f"records100/00000/{number}_lr.hea")
    return root


def rows(table, *columns):
    return table[list(columns)].drop_duplicates().to_numpy().tolist()


def test_ptbxl(ptbxl, tmp_path, capsys):
    write(ptbxl / "records500/00000/1_hr.hea")
    sheet("ptbxl", ptbxl.parent, out=tmp_path / "sheet.csv")
    assert (tmp_path / "sheet.csv").read_text().splitlines() == [
        "file,patient,label,split,age,sex,device,site",
        "records100/00000/1_lr,7,MI;HYP,train,56,female,CS-12,0",
        "records100/00000/2_lr,8,,val,90,male,AT-6,",
        "records100/00000/3_lr,9,CD,test,,male,AT-6,1",
    ]
    assert f"fewlabel fit {ptbxl} --labels {tmp_path / 'sheet.csv'} --include records100" in capsys.readouterr().err
    assert sheet("ptbxl", ptbxl, task="rhythm", quiet=True)["label"].tolist() == ["AF", "none", "none"]
    assert not capsys.readouterr().err


def test_a_sheet_that_differs_is_never_overwritten(ptbxl, tmp_path):
    out = tmp_path / "sheet.csv"
    for _ in range(2):
        sheet("ptbxl", ptbxl, out=out)
    write(out, corrected := out.read_text().replace("MI;HYP", "MI"))
    for path in (out, tmp_path):
        with pytest.raises(UserError, match="differs"):
            sheet("ptbxl", ptbxl, out=path)
    assert out.read_text() == corrected


def test_mistakes_are_named(ptbxl):
    def refused(message, layout="ptbxl", data=ptbxl, **options):
        with pytest.raises(UserError, match=message):
            sheet(layout, data, **options)

    refused("one of: bach, ", layout="ptb")
    refused("superclass, rhythm", task="beat")
    refused("not a folder", data=ptbxl / "absent")
    refused("does not look like mitdb", layout="mitdb")
    write(ptbxl.with_name("copy") / "ptbxl_database.csv", DATABASE)
    refused("several copies", data=ptbxl.parent)
    refused("none of the files", data=ptbxl.with_name("copy"), task="rhythm")
    refused(r"scp_statements\.csv is missing", data=ptbxl.with_name("copy"))
    write(ptbxl / "ptbxl_database.csv", "a,b\n1,2\n")
    refused("no column 'patient_id'")


def test_torch_is_not_imported(ptbxl):
    code = "import sys, fewlabel.workflows.sheet as it; it.sheet('ptbxl', sys.argv[1]); print('torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, ptbxl], capture_output=True, text=True, check=True)
    assert done.stdout == "False\n"


def test_chapman_from_physionet(tmp_path):
    for name, line in {"JS00001": "#Dx: 59118001,164889003", "JS00002": "#Dx: 164890007", "JS00003": ""}.items():
        write(tmp_path / f"WFDBRecords/01/010/{name}.hea", line)
    table = sheet("chapman", tmp_path)
    assert rows(table, "patient", "label") == [["JS00001", "AF;RBBB"], ["JS00002", "none"], ["JS00003", ""]]
    assert table["file"][0] == "WFDBRecords/01/010/JS00001"


def test_chapman_from_figshare_where_af_is_flutter(tmp_path, capsys):
    diagnostics = [("a", "AFIB", "RBBB TWC"), ("b", "AF", "STTC"), ("c", "ST", "NONE"), ("absent", "SB", "NONE")]
    pd.DataFrame(diagnostics, columns=["FileName", "Rhythm", "Beat"]).to_excel(tmp_path / "Diagnostics.xlsx")
    for name in "abc":
        write(tmp_path / f"ECGData/{name}.csv")
    expected = [["ECGData/a.csv", "AF;RBBB"], ["ECGData/b.csv", "none"], ["ECGData/c.csv", "STach"]]
    assert rows(sheet("chapman", tmp_path), "file", "label") == expected
    assert "--include ECGData --rate 500 --unit uV" in capsys.readouterr().err


def test_ribeiro(tmp_path):
    with h5py.File(tmp_path / "ecg_tracings.hdf5", "w") as file:
        file["tracings"] = np.zeros((2, 4096, 12))
    write(tmp_path / "annotations/gold_standard.csv", "1dAVb,RBBB,LBBB,SB,AF,ST\n0,0,0,0,0,0\n1,0,0,0,0,1\n")
    write(tmp_path / "attributes.csv", "age,sex\n34,M\n70,F\n")
    assert rows(sheet("ribeiro", tmp_path), "file", "row", "patient", "label", "sex") == [
        ["ecg_tracings.hdf5", 0, "exam0", "none", "male"],
        ["ecg_tracings.hdf5", 1, "exam1", "STach;1AVB", "female"],
    ]
    write(tmp_path / "attributes.csv", "age,sex\n34,M\n")
    with pytest.raises(UserError, match="matched by position"):
        sheet("ribeiro", tmp_path)


def test_mitdb_keeps_one_person_on_one_side(tmp_path):
    for record in ("100", "101", "102", "201", "202"):
        write_wfdb(tmp_path / record, [(200, "N", ""), (300, "V", "")])
    table = sheet("mitdb", tmp_path)
    assert rows(table, "file", "patient", "split") == [
        ["100", "100", "test"],
        ["101", "101", "train"],
        ["201", "201", "train"],
        ["202", "201", "train"],
    ]
    assert table["label"].tolist() == ["N", "V"] * 4


def test_sleep_edf(tmp_path, capsys):
    for night in ("sleep-cassette/SC4011E", "sleep-cassette/SC4012F", "sleep-telemetry/ST7011J"):
        write_edf(tmp_path / f"{night}0-PSG.edf", 150)
        write_edf(tmp_path / f"{night}C-Hypnogram.edf", annotations=NIGHT)
    write_edf(tmp_path / "sleep-cassette/SC4021E0-PSG.edf", 150)
    table = sheet("sleep-edf", tmp_path)
    assert rows(table, "patient", "domain") == [["SC401", "cassette"], ["SC402", "cassette"], ["ST701", "telemetry"]]
    assert table["label"].value_counts().to_dict() == {"W": 6, "N3": 3, "REM": 3, "": 1}
    said = capsys.readouterr().err
    assert "SC4021E0-PSG.edf is left unlabelled" in said
    assert "--channels 'EEG Fpz-Cz' --trim-wake 30" in said
    sheet("sleep-edf", tmp_path / "sleep-telemetry")
    assert "--trim-wake" not in capsys.readouterr().err


def test_shhs(tmp_path):
    root = tmp_path / "shhs" / "polysomnography"
    for visit in ("shhs1", "shhs2"):
        write_edf(root / f"edfs/{visit}/{visit}-200001.edf", 60)
    with pytest.raises(UserError, match="No recording has its annotation file"):
        sheet("shhs", tmp_path)
    write(root / "annotations-events-nsrr/shhs1/shhs1-200001-nsrr.xml", nsrr_xml([(0, 60, "Wake|0")]))
    write(root / "annotations-events-profusion/shhs1/shhs1-200001-profusion.xml", profusion_xml([0, 0]))
    write(root / "annotations-events-profusion/shhs2/shhs2-200001-profusion.xml", profusion_xml([4, 5]))
    assert rows(sheet("shhs", tmp_path), "patient", "domain", "start", "label") == [
        ["200001", "visit 1", 0, "W"],
        ["200001", "visit 1", 30, "W"],
        ["200001", "visit 2", 0, "N3"],
        ["200001", "visit 2", 30, "REM"],
    ]


def test_uci_har(tmp_path):
    root = tmp_path / "UCI HAR Dataset"
    write(root / "activity_labels.txt", "1 WALKING\n6 LAYING\n")
    for split, codes, people in (("train", "6\n1\n", "1\n3\n"), ("test", "1\n", "2\n")):
        write(root / f"{split}/Inertial Signals/body_acc_x_{split}.txt")
        write(root / f"{split}/y_{split}.txt", codes)
        write(root / f"{split}/subject_{split}.txt", people)
    assert sheet("uci-har", tmp_path).to_numpy().tolist() == [
        ["train/Inertial Signals/body_acc_x_train.txt", 0, "1", "LAYING", "train"],
        ["train/Inertial Signals/body_acc_x_train.txt", 1, "3", "WALKING", "train"],
        ["test/Inertial Signals/body_acc_x_test.txt", 0, "2", "WALKING", "test"],
    ]
    write(root / "test/y_test.txt", "1\n1\n")
    with pytest.raises(UserError, match="for each line"):
        sheet("uci-har", tmp_path)


# Whole sets, with signals and with what their publishers put beside them.

PEOPLE = range(10)


def noise(seed, *shape):
    return np.random.default_rng(seed).normal(0, 0.2, shape)


def whole_ptbxl(root):
    lines = [DATABASE.partition("\n")[0]]
    for n in PEOPLE:
        files = f"records100/00000/{n}_lr", f"records500/00000/{n}_hr"
        codes = {"IMI" if n % 2 else "LVH": 100.0}
        lines.append(f"{n},{n}.0,50.0,1,0.0,CS-12,{codes},{n + 1},{','.join(files)}")
        for file, rate in zip(files, (100, 500), strict=True):
            writers.write_wfdb(root / f"{file}.hea", writers.twelve_leads(rate, n), rate)
    write(root / "ptbxl_database.csv", "\n".join(lines))
    write(root / "scp_statements.csv", ",diagnostic_class\nLVH,HYP\nIMI,MI\n")


def whole_chapman(root):
    for n in PEOPLE:
        path = writers.write_wfdb(root / f"WFDBRecords/01/010/JS{n:05}.hea", writers.twelve_leads(500, n), 500)
        write(path, path.read_text() + f"#Dx: {164889003 if n % 2 else 426177001}\n")


def whole_chapman_figshare(root):
    rows = [(f"MUSE_2018011{n}_1", "AFIB" if n % 2 else "SB", "NONE") for n in PEOPLE]
    for n, (name, *_) in enumerate(rows):
        table = pd.DataFrame(1000 * writers.twelve_leads(500, n), columns=writers.LEADS)
        write(root / f"ECGData/{name}.csv", table.to_csv(index=False))
        write(root / f"ECGDataDenoised/{name}.csv", table.to_csv(index=False, header=False))
    pd.DataFrame(rows, columns=["FileName", "Rhythm", "Beat"]).to_excel(root / "Diagnostics.xlsx")


def whole_ribeiro(root):
    writers.write_tracings(root / "ecg_tracings.hdf5", [writers.twelve_leads(4000, n) for n in PEOPLE])
    lines = "".join(f"0,0,0,0,{n % 2},0\n" for n in PEOPLE)
    write(root / "annotations/gold_standard.csv", f"1dAVb,RBBB,LBBB,SB,AF,ST\n{lines}")
    write(root / "attributes.csv", "age,sex\n" + "34,M\n" * len(PEOPLE))


def whole_mitdb(root):
    for record in (100, 101, 102, 103, 106, 108, 109, 112, 114, 201, 202):
        write_wfdb(root / str(record), [(100 * beat, "NV"[beat % 2], "") for beat in range(1, 9)])
        leads = {102: ("V5", "V2"), 114: ("V5", "MLII")}.get(record, ("MLII", "V1"))
        writers.write_wfdb(root / f"{record}.hea", noise(record, 1000, 2), 100, leads)


def whole_sleep_edf(root):
    for n in PEOPLE:
        night = root / (f"sleep-cassette/SC40{n}1E" if n % 2 else f"sleep-telemetry/ST70{n}1J")
        signals = [*noise(n, 2, 1500), noise(n, 150)]
        writers.write_edf(night.with_name(f"{night.name}0-PSG.edf"), signals, [10, 10, 1], SLEEP_EDF_CHANNELS)
        writers.write_edf(night.with_name(f"{night.name}C-Hypnogram.edf"), [], names=(), annotations=NIGHT)


def whole_shhs(root):
    for n in PEOPLE:
        visit = f"shhs{1 + n % 2}"
        name = f"{visit}/{visit}-20000{n}"
        writers.write_edf(root / f"polysomnography/edfs/{name}.edf", noise(n, 1500, 3), 10, ("SaO2", "EEG(sec)", "EEG"))
        write(root / f"polysomnography/annotations-events-nsrr/{name}-nsrr.xml", nsrr_xml(NSRR_NIGHT))


def whole_uci_har(root):
    for seed, (part, count) in enumerate([("train", 36), ("test", 6)]):
        writers.write_har(root, noise(seed, count, 9, 128), part)
        write(root / f"{part}/subject_{part}.txt", "".join(f"{9 * seed + row // 6}\n" for row in range(count)))
    write(root / "activity_labels.txt", "".join(f"{code} DOING_{code}\n" for code in range(1, 7)))


SLEEP_EDF_CHANNELS = ("EEG Fpz-Cz", "EEG Pz-Oz", "Resp oro-nasal")
WHOLE = {
    "chapman": [whole_chapman, whole_chapman_figshare],
    "mitdb": [whole_mitdb],
    "ptbxl": [whole_ptbxl],
    "ribeiro": [whole_ribeiro],
    "shhs": [whole_shhs],
    "sleep-edf": [whole_sleep_edf],
    "uci-har": [whole_uci_har],
}


@pytest.mark.parametrize(("layout", "make"), [(layout, make) for layout in WHOLE for make in WHOLE[layout]])
def test_the_printed_command_would_train(tmp_path, capsys, layout, make):
    make(tmp_path)
    sheet(layout, tmp_path, out=tmp_path / "sheet.csv")
    *program, data = (words := shlex.split(capsys.readouterr().err.splitlines()[-1]))[:3]
    options = {name[2:].replace("-", "_"): value for name, value in zip(words[3::2], words[4::2], strict=True)}
    assert (program, options.pop("out")) == (["fewlabel", "fit"], "run")
    found = fl.inspect(data, device="cpu", **options)
    assert "fit would do this" in found.summary, found.summary
    assert not found.files["problem"].any()
