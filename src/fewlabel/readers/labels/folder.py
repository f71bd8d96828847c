"""The files under a data folder, as the sources of labels see them."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from fewlabel.readers.labels.timeline import Timeline, is_edf, timeline_of


class Folder:
    """`files` were taken for recordings and `others` were not. Both are paths under `root`."""

    def __init__(self, root: Path, files: Sequence[str], others: Sequence[str]) -> None:
        self.root, self.files, self.others = root.absolute(), files, others
        self._timelines: dict[str, Timeline | None] = {}

    @cached_property
    def annotation_files(self) -> set[str]:
        """The EDF and BDF files that hold no signal."""
        names = [name for name in (*self.files, *self.others) if is_edf(name)]
        return {name for name in names if (timeline := self.timeline(name)) and not timeline.has_signals}

    @cached_property
    def recordings(self) -> set[str]:
        return set(self.files) - self.annotation_files

    def own_annotations(self) -> dict[str, Timeline]:
        """The recordings that hold annotations themselves."""
        names = [name for name in self.recordings if is_edf(name)]
        return {name: timeline for name in names if (timeline := self.timeline(name)) and timeline.annotations}

    def timeline(self, name: str) -> Timeline | None:
        """None for a file that cannot be read, which its own reader will report."""
        if name not in self._timelines:
            try:
                self._timelines[name] = timeline_of(self.root / name)
            except Exception:  # format libraries raise all kinds on damaged files
                self._timelines[name] = None
        return self._timelines[name]
