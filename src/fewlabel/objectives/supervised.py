"""Learning from labels."""

from collections.abc import Sequence

from torch import Tensor, nn
from torch.nn import functional

from fewlabel.core.settings import TaskKind
from fewlabel.data.batches import Batch
from fewlabel.objectives.base import Objective, Phase, Update


def label_loss(kind: TaskKind, outputs: Tensor, targets: Tensor) -> Tensor:
    """The mean loss of raw `outputs` against `targets`, both of shape (items, outputs), in the targets' precision."""
    outputs = outputs.to(targets.dtype)
    if kind == "class":
        return functional.cross_entropy(outputs, targets)
    if kind == "multilabel":
        return functional.binary_cross_entropy_with_logits(outputs, targets)
    return functional.mse_loss(outputs, targets)


class Supervised(Objective):
    """Trains `encoder` and `head` on the batch's targets. The encoder learns at `pace` times the head's rate."""

    def __init__(
        self, encoder: nn.Module, head: nn.Module, views: nn.Module, kind: TaskKind, *, pace: float = 1.0
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.head = head
        self.views = views
        self.kind = kind
        self.pace = pace

    def phases(self) -> Sequence[Phase]:
        return [Phase([Update([self.encoder, self.head], self, paces=(self.pace, 1.0))])]

    def forward(self, batch: Batch) -> Tensor:
        assert batch.target is not None
        return label_loss(self.kind, self.head(self.encoder(self.views(batch.x))), batch.target)
