"""What every method of adaptation shares, and the two that train on the source alone."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.optim.swa_utils import update_bn

from fewlabel.augment.views import Views
from fewlabel.core.errors import UserError
from fewlabel.core.settings import TaskKind
from fewlabel.data.batches import Batch
from fewlabel.data.windows import Windows
from fewlabel.nets.encoder import Encoder
from fewlabel.objectives.base import Objective
from fewlabel.objectives.supervised import label_loss

WINDOWS_AT_ONCE = 128


class Adaptation(Objective):
    """Teaches `encoder` and `head` to answer for a target domain, whose windows are `unlabelled`.

    A batch has labelled source windows, and target ones as its `other`. A method's settings are keyword arguments.
    `restyle` makes source windows more like the target's, for a method that wants that.
    """

    needs_classes = False

    def __init__(
        self,
        encoder: Encoder,
        head: nn.Linear,
        views: Views,
        kind: TaskKind,
        unlabelled: Windows,
        restyle: nn.Module | None = None,
    ) -> None:
        super().__init__()
        if self.needs_classes and kind == "number":
            raise UserError(f"{type(self).__name__} needs labels that are classes. Choose another method.")
        self.encoder = encoder
        self.head = head
        self.views = views
        self.kind = kind
        self.unlabelled = unlabelled
        self.restyle = restyle or nn.Identity()

    def features(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Of the source and of the target, in separate passes, so that each has its own batch statistics."""
        assert batch.other is not None
        return self.encoder(self.views(batch.x)), self.encoder(self.views(batch.other.x))

    def source_loss(self, features: Tensor, batch: Batch) -> Tensor:
        assert batch.target is not None
        return label_loss(self.kind, self.head(features), batch.target)

    def log_chances(self, outputs: Tensor) -> Tensor:
        """(items, questions, answers): one question among the classes, or a yes or no for each label."""
        if self.kind == "class":
            return outputs.float().log_softmax(-1)[:, None]
        return functional.logsigmoid(torch.stack([outputs, -outputs], -1).float())

    def target_windows(self) -> Iterator[Tensor]:
        """All of them in order, a few at a time. Only for use outside a step."""
        for _, x in self.unlabelled.chunks(np.arange(len(self.unlabelled)), WINDOWS_AT_ONCE):
            yield x.to(self.head.weight.device)

    def finish(self) -> None:
        """Runs on the host after training, and leaves the whole answer in `encoder` and `head`."""


class SourceOnly(Adaptation):
    def forward(self, batch: Batch) -> Tensor:
        return self.source_loss(self.encoder(self.views(batch.x)), batch)


class AdaBN(SourceOnly):
    """Li et al., arXiv 1603.04779: the source's network with the target's batch statistics."""

    def finish(self) -> None:
        # Shuffled, since a batch of neighbours in time has too small a variance.
        sample = self.unlabelled.sample[np.random.default_rng(0).permutation(len(self.unlabelled.sample))]
        update_bn(sample.tensor_split(max(len(sample) // WINDOWS_AT_ONCE, 1)), self.encoder, self.head.weight.device)
