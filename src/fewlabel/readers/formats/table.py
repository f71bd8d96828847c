"""CSV, TSV and text tables, with a row for each sample and a column for each channel."""

import io
import re
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewlabel.core.errors import UserError, some
from fewlabel.readers.formats.clock import CLOCK_TIME, Clock, clock_of, seconds_of
from fewlabel.readers.formats.leads import lead_name
from fewlabel.readers.formats.naming import seconds_per_unit
from fewlabel.readers.formats.table_layout import MISSING, Column, Layout, layout_of
from fewlabel.readers.formats.text import whole_text
from fewlabel.readers.source import Channel, Header, Parsed

MOST_NAMELESS_COLUMNS = 64  # with more, each row is probably a recording
MOST_GARBLED = 0.01  # the share of a channel's cells that may hold text, such as ERR, and count as missing
HEAD_CHARACTERS = 2_000_000
MOST_CHANGES = 0.02  # the share of the rows at which a code may change, or a counter fail to rise
MOST_NAMED_CODE = 30  # larger whole numbers that seldom change are readings, such as a pulse


Numbers = dict[int, NDArray[np.float64]]  # by the column's position


class _Content(NamedTuple):
    columns: list[Column]
    cells: pd.DataFrame  # with columns numbered from 0
    rows: NDArray[np.intp] | slice  # those that are samples
    channels: Numbers  # of those rows
    clock: Clock


class Table(Parsed):
    version = 3

    def parse(self) -> tuple[Header, Sequence[NDArray[Any]]]:
        columns, _, _, numbers, clock = self._content()
        channels = tuple(Channel(columns[index].name, columns[index].unit, clock.rate) for index in numbers)
        values = [clock.place(it)[None] for it in numbers.values()]
        return Header(channels, clock.samples, gaps=clock.gaps), values

    def column(self, name: str) -> tuple[pd.Series, Clock] | None:
        """The text of each row in a column that is no channel, and the sample that each row becomes."""
        columns, cells, rows, numbers, clock = self._content(verbatim=name)
        if (index := _position(columns, name)) is None:
            return None
        if index in numbers:
            raise UserError(f"its column {name} is read as a channel, which would give labels away. Head it `label`.")
        return cells[index].iloc[rows].fillna(""), clock

    def _content(self, verbatim: str = "") -> _Content:
        text = whole_text(self.path)
        layout = layout_of(text[:HEAD_CHARACTERS])
        cells, columns = _cells(text, layout, _position(layout.columns, verbatim)), layout.columns
        if _is_slow_channel(columns[0], cells[0]):
            columns[0] = columns[0]._replace(role="channel")
        numbers = {
            index: values.astype(np.float64, copy=False)
            for index, column in enumerate(columns)
            if column.role == "channel" and not column.textual
            if (values := _numbers(cells[index], column)) is not None
        }
        if not numbers:
            names = some(column.name for column in columns if column.name)
            raise ValueError(f"no column is a channel: {names or 'all'} hold time, labels or text. Rename any that is")
        _require_one_recording(cells, layout, list(numbers))
        footer = min(int(np.isnan(values[::-1]).argmin()) for values in numbers.values())
        clock, rows = _clock(cells.iloc[: len(cells) - footer], layout)
        channels = {index: numbers[index][rows] for index in _measured(numbers, columns)}
        return _Content(columns, cells, rows, channels, clock)


def _position(columns: Sequence[Column], name: str) -> int | None:
    return next((index for index, it in enumerate(columns) if name and it.name.casefold() == name.casefold()), None)


def _measured(numbers: Numbers, columns: Sequence[Column]) -> list[int]:
    """The columns of `numbers`, less the clocks, counters and codes at either end that no name gave away.

    A steady column between channels, or in a series such as x, y and z, is likelier a dead or slow sensor.
    """
    series = {index: re.sub(r"(\d+|[xyz])$", "#", columns[index].name.casefold()) for index in numbers}

    def is_measured(index: int) -> bool:
        column, values = columns[index], numbers[index][~np.isnan(numbers[index])]
        if len(values) < 1 / MOST_CHANGES:
            return True
        if (values[1:] > values[:-1]).mean() > 1 - MOST_CHANGES:
            return False
        if (values[1:] != values[:-1]).mean() > MOST_CHANGES or (values % 1).any():
            return True
        like_a_sensor = column.unit or lead_name(column.name) or [*series.values()].count(series[index]) > 1
        return bool(column.name and (like_a_sensor or np.abs(values).max() > MOST_NAMED_CODE))

    indices = list(numbers)
    first, last = (next(filter(is_measured, order), order[0]) for order in (indices, indices[::-1]))
    return [index for index in indices if first <= index <= last]


