"""Finding and reading recordings, their labels, and the label sheet."""

from fewlabel.readers.formats import FORMATS

__all__ = ["FORMATS"]
