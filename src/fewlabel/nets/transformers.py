"""Transformers over patches of time or over channels (Liu et al., arXiv 2403.09809), and their block."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from fewlabel.core.errors import UserError
from fewlabel.nets.layers import Body, Dropout

HEADS = 4
USUAL_PATCHES = 16
MOST_SAMPLES_IN_A_TOKEN = 1024


def learned(*shape: int) -> nn.Parameter:
    """A token, or a table of positions."""
    return nn.Parameter(nn.init.trunc_normal_(torch.empty(*shape), std=0.02))


def after_token(token: Tensor, x: Tensor) -> Tensor:
    """`x` (batch, tokens, width), with `token` (width,) put first."""
    return torch.cat([token.to(x.dtype).expand(len(x), 1, -1), x], dim=1)


def _attend(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, scale: float) -> Tensor:
    if not (query.is_cpu and query.dtype == torch.bfloat16):
        return functional.scaled_dot_product_attention(query, key, value, mask, scale=scale)
    # On so few tokens, the fused kernel's backward pass is ten times slower in bfloat16.
    scores = (query * scale) @ key.mT
    if mask is not None:
        scores += torch.where(mask, 0, -torch.inf).to(scores.dtype)
    return scores.softmax(-1) @ value


class Block(nn.Module):
    """Pre-norm attention, then a perceptron, over (batch, tokens, width). `scale` multiplies attention's scores."""

    def __init__(
        self,
        width: int,
        hidden: int,
        activation: type[nn.Module] = nn.GELU,
        *,
        dropout: float = 0.0,
        scale: float | None = None,
    ) -> None:
        super().__init__()
        self.scale = scale
        self.split = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width, bias=False))
        self.join = nn.Sequential(nn.Linear(width, width), Dropout(dropout))
        self.perceptron = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, hidden),
            activation(),
            Dropout(dropout),
            nn.Linear(hidden, width),
            Dropout(dropout),
        )

    def forward(self, x: Tensor, seen: Tensor | None = None, outputs: int | None = None) -> Tensor:
        """Only tokens that `seen` (batch, tokens) marks are attended to, and only the first `outputs` come out."""
        query, key, value = (part.transpose(1, 2) for part in self.split(x).unflatten(2, (3, HEADS, -1)).unbind(2))
        mask = None if seen is None else seen[:, None, None]
        attended = _attend(query[:, :, :outputs], key, value, mask, self.scale or key.shape[-1] ** -0.5)
        x = x[:, :outputs] + self.join(attended.transpose(1, 2).flatten(2))
        return x + self.perceptron(x)


class PatchTransformer(Body):
    """A token for each of about 16 patches of time, across all channels. Samples after the last patch are not seen."""

    depth, blocks, hidden = 96, 3, 192

    def __init__(self, channels: int, samples: int) -> None:
        super().__init__()
        self.patch = max(samples // USUAL_PATCHES, 2)
        self.length, self.width = samples // self.patch, 2 * self.depth
        self.embed = nn.Linear(channels * self.patch, self.depth)
        self.positions, self.token = learned(self.length, self.depth), learned(self.depth)
        self.layers = nn.Sequential(
            *(Block(self.depth, self.hidden) for _ in range(self.blocks)), nn.LayerNorm(self.depth)
        )

    def patches(self, x: Tensor) -> Tensor:
        """(batch, channels, samples) to (batch, length, patch * channels)."""
        return x.mT[:, : self.length * self.patch].unflatten(1, (self.length, self.patch)).flatten(2)

    def tokens(self, patches: Tensor, shown: Tensor | None = None) -> Tensor:
        """The class token, then a token for each patch, or for those that `shown` (batch, count) numbers."""
        x = self.embed(patches) + self.positions
        return self.layers(after_token(self.token, x if shown is None else x.take_along_dim(shown[..., None], 1)))

    def steps(self, x: Tensor) -> Tensor:
        return self.tokens(self.patches(x))[:, 1:]


class SmallPatchTransformer(PatchTransformer):
    """The paper's encoder for MAE. Its features are the class token's 64."""

    depth, blocks, hidden = 64, 2, 256

    def __init__(self, channels: int, samples: int) -> None:
        super().__init__(channels, samples)
        self.width = self.depth

    def forward(self, x: Tensor) -> Tensor:
        return self.tokens(self.patches(x))[:, 0]


class ChannelTransformer(Body):
    """The paper's encoder for SimCLR: each channel is one token, as wide as the crop is long."""

    def __init__(self, channels: int, samples: int) -> None:
        super().__init__()
        if samples > MOST_SAMPLES_IN_A_TOKEN:
            raise UserError(
                f"The channel-transformer takes up to {MOST_SAMPLES_IN_A_TOKEN:,} samples, and these windows have "
                f"{samples:,}. Choose another encoder, or lower --window or --rate."
            )
        self.length, self.depth, self.width = channels, samples, channels * samples
        heads = 1 if samples % 2 else 2
        self.layers = nn.Sequential(
            *(nn.TransformerEncoderLayer(samples, heads, 512, batch_first=True) for _ in range(2))
        )

    def steps(self, x: Tensor) -> Tensor:
        return self.layers(x)

    def forward(self, x: Tensor) -> Tensor:
        return self.steps(x).flatten(1)
