"""What each format version stored must open whole, and give the answers that it gave.

`stored/1` is a run on simulated ECGs, without its pages. Add a folder for each new version, and never change one.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import heartbeats

import fewlabel as fl
from fewlabel.models.home import Home

VERSIONS = sorted(Path(__file__).with_name("stored").iterdir())


def cohort(seed, count, **columns):
    """Half have a fast rhythm and half a flat T wave."""
    kinds = np.arange(count) % 4
    x = [
        heartbeats(np.arange(0.4, 5, 0.6 if it % 2 else 0.9), 0.3 * (it < 2), seed=seed + at)
        for at, it in enumerate(kinds)
    ]
    x = np.array(x) * (0.3 + np.arange(2 * count).reshape(-1, 2, 1) * 0.618 % 1.5)
    label, patient = np.array(["none", "fast", "flat", "fast;flat"])[kinds], seed + np.arange(count)
    return fl.from_arrays(x, label=label, patient=patient, channels=["I", "II"], rate=100, unit="mV", **columns)


@pytest.mark.parametrize("run", VERSIONS, ids=lambda it: it.name)
def test_a_stored_run_gives_the_answers_that_it_gave(run, tmp_path):
    expected, new = pd.read_csv(run / "expected.csv"), cohort(1000, 8)
    found = fl.predict(run, new, quiet=True).assign(feature=fl.embed(run, new, quiet=True).vectors.std(1))
    assert found["prediction"].tolist() == expected["prediction"].tolist()
    numbers = ["p_fast", "p_flat", "unfamiliar", "feature"]
    np.testing.assert_allclose(found[numbers], expected[numbers], atol=5e-3)
    assert fl.Run(run).finished
    assert "macro AUROC" in fl.Run(run).verdict
    assert fl.Settings.read(run / "settings.toml").pretrain_steps == fl.Run(run).results["settings"]["pretrain_steps"]
    assert len(Home.load(run).source_in(cohort(0, 60), fl.load_model(run).contract)) == 48


@pytest.mark.parametrize(
    ("file", "use"),
    [
        ("model/model.json", fl.load_model),
        ("run.json", fl.load_model),
        ("encoder/encoder.json", fl.load_encoder),
        ("seen.json", fl.load_encoder),
        ("home/home.json", Home.load),
        ("settings.toml", lambda run: fl.Settings.read(run / "settings.toml")),
    ],
)
def test_a_newer_format_is_refused_clearly(file, use, tmp_path):
    path = shutil.copytree(VERSIONS[-1], tmp_path / "run") / file
    newer = {"format": 99, "something new": 1}
    path.write_text(
        "format = 99\nnew = 1" if file.endswith("toml") else json.dumps(json.loads(path.read_text()) | newer)
    )
    with pytest.raises(fl.UserError, match=rf"{path.name} has format version 99.*Upgrade"):
        use(tmp_path / "run")


def test_a_version_in_quotes_is_not_taken_for_a_newer_one(tmp_path):
    (path := tmp_path / "settings.toml").write_text('format = "1"')
    with pytest.raises(fl.UserError, match=r"version '1'.*bare number"):
        fl.pretrain(tmp_path, out=tmp_path / "out", settings=path)
