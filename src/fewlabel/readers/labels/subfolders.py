"""Classes from the names of folders. Folders also stand for people, dates and shards, so doubt means no labels."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from itertools import takewhile
from statistics import median

import pandas as pd

from fewlabel.readers.labels.found import Found
from fewlabel.readers.labels.stages import stage_of
from fewlabel.readers.sheet import SPLITS

SPLIT_FOLDERS = SPLITS | {"dev": "val", "eval": "test"}
UNLABELLED = ("unlabelled", "unlabeled")
MOST_CLASSES = 100
FEWEST_FILES = 3  # in the typical class
NOT_A_CLASS = re.compile(
    # Who, where or when, with something to tell it from the next one.
    r"(sub|subj|subject|patient|participant|person|user|ses|session|visit|batch|shard|part|fold)([-_ ].+|[a-rt-z])"
    r"|(.+[-_ ])?(site|hospital|clinic|cent(er|re)|cohort|device|dataset|study|ward|lab)([-_ ].+|[a-z])?"
    r"|january|february|march|april|may|june|july|august|september|october|november|december"
    r"|jan|feb|mar|apr|jun|jul|aug|sep|oct|nov|dec|(mon|tues|wednes|thurs|fri|satur|sun)day"
    # A kind of file, or a step in someone's work.
    r"|data|raw|(pre)?processed|filtered|backup|copy|old|new|extra|more|labell?ed|source|internal|external"
    r"|records|recordings|signals|files|edfs?|csv|wfdb|ecgs?|eegs?"
    r"|images?|imgs?|patch(es)?|tiles?|slides?|wsis?|thumbnails?|png|jpe?g|tiff?|svs|ndpi"
)
NUMBERED_CLASS = re.compile(r"(class|label|grade|gleason|isup|stage|type|level)[-_ ]?\d+|\d\d?[-_ ][^\W\d_]{2}\D*")
OCCASION = re.compile(r"\D*|(night|day|visit|ses|session)[-_ ]?\d+")


def subfolder_labels(files: Sequence[str], patient_from: str | None) -> Found | None:
    """From `class/file` or `split/class/file`, below any folders that all the files share."""
    paths = {name: _without_patient(name, patient_from) for name in files}
    levels = zip(*(parts[:-1] for parts in paths.values()), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    rows, stems = [], []
    for name, parts in paths.items():
        *folders, base = parts[shared:]
        split = SPLIT_FOLDERS[folders.pop(0).casefold()] if folders and folders[0].casefold() in SPLIT_FOLDERS else ""
        if folders and folders[0].casefold() not in UNLABELLED:
            if len(folders) > 1:
                return None
            rows.append((name, folders[0], "", split))
            stems.append(base.rpartition(".")[0].casefold())
    table = pd.DataFrame(rows, columns=["file", "label", "problem", "split"])
    sizes, has_split = Counter(table["label"]), table["split"].ne("")
    if not 2 <= len(sizes) <= MOST_CLASSES or median(sizes.values()) < FEWEST_FILES or has_split.nunique() > 1:
        return None
    # Each person's folder holds the same occasions, such as rest.edf or night1.edf.
    repeats = sum(count for stem, count in Counter(stems).items() if count > 1 and OCCASION.fullmatch(stem))
    if 2 * repeats > len(stems) and all(name == "/".join(parts) for name, parts in paths.items()):
        return None
    # A split by person puts different folders in each part, where a split of classes repeats them.
    if table["split"].nunique() > 1 and table.groupby("label")["split"].nunique().max() == 1:
        return None
    if not _are_classes([name.casefold() for name in sizes]):
        return None
    return Found(table if has_split.all() else table.drop(columns="split"), "class folders", ())


def _without_patient(name: str, patient_from: str | None) -> list[str]:
    """The parts of a path, less the folder that --patient-from names, or the last one that it reads from."""
    parts = name.split("/")
    if patient_from == "folder":
        return parts[:-2] + parts[-1:]
    match = re.search(patient_from, name.removesuffix(".hea")) if patient_from else None
    if match and (patient := match[group := min(match.re.groups, 1)]):
        last = name[: match.end(group)].rstrip("/").count("/")
        return [part for at, part in enumerate(parts[:-1]) if at != last and part != patient] + parts[-1:]
    return parts


def _are_classes(names: Collection[str]) -> bool:
    if any(NOT_A_CLASS.fullmatch(name) or name in SPLIT_FOLDERS or ";" in name for name in names):
        return False
    numbered = [name for name in names if re.search(r"\d", name) and not NUMBERED_CLASS.fullmatch(name)]
    if not numbered or set(names) == {"0", "1"} or (len(numbered) < len(names) and all(map(stage_of, names))):
        return True
    # A few classes may have a digit in their name, as 1AVB does. A series of such names is one of ids.
    series = len({re.sub(r"\d", "", name) for name in numbered}) < len(numbered)
    return 2 * len(numbered) <= len(names) and not series and not any(re.search(r"\d{3}", name) for name in numbered)
