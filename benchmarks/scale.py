"""Times starting up, filling the cache, ten times the recordings, and MiniRocket beside aeon's.

Run it on a quiet Linux machine. Given a folder of WFDB records with `labels.csv`, such as PTB-XL's, it uses those.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import wfdb
from generated import FEW_STEPS, write_ecgs
from running import hardware, in_new_process, seconds_of, spread
from sklearn.linear_model import RidgeClassifierCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fewlabel as fl
from fewlabel.data.recording import Recording
from fewlabel.data.split import split_cohort
from fewlabel.data.windows import HOST, SignalWindows
from fewlabel.models.outputs import item_means
from fewlabel.nets.layers import Standardise
from fewlabel.nets.minirocket import MiniRocket
from fewlabel.workflows.load import load

COMMAND = sys.executable, "-m", "fewlabel"
ROUNDS = 3


def empty_cache():
    shutil.rmtree(os.environ["FEWLABEL_CACHE"], ignore_errors=True)


def unpageable(process):
    """The GB of a process and its children that no file holds."""
    total = 0
    with suppress(OSError, TypeError):
        total = int(re.search(r"RssAnon:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[1]) * 1024 / 1e9
        for children in Path(f"/proc/{process}/task").glob("*/children"):
            total += sum(map(unpageable, children.read_text().split()))
    return total


def watched(*arguments):
    """A command's seconds, and its peak of memory that cannot be paged out."""
    started, peak = time.perf_counter(), 0
    with subprocess.Popen(list(map(str, arguments)), stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, unpageable(process.pid))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.05)
    if process.returncode:
        sys.exit(f"{arguments} failed")
    return time.perf_counter() - started, peak


def start(data, scratch):
    one = *COMMAND, "predict", scratch / "run", next(data.rglob("*.hea")), "--out", scratch / "one.csv", "--quiet"
    times = np.array(
        [
            [watched(*it)[0] for it in ((*COMMAND, "--help"), (sys.executable, "-c", "import torch"), one)]
            for _ in range(5)
        ]
    )
    print(f"--help: {spread(times[:, 0])} s")
    print(
        f"predict on one ECG: {spread(times[:, 2])} s; {spread(times[:, 2] - times[:, 1])} s more than importing torch"
    )


def by_wfdb(data, out):
    """What PTB-XL's own example does, and then keeps."""
    files = pd.read_csv(data / "labels.csv")["file"]
    np.save(out, np.array([wfdb.read_record(data / it, layout="uniform").signals.values for it in files], np.float32))


def by_fewlabel(data):
    """All that `fit` does before it trains: find, read, hash, check and store the files, and split the patients."""
    split_cohort(load(data, data / "labels.csv"), fl.Settings())


def caching(data, scratch):
    times = []
    for _ in range(ROUNDS):
        empty_cache()
        os.sync()
        jobs = (by_fewlabel, data), (by_fewlabel, data), (by_wfdb, data, scratch / "all.npy")
        times.append([in_new_process(seconds_of, *it)[0] for it in jobs])
    cold, warm, theirs = np.array(times).T
    print(f"into the cache: {spread(cold, 1)} s; a wfdb loop {spread(theirs, 1)} s; ratio {spread(theirs / cold)}")
    print(f"opened again: {spread(warm, 1)} s")


def tenfold(data, scratch):
    sheet, tenth = pd.read_csv(data / "labels.csv", dtype=str), scratch / "tenth"
    for file in (sheet := sheet[::10])["file"]:
        (tenth / file).parent.mkdir(parents=True, exist_ok=True)
        for suffix in (".hea", ".dat"):
            shutil.copy(data / f"{file}{suffix}", tenth / f"{file}{suffix}")
    sheet.to_csv(tenth / "labels.csv", index=False)
    commands = {
        "inspect": lambda it: ("inspect", it, "--labels", it / "labels.csv"),
        "predict": lambda it: ("predict", scratch / "run", it, "--out", scratch / "all.csv", "--quiet"),
    }
    for name, arguments in commands.items():
        (time_1, peak_1), (time_10, peak_10) = (
            empty_cache() or watched(*COMMAND, *arguments(it)) for it in (tenth, data)
        )
        print(
            f"{name} on {len(sheet):,} and on all: {time_1:.1f} and {time_10:.1f} s ({time_10 / time_1:.1f}x); "
            f"{peak_1:.2f} and {peak_10:.2f} GB ({peak_10 / peak_1:.2f}x)"
        )


def rockets(data, scratch):
    from aeon.transformations.collection.convolution_based import MiniRocket as Theirs

    for count, channels, samples in ((1500, 9, 128), (200, 12, 1000), (300, 1, 3000)):
        x = np.random.default_rng(0).standard_normal((count, channels, samples), dtype=np.float32)
        theirs = Theirs(n_jobs=torch.get_num_threads(), random_state=0).fit(x)
        ours = MiniRocket(Standardise(channels, own_level=False), samples, 10_000)
        ours.draw(torch.from_numpy(x), 0)
        windows = SignalWindows([Recording.unbroken(it.T.copy()) for it in x], samples)
        jobs = (item_means, ours, windows, windows.items, HOST, "MiniRocket"), (theirs.transform, x)
        own, other = np.array([[seconds_of(*it) for it in jobs] for _ in range(1 + ROUNDS)])[1:].T  # both compile first
        speed = count / np.median(own)
        print(f"MiniRocket, {channels} x {samples}: {speed:,.0f} windows/s, {spread(other / own)} times aeon's")

    rng = np.random.default_rng(0)
    cycles = rng.integers(8, 11, 2200)
    phase = cycles[:, None, None] * np.arange(128) / 128 + rng.random((2200, 3, 1))
    x = (np.sin(2 * np.pi * phase) + rng.normal(0, 2, phase.shape)).astype(np.float32)
    ours = MiniRocket(Standardise(3, own_level=False), 128, 10_000)
    ours.draw(torch.from_numpy(x[:200]), 0)
    for name, features in (
        ("ours", ours(torch.from_numpy(x))),
        ("aeon's", Theirs(random_state=0).fit(x[:200]).transform(x)),
    ):
        model = make_pipeline(StandardScaler(), RidgeClassifierCV(np.logspace(0, 5, 11))).fit(
            features[:200], cycles[:200]
        )
        print(f"Accuracy on three faint tones, {name}: {model.score(features[200:], cycles[200:]):.3f}")


def main():
    parts = {it.__name__: it for it in (start, caching, tenfold, rockets)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    print(hardware(HOST))
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        os.environ["FEWLABEL_CACHE"] = str(scratch / "cache")
        data = options.data or write_ecgs(scratch / "data", 20_000)
        if {"start", "tenfold"} & set(options.only):
            few = pd.read_csv(data / "labels.csv", dtype=str)[["file", "patient", "label"]][::100]
            run = fl.fit(data, few, out=scratch / "run", settings=FEW_STEPS, device="cpu", quiet=True)
            print("the model:", ", ".join(it.candidate for it in run.model.manifest.members))
        for name in options.only:
            parts[name](data, scratch)


if __name__ == "__main__":
    main()
