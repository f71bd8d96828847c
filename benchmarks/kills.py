"""Kills fit, pretrain, adapt and study at random moments, repeats each command, and compares with an unbroken run.

Checkpoints are written every half second rather than every thirty, so that short runs are also killed between two.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from generated import FEW_STEPS, write_ecgs

import fewlabel as fl
from fewlabel.train import loop

STEPS = FEW_STEPS.replaced(scratch_steps=50, pretrain_steps=80, finetune_steps=50, adapt_steps=80, batch_size=16)
STUDY = (
    'pretraining_scale = 0.5\nsupervised_scale = 0.1\n[grids.only]\nmethod = ["moco", "swav"]\nprotocol = "finetune"'
)
FUNCTIONS = {name: getattr(fl, name) for name in ("fit", "pretrain", "adapt", "study")}
COMPARED = ("model/*", "encoder/*", "predictions.csv", "results.csv")


def run(name, folder, out):
    torch.set_num_threads(1)
    loop.CHECKPOINT_SECONDS = loop.CHECK_SECONDS = 0.5
    os.environ["FEWLABEL_CACHE"] = f"{out} cache"
    home = folder / "home", folder / "home/labels.csv"
    arguments = {"adapt": (folder / "fit", folder / "away"), "study": (folder / "study.toml", *home)}.get(name, home)
    FUNCTIONS[name](*arguments, out=out, device="cpu", quiet=True, **{} if name == "study" else {"settings": STEPS})


def attempt(seconds, *arguments):
    """Whether it had to be killed after so many seconds."""
    process = multiprocessing.get_context("forkserver").Process(target=run, args=arguments)
    process.start()
    process.join(seconds)
    if killed := process.is_alive():
        process.kill()
        process.join()
    elif process.exitcode:
        sys.exit(f"{arguments[0]} failed")
    return killed


def stored(out):
    return {it.relative_to(out): it.read_bytes() for pattern in COMPARED for it in out.glob(pattern)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=5, help="for each command")
    kills, rng, differing = parser.parse_args().kills, np.random.default_rng(0), 0
    multiprocessing.set_forkserver_preload(["kills", "torch._dynamo", "sklearn.ensemble"])
    os.environ["PYTHONPATH"] = os.pathsep.join(sys.path)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        write_ecgs(folder / "home", 120), write_ecgs(folder / "away", 60, seed=1)
        (folder / "study.toml").write_text(STUDY)
        attempt(0, "fit", folder, folder / "only to start the server")
        for name in FUNCTIONS:
            started = time.perf_counter()
            attempt(None, name, folder, folder / name)
            seconds = time.perf_counter() - started
            for turn in range(kills):
                moment = seconds * (turn + rng.random()) / kills
                while not attempt(moment, name, folder, out := folder / f"{name} at {moment}"):
                    moment *= 0.9
                left = len(list(out.glob("checkpoints/*")))
                attempt(None, name, folder, out)
                same = stored(out) == stored(folder / name) != {} and not any(out.rglob("*.part"))
                differing += not same
                print(f"{name}, killed at {moment:.1f} of {seconds:.1f} s with {left} checkpoints: the same? {same}")
    print(f"{differing} of {kills * len(FUNCTIONS)} differ")
    sys.exit(bool(differing))


if __name__ == "__main__":
    main()
