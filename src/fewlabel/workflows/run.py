"""A run's folder: whose it is, whether it is finished, and what it holds."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from fewlabel import __version__
from fewlabel.core.errors import UserError, some
from fewlabel.core.files import write_json
from fewlabel.models.model import Model
from fewlabel.readers.discover import RUN_MARKER
from fewlabel.report.verdict import verdict

FORMAT = 1


@dataclass(frozen=True)
class Run:
    """The folder that `fit` wrote."""

    folder: Path

    @cached_property
    def results(self) -> dict[str, Any]:
        """Every figure in the report."""
        return json.loads((self.folder / "results.json").read_bytes())

    @cached_property
    def model(self) -> Model:
        return Model.load(self.folder / "model")

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    @property
    def verdict(self) -> str:
        """The report's opening, in plain words."""
        return "\n".join(f"{finding.headline} {finding.detail}" for finding in verdict(self.results))

    @property
    def finished(self) -> bool:
        return bool(self._marker().get("finished"))

    @property
    def checkpoints(self) -> Path:
        return self.folder / "checkpoints"

    def require_free(self, request: str | None = None) -> None:
        """Refuse a folder that holds anything but a run, or, if `request` is given, a run of anything else."""
        fix = "Nothing was changed. Give --out a new folder."
        if self.folder.exists() and not self.folder.is_dir():
            raise UserError(f"{self.folder} is a file. {fix}")
        marker = self._marker()
        if not marker and (others := sorted(path.name for path in self.folder.glob("[!.]*"))):
            raise UserError(f"{self.folder} holds other files ({some(others, 3)}). {fix}")
        if marker and request and marker["request"] != request:
            raise UserError(f"{self.folder} holds another run, made from other data, labels or options. {fix}")

    @contextmanager
    def claimed(self, request: str) -> Iterator[None]:
        """Hold the folder for the job that `request` identifies, and mark it finished if the block succeeds."""
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.folder / ".lock", blocking=False).acquire()
        except Timeout:
            raise UserError(f"Another process is writing to {self.folder}. Wait, or give --out a new folder.") from None
        with lock:
            self.require_free(request)
            marker = {"format": FORMAT, "version": __version__, "request": request}
            write_json(self.folder / RUN_MARKER, marker | {"finished": False})
            yield
            write_json(self.folder / RUN_MARKER, marker | {"finished": True})
            shutil.rmtree(self.checkpoints, ignore_errors=True)

    def _marker(self) -> dict[str, Any]:
        try:
            marker = json.loads((self.folder / RUN_MARKER).read_bytes())
        except (FileNotFoundError, ValueError):
            return {}
        return marker if isinstance(marker, dict) and "request" in marker else {}
