"""The label sheet, from CSV, TSV, Excel or a DataFrame, as a table of text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from fewlabel.core.errors import UserError, some
from fewlabel.core.files import narrowed, read_text
from fewlabel.core.settings import Reading
from fewlabel.core.tables import unguard

type Sheet = Path | pd.DataFrame | tuple[Path | pd.DataFrame, ...]

NO_FINDING = "none"
BLANKS = {"", "nan", "n/a", "#n/a", "na", "null", "<na>", "?"}
NAMED = ("label", "patient", "row", "split")  # the columns whose values must have one spelling
SUBGROUPS = ("age", "sex", "site", "device", "domain")
SUBGROUP = "subgroup:"  # starts the name of such a column in the table
DOMAIN = SUBGROUP + "domain"
SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
WORKBOOKS = {".xlsx", ".xlsm", ".xls", ".xlsb", ".ods"}
SEPARATORS = ",;\t|"
TITLE_ROWS = 30
MOST_TRIED, MOST_TRIED_BYTES = 8, 20_000_000  # of the files that may be a sheet that was not given
INVISIBLE = dict.fromkeys(map(ord, "\0\u200b\u200e\u200f\u2060\ufeff"))
NOT_A_VALUE = r"^#(?:DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!)$|\n"  # a formula's error, or several lines
INDICATORS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def as_text(value: object) -> str:
    """A cell as text: a whole number has no decimals, and every spelling of a missing value is empty."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return _trimmed(value.decode() if isinstance(value, bytes) else "" if value is None else str(value))


def _trimmed(cell: str) -> str:
    text = unguard((cell if cell.isprintable() else cell.translate(INVISIBLE)).strip())
    return "" if text.casefold() in BLANKS else text


def sheet_files(sheet: Sheet | None) -> list[Path]:
    return [it for it in (sheet if isinstance(sheet, tuple) else [sheet]) if isinstance(it, Path)]


def cleaned(name: str, values: pd.Series) -> pd.Series:
    """The text of the column `name`, with one spelling for each value. The index has the row numbers."""
    if len(broken := values[values.str.contains(NOT_A_VALUE)]):
        raise UserError(f"row {broken.index[0]} has {broken.iloc[0][:40]!r} for its {name}. Mend that cell.")
    values = _one_spelling(values)
    if name == "split":
        return values.str.casefold().map(SPLITS).fillna(values)
    return values.map(cache(_as_label)) if name == "label" else values


def _one_spelling(values: pd.Series) -> pd.Series:
    """A column of whole numbers gains decimals wherever pandas meets a blank in it."""
    return values.str.normalize("NFKC").str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)


def _as_label(text: str) -> str:
    """A list of labels, as Python prints one, joined in the sheet's way. Other text stays as it is."""
    if not re.fullmatch(r"[\[({]\s*(('[^']*'|\d+\b),?\s*)*[])}]", text):
        return text
    return ";".join(quoted or number for quoted, number in re.findall(r"'([^']*)'|(\d+)", text)) or NO_FINDING


def join_indicators(table: pd.DataFrame) -> pd.Series:
    """One label for each row of 0/1 columns. A row with no entry is unlabelled."""
    labels = []
    for line, *cells in table.itertuples():
        values = [INDICATORS.get(re.sub(r"[.,]0*$", "", cell).casefold()) for cell in cells]
        if any(cells) and None in values:
            raise UserError(
                f"row {line} has {cells[values.index(None)]!r} under {table.columns[values.index(None)]}. "
                "Give 0 or 1 in every label column, or leave them all empty for an unlabelled item."
            )
        found = [str(name) for name, value in zip(table.columns, values, strict=True) if value]
        labels.append(";".join(found or [NO_FINDING]) if any(cells) else "")
    return pd.Series(labels, index=table.index, dtype=str)


def read_sheet(sheet: Sheet, reading: Reading) -> pd.DataFrame:
    """The columns that fewlabel uses, under their standard names, indexed by the sheet's row numbers.

    Several sheets are read as if each were pasted under the one before.
    """
    if isinstance(sheet, tuple):
        tables = [read_sheet(it, reading) for it in sheet]
        above = np.cumsum([0, *(max(it.index, default=0) for it in tables)])
        return pd.concat([it.set_axis(it.index + rows) for it, rows in zip(tables, above, strict=False)]).fillna("")
    keys = {_key(reading.file_column)} if reading.file_column else {"file", "row"}
    try:
        seen: list[list[str]] = [["nothing"]]
        for glance, rows in _readings(sheet):
            for number, row in enumerate(islice(glance, TITLE_ROWS)):
                if keys & set(map(_key, row)):
                    return _standardise(_table(list(rows), number), reading)
                seen.append(row)
        widest = max(seen, key=len)
        raise UserError(
            f"no column is headed {reading.file_column or 'file'!r}; it has {some(widest, 12)}. "
            "Name the column of file paths with --file-column."
        )
    except UserError as error:
        raise UserError(f"{name_of(sheet)}: {str(error).removeprefix(f'{sheet} ')}") from None


