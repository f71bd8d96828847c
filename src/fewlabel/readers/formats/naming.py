"""What the name of a column or an array says about it."""

import re
from collections.abc import Sequence
from typing import Literal

from fewlabel.readers.units import plain

Role = Literal["channel", "time", "counter", "person", "label"]

SECONDS = {
    spelling: seconds
    for seconds, spellings in [
        (3600.0, "h hr hours"),
        (60.0, "min mins minutes"),
        (1.0, "s sec secs second seconds"),
        (1e-3, "ms msec millis millisecond milliseconds"),
        (1e-6, "us μs usec micros microsecond microseconds"),
        (1e-9, "ns nsec nanos nanosecond nanoseconds"),
    ]
    for spelling in spellings.split()
}
UNIT = re.compile(  # of `plain` text
    r"[mμunk]?(v|g|t|s|pa|hz|ohms?)|(milli|micro|nano)?volts?|(m|rad|deg|°)/s(ec)?(\^?2|/s)?|dps|rad|degc?|°c?"
    rf"|mmhg|cmh2o|%|bpm|rpm|a\.?u\.?|adu|counts|nounits|[cm]?m|[hms:]*:ss\S*|{'|'.join(SECONDS)}"
)
# Each is matched against a name's words, in lower case and joined by spaces.
ROLES: dict[Role, re.Pattern[str]] = {
    "time": re.compile(
        rf"(ts?|x value|epoc|unix|utc|zeit|temps|tiempo|tempo)( ({'|'.join(SECONDS)}))?"
        r"|((milli|micro|nano)?seconds?|millis|micros|nanos|[mun]?secs?)( .*)?|ms"
        r"|(.* )?(timestamps?|datetime|date|elapsed)( .*)?|times?( .*)?|epoch (time|[mun]?s)|sample interval"
        r"|(\D* )time( [a-z]+)?"
    ),
    "counter": re.compile(
        r"(sample|packet|frame|row|seq|sequence)s?( (no|nr|num|number|count|counter|id))?|(.* )?(index|idx|counter)"
        r"|no|nr|unnamed 0|epoch"
    ),
    "person": re.compile(r"(patient|subject|subj|participant|user|person|volunteer)s?( ?(id|no|nr|number|code|name))?"),
    "label": re.compile(
        r"(label|class|target|is)s? .*|(?!electrodermal)(.* )?"
        r"(labels?|class|classes|activity|activities|targets?|ids?|stages?|hypnogram|annotations?|events?|markers?"
        r"|trigger|stim|diagnosis|dx|category|outcome|truth|prediction|gesture|condition|fault|seizure|state|status"
        r"|split|fold|domain|site|device|session|trial|group|age|sex|gender)( ?(id|no|nr|num|number|code|type|\d+))?"
    ),
}


def words(name: str) -> list[str]:
    """`accX_2` has the words acc, x and 2."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def roles(names: Sequence[str]) -> list[Role]:
    """What each of the columns of one table, or the arrays of one file, holds."""
    texts = [" ".join(words(name)) for name in names]
    found = [_role(text) for text in texts]
    if "y" in texts and "x" not in texts and found.count("channel") > 1:  # not an axis, so the customary target
        found[texts.index("y")] = "label"
    return found


def _role(text: str) -> Role:
    if re.fullmatch(r"time series|(.* )?(perfusion|bispectral) index", text):
        return "channel"
    return next((role for role, pattern in ROLES.items() if pattern.fullmatch(text)), "channel")


def is_unit(text: str) -> bool:
    return bool(UNIT.fullmatch(plain(text)))


def name_and_unit(header: str) -> tuple[str, str]:
    """The parts of `acc_x (g)`, `II [mV]` or `ecg_uV`. Brackets that hold no unit, as in `EEG (C3)`, stay."""
    match = re.fullmatch(r"(.*?)[\s_]*[(\[]\s*(.*?)\s*[)\]]", header) or re.fullmatch(r"(.+)[\s_/]([mµμu]V)", header)
    return (match[1], match[2]) if match and is_unit(match[2]) else (header, "")


def seconds_per_unit(name: str, unit: str = "") -> float | None:
    """For a time column, if its unit or a word of its name says."""
    return next((SECONDS[word] for word in [plain(unit), *reversed(words(name))] if word in SECONDS), None)
