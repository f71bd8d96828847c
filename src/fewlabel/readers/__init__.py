"""One file a format, and the label sheet. To add a format, write its `Source` and add a line to `FORMATS`."""

from collections.abc import Callable
from pathlib import Path

from fewlabel.readers.npz import NpzCohort
from fewlabel.readers.source import Source
from fewlabel.readers.wfdb import WfdbRecord

FORMATS: dict[str, Callable[[Path], Source]] = {
    ".hea": WfdbRecord,
    ".npz": NpzCohort,
}
