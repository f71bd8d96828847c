"""The masked autoencoder (He et al., arXiv 2111.06377): a few patches should be enough to fill in the others."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from fewlabel.augment.views import Views
from fewlabel.core.errors import UserError
from fewlabel.core.settings import Share
from fewlabel.data.batches import Batch
from fewlabel.nets.encoder import Encoder
from fewlabel.nets.transformers import Block, PatchTransformer, learned
from fewlabel.objectives.base import Pretraining

QUIET = 0.02  # in deviations of the cohort; it keeps a constant channel finite


def hidden_error(guess: Tensor, patches: Tensor, shown: Tensor) -> Tensor:
    """The mean squared error over `patches` (batch, length, values), but for those in `shown` (batch, count)."""
    errors = (guess.float() - patches).square().mean(2)
    return errors.scatter(1, shown, 0).sum() / (errors.numel() - shown.numel())


class MAE(Pretraining):
    """`ratio` is the share of the patches that is hidden.

    With `shapes`, each channel of the target is standardised within its crop, so that quiet signals count as much as
    loud ones.
    """

    def __init__(
        self,
        encoder: Encoder,
        views: Views,
        *,
        ratio: Share = 0.75,
        decoder_blocks: PositiveInt = 2,
        shapes: bool = False,
    ) -> None:
        super().__init__(encoder, views)
        if not isinstance(body := encoder.of_signals("MAE").body, PatchTransformer):
            raise UserError(f"MAE hides patches, which {encoder.name} does not have. Use the encoder transformer.")
        self.shapes = shapes
        self.shown = int(body.length * (1 - ratio) + 1e-9)
        if not 0 < self.shown < body.length:
            raise UserError(f"MAE's ratio of {ratio:g} shows {self.shown} of {body.length} patches. Change it.")
        self.mask_token, self.positions = learned(body.depth), learned(1 + body.length, body.depth)
        blocks = (Block(body.depth, body.hidden) for _ in range(decoder_blocks))
        self.decoder = nn.Sequential(*blocks, nn.Linear(body.depth, body.embed.in_features))

    @property
    def body(self) -> PatchTransformer:
        assert isinstance(self.encoder.body, PatchTransformer)
        return self.encoder.body

    def fill_in(self, patches: Tensor, shown: Tensor) -> Tensor:
        """A guess at all `patches` (batch, length, values), from those that `shown` (batch, count) numbers."""
        tokens = self.body.tokens(patches, shown)
        slots = nn.functional.pad(shown + 1, (1, 0))[..., None].expand_as(tokens)  # the class token comes first
        blanks = self.mask_token.to(tokens.dtype).expand(len(tokens), len(self.positions), -1)
        return self.decoder(blanks.scatter(1, slots, tokens) + self.positions)[:, 1:]

    def draw_shown(self, patches: Tensor) -> Tensor:
        return torch.rand(patches.shape[:2], device=patches.device).argsort(1)[:, : self.shown]

    def forward(self, batch: Batch) -> Tensor:
        x = target = self.encoder.of_signals("MAE").scale(self.views(batch.x))
        if self.shapes:
            target = (x - x.mean(-1, keepdim=True)) / (x.std(-1, keepdim=True) + QUIET)
        patches = self.body.patches(x)
        shown = self.draw_shown(patches)
        return hidden_error(self.fill_in(patches, shown), self.body.patches(target), shown)
