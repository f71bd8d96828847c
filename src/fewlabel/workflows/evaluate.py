"""A run's score on another cohort."""

import time
from typing import Any, Unpack

import numpy as np
import pandas as pd
import torch

from fewlabel.core.errors import UserError
from fewlabel.core.progress import quietly, say
from fewlabel.core.seeds import digest
from fewlabel.core.settings import Settings
from fewlabel.core.tables import write_table
from fewlabel.data.channels import mapping_lines
from fewlabel.data.cohort import Cohort
from fewlabel.data.label_map import LabelMap, Pairs
from fewlabel.data.part import Part
from fewlabel.data.seen import was_seen
from fewlabel.data.split import Split
from fewlabel.data.target import SEEN, known_patients
from fewlabel.measure.scores import by_subgroup
from fewlabel.models.outside import drop_from, portrait_of, scored_on, shift_between
from fewlabel.report.shareable import write_report
from fewlabel.train.device import choose_device
from fewlabel.workflows.compared import Earlier, ScoringOptions, census, channel_map_of
from fewlabel.workflows.load import PathLike, as_cohort
from fewlabel.workflows.output import Output, provenance
from fewlabel.workflows.request import contents, losses_in, settings_from


def evaluate(
    run: Output | PathLike,
    data: Cohort | PathLike,
    labels: PathLike | pd.DataFrame | None = None,
    *,
    out: PathLike,
    label_map: Pairs | None = None,
    device: str = "auto",
    quiet: bool = False,
    **options: Unpack[ScoringOptions],
) -> Output:
    """Score a run's model, with its own thresholds, on the labelled patients of `data` whom it has not seen.

    `label_map` gives the sheet's class or classes for each of the model's that is named otherwise there.
    """
    started = time.monotonic()
    output = Output(out)
    output.require_free()
    with quietly(quiet):
        earlier, chosen = Earlier.of(run), choose_device(device)
        settings, reading = settings_from(None, options)
        cohort = as_cohort(data, labels, settings.data, reading)
        settings = earlier.trimming(settings, cohort)
        settings = settings.replaced(data=cohort.reading)
        split, matched = _scorable(earlier, cohort, settings, label_map or {})
        channel_map = channel_map_of(cohort, earlier.model.manifest.statements)
        request = digest("evaluate", earlier.key, contents(split), matched.facts(), settings.model_dump_json())
        if output.is_due(request):
            test = split.test.table
            scope = f"Scores       {len(test):,} items of {test['person'].nunique():,} patients"
            say("\n".join([scope, *matched.describe(), *mapping_lines(channel_map), *losses_in(split)]))
            with output.claimed(request):
                output.write_split(split)
                results = _results(earlier, split, matched, settings, chosen, output) | {"channel_map": channel_map}
                output.write_results(results := results | provenance(chosen, started))
                write_report(output.report, results)
    return output


def _scorable(earlier: Earlier, cohort: Cohort, settings: Settings, pairs: Pairs) -> tuple[Split, LabelMap]:
    part, lost = known_patients(cohort, earlier.model.manifest, settings)
    table, labels = part.table, part.table["label"]
    if not labels.any():
        raise UserError("No usable recording has a label. Give a sheet with --labels, or use `fewlabel shift`.")
    if bool(cohort.marks) != (earlier.model.task.kind == "mask"):
        raise UserError(f"The model predicts {earlier.model.task.describe()}. Give a sheet with labels of that kind.")
    stale = was_seen(table, earlier.seen, settings)
    if (stale | labels.eq("")).all():
        raise UserError(
            "The model has seen a recording of every labelled patient here, so there is nobody to score."
            if settings.other_people
            else "The model has seen every labelled patient here, by their id or by a recording, so there is nobody to "
            "score. If they are other people who only share those ids, give --other-people."
        )
    fresh = ~stale & labels.ne("")
    matched = LabelMap.of(earlier.model.task, labels[fresh].tolist(), pairs, used=cohort.table["label"].tolist())
    matched.require_some("The labels")
    answerable = pd.Series(matched.answerable(matched.truth(labels[fresh].tolist())), labels[fresh].index)
    reasons = {
        SEEN: stale,
        "no label: it cannot be scored": labels.eq(""),
        "other class: its label is not one of the model's classes": ~answerable.reindex(table.index, fill_value=True),
    }
    problem = pd.Series(np.select(list(reasons.values()), list(reasons), ""))
    if problem.ne("").all():
        raise UserError("The model picks one class for an item, and no item here has exactly one of its classes.")
    test = Part(table.assign(split="test"), part.signals).where(problem.eq(""))
    left_out = pd.concat([lost, table.assign(problem=problem)[problem.ne("")]], ignore_index=True)
    return Split(earlier.model.contract, test.emptied(), test, left_out), matched


def _results(
    earlier: Earlier, split: Split, matched: LabelMap, settings: Settings, device: torch.device, output: Output
) -> dict[str, Any]:
    model, home, test = earlier.model, earlier.home, split.test
    (scored, answer), shift = scored_on(model, test, matched, device, output.masks), None
    write_table(output.folder / "predictions.csv", predictions := model.tabulate(test, answer, device))
    if home:
        portrait = portrait_of(test, model.gauge.features, model.contract, device).with_mix(model.mix(answer.values))
        shift, _ = shift_between(home.portrait, portrait, model.contract, model.task.classes, settings.seed)
    return {
        "command": "evaluate",
        "task": model.task.kind,
        "metric": scored.metric,
        **scored.figures(),
        "drop": home and drop_from(home, model, scored, matched),
        "shift": shift,
        "unfamiliar": float(np.mean(predictions["unfamiliar"].dropna() > 1)),
        "subgroups": by_subgroup(scored.metric, scored.answers, test.table),
        "label_map": matched.facts(),
        "unchecked": earlier.unchecked(test.table, settings),
        "data": census({"test": test}, split) | {"one_file_per_patient": settings.data.one_file_per_patient},
    }
