"""Real processes over gloo on the loopback interface."""

import copy
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import CPU, QUICK, quick_fit, source_of, tone_cohort, tones
from teamwork import LABELS, METHODS, first_step, with_norms

import fewlabel as fl
from fewlabel.core.tensors import read_tensors
from fewlabel.data.recording import Recording
from fewlabel.data.windows import SignalWindows
from fewlabel.models.outputs import item_means
from fewlabel.train import device as devices
from fewlabel.train.loop import train
from fewlabel.train.parcels import packed, unpacked
from fewlabel.train.schedule import Schedule
from fewlabel.train.team import free_processes, helped_by, together

X = tones(np.arange(1, 25), samples=32)


def in_float32(place):
    devices.has_bfloat16 = lambda device: False


class TestTwoProcesses:
    @pytest.fixture(scope="class", autouse=True)
    @classmethod
    def _second_process(cls):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)
            patch.setattr(devices, "has_bfloat16", devices.has_bfloat16)
            with helped_by(1):
                together(in_float32)
                yield
        assert free_processes() == 1

    @pytest.mark.parametrize("method", METHODS)
    def test_the_loss_and_gradients_are_those_of_one_process(self, method, monkeypatch):
        shared = first_step(method, X)
        monkeypatch.setattr("fewlabel.train.loop.free_processes", lambda: 1)
        alone = first_step(method, X)
        assert (shared.pop("rows"), alone.pop("rows")) == (6, 12)
        assert sum(float(it.abs().sum()) for name, it in alone.items() if name.startswith("gradient")) > 1e-3
        torch.testing.assert_close(shared, alone, atol=2e-5, rtol=1e-3)

    def test_every_window_counts_once_in_an_items_mean(self, monkeypatch):
        monkeypatch.setattr("fewlabel.models.outputs.STEPS_AT_ONCE", {"cpu": 8})
        values = [np.random.default_rng(it).normal(size=(4 * it, 2)).astype(np.float32) for it in (1, 2, 9, 5, 3)]
        windows, items = SignalWindows(list(map(Recording.unbroken, values)), 4), np.array([0, 2, 4])
        found = item_means(torch.nn.Flatten(), windows, items, CPU, "")
        np.testing.assert_allclose(found, [values[it].reshape(-1, 4, 2).mean(0).T.ravel() for it in items], atol=1e-6)

    def test_both_go_on_after_a_monitor_stops_them_and_after_a_loss_that_is_not_finite(self):
        source, schedule = source_of(X, 12, targets=LABELS), Schedule(steps=9, rate=1e-3)
        assert len(train(with_norms(), source, schedule, monitors=[lambda taken: taken == 4])) == 4
        with pytest.raises(fl.UserError, match="not finite at step 1"):
            train(with_norms(), source_of(X * np.nan, 12, targets=LABELS), schedule)
        assert free_processes() == 2
        assert train(with_norms(), source, schedule).isfinite().all()

    def test_fit_embed_and_study_run_on_both(self, tmp_path, capsys, monkeypatch):
        cohort = tone_cohort(0, count=120)
        run = quick_fit(cohort, tmp_path / "run", quiet=False)
        assert "in 2 processes" in capsys.readouterr().err
        assert run.results["test"]["macro_f1"]["value"] > 0.9
        alone = fl.embed(run.folder, cohort, quiet=True).vectors
        monkeypatch.setattr("fewlabel.models.outputs.STEPS_AT_ONCE", {"cpu": 1000})
        np.testing.assert_allclose(fl.embed(run.folder, cohort, quiet=True).vectors, alone, atol=1e-4)
        study = tmp_path / "study.toml"
        study.write_text(
            'pretraining_scale = 0.05\nsupervised_scale = 0.05\n[grids.only]\nmethod = "swav"\nprotocol = "finetune"'
        )
        assert not fl.study(study, cohort, out=tmp_path / "study", quiet=True).results["grids"]["only"]["problems"]


