"""Which recording an annotation file belongs to, by its name."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable

from fewlabel.readers.formats import suffix_of
from fewlabel.readers.labels.folder import Folder

# Words that say what a file is, rather than whose it is.
ROLE = re.compile(
    r"psg|i?eeg|[eb]df|raw|signals?|recording|nsrr|profusion|events?|labels?|annot(ations?)?|hyp(no(gram+e?s?)?)?"
    r"|sleep|profile|(sleep)?(stag(es?|ing)|scor(es?|ed|ing))"
)
SLEEP_EDF = re.compile(r"^(s[ct]\d{4}[a-z])[a-z0-9](?=[-_])")  # the eighth letter is the scorer's


def owners(folder: Folder, annotations: Collection[str]) -> dict[str, list[str]]:
    """The recordings that each of `annotations` fits best. With several, it is ambiguous."""
    if not annotations:
        return {}
    chosen = folder.recordings.difference(annotations)
    suffixes = set(map(suffix_of, chosen))
    # A recording that was excluded still claims its own annotations.
    excluded = {name for name in folder.others if suffix_of(name) in suffixes}
    by_key, by_place, by_parent = defaultdict(list), defaultdict(list), defaultdict(list)
    for name in sorted(chosen | excluded.difference(annotations, folder.annotation_files)):
        by_key[_key(name)].append(name)
        by_place[_parent(name), _key(name)].append(name)
        by_parent[_parent(name)].append(name)

    found = {}
    for name in annotations:
        parent, key = _parent(name), _key(name)
        if parent not in by_parent:  # only a folder with no recordings refers to other folders
            fits = _nearest(parent, by_key[key]) if key or parent else []
        elif not key and len(by_parent[parent]) == 1:  # a bare hypnogram.txt beside one recording
            fits = by_parent[parent]
        else:
            fits = by_place[parent, key]
        found[name] = fits if chosen.intersection(fits) else []
    return found


def _parent(name: str) -> str:
    return name.rpartition("/")[0]


def _key(name: str) -> tuple[str, ...]:
    """The words and whole numbers of a name, so that n1 is not the start of n10."""
    stem = SLEEP_EDF.sub(r"\1", name.rpartition("/")[2].rpartition(".")[0].casefold())
    return tuple(word for word in re.findall(r"[^\W\d_]+|\d+", stem) if not ROLE.fullmatch(word))


def _nearest(parent: str, recordings: Iterable[str]) -> list[str]:
    """Those whose path shares the most folder names with `parent`, and has no other numbered one in their place."""
    own = set(parent.split("/"))
    shared = {}
    for name in recordings:
        theirs = set(_parent(name).split("/"))
        if not all(re.search(r"\d", "".join(unshared)) for unshared in (own - theirs, theirs - own)):
            shared[name] = len(own & theirs)
    most = max(shared.values(), default=0)
    return [name for name, count in shared.items() if count == most]
