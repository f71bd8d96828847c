"""TS-TCC (Eldele et al., arXiv 2106.14112), and its class-aware extension (arXiv 2208.06616).

A summary of one view's past should pick out the other view's future, and the two summaries should agree.
"""

import torch
from pydantic import NonNegativeFloat, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from fewlabel.augment.views import Views
from fewlabel.core.errors import UserError
from fewlabel.core.settings import Positive, Share
from fewlabel.core.spanning import spanning
from fewlabel.data.batches import Batch
from fewlabel.nets.encoder import Encoder
from fewlabel.nets.layers import perceptron
from fewlabel.nets.transformers import Block, after_token, learned
from fewlabel.objectives.base import Pretraining, in_float32
from fewlabel.objectives.simclr import log_choices, nt_xent

CUT_TO = 8  # steps: each distinct length has kernels of its own to prepare


def temporal_loss(guesses: Tensor, futures: Tensor) -> Tensor:
    """The cross-entropy of each guess's picking its own future in the batch. Both are (..., batch, depth)."""
    guesses, futures = spanning(guesses, -2), spanning(futures, -2)
    with in_float32(guesses):
        return -(guesses.float() @ futures.float().mT).log_softmax(-1).diagonal(dim1=-2, dim2=-1).mean()


def class_contrast(first: Tensor, second: Tensor, targets: Tensor, *, temperature: float) -> Tensor:
    """NT-Xent in which all views with the same `targets` (pairs, classes), of 0 and 1, are partners."""
    first, second, targets = map(spanning, (first, second, targets))
    choices = log_choices(torch.cat([first, second]), temperature)
    alike = (targets[:, None] == targets).all(2).repeat(2, 2)
    alike.diagonal().fill_(False)
    return -(choices.where(alike, 0).sum(1) / alike.sum(1)).mean()


class Context(nn.Module):
    """Summarises steps (batch, length, depth) as (batch, width). Their order counts only with `positions`."""

    def __init__(self, length: int, depth: int, width: int, *, positions: bool, dropout: float) -> None:
        super().__init__()
        self.embed = nn.Linear(depth, width)
        self.token = nn.Parameter(torch.randn(width))
        self.positions = learned(length, width) if positions else None
        self.blocks = nn.ModuleList(Block(width, 64, nn.ReLU, dropout=dropout, scale=width**-0.5) for _ in range(4))

    def forward(self, steps: Tensor, last: Tensor) -> Tensor:
        """Steps after each sample's `last` (batch,) are masked, so that they need not be cut."""
        x = self.embed(steps)
        x = after_token(self.token, x if self.positions is None else x + self.positions[: steps.shape[1]])
        seen = torch.arange(-1, steps.shape[1], device=steps.device) <= last[:, None]
        for block in self.blocks:
            x = block(x, seen, outputs=1 if block is self.blocks[-1] else None)
        return x[:, 0]


class TSTCC(Pretraining):
    """`horizon` is how many steps ahead are guessed: by default two fifths of the encoder's, and at most 50.

    Without `cross_view` each view guesses its own future. A batch with targets makes the contextual loss class-aware.
    """

    def __init__(
        self,
        encoder: Encoder,
        views: Views,
        *,
        horizon: PositiveInt | None = None,
        temperature: Positive = 0.2,
        temporal: NonNegativeFloat = 1.0,
        contextual: NonNegativeFloat = 0.7,
        cross_view: bool = True,
        positions: bool = False,
        dropout: Share = 0.1,
    ) -> None:
        super().__init__(encoder, views)
        body = encoder.of_signals("TS-TCC").body
        length, depth = body.length, body.depth
        self.horizon = horizon or min(max(round(0.4 * length), 1), 50)
        if length <= self.horizon:
            raise UserError(
                f"TS-TCC guesses {self.horizon} steps ahead, but {encoder.name} makes only {length} of "
                f"{encoder.crop} samples. Use a longer --window or another encoder."
            )
        self.temperature, self.temporal, self.contextual, self.cross_view = (
            temperature,
            temporal,
            contextual,
            cross_view,
        )
        self.past, width = length - self.horizon, 100 if length <= 64 else 64
        self.context = Context(self.past, depth, width, positions=positions, dropout=dropout)
        self.guess = nn.Linear(width, self.horizon * depth)
        self.projector = perceptron(width, 64, 32)

    def compared(self, x: Tensor) -> Tensor:
        return self.context(self._steps(x)[:, : self.past], torch.full((len(x),), self.past - 1, device=x.device))

    def forward(self, batch: Batch) -> Tensor:
        # Unlike views go through apart: batch norm then removes the gain and the noise level that tell them apart.
        steps = torch.cat([self._steps(x) for x in self.views.pair(batch).chunk(2 if self.views.plan.second else 1)])
        last = spanning(torch.randint(self.past, (2,), device=steps.device))[:2]  # each direction has its own
        context = self._contexts(steps, last)

        ahead = last[:, None] + torch.arange(1, self.horizon + 1, device=steps.device)
        by_view = steps.unflatten(0, (2, -1))
        futures = (by_view.flip(0) if self.cross_view else by_view).take_along_dim(ahead[:, None, :, None], 2)
        temporal = 2 * temporal_loss(self.guess(context).view(futures.shape).transpose(1, 2), futures.transpose(1, 2))

        first, second = self.projector(context).chunk(2)
        if batch.target is None:
            contextual = nt_xent(first, second, temperature=self.temperature)
        else:
            contextual = class_contrast(first, second, batch.target, temperature=self.temperature)
        return self.temporal * temporal + self.contextual * contextual

    def _contexts(self, steps: Tensor, last: Tensor) -> Tensor:
        """A GPU's graph needs one shape. A CPU is better off without the steps that nothing attends to."""
        each = last.repeat_interleave(len(steps) // 2)
        if not steps.is_cpu or self.past <= 2 * CUT_TO:
            return self.context(steps[:, : self.past], each)
        lengths = ((last // CUT_TO + 1) * CUT_TO).clamp(max=self.past).tolist()
        views = zip(steps.chunk(2), each.chunk(2), lengths, strict=True)
        return torch.cat([self.context(view[:, :length], own) for view, own, length in views])

    def _steps(self, x: Tensor) -> Tensor:
        encoder = self.encoder.of_signals("TS-TCC")
        return functional.normalize(encoder.body.steps(encoder.scale(x)), dim=2)
