"""Labels on pixels: which file each row of a sheet means, and whether it fits its image."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from fewlabel.core.errors import UnusableFile, UserError, unusable_as
from fewlabel.core.progress import progress_bar
from fewlabel.data.catalogue import Listing, content_of
from fewlabel.data.conventions import settle
from fewlabel.data.items import NO_FILE
from fewlabel.readers.marks import UNUSABLE_DRAWING, UNUSABLE_MASK, Marks, NoMarks, read_marks
from fewlabel.readers.sheet import NO_FINDING, Sheet, sheet_files
from fewlabel.readers.source import Header

SAME_SHAPE = 0.02


def mask_files(sheet: Sheet, rows: pd.DataFrame, data: Path) -> dict[str, Path]:
    """The file that each cell of the sheet's mask column names: under `data`, beside the sheet, or beside `data`."""
    roots = [data, *(it.parent for it in sheet_files(sheet)), data.resolve().parent]
    names = set(rows.get("mask", ())) - {""}
    places = {name: [root / name.replace("\\", "/") for root in roots] for name in names}
    return {name: next(filter(Path.is_file, paths), paths[0]).absolute() for name, paths in places.items()}


def marked(
    table: pd.DataFrame, listings: Sequence[Listing], files: Mapping[str, Path], undrawn: str | None
) -> tuple[pd.DataFrame, dict[str, Marks]]:
    """The items, each labelled with the classes that its mask has, and the marks by `mask`, which becomes a hash.

    `mask_file` keeps where each is.
    """
    paths = {name: str(path) for name, path in files.items() if name.casefold() != NO_FINDING}
    table, found = table.assign(mask_file=table["mask"].map(lambda name: paths.get(name, name))), {}
    rows = table[table["mask"].ne("") & table["problem"].eq("") & table["listing"].ne(NO_FILE)]
    with progress_bar("Reading masks", len(rows)) as advance:
        for index, name, listing in zip(rows.index, rows["mask"], rows["listing"], strict=True):
            header = listings[listing].header
            if not (header and header.width):
                raise UserError("Signals take labels, but the sheet has a 'mask' column. Remove or rename it.")
            try:
                key, marks = (NO_FINDING, NoMarks()) if name.casefold() == NO_FINDING else _read(files[name], header)
                table.loc[index, "mask"], found[key] = key, marks
            except UnusableFile as error:
                table.loc[index, "problem"] = f"{error} (in {name})"
            advance(1)
    settle(table, found, undrawn)
    return table, found


def _read(path: Path, header: Header) -> tuple[str, Marks]:
    with unusable_as(UNUSABLE_MASK):
        key = f"{content_of(str(path))[:32]}{header.origin}"
    marks = read_marks(path, header.origin)
    if any(";" in name for name in marks.classes):
        raise UnusableFile(f"{UNUSABLE_MASK}: a class has ';' in its name. Rename it")
    if size := marks.size:
        if abs(size[0] * header.height / header.width - size[1]) > max(SAME_SHAPE * size[1], 1):
            raise UnusableFile(
                f"{UNUSABLE_MASK}: it is {size[0]} x {size[1]}, and its image {header.width} x {header.height}"
            )
    elif (box := marks.bounds) and not (-box.width < box.x < header.width and -box.height < box.y < header.height):
        raise UnusableFile(f"{UNUSABLE_DRAWING}: all lie outside the image. They must be in full-resolution pixels")
    return key, marks
