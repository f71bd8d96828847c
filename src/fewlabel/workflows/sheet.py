"""The label sheet for a public set, as its publisher lays it out."""

import os
import shlex
from pathlib import Path

import pandas as pd

from fewlabel.core.errors import UserError, require_among, some
from fewlabel.core.progress import quietly, say
from fewlabel.core.tables import as_csv, write_table
from fewlabel.readers.layouts import LAYOUTS
from fewlabel.readers.layouts.layout import matching

PathLike = str | os.PathLike[str]  # the one in `load` comes with the whole data layer


def sheet(
    layout: str, data: PathLike, *, out: PathLike | None = None, task: str | None = None, quiet: bool = False
) -> pd.DataFrame:
    """The sheet for the files of the set `layout` that are in `data`. It also goes to `out`.

    `task` picks among the layout's sets of labels. Paths start at the publisher's root: `data`, or a folder in it.
    """
    tasks = LAYOUTS[require_among("layout", layout, LAYOUTS)].tasks
    prepare = tasks[require_among(f"--task of {layout}", task or next(iter(tasks)), tasks)]
    root = _root(layout, Path(data).expanduser())
    path = None if out is None else Path(out).expanduser()
    with quietly(quiet):
        table, options, notes = prepare(root)
        if table.empty:
            raise UserError(f"{root} holds none of the files of {layout}. Unpack them there, in their folders.")
        if path:
            _write_unless_different(path, table)
        for note in notes:
            say(note)
        patients = f"{table['patient'].nunique():,}" if "patient" in table else "not stated"
        say(f"Rows: {len(table):,}. Files: {table['file'].nunique():,}. Patients: {patients}. To train on them:")
        say(shlex.join(["fewlabel", "fit", str(root), "--labels", str(path or "SHEET.csv"), *options, "--out", "run"]))
    return table.reset_index(drop=True)


def _root(layout: str, data: Path) -> Path:
    if not data.is_dir():
        raise UserError(f"{data} is not a folder. Give the one that {layout} was unpacked in.")
    signs = LAYOUTS[layout].signs
    for folders in ([data], [data / name for name in matching(data, "*/")]):
        roots = [folder for folder in folders if any(matching(folder, sign) for sign in signs)]
        if len(roots) > 1:
            raise UserError(f"{data} holds several copies of {layout}: {some(roots)}. Give one of them.")
        if roots:
            return roots[0]
    raise UserError(
        f"{data} does not look like {layout}: neither it nor a folder in it holds {' or '.join(signs)}. "
        "Give the folder that the set was unpacked in."
    )


def _write_unless_different(path: Path, table: pd.DataFrame) -> None:
    """A sheet that is already there may have been corrected by hand."""
    if not path.exists():
        write_table(path, table)
    elif not path.is_file() or path.read_bytes() != as_csv(table).encode():
        raise UserError(f"{path} exists, and differs from this sheet. Give --out a new file name.")
