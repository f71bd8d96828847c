from importlib import import_module

import pytest
import torch
from browser import browser, readable  # noqa: F401
from helpers import QUICK, cli, quick_fit, tone_cohort

from fewlabel.measure.overlap import principal_plane
from fewlabel.workflows.simulate import simulate_cohort


def pytest_runtest_setup(item):
    if (mark := item.get_closest_marker("gpu")) and torch.cuda.device_count() < mark.kwargs.get("cards", 1):
        pytest.skip("needs more CUDA devices")


@pytest.fixture(scope="session", autouse=True)
def _own_cache_and_no_telemetry(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FEWLABEL_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("ORT_DISABLE_TELEMETRY", "1")
        yield


@pytest.fixture(scope="session", autouse=True)
def _linear_maps():
    """Each process would compile UMAP for most of a minute, so only its own test has it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("fewlabel.measure.overlap.umap", lambda points, seed: principal_plane(points))
        yield


@pytest.fixture
def _no_examples(monkeypatch):
    """For tests that train often, and leave that page to others."""
    for command in ("fit", "adapt"):
        monkeypatch.setattr(import_module(f"fewlabel.workflows.{command}"), "write_examples", lambda *_, **__: None)


@pytest.fixture
def _few_plots(request, monkeypatch):
    """They are only rendered for a test that looks at the page."""
    if "readable" not in request.fixturenames:
        monkeypatch.setattr("fewlabel.report.plotting._legend", lambda *_: 0)
        monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)


@pytest.fixture(scope="session")
def ecgs(tmp_path_factory):
    """Simulated WFDB records with `labels.csv`. Tests that change them work on a copy."""
    folder = tmp_path_factory.mktemp("ecgs")
    simulate_cohort(folder, labelled=70, unlabelled=20, tested=40)
    return folder


@pytest.fixture(scope="session")
def quick_settings(tmp_path_factory):
    path = tmp_path_factory.mktemp("settings") / "quick.toml"
    path.write_text(QUICK.to_toml())
    return path


@pytest.fixture(scope="session")
def ecg_fit(ecgs, quick_settings):
    """The arguments that made `ecg_run`, but for --out."""
    return "fit", ecgs, "--labels", ecgs / "labels.csv", "--settings", quick_settings, "--device", "cpu"


@pytest.fixture(scope="session")
def ecg_run(ecg_fit, tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "run"
    done = cli(*ecg_fit, "--out", folder, new_process=True)
    assert (done.returncode, "leaked" in done.stderr) == (0, False), done.stderr
    return folder


@pytest.fixture(scope="session")
def tone_run(tmp_path_factory):
    """A run on `tone_cohort(0, count=120)`."""
    return quick_fit(tone_cohort(0, count=120), tmp_path_factory.mktemp("runs") / "tones")
