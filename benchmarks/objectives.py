"""Times a training step of every objective beside its peers, with the same network, batch and data.

Run it on a quiet machine. Each peer is tried in float32, as its own examples have it, and under bfloat16 autocast where
the hardware has that. The fastest then takes turns with ours, each time in a new process. A sample is one window or
image with its views, or a pair of a source and a target window.
"""

import argparse
import math
import statistics
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from peers import adaptation, contrastive, plain
from peers.common import Enough, Trial
from running import hardware, in_new_process, spread
from torch import nn

from fewlabel.data.batches import BatchSource
from fewlabel.data.contract import Contract
from fewlabel.data.picture import Picture
from fewlabel.data.recording import Recording
from fewlabel.data.tiles import Tiles
from fewlabel.data.windows import SignalWindows
from fewlabel.models.predictor import encoder_for
from fewlabel.models.pretrainer import Pretrainer, recipe_architecture, views_for
from fewlabel.models.recipes import Book
from fewlabel.objectives import ADAPTATION, PRETRAINING
from fewlabel.objectives.supervised import Supervised
from fewlabel.train import device as devices
from fewlabel.train import loop
from fewlabel.train.schedule import Schedule

SECONDS, FEWEST_STEPS = 1.2, 3
CLASSES = adaptation.CLASSES


def contract(kind, channels, samples, rate=None):
    return Contract(
        kind=kind, channels=list("abcdefghijkl"[:channels]), units=[""] * channels, rate=rate, samples=samples
    )


DATA = {
    "HAR": contract("motion", 9, 128, 50),
    "sleep": contract("eeg", 1, 3000, 100),
    "ECG": contract("ecg", 12, 1000, 100),
    "224 px": contract("image", 3, 224),
}


class Case(NamedTuple):
    """`phase` is the one of our objective that is timed. `goal` is in samples a second on an H100."""

    method: str
    data: str
    encoder: str
    peers: dict[str, Callable]
    sizes: tuple[int, int] = (128, 128)  # of a batch on a CPU, and on a GPU
    goal: int | None = None
    phase: int = 0

    @property
    def name(self):
        return f"{self.method.rpartition('/')[2]}, {self.data}"

    @property
    def recipe(self):
        changes = {"encoder": self.encoder}
        if self.data == "224 px":
            changes |= {"crop": {"pixels": 224}, "views": "heavy", "weights": "random"}
        method = "simclr" if self.method == "supervised" else self.method
        return Book.named("fewlabel").recipe(method, DATA[self.data].kind, changes)


def _contrastive(name):
    lightly, goals = {"lightly": getattr(contrastive, name)}, (170_000, 8000) if name == "simclr" else (None, None)
    selfeeg = {} if name == "swav" else {"selfEEG": partial(contrastive.by_selfeeg, name)}
    yield Case(name, "ECG", "xresnet1d50", lightly | selfeeg, (128, 4096), goals[0])
    yield Case(name, "224 px", "resnet18", lightly, (16, 512), goals[1])


def _adapting(name, peer, **more):
    peers = {"plain": peer} if peer else {"skada": partial(adaptation.by_skada, name)}
    return Case(f"adast/{name}", "sleep", "adast-attention" if name == "adast" else "adast", peers, **more)


CASES = [
    *(case for name in ("simclr", "moco", "byol", "swav") for case in _contrastive(name)),
    Case("ts-tcc/tstcc", "HAR", "tstcc", {"plain": plain.tstcc}, goal=100_000),
    Case("ts-tcc/tstcc", "sleep", "tstcc", {"plain": plain.tstcc}, goal=65_000),
    Case("simclr-vs-mae/mae", "HAR", "small-transformer", {"plain": plain.mae}),
    Case("supervised", "ECG", "xresnet1d50", {"plain": plain.supervised}),
    Case("joint", "ECG", "compact", {"plain": adaptation.joint}, (64, 128)),
    _adapting("adast", adaptation.adast, goal=85_000, phase=2),
    _adapting("source-only", adaptation.source_only),
    *(_adapting(name, None) for name in ("coral", "mmd", "dann", "cdan")),
    _adapting("adda", adaptation.adda, phase=1),
    _adapting("dirt-t", adaptation.dirtt),
]


