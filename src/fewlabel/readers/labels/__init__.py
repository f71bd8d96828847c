"""Labels found in or beside the recordings, for when there is no sheet. One file a source."""

from collections.abc import Sequence
from pathlib import Path

from fewlabel.core.settings import Reading
from fewlabel.readers.labels.beats import beat_labels
from fewlabel.readers.labels.columns import column_labels
from fewlabel.readers.labels.diagnoses import diagnosis_labels
from fewlabel.readers.labels.events import event_labels
from fewlabel.readers.labels.folder import Folder
from fewlabel.readers.labels.found import Found
from fewlabel.readers.labels.hypnograms import hypnogram_labels
from fewlabel.readers.labels.subfolders import subfolder_labels

__all__ = ["Found", "found_labels"]


def found_labels(root: Path, files: Sequence[str], others: Sequence[str], reading: Reading) -> Found | None:
    """The labels of the first source that has any. `files` are the recordings under `root`, `others` the rest."""
    folder = Folder(root, files, others)
    if reading.label_column and (found := column_labels(folder, reading)):
        return found
    if found := hypnogram_labels(folder, reading.stage_codes) or beat_labels(folder) or diagnosis_labels(folder):
        return found
    # One kind of label, such as an artefact mark, gives nothing to tell apart, so it does not hide class folders.
    within = event_labels(folder) or (None if reading.label_column else column_labels(folder, reading))
    if within and len(set(within.table["label"]) - {""}) > 1:
        return within
    return subfolder_labels(sorted(folder.recordings), reading.patient_from) or within
