"""Heartbeats in the AAMI classes, or else rhythms, from WFDB `.atr` annotations."""

import warnings
from itertools import pairwise
from pathlib import Path

from fewlabel.core.errors import UnusableFile
from fewlabel.readers.labels.folder import Folder
from fewlabel.readers.labels.found import Found, Span, of_spans

AAMI = ("N", "S", "V", "F", "Q")
BEFORE, AFTER = 0.6, 0.4  # the seconds around a beat that its span covers
# WFDB's beat symbols in each class. Its other symbols mark rhythm, noise and waves.
CLASS_OF = {
    symbol: name
    for name, symbols in zip(AAMI, ("NLRBej", "AaJSn", "VEr", "F", "/fQ?"), strict=True)
    for symbol in symbols
}
RHYTHM = "("  # starts the note of a change of rhythm, as in "(AFIB"


def beat_labels(folder: Folder) -> Found | None:
    beside = {name[:-4]: name for name in folder.others if name.lower().endswith(".atr")}
    pairs = {name: beside[name[:-4]] for name in folder.files if name[:-4] in beside and name.lower().endswith(".hea")}
    beats: dict[str, list[Span] | UnusableFile] = {}
    rhythms: dict[str, list[Span] | UnusableFile] = {}
    for record, name in pairs.items():
        if timeline := folder.timeline(record):
            try:
                beats[record], rhythms[record] = _read(folder.root / name, timeline.seconds)
            except Exception as error:  # wfdb raises all kinds on damaged files
                beats[record] = rhythms[record] = UnusableFile(f"unreadable annotations: {error} ({name})")
    if any(isinstance(spans, list) and spans for spans in beats.values()):
        return of_spans(beats, "beat annotations (AAMI classes)", pairs.values())
    return of_spans(rhythms, "rhythm annotations", pairs.values())


def _read(path: Path, seconds: float) -> tuple[list[Span], list[Span]]:
    """The beats and the rhythms that lie within a recording of that length."""
    import wfdb

    if path.read_bytes()[-2:] != bytes(2):  # wfdb drops the last word unread
        raise ValueError("the file is cut short")
    with warnings.catch_warnings(action="ignore"):
        marks = wfdb.read_annotations(path)
    times = (marks.sample / marks.fs).tolist()
    beats = {
        Span(time - BEFORE, time + AFTER, CLASS_OF[symbol])
        for time, symbol in zip(times, marks.symbol, strict=True)
        if symbol in CLASS_OF and BEFORE <= time <= seconds - AFTER
    }
    changes = [
        (time, note[1:].strip("\0 "))
        for time, note in zip(times, marks.aux_note, strict=True)
        if note.startswith(RHYTHM) and 0 <= time < seconds
    ]
    rhythms = [Span(start, end, name) for (start, name), (end, _) in pairwise([*changes, (seconds, "")])]
    return sorted(beats), [span for span in rhythms if span.label and span.end > span.start]