def sheets_among(root: Path, names: Iterable[str]) -> list[Path]:
    """Those of a few files under `root` that read as a sheet with labels or masks, the nearest first."""
    tables = sorted((it for it in names if it.lower().endswith((".csv", ".tsv", *WORKBOOKS))), key=len)
    found = []
    for path in (root / name for name in tables[:MOST_TRIED]):
        with suppress(UserError, OSError):
            if path.stat().st_size < MOST_TRIED_BYTES and "label" in read_sheet(path, Reading()):
                found.append(path)
    return found


def name_of(sheet: Sheet) -> str:
    if isinstance(sheet, tuple):
        return " followed by ".join(map(name_of, sheet))
    return str(sheet) if isinstance(sheet, Path) else "The label table"


def _key(header: str) -> str:
    return " ".join(header.casefold().split())


def _readings(sheet: Path | pd.DataFrame) -> Iterator[tuple[Iterable[list[str]], Iterable[list[str]]]]:
    """For each separator or worksheet that might be the right one: rows to seek the header in, and rows to use.

    They differ only for text, where a stray quote can be told only once the separator is known.
    """
    if isinstance(sheet, pd.DataFrame):
        rows = [list(map(str, sheet.columns)), *sheet.astype(object).map(as_text).to_numpy().tolist()]
        yield rows, rows
    elif sheet.suffix.lower() in WORKBOOKS and sheet.is_file():
        yield from ((page, page) for page in _worksheets(sheet))
    else:
        text = read_text(sheet)
        for separator in SEPARATORS:
            yield _text_rows(text, separator, strict=False), _text_rows(text, separator, strict=True)


def _text_rows(text: str, separator: str, *, strict: bool) -> Iterator[list[str]]:
    number, text_of = 0, cache(_trimmed)  # most cells repeat
    try:
        for row in csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True, strict=strict):
            number += 1
            yield list(map(text_of, row))
    except csv.Error as error:
        if strict:
            raise UserError(f"row {number + 1} has a stray quote ({error}). Close or remove it.") from None


def _worksheets(path: Path) -> Iterator[list[list[str]]]:
    from python_calamine import CalamineError, CalamineWorkbook, CellError

    merges = path.suffix.lower() != ".ods"  # calamine does not report those
    try:
        with CalamineWorkbook.from_path(path) as book:
            pages = [book.get_sheet_by_name(name, load_merged_cells=merges) for name in book.sheet_names]
    except CalamineError as error:
        raise UserError(f"cannot be read as a workbook ({error}). Save it again, or as CSV.") from None
    for page in pages:
        cells = page.to_python(skip_empty_area=False, preserve_errors=True)  # or a formula's error would be a blank
        rows = [[as_text(it.value if isinstance(it, CellError) else it) for it in row] for row in cells]
        # A cell merged down several rows, such as one patient's id, holds for each of them.
        for (top, column), (bottom, _) in page.merged_cell_ranges if merges else []:
            for row in rows[top + 1 : bottom + 1]:
                row[column : column + 1] = rows[top][column : column + 1]
        yield rows


def _table(rows: list[list[str]], header_row: int) -> pd.DataFrame:
    header = rows[header_row]
    body = {}
    for line, row in enumerate(rows[header_row + 1 :], start=header_row + 2):
        if any(row[len(header) :]):
            raise UserError(
                f"row {line} has more cells than the header. Put quotes around a cell that holds the separator."
            )
        if any(row) and row != header:
            body[line] = row[: len(header)] + [""] * (len(header) - len(row))
    return pd.DataFrame(list(body.values()), index=list(body), columns=header, dtype=str)


def _standardise(table: pd.DataFrame, reading: Reading) -> pd.DataFrame:
    def column(header: str, required: bool) -> pd.Series | None:
        found = [index for index, name in enumerate(table.columns) if _key(name) == _key(header)]
        if len(found) > 1:
            raise UserError(f"{len(found)} columns are headed {header!r}. Keep one.")
        if required and not found:
            raise UserError(f"no column is headed {header!r}. It has: {some(table.columns, 30)}.")
        return table.iloc[:, found[0]] if found else None

    label = reading.label_column[0] if len(reading.label_column) == 1 else None
    own = {
        "file": reading.file_column,
        "label": label,
        "patient": reading.patient_column,
        "domain": reading.domain_column,
    }
    found = {
        name: column(own.get(name) or name, bool(own.get(name)))
        for name in ("file", "label", "patient", "row", "split", "start", "end", "mpp")
    }
    for name in (*NAMED, "start", "end", "mpp"):
        if (values := found[name]) is not None:
            found[name] = cleaned(name, values) if name in NAMED else values.map(narrowed)
    if len(reading.label_column) > 1:
        found["label"] = join_indicators(pd.concat([column(name, True) for name in reading.label_column], axis=1))
    if (masks := column("mask", False)) is not None and masks.any() and _key(label or "mask") == "mask":
        if not label and (labels := found["label"]) is not None and labels.any():
            raise UserError("it has both labels and masks. Say which to learn: --label-column label, or mask.")
        found |= {"mask": masks, "label": masks.str[:0]}
    for name in (*SUBGROUPS, *reading.subgroup):
        if (values := column(own.get(name) or name, name in reading.subgroup or bool(own.get(name)))) is not None:
            found[SUBGROUP + _key(name)] = _one_spelling(values)
    return pd.DataFrame({name: values for name, values in found.items() if values is not None}, index=table.index)
