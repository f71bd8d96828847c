"""The examples, a user's own classes, and what it takes to add a method."""

import json
import runpy
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import BRIEF, cli, tone_cohort, tones
from torch import nn

import fewlabel as fl
from fewlabel.models.grid import StudyBook
from fewlabel.models.planner import recipe_for
from fewlabel.nets.encoder import BODIES
from fewlabel.objectives import ADAPTATION, PRETRAINING
from fewlabel.workflows.adaptation_job import _with_recipe
from fewlabel.workflows.job import Job

EXAMPLES = Path(__file__).parents[1] / "examples"
NEW_METHODS = """
from fewlabel.objectives.adaptation import SourceOnly
from fewlabel.objectives.base import Pretraining

class Spread(Pretraining):
    def __init__(self, encoder, views, *, weight=1.0):
        super().__init__(encoder, views)
        self.weight = weight

    def forward(self, batch):
        first, second = self.encoder(self.views.pair(batch)).float().chunk(2)
        return self.weight * (first - second).square().mean() - first.std(0).mean()

class Idle(SourceOnly):
    pass
"""


@pytest.fixture(autouse=True)
def _nothing_stays_registered(monkeypatch):
    for registry in (BODIES, PRETRAINING, ADAPTATION):
        monkeypatch.setattr(registry, "added", {})
        monkeypatch.setattr(registry, "ours", dict(registry.ours))


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.py")), ids=lambda it: it.stem)
def test_each_example_learns(path, monkeypatch):
    monkeypatch.setitem(fl.Classifier.__init__.__kwdefaults__, "settings", BRIEF)  # steps, in the place of its minutes
    found = runpy.run_path(path)
    assert np.min(found.get("accuracy", found.get("scores"))) > 0.85


def test_a_method_takes_one_file_and_one_line(tmp_path, monkeypatch):
    (tmp_path / "spread.py").write_text(NEW_METHODS)
    monkeypatch.setattr("fewlabel.objectives.__path__", [*sys.modules["fewlabel.objectives"].__path__, str(tmp_path)])
    PRETRAINING.ours["spread"], ADAPTATION.ours["idle"] = "spread:Spread", "spread:Idle"

    np.savez(tmp_path / "x.npz", x=tones([3, 9, 20] * 8))
    done = cli("pretrain", tmp_path / "x.npz", "--method", "spread", "--epochs", 2, "--out", tmp_path / "encoder")
    assert done.returncode == 0, done.stderr
    assert fl.load_encoder(tmp_path / "encoder").manifest.method == "spread"

    (tmp_path / "fit.toml").write_text('method = "spread"\noptions.weight = 2')
    job = Job.of(tone_cohort(0), None, (), tmp_path / "fit.toml", "cpu", {})
    recipe = recipe_for(job.settings, job.split.contract)
    assert (recipe.objective, recipe.options) == ("spread", {"weight": 2})

    (tmp_path / "study.toml").write_text('[grids.a]\nmethod = "spread"')
    book = StudyBook.read(str(tmp_path / "study.toml"), quick=False)
    assert [book.recipe(it, "eeg").objective for it in ("spread", "adast/idle")] == ["spread", "idle"]
    assert recipe_for(_with_recipe(fl.Settings(method="idle")), job.split.contract).objective == "idle"


def flat(channels, samples):
    return nn.Sequential(nn.Flatten(), nn.Linear(channels * samples, 12))


def test_a_saved_encoder_only_names_the_users_own_class(tmp_path):
    x = tones([3, 9, 20] * 8)
    embedder = fl.Embedder(encoder=flat, settings=BRIEF).fit(x)
    embedder.save(tmp_path)
    BODIES.added.clear()
    with pytest.raises(fl.UserError, match=r"no network named 'flat'.*fewlabel\.register"):
        fl.load_encoder(tmp_path)
    fl.register(flat)
    torch.testing.assert_close(
        fl.load_encoder(tmp_path).encoder(torch.from_numpy(x)), torch.tensor(embedder.transform(x))
    )

    manifest = json.loads((path := tmp_path / "encoder/encoder.json").read_text())
    for name in ("compact:Compact", "torch.nn:Linear", f"{__name__}.flat"):
        path.write_text(json.dumps(manifest | {"architecture": manifest["architecture"] | {"name": name}}))
        with pytest.raises(fl.UserError, match="no network named"):
            fl.load_encoder(tmp_path)


def unpooled(channels, samples):
    return nn.Conv1d(channels, 4, 3)


def compact(channels, samples):
    return flat(channels, samples)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoder": nn.Flatten()}, "not a Flatten object"),
        ({"encoder": unpooled}, r"must give \(batch, features\)"),
        ({"encoder": compact}, "one of fewlabel's own"),
        ({"encoder": flat, "method": "tstcc"}, "another encoder"),
    ],
)
def test_an_own_encoder_that_cannot_serve_is_refused(options, message):
    with pytest.raises(fl.UserError, match=message):
        fl.Embedder(**options).fit(tones([3, 9, 20] * 8))
