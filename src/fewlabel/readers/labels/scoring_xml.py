"""Hypnograms in the XML of the National Sleep Research Resource (NSRR), and of Compumedics Profusion."""

from pathlib import Path

from fewlabel.core.errors import UnusableFile
from fewlabel.readers.formats.text import whole_text, xml_root
from fewlabel.readers.labels.found import Span
from fewlabel.readers.labels.scoring import Scoring, listed
from fewlabel.readers.labels.stages import EPOCH_SECONDS, code_of, parse_codes, stage_of

SIGNS = r"PSGAnnotation|CMPStudyConfig|SleepStage|ScoredEvent"


def read_xml(path: Path) -> Scoring | None:
    root = xml_root(whole_text(path))
    if stages := [(stage.text or "").strip() for stage in root.iterfind(".//SleepStages/SleepStage")]:
        if (length := float(root.findtext("EpochLength") or EPOCH_SECONDS)) != EPOCH_SECONDS:
            raise UnusableFile(f"other epoch length: {length:g} s, where {EPOCH_SECONDS:g} s is needed")
        # The format fixes its own numbering. A number outside it must not be left to --stage-codes.
        codes = {str(code): stage for code, stage in parse_codes("rk").items()}
        return listed(codes.get(text, text if code_of(text) is None else f"code {text}") for text in stages)
    spans = []
    for event in root.iter("ScoredEvent"):
        text, kind = event.findtext("EventConcept") or "", event.findtext("EventType")
        if kind.startswith("Stages") if kind else stage_of(text):
            start = float(event.findtext("Start") or "")
            spans.append(Span(start, start + float(event.findtext("Duration") or 0), text))
    return Scoring(spans, only_stages=True) if spans else None
