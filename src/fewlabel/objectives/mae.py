"""The masked autoencoder (He et al., arXiv 2111.06377): a few patches should be enough to fill in the others."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from fewlabel.augment.views import Views
from fewlabel.core.errors import UserError
from fewlabel.core.settings import Share
from fewlabel.data.batches import Batch
from fewlabel.nets.encoder import Encoder
from fewlabel.nets.transformers import Block, PatchTransformer, learned
from fewlabel.objectives.base import Pretraining

QUIET = 0.02  # in deviations of the cohort; it keeps a constant channel finite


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

    def fill_in(self, patches: Tensor, shown: Tensor, hidden: Tensor) -> Tensor:
        """A guess at the `patches` (batch, length, values) that `hidden` (batch, count) numbers, from those `shown`."""
        tokens = self.body.tokens(patches, shown)
        # Attention knows no order. With the blanks first, the last block can stop after them.
        slots = torch.cat([hidden + 1, functional.pad(shown + 1, (1, 0))], 1)  # the class token has position 0
        blanks = self.mask_token.to(tokens.dtype).expand(*hidden.shape, -1)
        *blocks, last, to_values = self.decoder
        x = torch.cat([blanks, tokens], 1) + functional.embedding(slots, self.positions)
        for block in blocks:
            x = block(x)
        return to_values(last(x, outputs=hidden.shape[1]))

    def draw_order(self, patches: Tensor) -> Tensor:
        return torch.rand(patches.shape[:2], device=patches.device).argsort(1)

    def forward(self, batch: Batch) -> Tensor:
        x = target = self.encoder.of_signals("MAE").scale(self.views(batch.x))
        if self.shapes:
            target = (x - x.mean(-1, keepdim=True)) / (x.std(-1, keepdim=True) + QUIET)
        patches = self.body.patches(x)
        shown, hidden = self.draw_order(patches).tensor_split([self.shown], 1)
        wanted = self.body.patches(target).take_along_dim(hidden[..., None], 1)
        return functional.mse_loss(self.fill_in(patches, shown, hidden).float(), wanted)
