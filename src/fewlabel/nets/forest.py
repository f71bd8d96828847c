"""Decision trees as a head made of tensors."""

import torch
from torch import Tensor, nn

# A tree counts for less where a feature lies this close to one of its thresholds, and for nothing right on it. The
# output is then continuous, so that rounding on another device cannot flip it.
MARGIN = 1e-3
FLOOR = 0.01  # of each probability: no tree's vote is a certainty


class Forest(nn.Module):
    """Features (batch, width) to raw outputs (batch, outputs): the mean of the trees' leaves, through the `link`.

    The nodes of all trees are numbered together, the `leaves` first. `branches` (nodes, 2) has those for a feature
    under and over the threshold; a leaf's are itself. If `apart`, each output has an equal run of the trees to itself.
    """

    roots: Tensor
    feature: Tensor
    threshold: Tensor
    branches: Tensor
    values: Tensor

    def __init__(self, trees: int, leaves: int, depth: int, outputs: int, link: str, *, apart: bool = False) -> None:
        super().__init__()
        self.depth, self.link, self.groups = depth, link, outputs if apart else 1
        nodes = 2 * leaves - trees
        self.register_buffer("roots", torch.zeros(trees, dtype=torch.int32))
        self.register_buffer("feature", torch.zeros(nodes, dtype=torch.int32))
        self.register_buffer("threshold", torch.zeros(nodes))
        self.register_buffer("branches", torch.zeros(nodes, 2, dtype=torch.int32))
        self.register_buffer("values", torch.zeros(leaves, outputs // self.groups))

    def forward(self, features: Tensor) -> Tensor:
        node = self.roots.long().expand(features.shape[0], -1)
        margin, branches = torch.full_like(node, MARGIN, dtype=features.dtype), self.branches.flatten()
        for _ in range(self.depth):
            over = features.gather(1, self.feature[node].long()) - self.threshold[node]
            margin, node = margin.minimum(over.abs()), branches[2 * node + (over > 0)].long()
        weights, votes = (it.unflatten(1, (self.groups, -1)) for it in (margin + MARGIN / 1000, self.values[node]))
        mean = ((weights[..., None] * votes).sum(2) / weights.sum(2, keepdim=True)).flatten(1)
        if self.link == "identity":
            return mean
        chance = mean * (1 - 2 * FLOOR) + FLOOR
        return chance.log() if self.link == "log" else chance.log() - (1 - chance).log()
