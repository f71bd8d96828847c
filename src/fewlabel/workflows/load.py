"""Cohorts from files and from arrays."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, Unpack

import pandas as pd
from numpy.typing import ArrayLike

from fewlabel.core.errors import UserError
from fewlabel.core.garbage import accumulating
from fewlabel.core.settings import Reading
from fewlabel.data.admission import first_problem
from fewlabel.data.catalogue import Listing, catalogue
from fewlabel.data.cohort import Cohort
from fewlabel.data.intake import Intake
from fewlabel.data.masks import mask_files
from fewlabel.readers.discover import discover
from fewlabel.readers.formats.arrays import Arrays
from fewlabel.readers.labels import found_labels
from fewlabel.readers.sheet import Sheet, read_sheet, sheet_files
from fewlabel.workflows.epochs import arrays_of, epochs_in

PathLike = str | os.PathLike[str]
type Labels = PathLike | pd.DataFrame | Sequence[PathLike | pd.DataFrame] | None


class ReadingOptions(TypedDict, total=False):
    """The fields of `Reading`, as keyword arguments. None leaves one at its default."""

    rate: float | None
    unit: str | None
    mpp: float | None
    channel_map: Mapping[str, str | Sequence[str]] | None
    file_column: str | None
    label_column: str | Sequence[str] | None
    patient_column: str | None
    domain_column: str | None
    subgroup: str | Sequence[str] | None
    patient_from: str | None
    one_file_per_patient: bool | None
    stage_codes: str | None
    undrawn: str | None
    include: str | Sequence[str] | None
    exclude: str | Sequence[str] | None


class SignalOptions(ReadingOptions, total=False):
    """The reading options, and those that shape the contract and the split."""

    seed: int | None
    channels: Sequence[str] | None
    window: float | None
    trim_wake: float | None
    size: int | None
    all_tiles: bool | None
    normalise_stain: bool | None


def load(data: PathLike, labels: Labels = None, **options: Unpack[ReadingOptions]) -> Cohort:
    """The recordings under a folder, or in one file, joined with their label sheet. Only headers are read."""
    return as_cohort(data, labels, Reading(), options)


def from_arrays(
    x: ArrayLike,
    *,
    label: ArrayLike | None = None,
    patient: ArrayLike | None = None,
    split: ArrayLike | None = None,
    domain: ArrayLike | None = None,
    channels: Sequence[str] | None = None,
    rate: float | None = None,
    unit: str | Sequence[str] | None = None,
) -> Cohort:
    """A cohort of `x`, shape (items, channels, time) or (items, time), sampled `rate` times a second.

    `label`, `patient`, `split` and `domain` have a value for each item, as in a sheet; a label of None, NaN or ""
    means unlabelled. `label` may also be an (items, classes) table of 0 and 1. Nothing is written to disk.

    `x` may be MNE's `Epochs`, which state their rate and units, and whose events' names are the default `label`.
    `channels` then chooses among theirs: by default, the data channels that are not marked bad.
    """
    given = {"x": x, "label": label, "patient": patient, "split": split, "domain": domain}
    given |= {"channels": channels, "rate": rate, "unit": unit}
    given = {name: values for name, values in given.items() if values is not None}
    if epochs := epochs_in(x):
        if rate is not None or unit is not None:
            raise UserError("Epochs state their own rate and units. Leave out rate and unit.")
        own = {name: values for name, values in arrays_of(epochs, channels).items() if values is not None}
        given = own | {name: values for name, values in given.items() if name not in ("x", "channels")}
    source = Arrays(given)
    try:
        header = source.describe()
        source.columns()
    except ValueError as error:
        raise UserError(f"from_arrays: {error}.") from None
    return Cohort.of({"array": Listing(source, header)}, None, Reading())


@accumulating()
def as_cohort(
    data: Cohort | PathLike,
    labels: Labels,
    reading: Reading,
    options: Mapping[str, Any],
    *,
    annotations: bool = True,
) -> Cohort:
    """`data` itself if it is a cohort, else the files there, read by `reading` with `options` laid over it.

    With `annotations`, labels that no sheet gives are sought in and beside the files.
    """
    reading = reading.replaced(**options)
    if isinstance(data, Cohort):
        if labels is not None or any(value is not None for value in options.values()):
            raise UserError("This cohort is already loaded. Give labels and reading options to fewlabel.load instead.")
        return data
    sheet = None if labels is None else as_sheet(labels)
    path = Path(data).expanduser()
    read = None if sheet is None else (sheet, read_sheet(sheet, reading))
    masks = {} if read is None else mask_files(*read, path if path.is_dir() else path.parent)
    not_data = [*sheet_files(sheet), *masks.values()]
    found = discover(path, reading.include, reading.exclude, not_data)
    listings = dict(zip(found.sources, catalogue(list(found.sources.values())), strict=True))
    find_labels = partial(found_labels, found.root, list(found.sources), found.others, reading)
    cohort = Cohort.of(listings, read, reading, found.others, find_labels if annotations else lambda: None, masks)
    return replace(cohort, origin=path.resolve())


def to_run_on(
    intake: Intake,
    data: Cohort | PathLike,
    rows: PathLike | pd.DataFrame | None,
    options: Mapping[str, Any],
    labels: Labels = None,
) -> Cohort:
    """The cohort that a trained network is asked about: all of `data`, or what the sheet `rows` lists."""
    if rows is None:
        return as_cohort(data, labels, Reading(), options, annotations=intake.covers == "beat")
    if labels is not None:
        raise UserError("--labels and --rows both say which items to use. Give one of them.")
    return as_cohort(data, None, Reading(), options, annotations=False).listed_in(as_sheet(rows))


def require_some_usable(table: pd.DataFrame) -> None:
    if table["problem"].ne("").all():
        raise UserError(f"No recording could be used. {first_problem(table)}.")


def several(data: Cohort | PathLike | Sequence[Cohort | PathLike]) -> Sequence[Cohort | PathLike]:
    return [data] if isinstance(data, str) or not isinstance(data, Sequence) else data


def as_sheet(sheet: PathLike | pd.DataFrame | Sequence[PathLike | pd.DataFrame]) -> Sheet:
    given = [sheet] if isinstance(sheet, str | os.PathLike | pd.DataFrame) else sheet
    each = tuple(it if isinstance(it, pd.DataFrame) else Path(it).expanduser() for it in given)
    if not each:
        raise UserError("The list of label sheets is empty. Give one or more, or None.")
    return each if len(each) > 1 else each[0]
