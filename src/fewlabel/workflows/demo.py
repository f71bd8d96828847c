"""The whole job, on a simulated cohort."""

import shutil
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import pandas as pd

from fewlabel.core.progress import quietly, say
from fewlabel.report.shareable import write_report
from fewlabel.workflows.adapt import adapt
from fewlabel.workflows.evaluate import evaluate
from fewlabel.workflows.fit import carry_out
from fewlabel.workflows.job import Job
from fewlabel.workflows.load import PathLike, load
from fewlabel.workflows.predict import predict
from fewlabel.workflows.request import FitOptions
from fewlabel.workflows.run import Run
from fewlabel.workflows.simulate import simulate_cohort
from fewlabel.workflows.simulate_tissue import simulate_slides

PATIENTS = {"labelled": 80, "unlabelled": 1000, "tested": 330}
SLIDES = {"labelled": 24, "unlabelled": 8, "tested": 32}
TILES: FitOptions = {"size": 64, "mpp": 2.0}  # small ones suit such small slides
SECOND_SITE = "south"
FIT_SHARE = 2 / 3  # of the minutes


def demo(
    out: PathLike = "demo-run",
    *,
    tissue: bool = False,
    minutes: float = 1.5,
    seed: int = 0,
    device: str = "auto",
    quiet: bool = False,
) -> Run:
    """Simulate ECGs from two sites, `fit` the first, then `evaluate` on the second and `adapt` to it.

    The recordings and their sheet end up in ``out/data``, and the last two steps in ``evaluated`` and ``adapted``.
    With `tissue`, simulate slides, `fit` their labels, and `predict` the test slides' heat maps into ``test-maps``.
    """
    run = Run(out)
    run.require_free()
    data = run.folder.resolve() / "data"
    options: FitOptions = {"minutes": minutes, "seed": seed}
    with quietly(quiet):
        if tissue:
            say(f"Simulating {sum(SLIDES.values())} slides, half of them with a small lesion.")
            _fit(run, data, lambda it: simulate_slides(it, **SLIDES, seed=seed), device, options | TILES)
            if not (table := run.folder / "test.csv").exists():
                predict(run.folder, data, rows=run.folder / "predictions.csv", out=table, device=device)
        else:
            say(f"Simulating the ECGs of {sum(PATIENTS.values()):,} patients at two sites.")
            options |= {"minutes": FIT_SHARE * minutes, "hold_out": SECOND_SITE}
            _fit(run, data, lambda it: simulate_cohort(it, **PATIENTS, seed=seed, apart=True), device, options)
            if "second_site" not in run.results:
                _at_the_second_site(run, data, (1 - FIT_SHARE) * minutes, seed, device)
    return Run(run.folder)


def _fit(run: Run, kept: Path, simulate: Callable[[Path], None], device: str, options: FitOptions) -> None:
    """The files go into the run's folder only once that is known to be this run's."""
    with tempfile.TemporaryDirectory() as scratch:
        simulate(data := Path(scratch))
        started = time.monotonic()
        job = Job.of(data, data / "labels.csv", (), None, device, options)
        carry_out(replace(job, cohort=replace(job.cohort, origin=kept)), run, started, simulated=True)
        if not kept.exists():
            shutil.copytree(data, run.folder / ".data", dirs_exist_ok=True).rename(kept)


def _at_the_second_site(run: Run, data: Path, minutes: float, seed: int, device: str) -> None:
    sheet = pd.read_csv(data / "labels.csv", dtype=str)
    cohort = load(data / SECOND_SITE, sheet[sheet["domain"].eq(SECOND_SITE)])
    say(f"\nThe second site, {SECOND_SITE}: the drop and the shift.")
    evaluated = evaluate(run, cohort, out=run.folder / "evaluated", seed=seed, device=device)
    say("\nAdapting to it, without its labels.")
    adapted = adapt(run, cohort, out=run.folder / "adapted", minutes=minutes, seed=seed, device=device)
    for output in (evaluated, adapted):
        output.write_results(results := output.results | {"simulated": True})
        write_report(output.report, results)
    repair = {name: adapted.results[name] for name in ("metric", "adaptation", "unchecked")}
    results = run.results | {"second_site": {"shift": evaluated.results["shift"], "adapted": repair}}
    write_report(run.report, results)
    run.write_results(results)
