"""The folders that hold a verdict: a run, and a look at another cohort."""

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
    @cached_property
    def model(self) -> Model:
        return Model.load(self.folder / "model")
