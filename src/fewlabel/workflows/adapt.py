"""A run's model, adapted to another cohort."""

import time
from typing import Unpack

import numpy as np
import pandas as pd

from fewlabel.core.progress import quietly, say
from fewlabel.core.settings import Settings
from fewlabel.core.tables import write_table
from fewlabel.data.cohort import Cohort
from fewlabel.data.label_map import Pairs
from fewlabel.data.seen import Seen
from fewlabel.models.adapted import by_default, by_method
from fewlabel.models.gauge import Gauge
from fewlabel.models.home import Home, Whereabouts
from fewlabel.models.model import Model
from fewlabel.models.outside import portrait_of
from fewlabel.models.planner import rocket_features
from fewlabel.models.pretrained import Pretrained
from fewlabel.models.pretrainer import views_for
from fewlabel.models.self_training import MOST_EXAMPLES, SHARES, SelfTraining
from fewlabel.nets.encoder import Encoder
from fewlabel.report.examples import write_examples
from fewlabel.report.shareable import write_report
from fewlabel.workflows.adaptation_job import AdaptationJob
from fewlabel.workflows.adaptation_results import MIXED_ITEMS, results_of
from fewlabel.workflows.compared import ScoringOptions
from fewlabel.workflows.load import PathLike
from fewlabel.workflows.output import Output, provenance
from fewlabel.workflows.register import Builder
from fewlabel.workflows.run import Run

ENOUGH_LABELS_A_CLASS = 10  # of the target, for what never learnt from them to be dropped
MOST_ROCKET_FEATURES = 5000


class AdaptOptions(ScoringOptions, total=False):
    method: str | Builder | None
    minutes: float | None


def adapt(
    run: Output | PathLike,
    target: Cohort | PathLike,
    labels: PathLike | pd.DataFrame | None = None,
    *,
    out: PathLike,
    source: Cohort | PathLike | None = None,
    label_map: Pairs | None = None,
    settings: Settings | PathLike | None = None,
    device: str = "auto",
    quiet: bool = False,
    **options: Unpack[AdaptOptions],
) -> Run:
    """Adapt a run's model to the recordings of `target` in `minutes`, and write it to `out` as a run of its own.

    No label is needed. Of the sheet `labels`, or of a loaded cohort's labels, rows marked train are learnt from and the
    others only score. `source` is the data that `fit` was given, if they are no longer where they were.
    """
    started = time.monotonic()
    adapted = Run(out)
    adapted.require_free()
    with quietly(quiet):
        job = AdaptationJob.of(run, target, labels, source, label_map, settings, device, options)
        if adapted.is_due(job.request):
            say(job.describe())
            with adapted.claimed(job.request):
                _carry_out(job, adapted, started)
    return adapted


def _carry_out(job: AdaptationJob, run: Run, started: float) -> None:
    run.write_split(job.split)
    settings, shares = job.requested, {stage: SHARES[stage] for stage in ("joint", "report")}
    if job.by_default:
        examples = min(len(job.development.examples[1]), MOST_EXAMPLES) + min(len(job.pool), MOST_EXAMPLES)
        if not (settings.rocket_features or job.model.contract.is_image):
            features = min(rocket_features(examples, job.model.contract), MOST_ROCKET_FEATURES)
            settings = settings.replaced(rocket_features=features)
        planner = run.planner(settings, job.minutes, started, SHARES)
        tuned = len(job.target.tuning) >= ENOUGH_LABELS_A_CLASS * max(job.model.task.outputs, 3)
        adapted = by_default(SelfTraining(job.adapter, job.model, job.start, planner, run.checkpoints, tuned))
    else:
        planner = run.planner(settings, job.minutes, started, shares)
        adapted = by_method(job.adapter, job.model, planner, run.checkpoints)
    model, test = _for_the_target(job, adapted.model), job.target.test
    run.write_model(model)
    encoder = adapted.network.features
    assert isinstance(encoder, Encoder)
    seen = Seen.of(job.split.development.table, test.table).after(job.home.seen)
    Pretrained.of(model.manifest, adapted.network.architecture, str(settings.method), encoder, seen).save(run.folder)

    values, contract = model.values(test, job.device), model.contract
    write_table(run.folder / "predictions.csv", model.tabulate(test, values, job.device))
    sample = job.pool.spread(MIXED_ITEMS)
    before, after = (it.chosen(it.values(sample, job.device)) for it in (job.model, model))
    portrait = portrait_of(job.pool, model.gauge.features, contract, job.device).with_mix(after)
    origin = Whereabouts.of(job.source_cohort.origin, job.home.whereabouts.reading, job.requested.trim_wake, run.folder)
    Home(origin, job.home.source, _home_test(job, values), portrait, seen).save(run.folder)

    results = results_of(job, adapted, model, values, before, after) | provenance(job.device, started, planner.settings)
    run.write_results(results)
    write_report(run.report, results)
    write_examples(run.examples, job.split, views_for(job.recipe.supervised.views, encoder, contract), settings.seed)


def _for_the_target(job: AdaptationJob, model: Model) -> Model:
    """It now reads files as the target's were read, and finds those familiar."""
    own, earlier = job.cohort.reading, model.manifest.statements
    channels = job.cohort.channels()
    needed = {name: getattr(own, name) for name in ("rate", "unit") if not all(getattr(it, name) for it in channels)}
    needed["mpp"] = own.mpp
    statements = earlier.replaced(**needed, channel_map=own.channel_map or None)
    gauge = Gauge.of(job.pool, model.contract, job.device)
    return Model(model.manifest.replaced(statements=statements), model.predictors, gauge)


def _home_test(job: AdaptationJob, values: np.ndarray) -> pd.DataFrame:
    """With the labels in the model's own words."""
    test = job.target.test
    if not len(test) or job.target.within_patient:
        return Home.test_table(test.emptied(), values[:0])
    return Home.test_table(test, values).assign(label=job.matched(test).restated(test.table["label"].tolist()))
