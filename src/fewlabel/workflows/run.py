"""The folder that `fit` writes."""

from dataclasses import dataclass
from functools import cached_property

from fewlabel.models.model import Model
from fewlabel.report.verdict import verdict
from fewlabel.workflows.output import Output


@dataclass(frozen=True)
class Run(Output):
    @cached_property
    def model(self) -> Model:
        return Model.load(self.folder / "model")

    @property
    def verdict(self) -> str:
        """The report's opening, in plain words."""
        return "\n".join(f"{finding.headline} {finding.detail}" for finding in verdict(self.results))
