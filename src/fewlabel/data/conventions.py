"""What a cohort's masks and drawings mean, which no single file can tell: background, objects and stray shapes."""

import re
from collections import Counter
from collections.abc import Callable, Mapping

import pandas as pd

from fewlabel.core.errors import counted
from fewlabel.core.progress import say
from fewlabel.data.task import BACKGROUND, OBJECT, UNDRAWN, WHITE, class_key
from fewlabel.readers.marks import UNNAMED, UNUSABLE_MASK, Marks
from fewlabel.readers.sheet import NO_FINDING

IGNORED = ""  # as a name, it is no class of any task
LEAST_NUMBERED = 0.1  # of the masks. One with few objects looks like one of classes
CROWD = 3  # patients, among whom a name that only one has stands out
UNLIKE = f"{UNUSABLE_MASK}: it looks like numbered objects, and the other masks have classes. Save it as they are"


def settle(table: pd.DataFrame, marks: Mapping[str, Marks], undrawn: str | None) -> None:
    """Rename the classes of `marks`, and label the rows of `table` that have them. Test rows have no say."""
    rows = table[table["mask"].isin(set(marks))]
    others = rows[rows["split"].ne("test")]
    voters = [marks[it] for it in (others if len(others) else rows)["mask"]]
    masks, drawings = ([it for it in voters if it.drawn == drawn] for drawn in (False, True))
    numbered, in_masks = _are_numbered(masks), {name for it in masks for name in it.classes}
    on_white = "0" not in in_masks and any(name.startswith("#") for name in in_masks)
    name_of, strays = _shape_names(rows, marks, drawings), 0
    for it in marks.values():
        if it.drawn:
            names = tuple(name_of(name, name in it.informal) for name in it.classes)
            strays += UNDRAWN in names and UNDRAWN not in it.classes
        elif numbered:
            names = tuple(name if name == "0" else OBJECT for name in it.classes)
        else:
            names = tuple(WHITE if on_white and name == "255" else name for name in it.classes)
        it.classes = names
    if strays:
        say(f"Shapes with no class count as undrawn, in {counted(strays, 'annotation file')}.")

    # An image with nothing drawn says something only if what is undrawn is background.
    blank = any(set(it.classes) <= {UNDRAWN, IGNORED} for it in drawings)
    background = [UNDRAWN] * (undrawn == "background" or (blank and not undrawn))

    def label(own: Marks) -> str:
        names = [*background * own.drawn, *(name for name in own.classes if name not in (UNDRAWN, IGNORED))]
        return ";".join(dict.fromkeys(names)) or NO_FINDING

    table.loc[rows.index, "label"] = [label(marks[it]) for it in rows["mask"]]
    if not numbered and len(in_masks - set(BACKGROUND)) > 1:
        table.loc[rows.index[[marks[it].instances for it in rows["mask"]]], "problem"] = UNLIKE


def _are_numbered(masks: list[Marks]) -> bool:
    return sum(it.instances for it in masks) >= max(LEAST_NUMBERED * sum(len(it.classes) > 1 for it in masks), 1)


def _shape_names(rows: pd.DataFrame, marks: Mapping[str, Marks], drawings: list[Marks]) -> Callable[[str, bool], str]:
    """Free text that only one patient has is a note, which may name them, and no class.

    Beside shapes with a class, those without are outlines of the tissue or slips. QuPath ignores classes that end in *.
    """
    formal = {class_key(name) for it in marks.values() for name in it.classes if name not in it.informal}
    patients = rows["patient"].mask(rows["patient"].eq(""), rows["file"])
    used = {
        (patient, class_key(it))
        for patient, key in zip(patients, rows["mask"], strict=True)
        for it in marks[key].classes
    }
    users, crowded = Counter(key for _, key in used), patients.nunique() >= CROWD

    def plain(name: str, informal: bool) -> str:
        key = class_key(name)
        if re.fullmatch(r".+\*", name):
            return UNDRAWN if key == "region*" else IGNORED
        is_note = informal and key not in formal and users[key] == 1 and crowded
        return UNNAMED if is_note else name

    named = {plain(name, name in it.informal) for it in drawings for name in it.classes} - {UNNAMED, UNDRAWN, IGNORED}
    return lambda name, informal: UNDRAWN if (it := plain(name, informal)) == UNNAMED and named else it
