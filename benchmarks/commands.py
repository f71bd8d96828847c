"""Times every command through the CLI and the API, on some ECGs and on ten times as many, cold and warm.

Run it on a quiet machine. Cold is with an empty cache. For the API it is also the first call in a process that has
imported fewlabel, and warm is the second. Training is cut to a few steps, since its time is the user's to choose.
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from generated import FEW_STEPS, write_ecgs
from running import hardware, in_new_process, seconds_of

import fewlabel as fl
from fewlabel.data.windows import HOST

STUDY = 'pretraining_scale = 0.02\nsupervised_scale = 0.02\n[grids.only]\nmethod = "simclr"\nprotocol = "probe"'
FUNCTIONS = {name: getattr(fl, name) for name in dir(fl)}


def calls(folder):
    """Each command's arguments, its options, and the suffix of its output."""
    home, away, run, steps = folder / "home", folder / "away", folder / "run", {"settings": folder / "steps.toml"}
    ours, theirs = ({"labels": it / "labels.csv"} for it in (home, away))
    return {
        "sheet": (["nct-crc", folder / "patches"], {}, ".csv"),
        "inspect": ([home], ours, ".csv"),
        "fit": ([home], ours | steps, ""),
        "predict": ([run, away], {}, ".csv"),
        "evaluate": ([run, away], theirs, ""),
        "shift": ([home, away], {}, ""),
        "adapt": ([run, away], theirs | steps, ""),
        "pretrain": ([home], steps, ""),
        "embed": ([run, away], {}, ".npz"),
        "suggest": ([run, away], {"count": 20}, ".csv"),
        "cluster": ([run, away], {}, ""),
        "similar": ([run, away], {"like": next(home.rglob("*.hea"))}, ".csv"),
        "study": ([folder / "study.toml"], {"data": home} | ours, ""),
    }


def prepare(folder, count):
    for seed, name in enumerate(("home", "away")):
        write_ecgs(folder / name, count, seed)
    for number in range(count):
        (patch := folder / "patches/NCT-CRC-HE-100K" / ("TUM", "STR")[number % 2] / f"{number}.tif").parent.mkdir(
            parents=True, exist_ok=True
        )
        patch.touch()
    (folder / "steps.toml").write_text(FEW_STEPS.replaced(pretrain_steps=60).to_toml())  # ten can end collapsed
    (folder / "study.toml").write_text(STUDY)
    arguments, options, _ = calls(folder)["fit"]
    fl.fit(*arguments, **options, out=folder / "run", quiet=True)


def by_cli(name, arguments, options):
    words = [sys.executable, "-m", "fewlabel", name, *arguments, *(f"--{key}={it}" for key, it in options.items())]
    subprocess.run([*words, "--quiet"], check=True)


def by_api(name, arguments, options):
    FUNCTIONS[name](*arguments, **options, quiet=True)


def cold_and_warm(way, name, folder):
    arguments, options, suffix = calls(folder)[name]
    shutil.rmtree(os.environ["FEWLABEL_CACHE"], ignore_errors=True)
    outs = (folder / f"{name}-{way.__name__}-{turn}{suffix}" for turn in range(2))
    return [seconds_of(partial(way, name, arguments, options | {"out": out})) for out in outs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*")
    parser.add_argument("--count", type=int, default=150, help="of recordings in the small input")
    options = parser.parse_args()
    print(f"{hardware(HOST)}; seconds, cold / warm\n")
    print("| Command | CLI, small | CLI, 10x | API, small | API, 10x | Peak GB |\n" + "|---" * 6 + "|")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["FEWLABEL_CACHE"] = f"{scratch}/cache"
        folders = [Path(scratch, it) for it in ("small", "large")]
        for folder, times in zip(folders, (1, 10), strict=True):
            prepare(folder, times * options.count)
        for name in options.only or calls(folders[0]):
            seconds = [cold_and_warm(by_cli, name, it) for it in folders]
            own, peaks = zip(*(in_new_process(cold_and_warm, by_api, name, it) for it in folders), strict=True)
            cells = " | ".join(f"{cold:.1f} / {warm:.1f}" for cold, warm in [*seconds, *own])
            print(f"| `{name}` | {cells} | {np.max(peaks):.1f} |", flush=True)


if __name__ == "__main__":
    main()
