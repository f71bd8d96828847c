"""Cohorts of any size for timing, made quickly from a few simulated ECGs."""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

import fewlabel as fl
from fewlabel.core.settings import Settings
from fewlabel.data.split import split_cohort
from fewlabel.workflows.simulate import simulate_cohort

# So few steps that a command's time is that of all else.
FEW_STEPS = fl.Settings(
    folds=1,
    described_windows=2000,
    trees=32,
    rocket_features=2000,
    rocket_stride=2,
    held_out_folds=1,
    **dict.fromkeys(("scratch_steps", "pretrain_steps", "finetune_steps", "adapt_steps"), 10),
    **dict.fromkeys(("beat_scratch_steps", "beat_pretrain_steps", "beat_finetune_steps"), 10),
)


@cache
def _patterns():
    with tempfile.TemporaryDirectory() as folder:
        simulate_cohort(Path(folder), labelled=60, unlabelled=0, tested=2)
        split = split_cohort(fl.load(folder, Path(folder, "labels.csv")), Settings())
    part = split.development
    return split.contract.channels, [it.stretches[0].values[:1000] for it in part.recordings], part.table["label"]


def write_ecgs(folder, count, seed=0):
    """WFDB records of 12 leads and 10 s at 100 Hz, laid out as PTB-XL's are, and `labels.csv`."""
    (leads, signals, labels), rng, rows = _patterns(), np.random.default_rng(seed), []
    for number in range(count):
        pattern, name = number % len(signals), f"{seed}-{number:06d}"
        values = np.roll(signals[pattern], rng.integers(1000), 0) * rng.uniform(700, 1300, 12)
        values = (values + 20 * rng.standard_normal(values.shape, np.float32)).astype("<i2")
        (path := folder / f"{number // 1000:03d}" / name).parent.mkdir(parents=True, exist_ok=True)
        values.tofile(path.with_suffix(".dat"))
        facts = zip(values[0], values.sum(0) % 2**16, leads, strict=True)
        lines = [f"{name}.dat 16 1000.0(0)/mV 16 0 {first} {check} 0 {lead}" for first, check, lead in facts]
        path.with_suffix(".hea").write_text("\n".join([f"{name} 12 100 1000", *lines, ""]))
        rows.append((path.relative_to(folder).as_posix(), name, labels[pattern]))
    pd.DataFrame(rows, columns=["file", "patient", "label"]).to_csv(folder / "labels.csv", index=False)
    return folder
