"""The main job."""

import time
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd
import torch

from fewlabel import __version__
from fewlabel.core.files import write_json, write_text
from fewlabel.core.progress import quietly, say
from fewlabel.core.settings import Settings
from fewlabel.core.tables import write_table
from fewlabel.data.cohort import Cohort, identity
from fewlabel.evaluate.scores import headline_metric
from fewlabel.models.assess import Assessment, assess
from fewlabel.models.candidates import CANDIDATES
from fewlabel.models.develop import Developed, develop
from fewlabel.models.planner import Planner
from fewlabel.models.workbench import Workbench
from fewlabel.report.examples import write_examples
from fewlabel.report.page import write_report
from fewlabel.workflows.job import FitOptions, Job
from fewlabel.workflows.load import PathLike
from fewlabel.workflows.run import FORMAT, Run

CURVE_POINTS = 100


def fit(
    data: Cohort | PathLike,
    labels: PathLike | pd.DataFrame | None = None,
    *,
    out: PathLike,
    unlabelled: Cohort | PathLike | Sequence[Cohort | PathLike] = (),
    settings: Settings | PathLike | None = None,
    device: str = "auto",
    quiet: bool = False,
    **options: Unpack[FitOptions],
) -> Run:
    """Train the best model that the labels allow in `minutes`, score it on the test patients, and write it to `out`.

    `data` is a cohort, or what `load` takes. `unlabelled` holds recordings of other people, for pretraining. Options
    override `settings`. The same call on an unfinished `out` goes on from where it stopped.
    """
    started = time.monotonic()
    run = Run(Path(out).expanduser())
    run.require_free()
    with quietly(quiet):
        return carry_out(Job.of(data, labels, unlabelled, settings, device, options), run, started)


def carry_out(job: Job, run: Run, started: float, *, simulated: bool = False) -> Run:
    run.require_free(job.request)
    if run.finished:
        say(f"{run.folder} already holds this run, finished.")
        return run
    say(job.describe())
    with run.claimed(job.request):
        used = pd.concat([job.split.development.table, job.split.test.table])
        write_table(run.folder / "split.csv", used[[*identity(used), "patient", "split"]])
        write_table(run.folder / "skipped.csv", job.split.left_out[[*identity(job.split.left_out), "problem"]])

        plan = run.folder / "settings.toml"
        if resuming := plan.exists():
            say("Going on from where this run stopped.")
        settings = Settings.read(plan) if resuming else job.settings
        planner = Planner(settings, job.minutes, started, lambda decided: write_text(plan, decided.to_toml()))
        bench = Workbench(job.development, planner, job.device, run.checkpoints)
        developed = develop(bench)
        developed.model.save(run.folder / "model")

        test = job.split.test
        assessment = assess(developed, job.development, test, job.device) if len(test) else None
        nothing = np.zeros((0, job.development.task.outputs))
        predictions = assessment.predictions if assessment else developed.model.tabulate(test.table, nothing)
        write_table(run.folder / "predictions.csv", predictions)

        results = _results(job, bench, developed, assessment)
        results |= {"simulated": simulated, "seconds": round(time.monotonic() - started, 1)}
        write_json(run.folder / "results.json", results)
        write_report(run.report, results)
        write_examples(run.folder / "examples.html", job.split, bench, assessment, simulated=simulated)
    return run


def _results(job: Job, bench: Workbench, developed: Developed, assessment: Assessment | None) -> dict[str, Any]:
    data, manifest = job.development, developed.model.manifest
    weights = {member.candidate: member.weight for member in manifest.members}
    return {
        "format": FORMAT,
        "task": data.task.kind,
        "metric": headline_metric(data.task),
        **(assessment.figures if assessment else {"test": None}),
        "candidates": {
            name: {
                "title": candidate.title,
                "pretrained": candidate.pretrained,
                "share": weights.get(name, 0) / sum(weights.values()),
                "held_out": developed.standings[name].score,
                "test": assessment.candidates[name] if assessment else None,
            }
            for name, candidate in CANDIDATES.items()
        },
        "held_out": {
            "by": data.folded_by,
            "items": int(developed.held_out.sum()),
            "patients": len(set(data.person[developed.held_out])),
            "score": developed.standing.score,
        },
        "thresholds": dict(zip(data.task.classes, manifest.thresholds, strict=True)),
        "curves": {title: _thinned(losses) for title, losses in bench.losses.items()},
        "data": job.census() | {"input": data.contract.describe()},
        "settings": bench.settings.model_dump(mode="json", exclude_none=True, exclude={"data", "minutes"}),
        "device": torch.cuda.get_device_name(job.device) if job.device.type == "cuda" else "CPU",
        "versions": {"fewlabel": __version__} | {name: version(name) for name in ("torch", "numpy", "scipy", "wfdb")},
    }


def _thinned(losses: torch.Tensor) -> dict[str, list[float]]:
    pieces = losses.tensor_split(min(CURVE_POINTS, len(losses)))
    steps = np.cumsum([len(piece) for piece in pieces])
    return {"step": steps.tolist(), "loss": [round(float(piece.mean()), 5) for piece in pieces]}
