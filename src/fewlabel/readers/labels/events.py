"""EDF+ annotations that have a duration, as labelled spans."""

from collections import Counter, defaultdict

from fewlabel.core.errors import UnusableFile, some
from fewlabel.core.progress import say
from fewlabel.readers.labels.alignment import aligned
from fewlabel.readers.labels.folder import Folder
from fewlabel.readers.labels.found import DIGITS, Found, Span, of_spans
from fewlabel.readers.labels.pairing import owners


def event_labels(folder: Folder) -> Found | None:
    events = defaultdict(list, {name: list(own.annotations) for name, own in folder.own_annotations().items()})
    problems, used = {}, []
    for name, fits in owners(folder, folder.annotation_files).items():
        marks = folder.timeline(name)
        for recording in folder.recordings.intersection(fits):
            if marks and any(end > start for start, end, _ in marks.annotations) and (on := folder.timeline(recording)):
                used.append(name)
                try:
                    if len(fits) > 1:
                        raise UnusableFile(f"ambiguous annotations: they could belong to any of {some(fits)}")
                    if not _within(folder, recording, placed := aligned(marks.annotations, marks.clock, on)):
                        raise UnusableFile("misaligned annotations: by their start time, none lies in the recording")
                    events[recording] += placed
                except UnusableFile as error:
                    problems[recording] = UnusableFile(f"{error} ({name})")

    within = {name: spans for name in events if (spans := _within(folder, name, events[name]))}
    # Annotations are free text and classes go into the shared report, so a remark on one patient must not become one.
    texts = [[span.label for span in spans] for spans in within.values()]
    counts = Counter(texts[0] if len(texts) == 1 else (text for own in texts for text in set(own)))
    classes = {text for text, count in counts.items() if count > 1}
    if len(classes) < len(counts):
        say(f"{len(counts) - len(classes):,} EDF+ annotation texts do not recur, and are not used as classes.")
    outcomes = {name: _joined([span for span in spans if span.label in classes]) for name, spans in within.items()}
    return of_spans({**outcomes, **problems}, "EDF+ annotations", used)


def _within(folder: Folder, name: str, spans: list[Span]) -> list[Span]:
    """The part of each span that the recording covers."""
    seconds = timeline.seconds if (timeline := folder.timeline(name)) else 0
    cut = [Span(round(max(start, 0), DIGITS), round(min(end, seconds), DIGITS), text) for start, end, text in spans]
    return [span for span in cut if span.end > span.start]


def _joined(spans: list[Span]) -> list[Span]:
    """One span for all the texts at the same time. A semicolon within a text would split its class in two."""
    texts = defaultdict(list)
    for start, end, text in sorted(set(spans)):
        texts[start, end].append(text.replace(";", ","))
    return [Span(start, end, ";".join(names)) for (start, end), names in texts.items()]
