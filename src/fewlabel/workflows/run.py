"""The folders that hold a verdict: a run, and a look at another cohort."""

import shutil
from dataclasses import dataclass
from functools import cached_property

from fewlabel.models.model import Model
from fewlabel.report.findings import findings
from fewlabel.workflows.output import Output


@dataclass(frozen=True)
class Findings(Output):
    @property
    def verdict(self) -> str:
        """The report's opening, in plain words."""
        return "\n".join(f"{finding.headline} {finding.detail}" for finding in findings(self.results))


@dataclass(frozen=True)
class Run(Findings):
    def write_model(self, model: Model) -> None:
        """In the place of any earlier one, whose weights must never meet this one's description."""
        scratch, folder = self.folder / ".model", self.folder / "model"
        model.save(scratch)
        shutil.rmtree(folder, ignore_errors=True)
        scratch.rename(folder)

    @cached_property
    def model(self) -> Model:
        return Model.load(self.folder / "model")
