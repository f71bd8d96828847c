"""The whole job, on a simulated cohort."""

import shutil
import tempfile
import time
from pathlib import Path

from fewlabel.core.progress import quietly, say
from fewlabel.workflows.fit import carry_out
from fewlabel.workflows.job import Job
from fewlabel.workflows.load import PathLike
from fewlabel.workflows.run import Run
from fewlabel.workflows.simulate import simulate_cohort

PATIENTS = {"labelled": 80, "unlabelled": 1000, "tested": 200}


def demo(
    out: PathLike = "demo-run", *, minutes: float = 1.5, seed: int = 0, device: str = "auto", quiet: bool = False
) -> Run:
    """Simulate ECGs from two sites and `fit` them. The recordings and their sheet end up in ``out/data``."""
    run = Run(Path(out).expanduser())
    run.require_free()
    # The recordings go into the folder only once it is known to be this run's.
    with quietly(quiet), tempfile.TemporaryDirectory() as scratch:
        say(f"Simulating the ECGs of {sum(PATIENTS.values()):,} patients at two sites.")
        data = Path(scratch)
        simulate_cohort(data, **PATIENTS, seed=seed)
        started = time.monotonic()
        job = Job.of(data, data / "labels.csv", (), None, device, {"minutes": minutes, "seed": seed})
        carry_out(job, run, started, simulated=True)
        if not (run.folder / "data").exists():
            shutil.copytree(data, run.folder / ".data", dirs_exist_ok=True).rename(run.folder / "data")
    return run
