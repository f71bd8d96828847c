"""The main job."""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd
import torch

from fewlabel.core.progress import quietly, say
from fewlabel.core.settings import Settings
from fewlabel.core.tables import write_table
from fewlabel.data.cohort import Cohort
from fewlabel.data.label_map import LabelMap
from fewlabel.data.part import Part
from fewlabel.data.patients import FEWEST_PATIENTS
from fewlabel.data.seen import Seen
from fewlabel.data.task import class_key
from fewlabel.measure.domains import by_domain
from fewlabel.measure.scores import headline_metric
from fewlabel.measure.shift import shift_test
from fewlabel.models.answered import Answered
from fewlabel.models.assess import Assessment, assess
from fewlabel.models.budgeted import Budgeted
from fewlabel.models.develop import BASELINE, MODEL, Developed, develop
from fewlabel.models.home import Home, Whereabouts
from fewlabel.models.memory import remembering
from fewlabel.models.model import Model
from fewlabel.models.outside import drop_from, portrait_of, scored_on
from fewlabel.models.pretrained import Pretrained
from fewlabel.models.pretrainer import views_for
from fewlabel.readers.sheet import DOMAIN
from fewlabel.report.examples import Shown, write_examples
from fewlabel.report.shareable import write_report
from fewlabel.train.team import on_all_cards
from fewlabel.workflows.job import Job
from fewlabel.workflows.job_summary import census, describe
from fewlabel.workflows.load import Labels, PathLike
from fewlabel.workflows.output import provenance, thinned
from fewlabel.workflows.request import FitOptions
from fewlabel.workflows.run import Run

TIMELINES = 3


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
    run = Run(Path(out).expanduser())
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
        test = assessment.answered.test if assessment else job.split.test
        values = assessment.answered.values if assessment else model.values(test, job.device)
        predictions = assessment.answered.predictions if assessment else model.tabulate(test, values, job.device)
        write_table(run.folder / "predictions.csv", predictions)
        if assessment:
            write_table(run.folder / "patients.csv", assessment.by_patient)
        home = _home(job, developed, Home.test_table(test, values), seen, run)
        home.save(run.folder)

        results = _results(job, developed, assessment) | {"simulated": simulated}
        results["held_out_domains"] = _held_out(job, model, home)
        results |= provenance(job.device, started, bench.settings)
        run.write_results(results)
        write_report(run.report, results)
        views = views_for(bench.recipe.views, bench.pretrained, job.split.contract)
        write_examples(run.examples, job.split, views, bench.settings.seed, shown, simulated=simulated)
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


def _held_out(job: Job, model: Model, home: Home) -> list[dict[str, Any]]:
    """For each held-out domain: the score, the drop from the test part, and the shift."""
    outside = job.split.outside
    results: list[dict[str, Any]] = []
    for number, name in enumerate(dict.fromkeys(job.requested.hold_out or ()), start=1):
        part = outside.where(outside.table[DOMAIN].map(class_key).eq(class_key(name)))
        matched = LabelMap.of(model.task, part.table["label"].tolist(), {})
        scored, _ = scored_on(model, part, matched, job.device)
        # So small a domain may go by a person's name.
        shown = name if part.table["person"].nunique() >= FEWEST_PATIENTS else f"domain {number}"
        results.append({"name": shown, "test": None})
        if matched.ours_in.any() and len(scored.people):
            shift = shift_test(home.portrait, portrait_of(part, model.gauge.features, model.contract, job.device))
            results[-1] |= scored.figures() | {"drop": drop_from(home, scored, matched), "shift": shift}
    return results


def _timeline(model: Model, test: Part, device: torch.device) -> pd.DataFrame | None:
    """Predictions all along the test recordings that have the most labelled spans."""
    if model.manifest.covers in ("recording", "slide"):
        return None
    fullest = test.table["listing"].value_counts().index[:TIMELINES]
    wholes = test.where(test.table["listing"].isin(fullest)).wholes()
    pieces = model.manifest.timeline(wholes.where(np.arange(len(wholes)) < TIMELINES))
    return model.tabulate(pieces, model.values(pieces, device), device)


def _start_facts(job: Job, bench: Budgeted) -> dict[str, Any] | None:
    """Whose weights an image run used, and whether it had to go without those that it wanted."""
    if not job.starts:
        return None
    names = bench.settings.starts or ()
    found = [job.starts.find(name) for name in names if name != "random"]
    return {"outside": [it.origin for it in found if it], "missing": job.starts.wanted[0] not in names}


def _results(job: Job, developed: Developed, assessment: Assessment | None) -> dict[str, Any]:
    data, bench, blend = job.development, developed.bench, developed.blends[MODEL]
    weights = blend.weights

    def scores_of(name: str) -> dict[str, Any]:
        return {"held_out": developed.blends[name].score, "test": assessment and assessment.scores.get(name)}

    return {
        "command": "fit",
        "task": data.task.kind,
        "metric": headline_metric(data.task),
        **(assessment.figures if assessment else {"test": None}),
        "candidates": {
            name: {
                "title": candidate.title,
                "pretrained": candidate.pretrained,
                "hurried": developed.fitted[name].hurried,
                "share": weights.get(name, 0) / sum(weights.values()),
                **scores_of(name),
            }
            for name, candidate in developed.candidates.items()
        },
        "baseline": scores_of(BASELINE),
        "held_out": {
            "by": data.folded_by,
            "items": len(np.unique(data.judged.labelled[blend.held])),
            "patients": len(set(data.judged.person[blend.held])),
            "score": blend.score,
        },
        "domains": []
        if data.task.kind == "mask"
        else by_domain(data.task, data.part.table.iloc[data.labelled], data.truth, data.fold),
        "thresholds": dict(zip(data.task.classes, blend.thresholds.tolist(), strict=True)),
        "curves": {title: thinned(losses) for title, losses in bench.losses.items()},
        "data": census(job) | {"input": data.contract.describe(), "labels_from": job.cohort.labels_from},
        "encoder": {
            "carried": bool(job.carried),
            "unchecked": job.unchecked,
            "start": _start_facts(job, bench),
            "health": bench.health,
            "views": bench.recipe.views.describe(),
        },
    }
