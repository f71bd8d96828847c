"""The folder that holds a model."""

import shutil
from functools import cached_property

from fewlabel.models.model import Model
from fewlabel.workflows.output import Output


class Run(Output):
    def write_model(self, model: Model) -> None:
        """In the place of any earlier one, whose weights must never meet this one's description."""
        scratch, folder = self.folder / ".model", self.folder / "model"
        model.save(scratch)
        shutil.rmtree(folder, ignore_errors=True)
        scratch.rename(folder)

    @cached_property
    def model(self) -> Model:
        return Model.load(self.folder / "model")
