"""One file a format, and the label sheet. To add a format, write its `Source` and add a line to `FAMILIES`."""

from collections.abc import Callable
from pathlib import Path

from fewlabel.readers.dicom import DicomWaveform
from fewlabel.readers.ecg_xml import EcgXml
from fewlabel.readers.edf import EdfFile
from fewlabel.readers.har import FIRST_FILE, HarWindows
from fewlabel.readers.hdf5 import Hdf5File
from fewlabel.readers.mat import MatFile
from fewlabel.readers.npz import NpyFile, NpzFile
from fewlabel.readers.source import Source
from fewlabel.readers.table import Table
from fewlabel.readers.ts import TsFile
from fewlabel.readers.wfdb import WfdbRecord


def _text_file(path: Path) -> Source:
    return HarWindows(path) if FIRST_FILE.search(path.name) else Table(path)


# The formats of a family are discovered together. Between two families that are otherwise equal, the earlier wins.
FAMILIES: dict[str, dict[str, Callable[[Path], Source]]] = {
    "wfdb": {".hea": WfdbRecord},
    "edf": {".edf": EdfFile, ".bdf": EdfFile},
    "hospital": {".xml": EcgXml, ".dcm": DicomWaveform},
    "ts": {".ts": TsFile},
    "npz": {".npz": NpzFile},
    "hdf5": {".h5": Hdf5File, ".hdf5": Hdf5File},
    "mat": {".mat": MatFile},
    "npy": {".npy": NpyFile},
    "csv": {".csv": Table, ".tsv": Table},
    "txt": {".txt": _text_file},
}
FORMATS = {suffix: reader for family in FAMILIES.values() for suffix, reader in family.items()}
