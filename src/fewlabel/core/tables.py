"""CSV files whose text stays text in a spreadsheet."""

import re
from pathlib import Path

import pandas as pd

from fewlabel.core.errors import UserError
from fewlabel.core.files import write_text

# What a spreadsheet would evaluate. A number or a lone sign is harmless.
FORMULA = re.compile(r"'*(?:[=@\t\r]|[+-](?![\d.]*(?:[eE][+-]?\d+)?\Z))")


def guard(cell: object) -> object:
    """Put an apostrophe before text that reads as a formula."""
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell


def unguard(cell: str) -> str:
    """Undo `guard`, so that a table that fewlabel wrote works as a sheet."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def write_table(path: Path, table: pd.DataFrame) -> None:
    write_text(path, as_csv(table))


def as_csv(table: pd.DataFrame) -> str:
    text = table.select_dtypes(exclude="number")
    safe = table.assign(**{name: text[name].map(guard) for name in text})
    return safe.rename(columns=guard).to_csv(index=False, lineterminator="\n")


def require_replaceable(path: Path, header: str) -> None:
    """Refuse `path` as an output unless it is new, or its columns are still just those that `header` matches."""
    if path.is_file():
        with path.open("rb") as file:
            first_line = file.readline(1 << 20)
        if not first_line or re.fullmatch(header.encode() + b"\n", first_line):
            return
    if path.exists():
        raise UserError(f"{path} exists, and is not an earlier output of this command. Give --out a new file name.")
