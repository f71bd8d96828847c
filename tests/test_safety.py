"""Other people's files and models stay data, and the user's own stay as they are."""

import json
import os
import pickle
import shutil
import socket

import pandas as pd
import pytest
import torch
from helpers import QUICK, cli, page_text, tones, write_edf

import fewlabel as fl
from fewlabel.core.tables import write_table
from fewlabel.models.weight_files import read_checkpoint
from fewlabel.nets.backbones import Backbone
from fewlabel.readers.sheet import read_sheet

ODD = ("=cmd|x", "<b>$\\frac$\x1b[2J")


def contents(folder):
    return {it: (it.read_bytes(), it.stat().st_mtime_ns) for it in folder.rglob("*") if it.is_file()}


def test_a_whole_job_on_a_messy_folder_only_reads_it_offline_and_passes_no_name_on(tmp_path, monkeypatch):
    data, rows = tmp_path / "Données de l'hôpital", []
    for number, x in enumerate(tones([4, 20] * 12, channels=1, samples=256)):
        write_edf(path := data / "ward 1" / f"={number} é.edf", 50 * x[0])
        content = path.read_bytes()
        path.write_bytes(content[:8] + b"X F 02-MAY-1951 Planted_Name".ljust(80) + content[88:])
        rows.append(
            (f"ward 1\\={number} é", f"{number:03}", ODD[number % 2].upper() if number == 0 else ODD[number % 2])
        )
    for clutter in (".DS_Store", "ward 1/._=0 é.edf"):
        (data / clutter).write_bytes(b"\0\5\x16\7")
    (data / "again").symlink_to(data / "ward 1")
    (data / "\x1b[2Jcut.edf").write_bytes(content[:-9])
    sheet = pd.DataFrame([*rows, ("\x1b[2Jcut", "99", ODD[0])], columns=["File", "Patient", "Label"])
    sheet.to_csv(data / "labels.csv", sep=";", index=False, encoding="utf-16")
    (tmp_path / "plan.toml").write_text(QUICK.to_toml())
    before, run = contents(data), tmp_path / "run"

    def forbidden(*_, **__):
        pytest.fail("it unpickled or went online")

    for owner, name in ((socket.socket, "connect"), (torch, "load"), (pickle, "load"), (pickle, "loads")):
        monkeypatch.setattr(owner, name, forbidden)
    fitted = cli("fit", data, "--labels", data / "labels.csv", "--settings", tmp_path / "plan.toml", "--out", run)
    predicted = cli("predict", run, data, "--out", tmp_path / "answers.csv")
    assert (fitted.returncode, predicted.returncode) == (0, 0), fitted.stderr
    assert contents(data) == before
    assert "\x1b" not in fitted.stdout + fitted.stderr + predicted.stderr
    assert len(fl.load_model(run).task.classes) == 2
    assert "cut short" in pd.read_csv(run / "skipped.csv")["problem"][0]
    assert not any(b"Planted" in content for content, _ in contents(run).values())
    assert not any(it in page_text(run / "report.html") for it in ("<b>$", "Planted", 'src="http', "é.edf"))
    for table in (*run.glob("*.csv"), tmp_path / "answers.csv"):
        assert not pd.read_csv(table, header=None, dtype=str).stack().str.startswith("=", na=False).any()


def test_a_header_that_reads_as_a_formula_is_written_as_text(tmp_path):
    write_table(tmp_path / "a.csv", pd.DataFrame({"file": ["a"], "=ward": ["x"]}))
    assert (tmp_path / "a.csv").read_text().startswith("file,'=ward\n")
    assert read_sheet(tmp_path / "a.csv", fl.Settings(data={"subgroup": "=ward"}).data)["subgroup:=ward"].tolist() == [
        "x"
    ]


def test_a_strangers_model_is_never_built_larger_than_its_weights_or_read_from_a_device(
    tone_run, tmp_path, monkeypatch
):
    monkeypatch.setattr("fewlabel.models.stored.SPARE_BYTES", 1_000_000)
    folder = shutil.copytree(tone_run.folder / "model", tmp_path / "model")
    manifest = json.loads((folder / "model.json").read_text())
    trees = {"count": 9, "leaves": 1_000_000, "depth": 9, "link": "log"}
    large = manifest["members"][0] | {"architecture": {"name": "descriptors", "trees": trees}}
    for change, message in [
        ({"members": [large] * 100}, "far larger network"),
        ({"members": manifest["members"][:1] * 10_000}, "at most 200"),
        (
            {"contract": manifest["contract"] | {"channels": ["a"] * 1000, "samples": 10**6}},
            "a window may have at most",
        ),
    ]:
        (folder / "model.json").write_text(json.dumps(manifest | change))
        with pytest.raises(fl.UserError, match=message):
            fl.load_model(folder)
    (folder / "model.json").write_text(json.dumps(manifest))
    (folder / "model.safetensors").unlink()
    os.mkfifo(folder / "model.safetensors")
    with pytest.raises(fl.UserError, match="not a plain file"):
        fl.load_model(folder)
    with pytest.raises(fl.UserError, match="img_size is over"):
        Backbone.checked({"library": "timm", "name": "vit", "arguments": {"img_size": [90_000, 90_000]}}, "model.json")


def test_a_checkpoint_that_holds_itself_is_refused(tmp_path):
    content = {"a": torch.ones(1)}
    content["again"] = content
    torch.save(content, tmp_path / "a.pt")
    with pytest.raises(fl.UserError, match="cannot be read as plain tensors"):
        read_checkpoint(tmp_path / "a.pt")
