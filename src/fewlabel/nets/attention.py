"""Attention pooling (Ilse et al., arXiv 1802.04712): a slide's answer is a weighted mean of its tiles' answers."""

import torch
from torch import Tensor, nn

COMPONENTS, HIDDEN = 128, 32


class AttentionHead(nn.Module):
    """Tiles' features (tiles, width) to (tiles, outputs + 1): raw outputs, then a score of how much the tile counts.

    `project` is not learnt from labels. It only makes the tiles of many slides small enough to hold.
    """

    def __init__(self, width: int, outputs: int) -> None:
        super().__init__()
        self.project = nn.Linear(width, COMPONENTS).requires_grad_(False)
        self.last = nn.Linear(COMPONENTS, outputs)
        self.gates = nn.Linear(COMPONENTS, 2 * HIDDEN)
        self.score = nn.Linear(HIDDEN, 1, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        return self.judge(self.project(features))

    def judge(self, components: Tensor) -> Tensor:
        content, gate = self.gates(components).chunk(2, -1)
        return torch.cat([self.last(components), self.score(content.tanh() * gate.sigmoid())], -1)


def attention(scores: Tensor, bag: Tensor, bags: int) -> Tensor:
    """The softmax of `scores` (tiles,) within each bag. `bag` (tiles,) numbers each tile's."""
    peaks = scores.new_full((bags,), -torch.inf).scatter_reduce(0, bag, scores.detach(), "amax")
    weights = (scores - peaks[bag]).exp()
    return weights / weights.new_zeros(bags).scatter_add(0, bag, weights)[bag]


def pooled(judged: Tensor, bag: Tensor, bags: int) -> Tensor:
    """(bags, outputs), from what an `AttentionHead` gave for their tiles."""
    weighted = judged[:, :-1].float() * attention(judged[:, -1].float(), bag, bags)[:, None]
    return weighted.new_zeros(bags, weighted.shape[1]).scatter_add(0, bag[:, None].expand_as(weighted), weighted)
