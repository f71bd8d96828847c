"""The folder that a command writes: whose it is, whether it is finished, and what it holds."""

import json
import os
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from filelock import FileLock, Timeout

from fewlabel import __version__
from fewlabel.core.errors import UserError, cause_of, some
from fewlabel.core.files import remove_scratch, require_format, write_json, write_text
from fewlabel.core.progress import say
from fewlabel.core.settings import Settings
from fewlabel.core.tables import write_table
from fewlabel.data.part import identity
from fewlabel.data.split import Split
from fewlabel.models.planner import SHARES, Planner
from fewlabel.readers.discover import RUN_MARKER
from fewlabel.report.findings import findings
from fewlabel.report.notebook import findings_html
from fewlabel.report.wording import Finding

FORMAT = 1
CURVE_POINTS = 100


class Output:
    """A folder that a command wrote, or is to write. Nothing is read until it is asked for."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser()

    def __repr__(self) -> str:
        return f"{self._title}\n{self.verdict if self.finished else ''}".strip()

    def _repr_html_(self) -> str:
        if not (self.finished and self.report.is_file()):
            return findings_html(self._title, [], None)
        return findings_html(self._title, self.opening, self.report.read_text("utf-8"))

    @property
    def _title(self) -> str:
        return f"{type(self).__name__} in {self.folder}{'' if self.finished else ', unfinished'}"

    @property
    def opening(self) -> list[Finding]:
        """The findings that the report opens with."""
        return findings(self.results)

    @property
    def verdict(self) -> str:
        """The report's opening, in plain words."""
        return "\n".join(f"{finding.headline} {finding.detail}" for finding in self.opening)

    @cached_property
    def results(self) -> dict[str, Any]:
        """Every figure in the report."""
        return json.loads((self.folder / "results.json").read_bytes())

    @property
    def report(self) -> Path:
        return self.folder / "report.html"

    @property
    def examples(self) -> Path:
        return self.folder / "examples.html"

    @property
    def masks(self) -> Path:
        return self.folder / "masks"

    @property
    def finished(self) -> bool:
        return bool(self._marker().get("finished"))

    @property
    def unfinished(self) -> bool:
        """Whether a command has begun here and not ended."""
        return (self.folder / RUN_MARKER).is_file() and not self.finished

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

    def is_due(self, request: str) -> bool:
        """Whether there is still work to do on `request`. Refuses a folder that holds anything else."""
        self.require_free(request)
        if self.finished:
            say(f"{self.folder} already holds this run, finished.")
            shutil.rmtree(self.checkpoints, ignore_errors=True)
        return not self.finished

    @contextmanager
    def claimed(self, request: str) -> Iterator[None]:
        """Hold the folder for the job that `request` identifies, and mark it finished if the block succeeds."""
        self.folder.mkdir(0o700, parents=True, exist_ok=True)  # it will name patients
        try:
            lock = FileLock(self.folder / ".lock", blocking=False).acquire()
        except Timeout:
            raise UserError(f"Another process is writing to {self.folder}. Wait, or give --out a new folder.") from None
        with lock:
            self.require_free(request)
            if self.finished:
                raise UserError(f"Another process has just finished this run in {self.folder}.")
            remove_scratch(self.folder)
            marker = {"format": FORMAT, "version": __version__, "request": request}
            if self._marker():
                say("Going on from where this run stopped.")
            write_json(self.folder / RUN_MARKER, marker | {"finished": False})
            yield
            write_json(self.folder / RUN_MARKER, marker | {"finished": True})
            shutil.rmtree(self.checkpoints, ignore_errors=True)

    def planner(
        self,
        settings: Settings,
        minutes: float,
        started: float,
        shares: Mapping[str, float] = SHARES,
        repeats: float = 1,
    ) -> Planner:
        """One that writes its decisions into the folder, and replays any that are there."""
        plan = self.folder / "settings.toml"
        settings = Settings.read(plan) if plan.exists() else settings
        return Planner(settings, minutes, started, lambda decided: write_text(plan, decided.to_toml()), shares, repeats)

    def write_split(self, split: Split) -> None:
        used = pd.concat([split.development.table, split.test.table, split.outside.table]).assign(
            start=np.nan, end=np.nan
        )
        columns = [*identity(used), "patient", "split", *["fold"] * bool(split.folds)]
        used["fold"] = (used["fold"].where(used["fold"] >= 0) + 1).astype("Int64") if split.folds else 0
        columns += ["mpp", "mpp_from"] * split.contract.is_image
        write_table(self.folder / "split.csv", used[columns].drop_duplicates())
        if not split.contract.is_image:
            write_table(self.folder / "excluded.csv", _excluded_time(pd.concat([used, split.left_out])))
        write_table(self.folder / "skipped.csv", split.left_out[[*identity(split.left_out), "problem"]])

    def write_results(self, results: dict[str, Any]) -> None:
        write_json(self.folder / "results.json", {"format": FORMAT} | results)

    def _marker(self) -> dict[str, Any]:
        try:
            marker = json.loads((self.folder / RUN_MARKER).read_bytes())
        except FileNotFoundError, ValueError:
            return {}
        if not (isinstance(marker, dict) and "request" in marker):
            return {}
        require_format(marker, FORMAT, self.folder / RUN_MARKER)
        return marker


def _excluded_time(items: pd.DataFrame) -> pd.DataFrame:
    """The seconds of each patient and label that a fault in the signal made unusable."""
    lost = items[items["decoded"].eq(True) & items["lost_seconds"].gt(0)]
    cause = lost["problem"].map(cause_of).replace("", "gaps, missing samples or flat signal")
    return lost.assign(cause=cause).groupby(["patient", "label", "cause"])["lost_seconds"].sum().round(2).reset_index()


def provenance(device: torch.device, started: float, settings: Settings | None = None) -> dict[str, Any]:
    """How a result was made. `started` is on the clock of `time.monotonic`."""
    private = {"data", "minutes", "hold_out"}
    plan = {"settings": settings.model_dump(mode="json", exclude_none=True, exclude=private)} if settings else {}
    return plan | {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU",
        "versions": {"fewlabel": __version__} | {name: version(name) for name in ("torch", "numpy", "scipy", "wfdb")},
        "seconds": round(time.monotonic() - started, 1),
    }


def thinned(losses: torch.Tensor) -> dict[str, list[float]]:
    pieces = losses.tensor_split(min(CURVE_POINTS, len(losses)))
    steps = np.cumsum([len(piece) for piece in pieces])
    return {"step": steps.tolist(), "loss": [round(float(piece.mean()), 5) for piece in pieces]}
