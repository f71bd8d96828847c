"""Small generated inputs that many tests share."""

import base64
import io
import re
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from unittest.mock import patch

import edfio
import numpy as np
import pytest
import torch
import wfdb

import fewlabel as fl
from fewlabel.augment.views import SignalViews, ViewPlan
from fewlabel.cli.main import main
from fewlabel.data.batches import BatchSource
from fewlabel.data.recording import Recording
from fewlabel.data.windows import SignalWindows
from fewlabel.nets.encoder import SignalEncoder
from fewlabel.nets.layers import Standardise

CPU = torch.device("cpu")
QUICK = fl.Settings(
    folds=1,
    context_windows=1,
    described_windows=2000,
    trees=8,
    beat_scratch_steps=0,
    student_steps=0,
    rocket_features=336,
    rocket_stride=2,
    pretrain_steps=12,
    pretrain_batch_size=16,
    batch_size=16,
    held_out_folds=2,
    scratch_steps=24,
    finetune_steps=24,
)

# For tests that do not need the networks to learn.
BRIEF = QUICK.replaced(pretrain_steps=4, held_out_folds=1, scratch_steps=4, finetune_steps=4, rocket_features=84)


def cli(*arguments, new_process=False):
    """Run the real command. A new process costs seconds of imports, so most tests do without."""
    arguments = ["fewlabel", *map(str, arguments)]
    if new_process:
        return subprocess.run([sys.executable, "-m", *arguments], capture_output=True, text=True, check=False)
    out, err = io.StringIO(), io.StringIO()
    with (
        patch.object(sys, "argv", arguments),
        redirect_stdout(out),
        redirect_stderr(err),
        pytest.raises(SystemExit) as stop,
    ):
        main()
    return subprocess.CompletedProcess(arguments, stop.value.code or 0, out.getvalue(), err.getvalue())


def write_record(path, signal, *, rate=100, names=("I", "II"), unit="mV", gain=1000):
    """`signal` is (time, channels), in `unit`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    count = len(names)
    calibration = {"units": [unit] * count, "adc_gain": [gain] * count, "baseline": [0] * count}
    wfdb.write_signals(path, signal, fs=rate, kind="physical", formats="16", channel_names=names, **calibration)


def noise(seed, samples=300, channels=2):
    return np.random.default_rng(seed).normal(0, 0.3, (samples, channels)).round(3)


def write_records(folder, names):
    for seed, name in enumerate(names):
        write_record(folder / name, noise(seed))
    return folder


def tones(pitch, seed=0, channels=2, samples=128):
    """(items, channels, samples): noisy sines of `pitch` cycles each."""
    rng = np.random.default_rng(seed)
    phase = rng.uniform(0, 2 * np.pi, (len(pitch), channels, 1))
    clean = np.sin(2 * np.pi * np.asarray(pitch)[:, None, None] * np.arange(samples) / samples + phase)
    return (clean + rng.normal(0, 0.3, clean.shape)).astype(np.float32)


def heartbeats(times, t_wave=0.3, samples=500, seed=0, rate=100):
    """(2, samples): a spike at each of `times`, in seconds, then a T wave of that height, on a wandering level."""
    rng, time = np.random.default_rng(seed), np.arange(samples) / rate
    since = time - np.asarray(times)[:, None]
    wave = (np.exp(-((since / 0.02) ** 2)) + t_wave * np.exp(-(((since - 0.26) / 0.06) ** 2))).sum(0)
    level = 0.2 * np.sin(time + rng.uniform(0, 6))
    return (np.outer([1, 0.6], wave) + level + rng.normal(0, 0.02, (2, samples))).astype(np.float32)


def tone_cohort(seed, *, people="p", classes=("low", "mid", "high"), count=60, gain=1.0, labelled=True, **columns):
    """Patients with three items each, whose class is their pitch."""
    kinds = np.arange(count) % len(classes)
    pitch = np.array([{"low": 3, "mid": 10, "high": 25}[name] for name in classes])[kinds]
    columns = {
        "patient": [f"{people}{item // 3}" for item in range(count)],
        "channels": ["a", "b"],
        "rate": 64,
    } | columns
    columns.setdefault("label", np.array(classes)[kinds] if labelled else None)
    return fl.from_arrays(gain * tones(pitch, seed), **columns)


def encoder_and_views(channels=2, crop=32, name="compact", plan=None):
    torch.manual_seed(0)
    encoder = SignalEncoder(name, Standardise(channels, own_level=True), crop)
    plan = plan or ViewPlan(transforms={"stretch": 0.1, "scale": 0.1, "noise": 0.2})
    return encoder, SignalViews(plan, crop, encoder.scale.deviation, [[0, 1, 2]] if channels >= 3 else [])


def write_edf(path, values, *, rate=64, name="EEG C4-M1", annotations=()):
    """`values` (time,) are in microvolts; `annotations` are (onset, duration, text)."""
    path.parent.mkdir(parents=True, exist_ok=True)
    signal = edfio.EdfSignal(np.asarray(values, float), rate, label=name, physical_dimension="uV")
    edfio.Edf([signal], annotations=[edfio.EdfAnnotation(*it) for it in annotations] or None).write(path)


def page_text(path):
    """The page, with the text of its plots."""
    page = path.read_text()
    return re.sub(r'(xml;)?base64,([^"]+)', lambda match: base64.b64decode(match[2]).decode() if match[1] else "", page)


def quick_fit(cohort, out, **options):
    return fl.fit(cohort, out=out, **{"settings": QUICK, "device": "cpu", "quiet": True} | options)


def source_of(x, size=8, device=CPU, targets=None, resident=False, neighbours=False, other=None):
    """Batches of `x`, (items, channels, time)."""
    windows = SignalWindows([Recording.unbroken(item.T) for item in x], x.shape[-1])
    if resident:
        windows.keep_on(device)
    return BatchSource(windows, np.arange(len(x)), size, device, 0, targets, neighbours=neighbours, other=other)
