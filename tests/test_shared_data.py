"""The real samples beside the checkout, where they are present."""

import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fewlabel as fl
from fewlabel.data.admission import contract_for
from fewlabel.data.heartbeats import beat_spans

SAMPLES = Path(__file__).parents[2] / "shared" / "data"
pytestmark = pytest.mark.skipif(not SAMPLES.is_dir(), reason="needs the shared samples")


def unpacked(name, folder):
    with tarfile.open(SAMPLES / f"{name}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder / name


@pytest.mark.parametrize("name", ["ecg-formats", "eeg-formats"])
def test_inspect_agrees_with_what_is_expected_of_every_file(name, tmp_path):
    folder = unpacked(name, tmp_path)
    expected = pd.read_csv(folder / "expected.csv", index_col="file", dtype={"rates": str})
    found = fl.inspect(folder, quiet=True).files.set_index("file").loc[expected.index]
    assert found["problem"].eq("").all()
    assert found["channels"].tolist() == expected["channels"].tolist()
    if name == "ecg-formats":
        np.testing.assert_allclose(found["rate"], expected["rate"])
        np.testing.assert_allclose(found["seconds"], expected["samples"] / expected["rate"])
    else:
        assert found["rates"].tolist() == expected["rates"].fillna("").tolist()
        assert (
            found[["seconds", "annotations"]].to_numpy().tolist()
            == expected[["seconds", "annotations"]].to_numpy().tolist()
        )


def test_the_beats_of_real_ecgs_are_found_where_they_were_annotated(tmp_path):
    cohort = fl.load(unpacked("mitdb", tmp_path))
    part, _ = cohort.decoded(contract_for([cohort], fl.Settings()))
    wholes, hits, calls = part.wholes(), 0, 0
    for file, recording in zip(wholes.table["file"], wholes.signals, strict=True):
        found = np.array(beat_spans(recording, 100))[:, 0] / 100
        annotated = part.table.loc[part.table["file"] == file, "start"].to_numpy()
        hits, calls = hits + (np.abs(found - annotated[:, None]).min(1) < 0.15).sum(), calls + len(found)
    assert min(hits / len(part), hits / calls) > 0.99  # within the 150 ms by which beat detectors are scored


def test_chapmans_malformed_record_is_listed_with_its_cause_and_stops_nothing(ecg_run, tmp_path):
    folder = unpacked("chapman", tmp_path)
    options = {"labels": folder / "rhythm.csv", "include": "*/01[89]/*", "quiet": True}
    outputs = (
        fl.evaluate(ecg_run, folder, out=tmp_path / "evaluated", **options),
        fl.adapt(
            ecg_run, folder, out=tmp_path / "adapted", settings=fl.Settings(adapt_steps=4), minutes=0.01, **options
        ),
    )
    for output in outputs:
        skipped = pd.read_csv(output.folder / "skipped.csv", index_col="file")
        assert skipped.loc["WFDBRecords/01/019/JS01052", "problem"].startswith("unreadable: ")
        assert output.results["test"]["macro_auroc"]["value"] is not None
