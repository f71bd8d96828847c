"""How a text table is laid out, told from its first lines."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from fewlabel.core.numbers import decimal
from fewlabel.readers.formats.clock import CLOCK_TIME, is_epoch
from fewlabel.readers.formats.naming import Role, is_unit, name_and_unit, roles, seconds_per_unit
from fewlabel.readers.sheet import BLANKS

HEAD_LINES = 400
BODY_LINES = 30  # the last of those, which show what a row of samples is like
SPACES = r"\s+"
NUMBER = re.compile(r"[-+]?((\d+([.,]\d*)?|[.,]\d+)(e[-+]?\d+)?|inf)", re.IGNORECASE)
MISSING = {*BLANKS, "-", "--", "none", "-nan"}
TEXTS = ("time", "text")  # the kinds of column that are not parsed as numbers


class Column(NamedTuple):
    name: str
    unit: str
    role: Role
    cells: list[str]  # in the first lines
    textual: bool


class Layout(NamedTuple):
    separator: str
    decimal: str
    start: int  # the line of the first samples, from 0
    columns: list[Column]
    rate: float | None = None  # where the lines before the samples state it


def layout_of(head: str) -> Layout:
    """`head` is the table's text, or a start of it. Raises ValueError if that holds no column of numbers."""
    lines = re.split(r"\r\n|\r|\n", head, maxsplit=HEAD_LINES)
    lines = lines[:-1] if len(lines) > BODY_LINES else lines  # the last may be cut off
    filled = [number for number, line in enumerate(lines) if line.strip(" \t,;|")]
    if not filled:
        raise ValueError("it is empty")
    last = filled[max(len(filled) // 2, len(filled) - BODY_LINES) :]
    separator = _separator([lines[number] for number in last], lines[filled[0]])
    rows = {number: _cells(lines[number], separator) for number in filled}
    width = Counter(len(rows[number]) for number in last).most_common(1)[0][0]
    body = [rows[number] for number in last if len(rows[number]) == width]
    kinds = [_kind(cells) for cells in zip(*body, strict=True)]
    numeric = [index for index, kind in enumerate(kinds) if kind == "number"]
    if not numeric:
        raise ValueError("it has no column of numbers")

    first = _first_samples([rows[number] for number in filled], kinds)
    names, units = _header([rows[number] for number in filled[:first]], width, numeric[-1] + 1, separator)
    rate = None
    if not any(names):
        skipped, rate = _numeric_header([rows[number] for number in filled[first : first + 3]], body)
        first += skipped
    elif [set(rows[number]) == {"-"} for number in filled[first : first + 2]] == [True, False]:
        first += 1  # a row of units that gives none, where a run of such rows would be missing samples
    samples = [[*rows[number], *[""] * width][:width] for number in filled[first:]]
    columns = [
        Column(name, unit, _settled(role, kind, unit), list(cells), kind in TEXTS)
        for name, unit, role, kind, cells in zip(
            names, units, roles(names), kinds, zip(*samples, strict=True), strict=True
        )
    ]
    if len(numeric) > 1 and not names[0] and (role := _rising_role(columns[0].cells)):
        columns[0] = columns[0]._replace(role=role)
    point = "," if any("," in "".join(columns[index].cells) for index in numeric) else "."
    return Layout(separator, point, filled[first], columns, rate)


def number_of(cell: str) -> float | None:
    return decimal(cell) if NUMBER.fullmatch(cell) else None


def _separator(body: Sequence[str], first_line: str) -> str:
    def in_most(pattern: str) -> bool:
        return sum(bool(re.search(pattern, line)) for line in body) > len(body) / 2

    # Commas may separate although a tab follows each, or a semicolon ends the line.
    for separator, idle in {";": r"^(?=.*\.)[^;]*,[^;]*;\s*$", "|": "", "\t": r",\t"}.items():
        if in_most(re.escape(separator)) and not (idle and in_most(idle)):
            return separator
    if not in_most(","):
        return SPACES
    # `0,25` is one number or two. A header of one name, or a zero that no integer would be written with, says one.
    possible = all(NUMBER.fullmatch(cell) for line in body for cell in line.split()) and not in_most(r"\.|,\s|,$")
    evident = in_most(r"\d\s+[-+\d]") or "," not in first_line or re.search(r",0\d|-0,", " ".join(body))
    return SPACES if possible and evident else ","


def _cells(line: str, separator: str) -> list[str]:
    if separator == SPACES:  # a unit in brackets belongs to the name before it
        cells = re.findall(r'"[^"]*"|\S+(?: [(\[][^)\]]*[)\]])?', line.lstrip("#% "))
    elif '"' not in line:
        cells = line.lstrip("#%").split(separator)
    else:
        try:
            cells = next(csv.reader([line.lstrip("#%")], delimiter=separator, skipinitialspace=True), [])
        except csv.Error:
            raise ValueError("it has a cell of very long text, so it is not a table") from None
    return [cell.strip().strip("'\";") for cell in cells]


def _kind(cells: Sequence[str]) -> str:
    filled = [cell for cell in cells if cell.casefold() not in MISSING]
    if not filled:
        return "blank"
    if sum(bool(NUMBER.fullmatch(cell)) for cell in filled) > len(filled) / 2:
        return "number"
    return "time" if re.search(CLOCK_TIME, filled[0]) else "text"


def _first_samples(rows: list[list[str]], kinds: list[str]) -> int:
    """The position of the first row that is like the body. Rows of missing samples before it count too."""
    tests = {"number": NUMBER.fullmatch, "time": re.compile(CLOCK_TIME).search}
    checked = {index: tests[kind] for index, kind in enumerate(kinds) if kind in tests}

    def fits(row: list[str]) -> bool:
        return len(row) > max(checked) and all(
            test(row[index]) or row[index].casefold() in MISSING for index, test in checked.items()
        )

    first = next((place for place, row in enumerate(rows) if fits(row) and any(map(NUMBER.fullmatch, row))), None)
    if first is None:
        raise ValueError("its columns mix numbers and text. Leave the cell of a missing sample empty")
    # Samples with one spoilt cell are not a header, though whole numbers may be: time,1,2,3.
    while first and (fits(row := rows[first - 1]) or 2 * sum(map(_is_fraction, row)) > len(row) == len(kinds)):
        first -= 1
    return first


def _is_fraction(cell: str) -> bool:
    return bool(NUMBER.fullmatch(cell) and re.search("[.,]", cell))


def _settled(role: Role, kind: str, unit: str) -> Role:
    """A column's role, where its cells or its unit say more than its name: `T (°C)` is not time."""
    if role == "time" and kind == "number" and unit and not seconds_per_unit("", unit):
        return "channel"
    return "time" if kind == "time" and role == "channel" else role


def _header(rows: list[list[str]], width: int, needed: int, separator: str) -> tuple[list[str], list[str]]:
    """Names and units from the rows above the samples. The first `needed` columns reach the last one of numbers."""
    blank = [""] * width
    rows = [row[: max((place + 1 for place, cell in enumerate(row) if cell), default=0)] for row in rows]
    units = blank
    if len(rows) > 1 and len(rows[-2]) >= needed:
        stated = [re.sub(r"[][()]", "", cell) for cell in rows[-1]]
        if sum(map(is_unit, stated)) >= max(1, sum(map(bool, stated)) / 2):
            units, rows = [*stated, *blank][:width], rows[:-1]
    row = rows[-1] if rows else []
    if separator == SPACES and width == 1 and len(row) <= 3:
        row = [" ".join(row)]
    if len(row) == width - 1 == needed - 1 and len(row) > 1:  # R gives its column of row numbers no name
        row = ["", *row]
    is_title = len(row) <= 1 < needed or any(re.search(r"=|:(\s|$)", cell) for cell in row)
    if is_title or (width == 1 and len(row) != 1):
        return blank, units
    if len(row) < needed or (separator == SPACES and len(row) > width):
        raise ValueError(
            f"the line above its samples has {len(row)} cells, and they have {width}. Give each column one name"
        )
    parts = [name_and_unit(cell) for cell in [*row, *blank][:width]]
    return [name for name, _ in parts], [own or unit for (_, own), unit in zip(parts, units, strict=True)]


def _numeric_header(rows: list[list[str]], body: list[list[str]]) -> tuple[int, float | None]:
    """How many of the first rows of numbers are not samples, and the rate if they state it."""
    positions = [cell for cell in rows[0] if cell]
    whole = all(cell.lstrip("-").isdecimal() for cell in body[0])
    if len(rows) > 1 and positions == list(map(str, range(len(positions)))) and (len(positions) > 2 or not whole):
        return 1, None  # as pandas heads nameless columns
    if len(rows) == 3 and len(set(rows[0])) == len(set(rows[1])) == 1:
        start, rate = number_of(rows[0][0]) or 0, number_of(rows[1][0]) or 0
        if is_epoch(start) and 0 < rate <= 1024:  # as Empatica's wristbands write them
            return 2, rate
    return 0, None


def _rising_role(cells: Sequence[str]) -> Role | None:
    """A nameless first column that only rises is not a channel."""
    numbers = [number for cell in cells if (number := number_of(cell)) is not None]
    steps = [after - before for before, after in pairwise(numbers)]
    if len(steps) < 2 or min(steps) < 0 or steps.count(0) > len(steps) / 2:
        return None
    return "counter" if set(steps) == {1} and numbers[0] in (0, 1) else "time"
