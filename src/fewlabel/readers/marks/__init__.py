"""Pixel labels: image masks and drawn regions, behind one interface."""

from pathlib import Path

from fewlabel.core.errors import unusable_as
from fewlabel.readers.marks.base import UNMARKED, UNUSABLE_DRAWING, UNUSABLE_MASK, Marks, NoMarks, Stamp
from fewlabel.readers.marks.drawings import DRAWING_SUFFIXES, Drawing
from fewlabel.readers.marks.masks import Mask
from fewlabel.readers.marks.shapes import UNNAMED
from fewlabel.readers.marks.writing import write_mask

__all__ = ["UNMARKED", "UNNAMED", "UNUSABLE_DRAWING", "UNUSABLE_MASK", "Marks", "NoMarks", "read_marks", "write_mask"]


def read_marks(path: Path, origin: tuple[int, int] = (0, 0)) -> Marks:
    """The labels in a mask or an annotation file. GeoJSON counts from the slide's `origin`. Raises `UnusableFile`."""
    drawn = path.suffix.lower() in DRAWING_SUFFIXES
    with unusable_as(UNUSABLE_DRAWING if drawn else UNUSABLE_MASK):
        stamp = Stamp.of(path)
        return Drawing(stamp, origin) if drawn else Mask(stamp)
