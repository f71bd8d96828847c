"""Sleep stages, from a recording's own annotations or from a file that is named after it."""

import csv
import re
from collections import defaultdict
from collections.abc import Mapping

from fewlabel.core.errors import UnusableFile, UserError, some
from fewlabel.core.progress import say
from fewlabel.readers.formats import suffix_of
from fewlabel.readers.formats.text import glance
from fewlabel.readers.labels import scoring_text, scoring_xml
from fewlabel.readers.labels.folder import Folder
from fewlabel.readers.labels.found import Found, Span, of_spans
from fewlabel.readers.labels.pairing import owners
from fewlabel.readers.labels.scoring import Scoring, are_epochs, epochs_of, is_numbered, names_stages
from fewlabel.readers.labels.stages import EPOCH_SECONDS, parse_codes
from fewlabel.readers.labels.timeline import is_edf, timeline_of

TEXT = (".txt", ".csv", ".tsv", ".hyp", ".eannot")
CALLED_HYPNOGRAM = re.compile(r"(?i)(hypno|scoring|sleep.?profile|stag(e|ing)|nsrr|profusion|\.hyp$|\.eannot$)[^/]*$")
GLANCE_BYTES = 4096
MOST_BYTES = 50_000_000


def hypnogram_labels(folder: Folder, stage_codes: str | None = None) -> Found | None:
    codes = parse_codes(stage_codes) if stage_codes else None
    owned = owners(folder, _candidates(folder))
    if strays := sorted(name for name, fits in owned.items() if not fits and _is_stray(folder, name)):
        say(
            f"No recording is named like {some(strays)}. A hypnogram takes its recording's name, as in x-hypnogram.edf."
        )
    sources = defaultdict(list, {name: [name] for name in folder.own_annotations()})
    for name, fits in owned.items():
        for recording in folder.recordings.intersection(fits):
            sources[recording].append(name)

    outcomes, used, numbered = {}, [], False
    for recording, names in sorted(sources.items()):
        readings: dict[str, list[Span] | UnusableFile] = {}
        for name in sorted(names):
            try:
                scoring = _scoring(folder, name, recording, codes is not None)
                if scoring and len(fits := owned.get(name, [])) > 1:
                    raise UnusableFile(f"ambiguous hypnogram: it could belong to any of {some(fits)}")
                if scoring and (timeline := folder.timeline(recording)):
                    readings[name] = epochs_of(scoring, timeline, codes)
                    numbered |= is_numbered(scoring)
            except UnusableFile as error:
                readings[name] = UnusableFile(f"{error} ({name})")
            except UserError as error:
                raise UserError(f"{folder.root / name}: {error}") from None
        if readings:
            outcomes[recording] = _agreed(readings)
            used += [name for name in readings if name != recording]
    pairs = ", ".join(f"{code}={stage}" for code, stage in sorted((codes or {}).items()) if stage)
    return of_spans(outcomes, f"hypnograms ({pairs})" if numbered else "hypnograms", used)


def _candidates(folder: Folder) -> set[str]:
    """The files that may be hypnograms. Among recordings that are text, only the name can tell."""
    names = {name for name in folder.others if suffix_of(name) in (*TEXT, ".xml")}
    named = {name for name in folder.files if suffix_of(name) in TEXT and CALLED_HYPNOGRAM.search(name)}
    damaged = {
        name
        for name in (*folder.files, *folder.others)
        if is_edf(name) and CALLED_HYPNOGRAM.search(name) and not folder.timeline(name)
    }
    return names | named | damaged | folder.annotation_files


def _is_stray(folder: Folder, name: str) -> bool:
    return name in folder.annotation_files or "hypno" in name.rpartition("/")[2].casefold()


def _scoring(folder: Folder, name: str, recording: str, has_codes: bool) -> Scoring | None:
    """What the file `name` says of `recording`, or None if it is no hypnogram."""
    called = name != recording and bool(CALLED_HYPNOGRAM.search(name))
    try:
        scoring = _read(folder, name, surely=called or has_codes)
    except UnusableFile:
        raise
    except (ValueError, OSError, csv.Error) as error:
        if called or suffix_of(name) == ".xml":
            raise UnusableFile(f"unreadable hypnogram: {error}") from None
        return None
    if not scoring or not scoring.spans:
        return None
    if called or names_stages(scoring) or (scoring.timed and scoring.only_stages):
        return scoring
    # Numbers alone could be anything, unless the user says otherwise or there is just one for each epoch.
    timeline = folder.timeline(recording)
    one_each = timeline and not scoring.timed and abs(scoring.spans[-1].end - timeline.seconds) <= EPOCH_SECONDS
    return scoring if is_numbered(scoring) and (one_each or (has_codes and are_epochs(scoring.spans))) else None


def _read(folder: Folder, name: str, surely: bool) -> Scoring | None:
    path, is_xml = folder.root / name, suffix_of(name) == ".xml"
    if is_edf(name):
        timeline = folder.timeline(name) or timeline_of(path)
        # The recording's own annotations are aligned too, with itself, so that any past its end are only dropped.
        return Scoring(timeline.annotations, timed=timeline.has_signals or bool(timeline.clock), clock=timeline.clock)
    if not surely and not re.search(scoring_xml.SIGNS if is_xml else scoring_text.SIGNS, glance(path, GLANCE_BYTES)):
        return None
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"it is over {MOST_BYTES:,} bytes long")
    return scoring_xml.read_xml(path) if is_xml else scoring_text.read_table(path)


def _agreed(readings: Mapping[str, list[Span] | UnusableFile]) -> list[Span] | UnusableFile:
    """One night is often published in several formats, but two scorers' versions are the user's to choose from."""
    usable = {name: spans for name, spans in readings.items() if isinstance(spans, list) and spans}
    if len(set(map(tuple, usable.values()))) > 1:
        return UnusableFile(f"hypnograms that differ: {some(usable)}. Keep one beside the recording")
    return next(iter((usable or readings).values()))
