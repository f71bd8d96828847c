"""The figures of an adapted run."""

from typing import Any

import numpy as np

from fewlabel.measure import scores
from fewlabel.measure.differences import differences
from fewlabel.measure.overlap import MOST_POINTS, linear_map, overlapping_index
from fewlabel.measure.portrait import MOST_WINDOWS, sampled
from fewlabel.measure.shift import shift_test
from fewlabel.models.adapted import Adapted
from fewlabel.models.model import Model
from fewlabel.models.outputs import item_means
from fewlabel.models.outside import on_groups, portrait_of
from fewlabel.workflows.adaptation_job import AdaptationJob
from fewlabel.workflows.compared import census, channel_map_of
from fewlabel.workflows.output import thinned

MIXED_ITEMS = 300  # on which a class mix rests


def results_of(
    job: AdaptationJob, adapted: Adapted, model: Model, values: np.ndarray, before: np.ndarray, after: np.ndarray
) -> dict[str, Any]:
    target, contract, device = job.target, model.contract, job.device
    outside = portrait_of(job.pool, job.model.gauge.features, contract, device).with_mix(before)
    # Not the earlier run's portrait, which is of its own target if it was itself adapted.
    own = job.model.manifest.asked(job.source.pool()).spread(MOST_WINDOWS)
    mix = job.model.chosen(job.model.values(own.spread(MIXED_ITEMS), device))
    home = portrait_of(own, job.model.gauge.features, contract, device).with_mix(mix)
    changes = differences(home, outside, contract, model.task.classes)
    windows = [(it, it.windows(contract)) for it in (own, job.pool)]
    mapped, maps = [(it.apart(), sampled(part, it, MOST_POINTS)) for part, it in windows], {}
    for name, network in (("before", job.start), ("after", adapted.network)):
        drawn = linear_map(*(item_means(network.features, *it, device, "Mapping").cpu().numpy() for it in mapped))
        maps[name] = {"places": drawn.anonymous(), "overlap": overlapping_index(*drawn.places)}
    parts = {"source": job.source, "pool": job.pool, "tuning": target.tuning, "test": target.test}
    measured = _measured(job, model, values)
    return {
        "command": "adapt",
        "task": model.task.kind,
        "metric": scores.headline_metric(model.task),
        "test": None if target.within_patient or not measured else measured["after"]["test"],
        "adaptation": adapted.facts
        | {
            "method": job.requested.method,
            "measured": measured,
            "unmeasured": None if measured else target.unmeasured,
        },
        "class_mix": dict(zip(model.task.classes, np.stack([before, after], 2).mean(0).tolist(), strict=False)),
        "shift": shift_test(home, outside) | {"differences": changes},
        "maps": maps,
        "curves": {title: thinned(losses) for title, losses in adapted.losses.items()},
        "channel_map": channel_map_of(job.cohort, job.model.manifest.statements),
        "label_map": job.matched(target.test).facts() if measured else None,
        "unchecked": measured and job.earlier.unchecked(target.test.table, job.requested),
        "data": census(parts, job.split),
    }


def _measured(job: AdaptationJob, model: Model, values: np.ndarray) -> dict[str, Any] | None:
    """The scores `before` and `after` on the test patients, and the paired `gain`."""
    if not len(test := job.target.test):
        return None
    matched, people = job.matched(test), test.table["person"].to_numpy()
    truth = matched.truth(test.table["label"].tolist())
    before = on_groups(job.model, matched, truth, job.model.values(test, job.device), people)
    after = on_groups(model, matched, truth, values, people)
    if not len(after.people):
        return None
    figures, bootstrap = {"before": before.figures(), "after": after.figures()}, after.bootstrap
    gains = {it: scores.gain(it, after.answers, before.answers, bootstrap) for it in figures["after"]["test"]}
    outcome = scores.outcome(gains[after.metric], 0, bootstrap.patients)
    return figures | {"gain": gains, "outcome": outcome, "within_patient": job.target.within_patient}
