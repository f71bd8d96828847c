"""How two cohorts differ, without labels."""

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

import pandas as pd
import torch
from torch import nn

from fewlabel.core.errors import UserError
from fewlabel.core.progress import quietly, say
from fewlabel.core.seeds import digest
from fewlabel.core.settings import Settings
from fewlabel.core.tables import write_table
from fewlabel.data.admission import contract_for
from fewlabel.data.channels import mapping_lines
from fewlabel.data.cohort import Cohort
from fewlabel.data.intake import Intake
from fewlabel.data.part import Part, identity
from fewlabel.data.split import Split
from fewlabel.data.target import any_patients
from fewlabel.measure.overlap import Map
from fewlabel.measure.portrait import Portrait
from fewlabel.models.gauge import untrained_features
from fewlabel.models.model import Model
from fewlabel.models.outside import portrait_of, shift_between
from fewlabel.models.pretrained import Pretrained
from fewlabel.models.stored import weights_digest
from fewlabel.readers.sheet import SUBGROUP
from fewlabel.report.cohort_maps import write_private_maps
from fewlabel.report.shareable import write_report
from fewlabel.train.device import choose_device
from fewlabel.workflows.carried import encoder_folder
from fewlabel.workflows.compared import census, channel_map_of
from fewlabel.workflows.load import PathLike, SignalOptions, as_cohort
from fewlabel.workflows.output import Output, provenance
from fewlabel.workflows.pretraining_job import PretrainingJob
from fewlabel.workflows.request import contents, losses_in, settings_from, with_statements

SIDES = ("A", "B")
PRETRAINING_MINUTES = 1.0


class ShiftOptions(SignalOptions, total=False):
    encoder: PathLike | None
    minutes: float | None


def shift(
    data_a: Cohort | PathLike,
    data_b: Cohort | PathLike,
    *,
    out: PathLike,
    labels: Sequence[PathLike | pd.DataFrame | None] = (None, None),
    device: str = "auto",
    quiet: bool = False,
    **options: Unpack[ShiftOptions],
) -> Output:
    """Test whether two cohorts differ by more than their patients do, map them, and say how they differ.

    `labels` are the two cohorts' sheets, for their patients and the private map. The features are random convolutions,
    unless `encoder` is a folder that `fit` or `pretrain` wrote, or names one to pretrain on both for `minutes`.
    """
    started = time.monotonic()
    output = Output(out)
    output.require_free()
    with quietly(quiet):
        if isinstance(labels, str) or not isinstance(labels, Sequence) or len(labels) != 2:
            raise UserError("Give --labels twice: the first cohort's sheet, then the second's.")
        settings, reading = settings_from(None, options)
        cohorts = [
            as_cohort(data, sheet, settings.data, reading, annotations=False)
            for data, sheet in zip((data_a, data_b), labels, strict=True)
        ]
        chosen, folder = choose_device(device), _folder_of(settings, images=cohorts[0].has_images)
        carried = Pretrained.load(folder) if folder else None
        model = Model.load(folder / "model") if folder and (folder / "model").is_dir() else None
        settings = with_statements(settings, cohorts, reading)
        intake = carried.manifest if carried else _shared_intake(cohorts, settings)
        parts, split = _both(cohorts, intake)
        weights = [weights_digest(it) for it in (carried and carried.encoder, model) if it]
        request = digest("shift", settings.model_dump_json(), contents(split), len(parts[0]), weights)
        if not output.is_due(request):
            return output
        contract, channel_map = intake.contract, channel_map_of(cohorts[1], intake.statements)
        say("\n".join([f"Input        {contract.describe()}", *mapping_lines(channel_map), *losses_in(split)]))
        with output.claimed(request):
            output.write_split(split)
            features = carried.encoder if carried else _features(split, settings, chosen, output, started)
            portraits = [_with_mix(portrait_of(it, features, contract, chosen), it, model, chosen) for it in parts]
            classes = model.task.classes if model else ()
            figures, drawn = shift_between(portraits[0], portraits[1], contract, classes, settings.seed)
            results = {
                "command": "shift",
                "shift": figures,
                "features": carried.manifest.architecture.name if carried else settings.encoder,
                "patients_stated": all(it.table["known_as"].all() or it.reading.one_file_per_patient for it in cohorts),
                "channel_map": channel_map,
                "data": census(dict(zip(SIDES, parts, strict=True)), split),
            }
            output.write_results(results := results | provenance(chosen, started))
            write_report(output.report, results)
            if drawn:
                write_table(output.folder / "map.csv", places := _places(drawn, parts, portraits))
                write_private_maps(output.examples, places)
    return output


