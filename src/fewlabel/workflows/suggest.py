"""What to label next."""

from dataclasses import replace
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from fewlabel.core.errors import UserError
from fewlabel.core.progress import quietly, say
from fewlabel.core.seeds import lots, seed_for
from fewlabel.core.settings import Settings
from fewlabel.core.tables import write_table
from fewlabel.data.cohort import Cohort
from fewlabel.data.development import FEWEST_LABELS
from fewlabel.data.items import NO_FILE
from fewlabel.data.part import identity
from fewlabel.data.seen import Inheritance, Seen
from fewlabel.data.spacing import evenly
from fewlabel.data.spans import covers
from fewlabel.data.split import FIFTHS, split_cohort
from fewlabel.data.task import infer_task
from fewlabel.data.windows import Rows
from fewlabel.measure.coverage import covering, places
from fewlabel.models.beats import has_heartbeats
from fewlabel.models.doubt import doubt
from fewlabel.models.gauge import GAUGED_TILES
from fewlabel.models.outputs import outputs_on
from fewlabel.models.predictor import Architecture, Predictor
from fewlabel.models.pretrained import Pretrained
from fewlabel.nets.descriptors import Descriptors
from fewlabel.readers.sheet import SUBGROUP
from fewlabel.report.suggestions import write_suggestions
from fewlabel.train.device import choose_device, seeded
from fewlabel.workflows.embed import load_encoder
from fewlabel.workflows.explored import Explored, described_cohort
from fewlabel.workflows.load import Labels, PathLike, ReadingOptions

MOST_COUNT, MOST_CANDIDATES, MOST_KNOWN = 5000, 8000, 5000
ITEM = ["listing", "row", "start", "end"]


def suggest(
    model: Pretrained | PathLike,
    data: Cohort | PathLike,
    labels: Labels = None,
    *,
    count: int,
    out: PathLike | None = None,
    timeline: bool | None = None,
    seed: int = 0,
    device: str = "auto",
    quiet: bool = False,
    **options: Unpack[ReadingOptions],
) -> pd.DataFrame:
    """The `count` unlabelled items most worth a label, best first, as a sheet to fill in. None is a test patient's.

    They cover the data, leaning to where a model of the labels so far is unsure. Beside `out` go a private page of
    them, and a sheet of all the other items, which `fit` takes along with the filled one.
    """
    path = None if out is None else Path(out).expanduser()
    files = path and (path, path.with_name(f"{path.stem}-rest.csv"), path.with_name(f"{path.stem}-items.html"))
    # A sheet may have been filled in since it was written, so none is ever replaced.
    if taken := [it for it in files or () if it.exists()]:
        raise UserError(f"{taken[0]} exists, and may hold labels. Give --out a new file name.")
    if not 1 <= count <= MOST_COUNT:
        raise UserError(f"--count is {count}. Give from 1 to {MOST_COUNT:,}. Several small rounds choose better.")
    with quietly(quiet):
        settings, chosen = Settings().replaced(seed=seed), choose_device(device)
        encoder = model if isinstance(model, Pretrained) else load_encoder(model)
        cohort = _with_test_part(described_cohort(data, labels, options), encoder, settings)
        explored = Explored.of(encoder, cohort, _in_pieces(cohort, encoder) if timeline is None else timeline)
        if explored.part.table["x"].notna().any():
            raise UserError("A sheet labels whole slides, not their tiles. Leave out --timeline, or see cluster.")
        picked = _picked(explored, count, seed, chosen)
        part = explored.part.at(picked)
        sheet, rest = _sheets(cohort, part.table)
        if files:
            write_table(files[0], sheet)
            write_table(files[1], rest)
            write_suggestions(files[2], part, encoder.manifest.contract)
            say(f"Fill in {files[0]}. The private page {files[2]} shows its items.")
            say(f"Then give fit, or suggest, both sheets: --labels {files[0]} --labels {files[1]}")
            say(_advice(explored))
    return sheet


def _with_test_part(cohort: Cohort, encoder: Pretrained, settings: Settings) -> Cohort:
    """With a test part that is written down, since suggested items are no fair sample and must never join it.

    It is drawn from those whom the encoder has not seen, if there are any.
    """
    table, manifest = cohort.table, encoder.manifest
    if table["split"].any() or not (table["label"].any() and table["patient"].any()):
        return cohort
    for seen in (encoder.seen or Seen(), Seen()):
        test = split_cohort(cohort, settings, (), Inheritance(manifest.contract, manifest.architecture.crop, seen)).test
        if len(test):
            tested = table["patient"].str.casefold().isin(set(test.table["patient"].str.casefold()))
            return replace(cohort, table=table.assign(split=np.where(tested, "test", "train")))
    return cohort


