"""Which text files are recordings, as against sheets, hypnograms, predictions and prose."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from fewlabel.readers.formats.naming import words
from fewlabel.readers.formats.table_layout import Column, layout_of, number_of
from fewlabel.readers.formats.text import glance

SHEET_HEADER = re.compile(
    r"file( ?(name|path))?|path|record(ing)?( name)?|prediction|onset|duration|(start|end|stop)( .*)?"
)
OPENING_BYTES = 1024
LEAST_ROWS = 9
MOST_CODE = 9  # sleep stages and classes are whole numbers up to this


def signal_tables(paths: Sequence[Path], stems: Collection[str]) -> list[Path]:
    """The tables that hold samples, with those that start in the same way or are empty: they are damaged recordings.

    `stems` are the names of the files around, which a sheet would list.
    """
    openings = [_opening(glance(path, OPENING_BYTES)) for path in paths]
    counts, known = Counter(openings), set()
    for path, opening in zip(paths, openings, strict=True):
        # A sample counter also lists the files 1, 2 and 3, but then other tables start in the same way.
        if opening not in known and _holds_samples(glance(path), stems if counts[opening] == 1 else ()):
            known.add(opening)
    return [path for path, opening in zip(paths, openings, strict=True) if opening in known or (known and not opening)]


def _opening(head: str) -> str:
    """The first line, whatever its numbers."""
    return re.sub(r" *-?\d[\d.]*(e[-+]?\d+)?", "0", head.lstrip().partition("\n")[0].strip())


def _holds_samples(head: str, stems: Collection[str]) -> bool:
    try:
        columns = layout_of(head).columns
    except ValueError:
        return False
    channels = [column for column in columns if column.role == "channel" and not column.textual and any(column.cells)]
    timed = any(column.role == "time" and column.name for column in columns)
    if not channels or {"prediction", "problem"} & {column.name for column in columns if not timed}:  # our own results
        return False
    if not channels[0].name and sum(column.textual and column.role != "time" for column in columns) > len(channels):
        return False  # sentences
    if len(channels[0].cells) < LEAST_ROWS and len(columns) <= LEAST_ROWS:
        return False
    if any(_lists_items(column, () if timed else stems) for column in columns):
        return False
    return (timed and len(channels) > 1) or not all(map(_holds_codes, channels))


def _lists_items(column: Column, stems: Collection[str]) -> bool:
    """Whether each row is about another file, person or span."""
    distinct = set(column.cells)
    if SHEET_HEADER.fullmatch(" ".join(words(column.name))) and (len(distinct) > 1 or len(column.cells) < LEAST_ROWS):
        return True
    if column.role == "time":
        return False
    if sum(cell in stems for cell in distinct) > 0.8 * len(column.cells):
        return True
    dated = all(re.fullmatch(r"[\d./-]*", cell) for cell in distinct)
    return ((column.textual and not dated) or column.role == "person") and len(distinct) > max(2, len(column.cells) / 3)


def _holds_codes(column: Column) -> bool:
    return all((number_of(cell) or 0) in range(-1, MOST_CODE + 1) for cell in set(column.cells))