def _folder_of(settings: Settings, *, images: bool) -> Path | None:
    folder = encoder_folder(settings, images=images)
    if folder and (settings.channels or settings.window):
        raise UserError("An encoder that was trained earlier fixes its input. Leave out --channels and --window.")
    return folder


def _shared_intake(cohorts: Sequence[Cohort], settings: Settings) -> Intake:
    """The channels that both have, at the lower rate and in the shorter window, so that the format is no shift."""
    unsplit = (replace(it, table=it.whole_recordings().table.assign(split="")) for it in cohorts)
    own = [contract_for([it], settings) for it in unsplit]
    contract = own[0].shared_with(own[1])
    return Intake(contract=contract, statements=settings.data.statements(), covers="recording", longest=1)


def _both(cohorts: Sequence[Cohort], intake: Intake) -> tuple[list[Part], Split]:
    parts, lost = [], []
    for side, cohort in zip(SIDES, cohorts, strict=True):
        try:
            part, unusable = any_patients(cohort, intake)
        except UserError as error:
            raise UserError(f"{cohort.origin or f'Cohort {side}'}: {error}") from None
        labels = cohort.table[cohort.table["start"].isna()].groupby(["listing", "row"], dropna=False)["label"].first()
        shown = part.table.join(labels.rename("shown"), on=["listing", "row"])["shown"]  # only the private map has them
        parts.append(Part(part.table.assign(split=side, shown=shown), part.signals))
        lost.append(unusable)
    return parts, Split(intake.contract, Part.joined(parts), parts[0].emptied(), pd.concat(lost, ignore_index=True))


def _features(split: Split, settings: Settings, device: torch.device, output: Output, started: float) -> nn.Module:
    """Made from both cohorts alike, so that neither is more at home in them."""
    if not settings.encoder:
        return untrained_features(split.contract, split.development.windows(split.contract).sample)
    job = PretrainingJob(split, settings.replaced(minutes=settings.minutes or PRETRAINING_MINUTES), device)
    planner = output.planner(job.recorded, job.minutes, started)
    taught, *_ = job.teach(planner, output.checkpoints / "Pretraining.safetensors")
    if taught.manifest.collapsed:
        raise UserError("The encoder collapsed, so it could show no shift. Leave out --encoder, and give a new --out.")
    return taught.encoder


def _with_mix(portrait: Portrait, part: Part, model: Model | None, device: torch.device) -> Portrait:
    if not model:
        return portrait
    return portrait.with_mix(model.mix(model.values(model.manifest.asked(part).spread(len(portrait.item)), device)))


def _places(drawn: Map, parts: Sequence[Part], portraits: Sequence[Portrait]) -> pd.DataFrame:
    """The private table of the map: each point's recording, patient and cohort, and any site and label."""
    tables = []
    for part, portrait, rows, places in zip(parts, portraits, drawn.rows, drawn.places, strict=True):
        items = part.table.iloc[portrait.item[rows]].rename(columns={"split": "cohort"})
        tables.append(items.assign(x=places[:, 0].round(4), y=places[:, 1].round(4)))
    table = pd.concat(tables, ignore_index=True)
    table = table.rename(columns={SUBGROUP + it: it for it in ("site", "domain")}).assign(label=table["shown"])
    known = {
        it: table[it].fillna("") for it in ("site", "domain", "label") if it in table and table[it].fillna("").any()
    }
    return table.assign(**known)[[*identity(table.drop(columns=["x", "y"])), "patient", "cohort", *known, "x", "y"]]
