"""BYOL (Grill et al., arXiv 2006.07733): each view predicts what a slow network makes of the other."""

import math

from torch import Tensor, nn
from torch.nn import functional

from fewlabel.augment.views import Views
from fewlabel.core.settings import Share
from fewlabel.data.batches import Batch
from fewlabel.nets.encoder import Encoder
from fewlabel.nets.layers import perceptron
from fewlabel.objectives.base import Pretraining
from fewlabel.objectives.memory import Follower

HIDDEN, DIMENSIONS = 512, 128


def direction_error(predictions: Tensor, targets: Tensor) -> Tensor:
    """The mean squared distance between rows (count, dimensions) once they have unit length: from 0 to 4."""
    return 2 - 2 * functional.cosine_similarity(predictions.float(), targets.float()).mean()


class BYOL(Pretraining):
    """The slow network's `momentum` rises to 1 along a cosine."""

    def __init__(self, encoder: Encoder, views: Views, *, momentum: Share = 0.996) -> None:
        super().__init__(encoder, views)
        self.momentum = momentum
        self.online = nn.Sequential(encoder, perceptron(encoder.width, HIDDEN, DIMENSIONS))
        self.predictor = perceptron(DIMENSIONS, HIDDEN, DIMENSIONS)
        self.follower = Follower(self.online)

    def compared(self, x: Tensor) -> Tensor:
        return self.online(x)

    def forward(self, batch: Batch) -> Tensor:
        both = self.views.pair(batch)
        # The paper adds the losses of the two directions.
        return 2 * direction_error(self.predictor(self.online(both)), self.follower(both).roll(len(batch.x), 0))

    def after_step(self, progress: Tensor) -> None:
        self.follower.follow(self.online, 1 - (1 - self.momentum) * ((math.pi * progress).cos() + 1) / 2)
