"""What a layout is, and the steps that several share."""

import glob
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from fewlabel.core.errors import UserError
from fewlabel.readers.labels.found import Found

MOST_NAMED = 10


class Prepared(NamedTuple):
    table: pd.DataFrame  # the sheet, with paths under the publisher's root
    options: Sequence[str] = ()  # what `fit` needs beside it
    notes: Sequence[str] = ()


class Layout(NamedTuple):
    signs: tuple[str, ...]  # patterns, any of which marks the publisher's root
    tasks: Mapping[str, Callable[[Path], Prepared]]  # each set of labels, the default first


def matching(root: Path, pattern: str) -> list[str]:
    """Paths under `root`. Unlike `Path.glob`, this follows linked folders and passes over hidden files."""
    return sorted(Path(name).as_posix() for name in glob.glob(pattern, root_dir=root, recursive=True))  # noqa: PTH207


def published_table(path: Path, columns: Sequence[str], **options: object) -> pd.DataFrame:
    """One of the publisher's tables, as text."""
    if not path.is_file():
        raise UserError(f"{path} is missing. It is published with the recordings: put it there.")
    try:
        if path.suffix == ".xlsx":
            table = pd.read_excel(path, engine="calamine", dtype=str)
        else:
            table = pd.read_csv(path, dtype=str, **options)
    except Exception as error:  # the parsers raise all kinds on damaged files
        raise UserError(f"{path} cannot be read ({error}). Download it again.") from None
    if missing := [name for name in columns if name not in table]:
        raise UserError(f"{path} has no column {missing[0]!r}. Use the publisher's own file.")
    return table.fillna("")


def span_sheet(recordings: pd.DataFrame, found: Found | None, options: Sequence[str], *notes: str) -> Prepared:
    """The spans of `recordings`. One that has none keeps a blank row, so that its patient is known."""
    if found is None:
        raise UserError(
            "No recording has its annotation file. Download those too, and give the folder that holds both."
        )
    table = recordings.merge(found.table, on="file", how="left").fillna({"label": "", "problem": ""})
    blank = table[table["label"].eq("")]
    unlabelled = [f"{row.file} is left unlabelled: {row.problem or 'no annotations'}." for row in blank.itertuples()]
    if len(unlabelled) > MOST_NAMED:
        unlabelled[MOST_NAMED:] = [f"So are {len(unlabelled) - MOST_NAMED:,} more."]
    return Prepared(table.drop(columns="problem"), options, [*notes, *unlabelled])
