"""The main job."""

import time
from collections.abc import Iterator, Sequence
from typing import Unpack

import numpy as np
import pandas as pd
import torch

from fewlabel.core.progress import quietly, say
from fewlabel.core.settings import Settings
from fewlabel.core.tables import write_table
from fewlabel.data.cohort import Cohort
from fewlabel.data.part import Part
from fewlabel.data.seen import Seen
from fewlabel.models.answered import Answered
from fewlabel.models.assess import Assessment, assess
from fewlabel.models.budgeted import Budgeted
from fewlabel.models.develop import MODEL, Developed, develop
from fewlabel.models.home import Home, Whereabouts
from fewlabel.models.memory import remembering
from fewlabel.models.model import Model
from fewlabel.models.outside import portrait_of
from fewlabel.models.pretrained import Pretrained
from fewlabel.models.pretrainer import views_for
from fewlabel.report.examples import Shown, write_examples
from fewlabel.report.shareable import write_report
from fewlabel.train.team import on_all_cards
from fewlabel.workflows.fit_results import results_of
from fewlabel.workflows.job import Job
from fewlabel.workflows.job_summary import describe
from fewlabel.workflows.load import Labels, PathLike
from fewlabel.workflows.output import provenance
from fewlabel.workflows.request import FitOptions
from fewlabel.workflows.run import Run

TIMELINES = 3

NOTABLE_OVERRUN = 1.5  # times the budget


def fit(
    data: Cohort | PathLike,
    labels: Labels = None,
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
    run = Run(out)
    run.require_free()
    with quietly(quiet), on_all_cards(device):
        return carry_out(Job.of(data, labels, unlabelled, settings, device, options), run, started)


def carry_out(job: Job, run: Run, started: float, *, simulated: bool = False) -> Run:
    if not run.is_due(job.request):
        return run
    say(describe(job))
    with run.claimed(job.request), remembering(bool(job.folds)):
        run.write_split(job.split)
        planner = run.planner(job.recorded, job.minutes, started, job.shares, job.repeats)
        bench, candidates = job.bench(planner, run.checkpoints)
        developed = develop(bench, candidates, run.write_model)
        run.write_model(model := developed.model)
        encoder, seen = _encoder(job, bench, model)
        encoder.save(run.folder)

        assessment, shown = _tested(job, developed, run)
        answered = assessment.answered if assessment else _nobody_answered(job, model)
        write_table(run.folder / "predictions.csv", answered.predictions)
        if assessment:
            write_table(run.folder / "patients.csv", assessment.by_patient)
        home = _home(job, developed, Home.test_table(answered.test, answered.values), seen, run)
        home.save(run.folder)

        results = results_of(job, developed, assessment, home) | {"simulated": simulated}
        results |= provenance(job.device, started, bench.settings)
        run.write_results(results)
        write_report(run.report, results)
        views = views_for(bench.recipe.views, bench.pretrained, job.split.contract)
        write_examples(run.examples, job.split, views, bench.settings.seed, shown, simulated=simulated)
    if (minutes := (time.monotonic() - started) / 60) > NOTABLE_OVERRUN * job.minutes:
        say(
            f"This took {minutes:.1f} minutes, for a budget of {job.minutes:g}. Reading, scoring and the first steps "
            "of each candidate are never cut short."
        )
    return run


def _tests(job: Job, developed: Developed, run: Run) -> Iterator[tuple[Developed, Part]]:
    """Each model that is scored, and its test items. A fold's replays the plan of the model on all labels."""
    if len(job.split.test):
        yield developed, job.split.test
    planner, lessons = developed.bench.planner, developed.bench.lessons
    for number, (data, test) in enumerate(job.folds, start=1):
        say(f"Fold {number} of {len(job.folds)}")
        with quietly():
            own = develop(*job.bench(planner, run.checkpoints / f"fold {number}", data, lessons))
        yield own, test


def _tested(job: Job, developed: Developed, run: Run) -> tuple[Assessment | None, Shown | None]:
    """All the tests, pooled. The examples are from the last."""
    answered, counts = [], []
    for own, test in _tests(job, developed, run):
        answered.append(Answered.of(own, test, run.masks))
        kept = own.bench.development.fewer.sum(-1)
        counts.append([*kept, np.full(kept.shape[1], len(own.bench.development.labelled))])
    if not answered:
        return None, None
    assessment, model = assess(Answered.pooled(answered), developed, np.mean(counts, 0)), own.model
    rows = assessment.answered.test.table["position"].isin(test.table["position"]).to_numpy()
    return assessment, Shown(assessment, rows, model, job.device, _timeline(model, test, job.device))


def _nobody_answered(job: Job, model: Model) -> Answered:
    """Without a test, the tables still get their columns."""
    values = model.values(job.split.test, job.device)
    return Answered(job.split.test, {}, values, model.tabulate(job.split.test, values, job.device))


def _encoder(job: Job, bench: Budgeted, model: Model) -> tuple[Pretrained, Seen]:
    """The run's pretrained encoder with whom it has seen, and all whom the model has."""
    method = job.carried.manifest.method if job.carried else str(bench.settings.method)

    def seen_in(part: Part) -> Seen:
        seen = Seen.of(part.table, pd.concat([job.split.test.table, job.split.outside.table]))
        if job.carried:
            seen = seen.after(job.carried.seen or Seen(anonymous=True))
        return seen.replaced(set_aside=()) if job.unchecked else seen  # nobody can vouch for those

    taught = seen = seen_in(job.split.development)
    if job.never_tested is not None and (job.carried or job.development.given_pool):
        taught = seen_in(job.never_tested.emptied() if job.carried else job.never_tested)
    architecture = job.carried.manifest.architecture if job.carried else bench.architecture
    encoder = Pretrained.of(model.manifest, architecture, method, bench.pretrained, taught, collapsed=bench.collapsed)
    return encoder, seen


def _home(job: Job, developed: Developed, test: pd.DataFrame, seen: Seen, run: Run) -> Home:
    model, data = developed.model, job.development
    table, own = data.part.table, data.part.where(data.part.table["person"].ne(""))  # not the unlabelled folders
    portrait = portrait_of(own, model.gauge.features, data.contract, job.device)
    source = table.assign(label=table["label"].where(table.index.isin(data.labelled), ""))[table["person"].ne("")]
    whereabouts = Whereabouts.of(job.cohort.origin, job.requested.data, job.requested.trim_wake, run.folder)
    return Home(whereabouts, source, test, portrait.with_mix(developed.blends[MODEL].chosen), seen)


def _timeline(model: Model, test: Part, device: torch.device) -> pd.DataFrame | None:
    """Predictions all along the test recordings that have the most labelled spans."""
    if model.manifest.covers in ("recording", "slide"):
        return None
    fullest = test.table["listing"].value_counts().index[:TIMELINES]
    wholes = test.where(test.table["listing"].isin(fullest)).wholes()
    pieces = model.manifest.timeline(wholes.where(np.arange(len(wholes)) < TIMELINES))
    return model.tabulate(pieces, model.values(pieces, device), device)
