"""Learning from labels."""

from torch import Tensor, nn
from torch.nn import functional

from fewlabel.augment.views import Views
from fewlabel.core.settings import TaskKind
from fewlabel.data.batches import Batch
from fewlabel.objectives.base import Objective


def label_loss(kind: TaskKind, outputs: Tensor, targets: Tensor) -> Tensor:
    """The mean loss of raw `outputs` against `targets`, both of shape (items, outputs), in the targets' precision."""
    outputs = outputs.to(targets.dtype)
    if kind == "class":
        return functional.cross_entropy(outputs, targets)
    if kind == "multilabel":
        return functional.binary_cross_entropy_with_logits(outputs, targets)
    return functional.mse_loss(outputs, targets)


class Supervised(Objective):
    """Trains `predictor`, from views to raw outputs, on the batch's targets."""

    def __init__(self, predictor: nn.Module, views: Views, kind: TaskKind) -> None:
        super().__init__()
        self.predictor = predictor
        self.views = views
        self.kind = kind

    def forward(self, batch: Batch) -> Tensor:
        assert batch.target is not None
        return label_loss(self.kind, self.predictor(self.views(batch.x)), batch.target)
