"""SimCLR (Chen et al., arXiv 2002.05709): two views of one item should find each other in the batch."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewlabel.augment.views import Views
from fewlabel.data.batches import Batch
from fewlabel.nets.encoder import Encoder
from fewlabel.objectives.base import Objective


def nt_xent(first: Tensor, second: Tensor, *, temperature: float = 0.5) -> Tensor:
    """The cross-entropy of picking each view's partner among all other views, computed in float32.

    `first` and `second` have shape (pairs, dimensions), with partners in the same row and any vector length.
    The result is ``log(2 * pairs - 1)`` where views cannot be told apart.
    """
    with torch.autocast("cuda" if first.is_cuda else "cpu", enabled=False):
        views = functional.normalize(torch.cat([first, second]).float(), dim=1)
        similarity = (views / temperature) @ views.T
        similarity.diagonal().fill_(-torch.inf)
        partner = torch.arange(len(views), device=views.device).roll(len(first))
        return functional.cross_entropy(similarity, partner)


class SimCLR(Objective):
    def __init__(self, encoder: Encoder, views: Views, *, temperature: float = 0.5) -> None:
        super().__init__()
        self.encoder = encoder
        self.views = views
        self.temperature = temperature
        width = encoder.width
        self.projector = nn.Sequential(nn.Linear(width, width), nn.ReLU(inplace=True), nn.Linear(width, 128))

    def forward(self, batch: Batch) -> Tensor:
        both = torch.cat([self.views(batch.x).mT, self.views(batch.x).mT]).mT  # joined channels-last
        return nt_xent(*self.projector(self.encoder(both)).chunk(2), temperature=self.temperature)
