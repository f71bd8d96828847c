"""Pretraining an encoder on its own, for `embed` and for later runs."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Unpack

import pandas as pd
import torch

from fewlabel.core.errors import UserError
from fewlabel.core.progress import quietly, say
from fewlabel.core.seeds import digest
from fewlabel.core.settings import Settings
from fewlabel.data.cohort import Cohort
from fewlabel.data.intake import Intake
from fewlabel.data.pool import pretraining_windows
from fewlabel.data.seen import Seen
from fewlabel.data.split import Split, pool_cohorts, split_cohort
from fewlabel.models.planner import (
    default_minutes,
    pretraining_steps,
    recipe_for,
    require_fitting_method,
    sized_for_pretraining,
)
from fewlabel.models.pretrained import Pretrained
from fewlabel.models.pretrainer import Pretrainer, recipe_architecture
from fewlabel.models.starts import Starts
from fewlabel.report.examples import write_examples
from fewlabel.report.page import write_pretraining_report
from fewlabel.train.device import choose_device, describe_device, keep_resident_if_it_fits
from fewlabel.train.team import on_all_cards
from fewlabel.workflows.job import PlanOptions
from fewlabel.workflows.load import PathLike, as_cohort, several
from fewlabel.workflows.output import Output, provenance, thinned
from fewlabel.workflows.request import contents, losses_in, settings_from, with_statements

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
    output = Output(Path(out).expanduser())
    output.require_free()
    with quietly(quiet), on_all_cards(device):
        requested, reading = settings_from(settings, {**options, "epochs": epochs, "pretrain_batch_size": batch_size})
        if requested.epochs and requested.minutes:
            raise UserError("--epochs and --minutes both say how long to pretrain. Give one of them.")
        chosen = choose_device(device)
        cohorts = [
            as_cohort(it, None if index else labels, requested.data, reading) for index, it in enumerate(several(data))
        ]
        if not cohorts:
            raise UserError("pretrain needs a folder of recordings.")
        requested = with_statements(requested, cohorts, reading)
        split = _divided(cohorts, requested, has_sheet=labels is not None)
        weights = Starts.of(requested).digest() if split.contract.is_image else None
        request = digest("pretrain", requested.model_dump_json(), contents(split), weights)
        if output.is_due(request):
            _carry_out(split, requested, chosen, output, request, started)
    if output.results["health"]["collapsed"]:
        raise UserError(
            f"The encoder collapsed: it gives nearly the same answer for every input, so it cannot be used. See "
            f"{output.report}. Try another --method, or a lower learning_rate in a settings file."
        )
    return output


def _divided(cohorts: Sequence[Cohort], settings: Settings, *, has_sheet: bool) -> Split:
    """Test patients are set aside wherever `fit` could name some: by a sheet, or by what the files themselves hold."""
    table = cohorts[0].table
    if has_sheet or (table["patient"].any() and (table["label"].any() or table["split"].any())):
        return split_cohort(cohorts[0], settings, cohorts[1:])
    return pool_cohorts(cohorts, settings)


def _carry_out(
    split: Split, requested: Settings, device: torch.device, output: Output, request: str, started: float
) -> None:
    contract, pool = split.contract, split.development.pool()
    windows = pretraining_windows(pool, contract, requested)
    minutes = requested.minutes or default_minutes(windows, device)
    sized = sized_for_pretraining(requested, contract, len(windows), device, minutes)
    starts = Starts.of(sized) if contract.is_image else None
    require_fitting_method(sized, contract, windows, device)
    with output.claimed(request):
        output.write_split(split)
        planner = output.planner(sized.replaced(**starts.recorded() if starts else {}), minutes, started)
        settings = planner.settings
        start = None
        if starts:
            name, start = starts.first(settings.starts)
            planner.decide("starts", lambda: (name,))
        pretrainer = Pretrainer(recipe_for(settings, contract), contract, windows, device, settings.seed, start)
        keep_resident_if_it_fits(windows, device)
        pretrainer = planner.within_memory(pretrainer)
        steps = planner.decide(
            "pretrain_steps",
            lambda: pretraining_steps(pretrainer, settings, lambda: planner.seconds_left - REPORT_SECONDS),
        )
        facts = _facts(split, pretrainer, steps)
        patients, epochs = facts["set_aside"], facts["epochs"]
        aside = (
            f"{patients:,} test patients" if patients else "nobody, so fit cannot test these. For that, give --labels"
        )
        kind = "images" if starts else "recordings"
        lines = [
            f"Input        {contract.describe()}",
            f"Learns from  {facts['windows']:,} windows of {facts['recordings']:,} {kind}",
            f"Sets aside   {aside}",
            f"Method       {settings.method} on the {settings.encoder} encoder: {epochs:g} epochs",
            f"Runs on      {describe_device(device)}",
            f"Views        {facts['views']}",
        ]
        say("\n".join(lines + losses_in(split)))
        objective, losses, health = pretrainer.run(steps, output.checkpoints / "Pretraining.safetensors")

        Pretrained.of(
            Intake.of(split.development, contract, settings.data.statements()),
            recipe_architecture(pretrainer.recipe, contract, start),
            str(settings.method),
            objective.encoder,
            Seen.of(split.development.table, split.test.table),
            collapsed=health["collapsed"],
        ).save(output.folder)
        results = {"data": facts, "health": health, "curves": {"Pretraining": thinned(losses)}}
        results |= provenance(device, started, planner.settings)
        output.write_results(results)
        write_pretraining_report(output.report, results)
        write_examples(output.examples, split, objective.views, settings.seed)


def _facts(split: Split, pretrainer: Pretrainer, steps: int) -> dict[str, Any]:
    windows = len(pretrainer.windows)
    return {
        "input": split.contract.describe(),
        "start": pretrainer.start and pretrainer.start.origin,
        "recordings": len(split.development.wholes()),
        "windows": windows,
        "epochs": round(steps / max(windows // pretrainer.recipe.pretraining.batch_size, 1), 1),
        "views": pretrainer.recipe.views.describe(),
        "set_aside": split.test.table["person"].nunique(),
        "left_out": split.causes(),
    }
