"""Pretraining an encoder on its own, for `embed` and for later runs."""

import time
from collections.abc import Sequence
from typing import Unpack

import pandas as pd

from fewlabel.core.errors import UserError
from fewlabel.core.progress import quietly
from fewlabel.core.settings import Settings
from fewlabel.data.cohort import Cohort
from fewlabel.report.examples import write_examples
from fewlabel.report.shareable import write_report
from fewlabel.train.team import on_all_cards
from fewlabel.workflows.load import PathLike
from fewlabel.workflows.output import Output, provenance, thinned
from fewlabel.workflows.pretraining_job import COLLAPSED, PretrainingJob
from fewlabel.workflows.request import PlanOptions

REPORT_SECONDS = 3


def pretrain(
    data: Cohort | PathLike | Sequence[Cohort | PathLike],
    labels: PathLike | pd.DataFrame | None = None,
    *,
    out: PathLike,
    epochs: float | None = None,
    batch_size: int | None = None,
    settings: Settings | PathLike | None = None,
    device: str = "auto",
    quiet: bool = False,
    **options: Unpack[PlanOptions],
) -> Output:
    """Teach an encoder from the recordings in one or several folders, for `epochs` or for `minutes`.

    No label is learnt from. The sheet `labels` describes the first folder, whose test patients are set aside for a
    later `fit`. The same call on an unfinished `out` goes on from where it stopped.
    """
    started = time.monotonic()
    output = Output(out)
    output.require_free()
    with quietly(quiet), on_all_cards(device):
        options_given = {**options, "epochs": epochs, "pretrain_batch_size": batch_size}
        job = PretrainingJob.of(data, labels, settings, device, options_given)
        if output.is_due(job.request):
            _carry_out(job, output, started)
    if output.results["health"]["collapsed"]:
        raise UserError(f"{COLLAPSED} See {output.report}.")
    return output


def _carry_out(job: PretrainingJob, output: Output, started: float) -> None:
    recorded = job.recorded  # which may refuse the job, before anything is written
    with output.claimed(job.request):
        output.write_split(job.split)
        planner = output.planner(recorded, job.minutes, started)
        planner.reserve(REPORT_SECONDS)
        encoder, taught, facts = job.teach(planner, output.checkpoints / "Pretraining.safetensors")
        encoder.save(output.folder)
        curves = {"Pretraining": thinned(taught.losses)}
        results = {"command": "pretrain", "data": facts, "health": taught.health, "curves": curves}
        results |= provenance(job.device, started, planner.settings)
        output.write_results(results)
        write_report(output.report, results)
        write_examples(output.examples, job.split, taught.objective.views, planner.settings.seed)
