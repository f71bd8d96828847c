"""A hypnogram as its file gives it, and the labelled epochs that it comes to."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from fewlabel.core.errors import UnusableFile, UserError
from fewlabel.readers.formats.clock import DAY
from fewlabel.readers.labels.alignment import aligned, require_same_length
from fewlabel.readers.labels.found import DIGITS, Span
from fewlabel.readers.labels.stages import EPOCH_SECONDS, HOW_TO_STATE, UNSCORED, code_of, is_unscored, stage_of
from fewlabel.readers.labels.timeline import Start, Timeline

LONGEST_DAYS = 60
JITTER = 0.1  # seconds by which a scoring program's times may miss the epochs' edges
TOLERANCE = 10.0**-DIGITS


class Scoring(NamedTuple):
    """`spans` carry the file's own text."""

    spans: Sequence[Span]
    timed: bool = True  # False for a bare list of stages
    clock: Start | None = None  # what the spans count from, if not the recording's first sample
    only_stages: bool = False  # False where other events may be among them


def listed(stages: Iterable[str]) -> Scoring:
    """One stage for each epoch."""
    spans = [Span(at * EPOCH_SECONDS, (at + 1) * EPOCH_SECONDS, text) for at, text in enumerate(stages)]
    return Scoring(spans, timed=False, only_stages=True)


def names_stages(scoring: Scoring) -> bool:
    """Whether this is a hypnogram, though nothing says so. S1, R or REM may be a stimulus, a side or a blink."""
    staged = [span for span in scoring.spans if stage_of(span.label)]
    texts = {span.label.casefold() for span in staged}
    telling = any(not re.fullmatch(r"r|s *\d", text) for text in texts)
    return any("stage" in text for text in texts) or (telling and are_epochs(staged))


def are_epochs(spans: Sequence[Span]) -> bool:
    """Whether most of `spans` last a whole number of epochs or, if none has a duration, lie that far apart."""
    lengths = [end - start for start, end, _ in spans if end > start]
    lengths = lengths or [after.start - before.start for before, after in pairwise(spans)]
    whole = sum(length > JITTER and (length + JITTER) % EPOCH_SECONDS < 2 * JITTER for length in lengths)
    return 2 * whole > len(lengths)


def epochs_of(scoring: Scoring, recording: Timeline, codes: Mapping[int, str] | None) -> list[Span]:
    """The scored epochs that lie within the recording."""
    spans = _with_durations(sorted(set(_staged(scoring, codes))))
    if not any(span.label for span in spans):
        return []
    longest = LONGEST_DAYS * DAY
    if not sum(abs(end - start) for start, end, _ in spans) < longest or not all(abs(it[0]) < longest for it in spans):
        raise UnusableFile(f"implausible hypnogram: it claims more than {LONGEST_DAYS} days")
    if 2 * sum(end - start < EPOCH_SECONDS - JITTER for start, end, label in spans if label) > len(spans):
        raise UnusableFile(f"other epoch length: most of its stages last under {EPOCH_SECONDS:g} s")

    if scoring.clock:
        spans = aligned(spans, scoring.clock, recording)
    elif not scoring.timed or max(end for _, end, label in spans if label) > recording.seconds + EPOCH_SECONDS:
        require_same_length(max(span.end for span in spans), recording)
    starts = {
        (round(start + at * EPOCH_SECONDS, DIGITS), label)
        for start, end, label in spans
        if label
        for at in range(int((end - start + JITTER) // EPOCH_SECONDS))
    }
    last = recording.seconds - EPOCH_SECONDS + TOLERANCE
    epochs = [Span(start, start + EPOCH_SECONDS, label) for start, label in sorted(starts) if 0 <= start <= last]
    if not epochs:
        raise UnusableFile("hypnogram outside the recording: compare the two files' start dates and times")
    for before, after in pairwise(epochs):
        if after.start < before.end - JITTER:
            raise UnusableFile(f"overlapping stages: two epochs cover second {after.start:,.0f}")
    return epochs


def _staged(scoring: Scoring, codes: Mapping[int, str] | None) -> Iterable[Span]:
    """The stages under their standard names, without the other events."""
    numbered = is_numbered(scoring)
    for start, end, text in scoring.spans:
        if numbered and (code := code_of(text)) is not None:
            if codes is None or code not in codes:
                raise UserError(f"stage {code} means different things in different cohorts. {HOW_TO_STATE}")
            yield Span(start, end, codes[code])
        elif stage := stage_of(text):
            yield Span(start, end, stage)
        elif is_unscored(text):
            # The lights are switched in the course of a stage, and do not end it.
            if not (scoring.timed and text.casefold().startswith("light")):
                yield Span(start, end, UNSCORED)
        elif scoring.only_stages or text.casefold().startswith(("sleep stage", "stage")):
            raise UnusableFile(f"unknown stage: {text[:40]!r}")


def is_numbered(scoring: Scoring) -> bool:
    """Whether its numbers are stages. Among named stages and other events, they are triggers."""
    texts = {span.label for span in scoring.spans}
    return any(code_of(text) is not None for text in texts) and (scoring.only_stages or not any(map(stage_of, texts)))


def _with_durations(spans: list[Span]) -> list[Span]:
    """Marks with no duration stand at each epoch or, if no stage follows itself, at each change of stage."""
    if any(end != start for start, end, label in spans if label):
        return spans
    each_epoch = any(before.label == after.label != UNSCORED for before, after in pairwise(spans))
    ends = [span.start + EPOCH_SECONDS for span in spans]
    if not each_epoch:
        ends[:-1] = [span.start for span in spans[1:]]
    return [span._replace(end=end) for span, end in zip(spans, ends, strict=True)]
