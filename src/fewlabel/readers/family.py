"""Which of the files in a folder are its recordings: one family of formats, less what only lies beside them."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from fewlabel.readers.beside import images_among, is_photograph, named_after, sample_of, stem_of
from fewlabel.readers.formats import FAMILIES, har, npz, suffix_of, ts
from fewlabel.readers.formats.ecg_xml import ECG_ROOT
from fewlabel.readers.formats.table_kind import signal_tables
from fewlabel.readers.formats.text import glance

FAMILY_OF = {suffix: family for family, formats in FAMILIES.items() for suffix in formats}
ONLY_SIGNALS = ("wfdb", "edf", "hospital", "ts")  # the other families also hold labels, notes and results
# What the start of a recording shows, where a suffix has other uses.
MARKS = {".xml": ECG_ROOT, ".ts": ts.TAG, ".rec": re.compile(r"\A0 {7}")}
PAPERWORK = re.compile(r"(readme|licen[cs]e|records|sha\d*sums)([\W_]\D*)?")
NOT_A_RECORDING = re.compile(
    r"(.*[\W_])?(labels?|hypno(gram)?s?|annotations?|stages|events|predictions?|embeddings?|metadata)"
    r"|y_(train|val|test)"
)
SAMPLED = 24  # files of each family are looked into before one is chosen
# Files this many times smaller than another family's are notes on those, unless they are this many times as many.
SMALLER, MORE = 20, 5
LAST_RESORT = 0.01  # the claim of plots: above that of labels and notes, and below that of one recording


class _Claim(NamedTuple):
    recordings: float
    bytes_each: float


def recordings_among(root: Path, names: Sequence[str]) -> list[str]:
    """`names` are paths under `root`, each with the suffix of a format."""
    families: dict[str, list[str]] = defaultdict(list)
    for name in names:
        if (family := FAMILY_OF[suffix_of(name)]) != "txt" or not PAPERWORK.fullmatch(stem_of(name)):
            families[family].append(name)
    if "image" in families:
        families["image"] = images_among(root, families["image"])
    stems = {family: {stem_of(name) for name in families[family]} for family in FAMILIES if family in families}
    every_stem = set().union(*stems.values())
    claims: dict[str, _Claim] = {}
    for family in (family for family in stems if family != "image"):
        if family == "txt" and (windows := list(filter(har.FIRST_FILE.search, families[family]))):
            families[family] = windows
        weight = 1.0
        if family not in ONLY_SIGNALS:
            plain = [name for name in families[family] if not NOT_A_RECORDING.fullmatch(stem_of(name))]
            families[family] = plain or families[family]
            owners = set().union(*(stems[other] for other in claims if other in ONLY_SIGNALS))
            few = len(plain) <= MORE * len(owners)
            if not plain or (few and _mostly_named_after(plain, owners)):
                weight = 0.0  # chosen only if nothing else is there
        members = families[family]
        sample = sample_of(members, SAMPLED)
        if found := _recordings(root, family, sample, every_stem):
            claims[family] = _Claim(weight * len(members) * len(found) / len(sample), _mean_size(root, found))
    if "image" in families:
        # With no rival, no image need be opened.
        claims = _with_images(root, families, claims) if claims else {"image": _Claim(1, 1)}
    contenders = [
        family
        for family, claim in claims.items()
        if family in ONLY_SIGNALS or not any(_dwarfs(other, claim) for other in claims.values())
    ]
    if not contenders:  # the samples may have missed a few recordings among many sheets
        return max((_recordings(root, *entry, every_stem) for entry in families.items()), key=len, default=[])
    chosen = max(contenders, key=lambda family: claims[family].recordings)
    return _recordings(root, chosen, families[chosen], every_stem)


def _with_images(root: Path, families: dict[str, list[str]], claims: dict[str, _Claim]) -> dict[str, _Claim]:
    """The claims, once images have theirs. Plots give way to signals, and arrays that go with photographs to those."""
    images = families["image"]
    owners = {stem_of(name) for family in claims if family in ONLY_SIGNALS for name in families[family]}
    sample = sample_of(images, SAMPLED)
    photographs = [name for name in sample if not _mostly_named_after([name], owners) and is_photograph(root, name)]
    share = len(photographs) / len(sample)
    if share > 0.5:
        stems = set(map(stem_of, images))
        claims = {
            family: claim
            for family, claim in claims.items()
            if family in ONLY_SIGNALS or not _mostly_named_after(sample_of(families[family], SAMPLED), stems)
        }
    return claims | {"image": _Claim(max(share * len(images), LAST_RESORT), _mean_size(root, sample))}


def _mostly_named_after(names: Sequence[str], stems: Collection[str]) -> bool:
    """As `night1.txt` and `night1-scored.txt` are after `night1`."""
    return 2 * sum(stem in stems or named_after(stem, stems) is not None for stem in map(stem_of, names)) > len(names)


def _recordings(root: Path, family: str, names: list[str], stems: Collection[str]) -> list[str]:
    """Those that are recordings by their content, where the suffix leaves doubt."""
    if family in ("csv", "txt") and not har.FIRST_FILE.search(names[0]):
        tables = set(signal_tables([root / name for name in names], stems))
        return [name for name in names if root / name in tables]
    if family == "npz":
        return [name for name in names if not npz.holds_embeddings(root / name)]
    return [name for name in names if not (mark := MARKS.get(suffix_of(name))) or mark.search(glance(root / name))]


def _mean_size(root: Path, names: list[str]) -> float:
    total = 0
    for name in names:
        with suppress(OSError):
            total += (root / name).stat().st_size
    return total / len(names)


def _dwarfs(large: _Claim, small: _Claim) -> bool:
    return large.bytes_each > SMALLER * small.bytes_each and MORE * large.recordings >= small.recordings > 0
