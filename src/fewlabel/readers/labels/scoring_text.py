"""Hypnograms as text: a stage for each epoch, or a table of onsets, durations and stages."""

import csv
import re
from collections.abc import Sequence
from itertools import accumulate, pairwise
from pathlib import Path

from fewlabel.core.files import read_text
from fewlabel.readers.formats.clock import DAY
from fewlabel.readers.formats.table_layout import number_of
from fewlabel.readers.labels.found import Span
from fewlabel.readers.labels.scoring import Scoring, listed
from fewlabel.readers.labels.stages import code_of, is_unscored, stage_of
from fewlabel.readers.labels.timeline import Start
from fewlabel.readers.sheet import TITLE_ROWS

# A stage's name, or nothing but a digit on each line.
SIGNS = r"(?i)stag|hypno|wake|\b(w|r|[ns][1-4]|n?rem\d?)\b|\A\W*(\d(\.0)?\s*\n-?)+[\d.\s]*\Z"
STAGE_HEADER = re.compile(r"(sleep ?)?stag(es?|ing)( \w+)?|hypno(gram)?")
EVENT_HEADER = re.compile(r"trial type|annotations?|description|event( type)?|label|score|value")
SECONDS = r"( (s|secs?|seconds))?"
ONSET_HEADERS = (rf"(recording )?onset{SECONDS}", rf"start( time)?{SECONDS}", rf"(time|timestamp|seconds){SECONDS}")
TIME_OF_DAY = re.compile(r"(?:\S+[ T])?(\d\d?)[:.](\d\d)[:.](\d\d(?:[.,]\d+)?) ?([AaPp][Mm])?")


def read_table(path: Path) -> Scoring | None:
    """Raises `ValueError` where the columns cannot be told apart."""
    lines = [line for line in read_text(path).rstrip().splitlines() if not line.startswith(("#", "%"))]
    if not lines:
        return None
    separator = next((mark for mark in "\t;," if mark in lines[-1]), None)
    if separator:
        rows = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=separator)]
    else:  # "Sleep stage W" is one cell, and "0 30 W" is three
        cells = [line.strip(' "') for line in lines]
        rows = [[line] for line in cells] if _is_stage(cells[-1]) else [line.split() for line in cells]

    for number, row in enumerate(rows[:TITLE_ROWS]):
        header = [" ".join(re.findall(r"[a-z]+", re.sub(r"[\[(].*", "", cell.casefold()))) for cell in row]
        named = [at for kind in (STAGE_HEADER, EVENT_HEADER) for at, name in enumerate(header) if kind.fullmatch(name)]
        if "prediction" in header:  # a model's stages are not labels
            return None
        if named and not any(map(stage_of, row)):
            body = [row + [""] * len(header) for row in rows[number + 1 :] if any(row) or len(header) == 1]
            return _from_columns(header, body, named)
    if len(rows) == 1:
        return listed(rows[0])
    if timed := [row for row in rows if len(row) == 2 and _is_time(row[0])]:
        return _from_columns(["time", "event"], timed, [1])
    if max(map(len, rows)) > 1:
        raise ValueError("its columns have no known headers. Head them onset, duration and stage")
    return listed(row[0] if row else "" for row in rows)


def _is_time(text: str) -> bool:
    """With colons, since a date may have full stops."""
    return ":" in text and bool(TIME_OF_DAY.fullmatch(text))


def _is_stage(text: str) -> bool:
    return bool(stage_of(text)) or is_unscored(text) or code_of(text) is not None


def _from_columns(header: list[str], body: list[list[str]], named: list[int]) -> Scoring:
    """`named` are the columns that may hold the stages, the likeliest first."""

    def column(*patterns: str) -> list[str]:
        found = [at for pattern in patterns for at, name in enumerate(header) if re.fullmatch(pattern, name)]
        return [row[found[0]] for row in body] if found else []

    staged = [at for at in named if STAGE_HEADER.fullmatch(header[at])]
    if len({tuple(row[at] for row in body) for at in staged}) > 1:
        raise ValueError(f"{' and '.join(header[at] for at in staged)} hold different stages. Keep one column")
    at = next((at for at in named if at in staged or any(stage_of(row[at]) for row in body)), named[0])
    texts = [row[at] for row in body]
    times = [list(cells) for cells in zip(*body, strict=False) if all(map(_is_time, cells))]
    if not (onsets := column(*ONSET_HEADERS) or (times[0] if times else [])):
        epochs = list(map(float, column("epoch( (no|nr|number))?")))
        if epochs and (epochs[0] > 1 or any(after - before != 1 for before, after in pairwise(epochs))):
            raise ValueError("its epochs do not count up from 0 or 1. Add an onset column, in seconds")
        return listed(texts)

    starts, clock = _times(onsets)
    if not clock and (stops := column(f"(end|stop)( time)?{SECONDS}")):
        ends = list(map(_seconds, stops))
    else:
        lengths = column(f"duration{SECONDS}") or [""] * len(body)
        ends = [start + (0 if is_unscored(it) else _seconds(it)) for start, it in zip(starts, lengths, strict=True)]
    return Scoring(list(map(Span, starts, ends, texts, strict=True)), clock=clock, only_stages=bool(staged))


def _seconds(text: str) -> float:
    if (seconds := number_of(text)) is None:
        raise ValueError(f"{text[:40]!r} is neither a number of seconds nor a time such as 22:41:30")
    return seconds


def _times(onsets: Sequence[str]) -> tuple[list[float], Start | None]:
    """Seconds, and the time of day that they count from if the column holds such times."""
    matches = [match for text in onsets if (match := TIME_OF_DAY.fullmatch(text))]
    if len(matches) < len(onsets):
        return list(map(_seconds, onsets)), None
    times = [
        3600 * (int(hour) % 12 + 12 * (half.lower() == "pm") if half else int(hour)) + 60 * int(minute) + _seconds(rest)
        for hour, minute, rest, half in (match.groups() for match in matches)
    ]
    steps = [(after - before) % DAY for before, after in pairwise(times)]
    return list(accumulate(steps, initial=0.0)), Start(None, times[0])