def test_cached_signals_go_to_another_process_as_their_place(tmp_path):
    np.arange(200_000, dtype=np.float32).tofile(tmp_path / "shard")
    stored = np.asarray(np.memmap(tmp_path / "shard", np.uint8, "r"))[400:].view(np.float32).reshape(-1, 2)
    windows = SignalWindows([Recording.unbroken(stored[7:]), Recording.unbroken(stored[:50_000, ::-1])], 50_000)
    windows.keep_on(CPU)
    assert len(parcel := packed(windows)) < 5000
    assert torch.equal(unpacked(parcel).take(torch.arange(3)), windows.take(torch.arange(3)))
    (tmp_path / "gone").write_bytes(bytes(8))
    parcel = packed(np.asarray(np.memmap(tmp_path / "gone", np.uint8, "r")))
    (tmp_path / "gone").unlink()
    with pytest.raises(fl.UserError, match="FEWLABEL_CACHE to a folder that all the machines share"):
        unpacked(parcel)


def test_torchrun_restarts_after_a_worker_is_killed_and_ends_with_the_weights_of_an_unbroken_run(ecgs, tmp_path):
    (tmp_path / "plan.toml").write_text(QUICK.replaced(pretrain_steps=40).to_toml())
    options = {"settings": tmp_path / "plan.toml", "device": "cpu"}
    with helped_by(1):
        fl.pretrain(ecgs, out=tmp_path / "unbroken", quiet=True, **options)

    # The real command, which only saves sooner.
    script, out = tmp_path / "sooner.py", tmp_path / "killed"
    script.write_text(
        "import os, pathlib, runpy, fewlabel.train.loop\n"
        "fewlabel.train.loop.CHECKPOINT_SECONDS, fewlabel.train.loop.STEPS_PER_CHECK = 0, 10\n"
        "pathlib.Path(__file__).with_name('pid' + os.environ['RANK']).write_text(str(os.getpid()))\n"
        "runpy.run_module('fewlabel', run_name='__main__')"
    )
    launch = ["--nproc-per-node=2", "--max-restarts=1", "--standalone", "--local-addr=127.0.0.1", script, "pretrain"]
    arguments = [*launch, ecgs, "--out", out, *(f"--{name}={it}" for name, it in options.items())]
    threads = {"OMP_NUM_THREADS": str(torch.get_num_threads()), "GLOO_SOCKET_IFNAME": "lo"}
    with subprocess.Popen(
        [sys.executable, "-m", "torch.distributed.run", *arguments], stderr=subprocess.PIPE, env=os.environ | threads
    ) as job:
        while job.poll() is None and not (out / "checkpoints/Pretraining.safetensors").exists():
            time.sleep(0.01)
        os.kill(int((tmp_path / "pid1").read_text()), signal.SIGKILL)
        said = job.communicate(timeout=200)[1].decode()
    assert job.returncode == 0, said
    assert said.count("Going on from where this run stopped") == 1
    assert json.loads((out / "run.json").read_text())["finished"]
    weights = (read_tensors(tmp_path / it / "encoder/encoder.safetensors") for it in ("killed", "unbroken"))
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_a_plain_fit_names_the_gpus_that_it_leaves_idle(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    assert "leaving cuda:0, cuda:2 idle (see --device all)" in devices.describe_device(devices.choose_device("cuda:1"))
    assert devices.describe_device(devices.choose_device("cpu")) == "cpu"


@pytest.mark.gpu(cards=2)
def test_batch_statistics_span_gpus():
    objective, source = with_norms(), source_of(X, 12, torch.device("cuda:0"), LABELS)
    alone = train(copy.deepcopy(objective), source, Schedule(steps=8, rate=1e-4))
    with helped_by(1):
        torch.testing.assert_close(train(objective, source, Schedule(steps=8, rate=1e-4)), alone, atol=0.02, rtol=0)