def _cells(text: str, layout: Layout, verbatim: int | None) -> pd.DataFrame:
    """The rows of samples. The column `verbatim` stays text, in which `none` is not a missing value."""
    above = re.match(rf"(?:[^\r\n]*(?:\r\n|\r|\n)){{{layout.start}}}", text)
    assert above is not None
    body = io.BytesIO(text.encode())
    body.seek(len(above[0].encode()))
    width = len(layout.columns)
    try:
        with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
            warnings.simplefilter("error", pd.errors.ParserWarning)  # that cells were dropped
            return pd.read_csv(
                body,
                sep=layout.separator,
                decimal=layout.decimal,
                names=range(width),
                index_col=False,
                na_values=MISSING,
                converters=None if verbatim is None else {verbatim: " {}".format},  # padded, it is no missing value
                skipinitialspace=text.find(" ", above.end()) >= 0,  # which slows the parser by half
                skip_blank_lines=width > 1,  # in a single column, an empty line is a missing sample
            )
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        line = re.search(r"line (\d+)", str(error))
        where = f"line {int(line[1]) + layout.start:,}" if line else "a line"
        raise ValueError(f"{where} has more than {width} cells, or a stray quote. Mend that line") from None


def _is_slow_channel(column: Column, cells: pd.Series) -> bool:
    """Whether a nameless column that rose through the first lines, as time would, often falls later."""
    return not column.name and column.role == "time" and cells.dtype.kind in "fi" and (cells.diff() < 0).mean() > 0.01


def _numbers(cells: pd.Series, column: Column) -> NDArray[Any] | None:
    """None for a column that is empty, or holds text that only shows after the first lines."""
    if cells.dtype.kind in "fiu":
        return None if np.isnan(values := cells.to_numpy()).all() else values
    texts = cells.astype("string").str.strip(" ';").str.replace(",", ".")
    numbers = pd.to_numeric(texts, errors="coerce").astype(np.float64)
    garbled = numbers.isna() & texts.notna() & ~texts.str.casefold().isin(MISSING)
    if numbers.isna().all():
        return None
    if garbled.sum() > max(2, MOST_GARBLED * len(cells)):
        raise ValueError(
            f"{garbled.sum():,} cells of {column.name or 'a column'} are not numbers, the first at sample "
            f"{garbled.argmax() + 1:,}. Mend them, or leave them empty"
        )
    return numbers.to_numpy()


def _require_one_recording(cells: pd.DataFrame, layout: Layout, channels: list[int]) -> None:
    nameless = not any(layout.columns[index].name for index in channels)
    if len(channels) > (min(len(cells), MOST_NAMELESS_COLUMNS) if nameless else len(cells)):
        raise ValueError(
            f"it has {len(cells):,} rows of {len(channels):,} numbers. Give each sample a row and each channel a named "
            "column or, if the rows are recordings, save them as x in an .npz file"
        )
    for index, column in enumerate(layout.columns):
        if column.role == "person" and (people := cells[index].nunique()) > 1:
            raise ValueError(f"its column {column.name} names {people:,} people. Give each recording its own file")


def _clock(cells: pd.DataFrame, layout: Layout) -> tuple[Clock, NDArray[np.intp] | slice]:
    """By the finest time column that gives a rate, or else by one with no unit, and the rows that have a time in it."""
    unitless = None
    times = {index: column for index, column in enumerate(layout.columns) if column.role == "time"}
    for index in sorted(times, key=lambda index: (not times[index].name, -len(set(times[index].cells)))):
        column = times[index]
        if not column.textual:
            stamps, unit = _numbers(cells[index], column), seconds_per_unit(column.name, column.unit)
        elif any(re.search(CLOCK_TIME, cell) for cell in column.cells):
            stamps, unit = cells[index], 1.0
        else:
            continue
        if stamps is None:
            continue
        timed = np.asarray(pd.notna(stamps))
        if timed.mean() < 0.9:
            raise ValueError("many of its rows have no time. Fill the column in, or remove it and give --rate")
        rows = slice(len(timed)) if timed.all() else np.flatnonzero(timed)
        values = seconds_of(cells[index].iloc[rows]) if column.textual else stamps[rows]
        _require_wide(cells.iloc[rows], layout, values)
        if (clock := clock_of(values, unit)).rate:
            return clock, rows
        if not (unitless or layout.rate):
            unitless = clock, rows
    return unitless or (Clock(layout.rate, np.arange(len(cells))), slice(len(cells)))


def _require_wide(cells: pd.DataFrame, layout: Layout, stamps: NDArray[Any]) -> None:
    """Rows that share a time and differ in a name are several sensors taking turns."""
    if (repeats := np.flatnonzero(stamps[1:] == stamps[:-1])).size < len(stamps) / 10:
        return
    for index, column in enumerate(layout.columns):
        if column.role != "time" and (column.textual or column.role == "label"):
            codes = pd.factorize(cells[index])[0]
            if codes.max() < len(codes) / 10 and (codes[repeats] != codes[repeats + 1]).mean() > 0.5:
                raise ValueError(f"its rows take turns by {column.name or 'a name'}. Give each channel its own column")