def _advice(explored: Explored) -> str:
    table = explored.part.table[explored.held]
    if not len(table):
        return "Nobody is marked test. For a fair score, label some random other patients too, and mark them test."
    if (explored.encoder.seen or Seen()).includes(table).all():
        return "This encoder has seen the test patients, so leave out --encoder, or fit cannot score them."
    return "With --encoder and this MODEL, fit reuses its pretraining."


def _in_pieces(cohort: Cohort, encoder: Pretrained) -> bool | None:
    """Items are of the kind that has been labelled so far. With no labels, long recordings are cut."""
    if encoder.manifest.contract.is_image:
        return False
    if cohort.table["label"].any():
        return covers(cohort.table) != "recording"
    return True if encoder.manifest.covers != "recording" else None


def _picked(explored: Explored, count: int, seed: int, device: torch.device) -> Rows:
    table, patient = explored.part.table, explored.patient
    labelled, usable = table["label"].ne("").to_numpy(), np.isin(np.arange(len(table)), explored.training_rows())
    free, known = np.flatnonzero(usable & ~labelled), np.flatnonzero(usable & labelled)
    if len(free) < count:
        fix = "Give a smaller --count." if len(free) else "Give more data, or a sheet with blank labels."
        raise UserError(f"Only {len(free):,} items have no label and lie outside the test part. {fix}")
    # In turns among the patients, so that long recordings do not crowd the others out.
    lot = pd.Series(lots(seed, "suggest", free))
    turn = lot.groupby(patient[free]).rank(method="first")
    free, known = np.sort(free[np.lexsort((lot, turn))[:MOST_CANDIDATES]]), known[evenly(len(known), MOST_KNOWN)]
    with seeded(seed_for(seed, "suggest"), device):
        views = _views(explored, np.append(free, known), device)
        weights = _doubt(explored, known, torch.cat(views, 1), seed)
        how = "coverage" if weights is None else f"coverage, and by where a model of {len(known):,} labels is unsure"
        say(f"Choosing {count:,} of {len(free):,} items by {how}.")
        candidates, covered = places(views).split([len(free), len(known)])
    weights = torch.ones(len(free)) if weights is None else weights
    return free[covering(candidates, covered, weights, pd.factorize(patient[free])[0], count)]


def _views(explored: Explored, rows: Rows, device: torch.device) -> list[Tensor]:
    """The encoder's features of those items and, for signals, the hand-made ones."""
    encoder, contract = explored.encoder.encoder, explored.encoder.manifest.contract
    part = explored.part.at(rows)
    modules: list[torch.nn.Module] = [encoder]
    if not contract.is_image:
        plan = Architecture(name=Descriptors.name, heartbeats=has_heartbeats(contract))
        modules.append(described := Predictor(plan, contract, 1).features)
        assert isinstance(described, Descriptors)
        described.scale.measure(part.windows(contract).sample)
    found = [it.cpu() for it in outputs_on(modules, part.thinned(4 * GAUGED_TILES), contract, device, "Embedding")]
    encoder.cpu()
    return found


def _doubt(explored: Explored, known: Rows, features: Tensor, seed: int) -> Tensor | None:
    """`features` has the candidates' rows, then those of the `known`. None where the labels cannot teach yet."""
    labels = explored.part.table["label"].iloc[known]
    if explored.cohort.marks or len(known) < FEWEST_LABELS or labels.str.casefold().nunique() < 2:
        return None
    try:
        task, patient = infer_task(labels.tolist()), pd.factorize(explored.patient[known])[0]
    except UserError:  # such as a class for nearly every label, which says nothing of the others yet
        return None
    targets = torch.from_numpy((task.truth(labels.tolist()) - task.centre) / task.scale).float()
    fold = torch.from_numpy((patient if patient.any() else np.arange(len(known))) % FIFTHS)
    return doubt(task, features[-len(known) :], targets, fold, features[: -len(known)], seed)


def _sheets(cohort: Cohort, picked: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """That of the `picked` items, and that of all the cohort's others, in the standard columns."""
    table = cohort.table[cohort.table["listing"].ne(NO_FILE)]
    table = table[~table["problem"].str.startswith("segment")]
    own, theirs = (pd.MultiIndex.from_frame(it[ITEM].astype(float).fillna(-1)) for it in (table, picked))
    table = table.assign(mask=table.get("mask_file", ""))
    both = pd.concat([picked.assign(label="", mask=""), table[~own.isin(theirs)]], ignore_index=True)
    facts = [name for name in ("patient", "split", "mpp") if name in both and both[name].fillna("").any()]
    facts += [name for name in both if name.startswith(SUBGROUP)]
    both = both[[*identity(both), "mask" if cohort.marks else "label", *facts]]
    both = both.rename(columns=lambda name: name.removeprefix(SUBGROUP))
    return both[: len(picked)], both[len(picked) :]