def ours(case, trial):
    recipe, terms, device, size = case.recipe, DATA[case.data], trial.device, trial.batch_size
    if terms.is_image:
        corner = np.zeros((1, 2), np.int32)
        windows = Tiles([Picture(None, it.shape[:2], 1, corner, it) for it in trial.x.numpy()], terms.samples)
    else:
        windows = SignalWindows([Recording.unbroken(it) for it in trial.x.mT.contiguous().numpy()], terms.samples)
    devices.keep_resident_if_it_fits(windows, device)
    if case.method != "supervised" and recipe.objective in PRETRAINING:
        recipe = recipe.replaced(pretraining=recipe.pretraining.replaced(batch_size=size))
        objective, source = Pretrainer(recipe, terms, windows, device, 0).prepare()
    else:
        encoder = encoder_for(recipe_architecture(recipe, terms), terms)
        parts = encoder, nn.Linear(encoder.width, CLASSES), views_for(recipe.supervised.views, encoder, terms), "class"
        adapts = recipe.objective in ADAPTATION
        objective = ADAPTATION[recipe.objective](*parts, windows, **recipe.options) if adapts else Supervised(*parts)
        other = BatchSource(windows, windows.items, size, device, 1) if adapts else None
        source = BatchSource(windows, windows.items, size, device, 0, torch.eye(CLASSES)[trial.y], other=other)
    phases = objective.phases
    objective.phases = lambda: [phases()[case.phase]]
    loop.train(objective, source, Schedule(steps=10**6, rate=1e-3), monitors=[lambda _: trial.tick()])


def timed(device, warm_up, block):
    """Resume it after each step. It waits for the device after each `block` of them, and returns the steps a second."""
    yield from range(warm_up)
    devices.synchronise(device)
    started, steps = time.perf_counter(), 0
    while steps < FEWEST_STEPS or time.perf_counter() - started < SECONDS:
        yield from range(block)
        devices.synchronise(device)
        steps += block
    return steps / (time.perf_counter() - started)


def measure(index, peer, bfloat16, device):
    """Samples a second, peak memory on a GPU, and samples a second before any compiling."""
    case, gpu, speeds = CASES[index], device.type == "cuda", []
    terms, size = DATA[case.data], case.sizes[gpu]
    block = max(torch.get_num_threads() - 1, 10)  # a loader's workers deliver their batches all at once

    def watch():
        loop.WORTH_COMPILING = math.inf
        speeds.append(size * (yield from timed(device, *((block, block) if gpu else (1, 1)))))
        if gpu and not peer:  # from its next look at the loss, as in any long run
            loop.WORTH_COMPILING = -1
            speeds.append(size * (yield from timed(device, loop.STEPS_PER_CHECK + 10, block)))
        raise Enough

    torch.manual_seed(0)
    torch.backends.cudnn.benchmark, devices.has_bfloat16 = True, lambda _: bfloat16
    count, side = max(4 * size, 64), terms.samples
    if terms.is_image:
        x = torch.randint(256, (count, side, side, 3), dtype=torch.uint8)
    else:
        x = torch.randn(count, len(terms.channels), side)
    y, crop = torch.arange(count) % CLASSES, case.recipe.crop.samples(terms)
    with suppress(Enough):
        (case.peers[peer] if peer else partial(ours, case))(
            Trial(x, y, size, device, bfloat16, watch().__next__, case.encoder, crop)
        )
    return speeds[-1], torch.cuda.max_memory_reserved(device) / 1e9 if gpu else None, speeds[0]


def compare(index, device, bfloat16, rounds):
    def run(peer, low):
        (speed, on_card, uncompiled), peak = in_new_process(measure, index, peer, low, device)
        return speed, on_card or peak, uncompiled

    case = CASES[index]
    tried = {(peer, low): run(peer, low) for peer in case.peers for low in {False, bfloat16}}
    best = max(tried, key=tried.get)
    usual = max(speed for (_, low), (speed, *_) in tried.items() if not low)
    turns = [(run(*best) if turn else tried[best], run(None, bfloat16)) for turn in range(rounds)]
    (theirs, their_peaks, _), (own, own_peaks, uncompiled) = (
        zip(*side, strict=True) for side in zip(*turns, strict=True)
    )
    ratios, middle = [a / b for a, b in zip(own, theirs, strict=True)], statistics.median(own)
    goal = f"; goal {case.goal:,}" if case.goal else ""
    on_card = f" (uncompiled {statistics.median(uncompiled):,.0f}{goal})" if device.type == "cuda" else ""
    print(
        f"| {case.name} | {best[0]}{', bfloat16' * best[1]} | {statistics.median(theirs):,.0f} | "
        f"{middle:,.0f}{on_card} | {spread(ratios)} | {middle / usual:.1f} | "
        f"{max(their_peaks):.1f}, {max(own_peaks):.1f} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help="parts of the names of the rows to run")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--float32", action="store_true", help="both sides do without bfloat16")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    device = devices.choose_device(options.device)
    bfloat16 = devices.has_bfloat16(device) and not options.float32
    print(f"{hardware(device)}, {'with' if bfloat16 else 'without'} bfloat16\n")
    print(
        "| Objective | Fastest peer | Its samples/s | Ours | Ratio | To float32 | Peak GB: its, ours |\n"
        + "|---" * 7
        + "|"
    )
    for index, case in enumerate(CASES):
        if not options.only or any(part in case.name for part in options.only):
            compare(index, device, bfloat16, options.rounds)


if __name__ == "__main__":
    main()
