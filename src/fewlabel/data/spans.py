"""Labels that cover spans of long recordings: their times, and what is special about sleep and heartbeats."""

from collections.abc import Iterable
from typing import Literal

import numpy as np
import pandas as pd

from fewlabel.core.errors import UserError
from fewlabel.core.numbers import numbers_in
from fewlabel.readers.labels.beats import AAMI, AFTER, BEFORE
from fewlabel.readers.labels.stages import EPOCH_SECONDS, stage_of

Covers = Literal["recording", "span", "beat", "slide"]

MOST_SECONDS = 1e8  # three years
MOST_EPOCHS = 50_000_000
OTHER_SLEEP = {"s", "sleep", "asleep", "nrem", "light", "deep", "sws"}


def with_times(rows: pd.DataFrame) -> pd.DataFrame:
    """A sheet's rows with `start` and `end` in seconds: NaN, where a row is for a whole recording."""
    texts = rows.reindex(columns=["start", "end"], fill_value="")
    spans = texts[texts.ne("").any(axis=1)]
    clocked = spans["start"].str.contains(":").any() or spans["end"].str.contains(":").any()
    seconds = _elapsed(spans, rows) if clocked else numbers_in(spans.to_numpy().flatten().tolist()).reshape(-1, 2)
    start, end = seconds.T
    if len(wrong := spans[~((start >= 0) & (start < end) & (end < MOST_SECONDS))]):
        raise UserError(
            f"row {wrong.index[0]} runs from {wrong['start'].iloc[0][:30]!r} to {wrong['end'].iloc[0][:30]!r}. Give a "
            "start and a later end, both in seconds from the recording's start. If those columns mean something "
            "else, rename them."
        )
    return rows.assign(**pd.DataFrame(seconds, spans.index, texts.columns).reindex(rows.index))


def _elapsed(spans: pd.DataFrame, rows: pd.DataFrame) -> np.ndarray:
    """Times such as 0:01:30 could be of the day, unless each file's first span starts at 0:00:00."""
    fields = pd.Series(spans.to_numpy().flatten()).str.replace(",", ".").str.extract(r"^(\d+):(\d\d):(\d\d\.?\d*)$")
    seconds = (fields.astype(float).to_numpy() @ [3600, 60, 1]).reshape(-1, 2)
    files = rows.reindex(columns=["file", "row"], fill_value="").loc[spans.index]
    first = pd.Series(seconds[:, 0], spans.index).groupby([files["file"], files["row"]]).transform("min")
    if len(unclear := spans[first.ne(0) | np.isnan(seconds).any(1)]):
        raise UserError(
            f"row {unclear.index[0]} starts at {unclear['start'].iloc[0][:30]!r}, which may be a time of day or the "
            "time since the recording began. Give start and end in seconds from the recording's start."
        )
    return seconds


def covers(table: pd.DataFrame) -> Covers:
    """What the labels of these items cover."""
    spans = table[table["start"].notna() & table["label"].ne("")]
    if spans.empty:
        return "recording"
    beat_long = np.allclose(spans["end"] - spans["start"], BEFORE + AFTER, atol=1e-3)
    return "beat" if beat_long and spans["label"].isin(AAMI).all() else "span"


def is_asleep(label: str) -> bool:
    return stage_of(label) not in (None, "W") or label.casefold() in OTHER_SLEEP


def are_stages(classes: Iterable[str]) -> bool:
    """Whether these classes score sleep: one is wake, and half of the others or more are stages of sleep."""
    classes = set(classes) - {""}
    others = [name for name in classes if stage_of(name) != "W"]
    return 0 < len(others) < len(classes) and 2 * sum(map(is_asleep, others)) >= len(others)


def in_epochs(table: pd.DataFrame) -> pd.DataFrame:
    """The items, with each run of one sleep stage cut into its epochs, by which sleep is scored."""
    epochs = ((table["end"] - table["start"]) / EPOCH_SECONDS).round(4)
    if not (epochs.max() > 1 and (epochs.dropna() % 1 == 0).mean() >= 0.5 and are_stages(table["label"].unique())):
        return table
    if epochs.sum() > MOST_EPOCHS:
        raise UserError(f"The spans cover over {MOST_EPOCHS:,} epochs. Give start and end in seconds.")
    table = table.loc[table.index.repeat(epochs.fillna(1).round().clip(lower=1))]
    start = table["start"] + EPOCH_SECONDS * table.groupby(level=0).cumcount()
    return table.assign(start=start, end=np.minimum(start + EPOCH_SECONDS, table["end"])).reset_index(drop=True)


def distant_wake(table: pd.DataFrame, minutes: float) -> pd.Series:
    """Which items are wake, and over `minutes` before a recording's first sleep or after its last."""
    names = table["label"].unique()
    if not are_stages(names) or table["start"].isna().all():
        raise UserError("--trim-wake needs spans that are labelled with sleep stages. Leave it out.")
    asleep, awake = (
        table["label"].isin(list(filter(test, names))) for test in (is_asleep, lambda it: stage_of(it) == "W")
    )
    first = table["start"].where(asleep).groupby(table["listing"]).transform("min")
    last = table["end"].where(asleep).groupby(table["listing"]).transform("max")
    return awake & ((table["end"] <= first - 60 * minutes) | (table["start"] >= last + 60 * minutes))
