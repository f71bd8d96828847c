"""Ctrl-C, full disks, what killed jobs leave behind, and the cache that jobs share."""

import errno
import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import QUICK, cli, noise, tones, write_records
from test_reading import decoded

import fewlabel as fl
from fewlabel.core.errors import PassingError
from fewlabel.data import workers
from fewlabel.models.experiment import Experiment
from fewlabel.readers.formats.wfdb import WfdbRecord

STUDY = (
    'pretraining_scale = 0.1\nsupervised_scale = 0.02\n[grids.only]\nmethod = "swav"\nprotocol = ["probe", "scratch"]'
)

pytestmark = pytest.mark.usefixtures("_no_examples")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("FEWLABEL_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="module")
def commands(tmp_path_factory, tone_run):
    folder, kinds = tmp_path_factory.mktemp("commands"), np.arange(120) % 3
    for name, seed, people in (("home", 0, "p"), ("away", 1, "q")):
        facts = {"patient": [f"{people}{it // 3}" for it in range(120)], "channels": ["a", "b"], "rate": 64}
        labels = np.array(["low", "mid", "high"])[kinds]
        np.savez(folder / f"{name}.npz", x=tones(np.array([3, 10, 25])[kinds], seed), label=labels, **facts)
    (folder / "plan.toml").write_text(QUICK.replaced(adapt_steps=12).to_toml())
    (folder / "study.toml").write_text(STUDY)
    home, plan = folder / "home.npz", ["--settings", folder / "plan.toml"]
    return {
        "fit": [home, *plan],
        "pretrain": [home, *plan],
        "adapt": [tone_run.folder, folder / "away.npz", "--source", home, *plan],
        "study": [folder / "study.toml", "--data", home],
    }


def stored(out):
    return {it.name: it.read_bytes() for name in ("model/*", "encoder/*", "results.csv") for it in out.glob(name)}


@pytest.mark.parametrize("name", ["fit", "pretrain", "adapt", "study"])
def test_after_a_full_disk_and_ctrl_c_the_same_command_ends_as_an_unbroken_one(name, commands, tmp_path, monkeypatch):
    def run(out):
        return cli(name, *commands[name], "--device", "cpu", "--out", tmp_path / out)

    def failing(at, error):
        writes = iter(range(at))

        def fsync(_):
            if next(writes, None) is None:
                raise error

        monkeypatch.setattr(os, "fsync", fsync)

    writes = []
    monkeypatch.setattr(os, "fsync", writes.append)
    assert run("unbroken").returncode == 0
    failing(len(writes) // 2, OSError(errno.ENOSPC, "No space left on device"))
    assert (full := run("out")).returncode == 2
    assert f"no room to write {tmp_path / 'out'}" in full.stderr
    failing(3, KeyboardInterrupt())
    assert "Stopped. Repeat the command" in run("out").stderr
    (tmp_path / "out" / f".{'0' * 32}.part").write_text("half of what a killed job wrote")
    monkeypatch.undo()
    assert "Going on from where this run stopped" in run("out").stderr
    assert stored(tmp_path / "out") == stored(tmp_path / "unbroken") != {}
    assert not any((tmp_path / "out").rglob("*.part"))
    assert (tmp_path / "out").stat().st_mode & 0o077 == 0


def test_a_study_does_not_keep_a_passing_failure_as_an_outcome(commands, tmp_path, monkeypatch):
    def offline(*_):
        raise PassingError("The weights cannot be had.")

    monkeypatch.setattr(Experiment, "run", offline)
    assert cli("study", *commands["study"], "--out", tmp_path).returncode == 2
    assert not any(tmp_path.glob("checkpoints/*.json"))


def test_an_interrupted_decoding_leaves_nothing_half_written(cache, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    data = write_records(tmp_path / "data", "ab")
    with monkeypatch.context() as patch:
        patch.setattr(WfdbRecord, "read", interrupt)
        with pytest.raises(KeyboardInterrupt):
            decoded(data)
    assert [it.name for it in cache.iterdir()] == ["index.sqlite"]
    np.testing.assert_allclose(decoded(data)[0]["b"], noise(1), atol=1e-6)


def test_jobs_that_fill_one_cache_at_once_each_get_their_signals_and_nobody_else_can_read_them(cache, tmp_path):
    cache.mkdir(0o755)
    data = write_records(tmp_path / "data", [f"r{it:02}" for it in range(30)])
    with ThreadPoolExecutor(4) as jobs:
        for signals, _ in jobs.map(decoded, [data] * 4):
            np.testing.assert_allclose(list(signals.values()), list(map(noise, range(30))), atol=1e-6)
    assert {it.stat().st_mode & 0o777 for it in cache.iterdir()} == {0o600}


def test_over_its_limit_the_cache_drops_what_was_used_longest_ago_and_the_command_clears_it(
    cache, tmp_path, monkeypatch
):
    def age(hours, paths):
        for path in paths:
            os.utime(path, (time.time() - 3600 * hours,) * 2)
        return set(paths)

    data = write_records(tmp_path / "data", "abc")
    monkeypatch.setenv("FEWLABEL_CACHE_GB", "5e-6")  # two records
    decoded(data / "a")
    oldest = age(9, list(cache.glob("*.bin")))
    decoded(data / "b")
    older = age(5, set(cache.glob("*.bin")) - oldest)
    for name in ("notes.bin", f".{'0' * 32}.part"):
        (cache / name).touch()
        age(20, [cache / name])
    decoded(data / "c")
    assert [it.exists() for it in (*oldest, *older, cache / f".{'0' * 32}.part")] == [False, True, False]
    assert fl.cache() == (cache, 4800, pytest.approx(5000))
    np.testing.assert_allclose(decoded(data)[0]["a"], noise(0), atol=1e-6)
    assert f"{cache}: 0.00 GB" in cli("cache", "--clear").stdout
    assert [it.name for it in cache.iterdir()] == ["notes.bin"]


def test_a_worker_that_dies_is_reported_at_once(monkeypatch):
    monkeypatch.setattr(workers, "WORTH_PROCESSES", 0)
    monkeypatch.setattr("joblib.cpu_count", lambda: 2)
    first = os.getpid()
    with pytest.raises(fl.UserError, match="Reading stopped: a process died"):
        list(workers.in_chunks(lambda jobs: jobs if os.getpid() == first else os._exit(1), range(8), "Reading"))
