"""Placing an annotation file's times on its recording."""

from collections.abc import Sequence

from fewlabel.core.errors import UnusableFile
from fewlabel.readers.formats.clock import DAY
from fewlabel.readers.labels.found import Span
from fewlabel.readers.labels.stages import EPOCH_SECONDS
from fewlabel.readers.labels.timeline import Start, Timeline


def aligned(spans: Sequence[Span], clock: Start | None, recording: Timeline) -> list[Span]:
    """`spans`, which count from `clock`, counted from the recording's first sample."""
    offset = _offset(min(span.start for span in spans), max(span.end for span in spans), clock, recording)
    return [Span(start + offset, end + offset, label) for start, end, label in spans]


def require_same_length(seconds: float, recording: Timeline) -> None:
    """With no start time, equal lengths are the only sign that two files start together."""
    if EPOCH_SECONDS < abs(seconds - recording.seconds) < float("inf"):
        raise UnusableFile(
            f"annotations of another length: they cover {seconds:,.0f} s and the signal {recording.seconds:,.0f} s, "
            "and no start time places them. Give each one's onset, in seconds from the first sample"
        )


def _offset(first: float, last: float, clock: Start | None, recording: Timeline) -> float:
    def overlap(offset: float) -> float:
        return min(last + offset, recording.seconds) - max(first + offset, 0)

    if clock and recording.clock:
        apart = clock.second - recording.clock.second
        if clock.day is not None and recording.clock.day is not None:
            return apart + DAY * (clock.day - recording.clock.day)
        # With no dates, midnight may lie between the two. Where days tie, the nearest is taken.
        offset = max(sorted((apart, apart - DAY, apart + DAY), key=abs), key=lambda it: round(overlap(it)))
        # One file at 00:00:00 may have had its time erased, so that time is believed only where it fits.
        if clock.blank == recording.clock.blank or overlap(offset) >= last - first - EPOCH_SECONDS:
            return offset
    require_same_length(last, recording)
    return 0.0
