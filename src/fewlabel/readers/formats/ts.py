"""The `.ts` files of sktime and aeon: a line for each record, with colons between its channels and its label."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewlabel.readers.formats.text import whole_text
from fewlabel.readers.sheet import as_text, cleaned
from fewlabel.readers.source import Channel, Header, Parsed, require_holdable

TAG = re.compile(r"^\s*@(problemname|data)\b", re.IGNORECASE | re.MULTILINE)
MOST_PADDING = 100


class TsFile(Parsed):
    def describe(self) -> Header:
        return _header(self._records()[0])

    def parse(self) -> tuple[Header, Sequence[NDArray[Any]]]:
        records = self._records()[0]
        header = _header(records)
        values = np.full((len(header.channels), len(records), header.samples), np.nan)
        for row, record in enumerate(records):
            for channel, text in enumerate(record):
                try:
                    series = np.array(text.replace("?", "nan").split(",") if text else [], np.float64)
                except ValueError:
                    raise ValueError(f"record {row} holds a value that is neither a number nor `?`") from None
                values[channel, row, : len(series)] = series
        return header, list(values)

    def columns(self) -> pd.DataFrame:
        records, labels = self._records()
        table = pd.DataFrame(index=range(len(records)))
        if labels:
            table["label"] = cleaned("label", pd.Series(map(as_text, labels)))
        if part := re.search(r"_(train|test)$", self.path.stem, re.IGNORECASE):
            table["split"] = part[1].lower()
        return table

    def _records(self) -> tuple[list[list[str]], list[str]]:
        """The text of each record's channels, and the labels if there are any."""
        lines = (line for raw in whole_text(self.path).splitlines() if (line := raw.strip()) and line[0] not in "#%")
        tags: dict[str, list[str]] = {}
        for line in lines:
            tag, *values = line.casefold().split()
            if tag == "@data":
                break
            tags[tag] = values
        records = [line.split(":") for line in lines]
        if not records:
            raise ValueError("it has no records after a line `@data`")
        flags = {tag for tag, values in tags.items() if values[:1] == ["true"]}
        if "@timestamps" in flags:
            raise ValueError("its values carry timestamps, which are not read. Write it with `@timeStamps false`")
        labels = [record.pop().strip() for record in records] if flags & {"@classlabel", "@targetlabel"} else []
        count = int(tags["@dimensions"][0]) if tags.get("@dimensions") else len(records[0])
        for row, record in enumerate(records):
            if len(record) != count or not record:
                raise ValueError(f"record {row} has {len(record)} channels, not {count}. Is the file cut short?")
            if "@equallength" in flags and any(text.count(",") != records[0][0].count(",") for text in record):
                raise ValueError(f"it says that its records are of equal length, but record {row} is not")
        return records, labels


def _header(records: list[list[str]]) -> Header:
    lengths = tuple(1 + max(text.count(",") for text in record) for record in records)
    require_holdable(len(records) * len(records[0]) * max(lengths))
    if len(records) * max(lengths) > MOST_PADDING * sum(lengths):
        raise ValueError(f"one record is over {MOST_PADDING} times as long as the mean. Give it a file of its own")
    channels = (Channel("", "", None),) * len(records[0])
    return Header(channels, max(lengths), records=len(records), lengths=lengths if len(set(lengths)) > 1 else ())
