"""A table's column with a label in each row, as wearables' data often have."""

import math
import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from fewlabel.core.errors import UserError, some
from fewlabel.core.progress import say
from fewlabel.core.settings import Reading
from fewlabel.readers.formats import source_of
from fewlabel.readers.formats.clock import Clock
from fewlabel.readers.formats.naming import words
from fewlabel.readers.formats.table import Table
from fewlabel.readers.formats.table_layout import layout_of
from fewlabel.readers.formats.text import glance
from fewlabel.readers.labels.folder import Folder
from fewlabel.readers.labels.found import Found, Span, of_spans
from fewlabel.readers.sheet import as_text, cleaned

KINDS = "label|class|activity|target|stage|gesture|fault"
LABEL_HEADER = re.compile(rf"(sleep )?({KINDS})s?( (label|name|type|id|code))?")
GLANCE_BYTES = 8192
LEAST_ROWS = 9  # a shorter run fills no window


def column_labels(folder: Folder, reading: Reading) -> Found | None:
    """A span for each run of one label or, if no file's label changes, a label for each file."""
    tables = {name: source for name in folder.files if isinstance(source := source_of(folder.root / name), Table)}
    if len(reading.label_column) > 1 and tables:
        raise UserError("With no sheet, --label-column names one column of the recordings. Give it once.")
    counts = Counter(() if reading.label_column else (it for own in tables.values() for it in _headers(own.path)))
    if not tables or not (headers := reading.label_column or sorted(counts, key=counts.__getitem__, reverse=True)):
        return None
    if len(headers) > 1:
        say(f"Labels come from the column {headers[0]}, not {some(headers[1:])}. Choose with --label-column.")
    runs = {}
    for name, table in tables.items():
        try:
            column = table.column(headers[0])
        except UserError as error:
            raise UserError(f"{table.path}: {error}") from None
        except ValueError, OSError:  # its own reader reports it
            continue
        if column:
            runs[name] = _runs(*column, reading.rate)
    if reading.label_column and not runs:
        raise UserError(f"No recording has a column headed {headers[0]!r}. Correct --label-column, or give --labels.")
    if all(len({span.label for span in spans}) == 1 for spans in runs.values()):
        runs = {name: [Span(math.nan, math.nan, spans[0].label)] for name, spans in runs.items()}
    elif any(math.isnan(span.start) for spans in runs.values() for span in spans):
        say(f"The labels in the column {headers[0]} need a sampling rate. Give it with --rate.")
        return None
    return of_spans({name: [it for it in spans if it.label] for name, spans in runs.items()}, "a label column", ())


def _headers(path: Path) -> list[str]:
    """Those that are named like labels: `label` itself first, and then names before numbers."""
    with suppress(ValueError):
        if re.search(KINDS, head := glance(path, GLANCE_BYTES), re.IGNORECASE):  # much quicker than the layout
            found = [it for it in layout_of(head).columns if LABEL_HEADER.fullmatch(" ".join(words(it.name)))]
            found.sort(key=lambda it: (it.name.casefold() != "label", not any(map(str.isalpha, "".join(it.cells)))))
            return [it.name for it in found]
    return []


def _runs(cells: pd.Series, clock: Clock, stated_rate: float | None) -> list[Span]:
    """Blank ones too. A gap ends a run, and with no rate the times are NaN."""
    rate = clock.rate or stated_rate or math.nan
    stretch = np.searchsorted([at for at, _ in clock.gaps], (clock.slots + 0.5) / rate)
    seconds = clock.slots / rate + np.cumsum([0, *(gap for _, gap in clock.gaps)])[stretch]
    edges = np.r_[0, np.flatnonzero(np.diff(pd.factorize(cells)[0]) | np.diff(stretch)) + 1, len(cells)]
    long = np.diff(edges) >= LEAST_ROWS
    firsts, lasts = edges[:-1][long], edges[1:][long] - 1
    labels = cleaned("label", cells.iloc[firsts].map(as_text).astype(str))
    return list(map(Span, seconds[firsts], seconds[lasts] + 1 / rate, labels, strict=True))
