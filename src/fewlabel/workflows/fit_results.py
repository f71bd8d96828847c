"""The figures of a run, as `results.json` has them."""

from typing import Any

import numpy as np

from fewlabel.data.label_map import LabelMap
from fewlabel.data.patients import FEWEST_PATIENTS
from fewlabel.data.task import class_key
from fewlabel.measure.domains import by_domain
from fewlabel.measure.scores import headline_metric
from fewlabel.measure.shift import shift_test
from fewlabel.models.assess import Assessment
from fewlabel.models.budgeted import Budgeted
from fewlabel.models.develop import BASELINE, MODEL, Developed
from fewlabel.models.home import Home
from fewlabel.models.model import Model
from fewlabel.models.outside import drop_from, portrait_of, scored_on
from fewlabel.readers.sheet import DOMAIN
from fewlabel.workflows.job import Job
from fewlabel.workflows.job_summary import census
from fewlabel.workflows.output import thinned


def results_of(job: Job, developed: Developed, assessment: Assessment | None, home: Home) -> dict[str, Any]:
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
        "held_out_domains": _held_out(job, developed.model, home),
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
            results[-1] |= scored.figures() | {"drop": drop_from(home, model, scored, matched), "shift": shift}
    return results


def _start_facts(job: Job, bench: Budgeted) -> dict[str, Any] | None:
    """Whose weights an image run used, and whether it had to go without those that it wanted."""
    if not job.starts:
        return None
    names = bench.settings.starts or ()
    found = [job.starts.find(name) for name in names if name != "random"]
    return {"outside": [it.origin for it in found if it], "missing": job.starts.wanted[0] not in names}
