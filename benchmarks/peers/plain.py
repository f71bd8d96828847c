"""Plain PyTorch loops for TS-TCC, MAE and learning from labels, which no peer library has for these data."""

import numpy as np
import torch
from lightly.loss import NTXentLoss
from torch import nn
from torch.nn import functional
from torch.utils.data import TensorDataset

from peers.common import Network, ecg_views, perceptron


def transformer(width, hidden, blocks, dropout, activation):
    """With no dropout of attention's weights, as in ours."""
    block = nn.TransformerEncoderLayer(width, 4, hidden, dropout, activation, batch_first=True, norm_first=True)
    block.self_attn.dropout = 0
    return nn.TransformerEncoder(block, blocks, enable_nested_tensor=False)


class TemporalContrast(nn.Module):
    def __init__(self, encoder, horizon):
        super().__init__()
        width = 100 if encoder.length <= 64 else 64
        self.horizon, self.token = horizon, nn.Parameter(torch.randn(1, 1, width))
        self.embed, self.context = nn.Linear(encoder.depth, width), transformer(width, 64, 4, 0.1, "relu")
        self.guess, self.projector = nn.Linear(width, horizon * encoder.depth), perceptron(width, 64, 32, norm=True)

    def forward(self, past, future):
        """Each is (batch, steps, depth)."""
        end = 1 + int(torch.randint(past.shape[1] - self.horizon, ()))
        context = self.context(torch.cat([self.token.expand(len(past), 1, -1), self.embed(past[:, :end])], 1))[:, 0]
        guesses = self.guess(context).unflatten(1, (self.horizon, -1)).transpose(0, 1)
        choices = (guesses @ future[:, end : end + self.horizon].permute(1, 2, 0)).log_softmax(-1)
        return -choices.diagonal(dim1=1, dim2=2).mean(), self.projector(context)


def tstcc(trial, encoder=None):
    """With the paper's settings. As its authors do, it draws the views once, so they cost a step nothing."""
    encoder, rng, motion = encoder or Network(trial), np.random.default_rng(0), trial.x.shape[1] > 1
    contrast, contextual = TemporalContrast(encoder, 6 if motion else 50), NTXentLoss(0.2)

    def permuted(x):
        cuts = np.sort(rng.choice(x.shape[1], rng.integers(7 if motion else 11), replace=False))
        pieces = x.tensor_split(cuts.tolist(), 1)
        return torch.cat([pieces[it] for it in rng.permutation(len(pieces))], 1)

    def loss_of(*views):
        weak, strong = (functional.normalize(encoder.layers(it), dim=1).mT for it in views)
        (forth, first), (back, second) = contrast(weak, strong), contrast(strong, weak)
        return forth + back + 0.7 * contextual(first, second)

    weak = trial.x * (2 + 1.1 * torch.randn_like(trial.x[:, :1]))
    strong = torch.stack([permuted(it) for it in trial.x]) + 0.8 * torch.randn_like(trial.x)
    optimiser = trial.adam(encoder, contrast, rate=3e-4, betas=(0.9, 0.99), weight_decay=3e-4)
    trial.loop(optimiser, loss_of, trial.batches(TensorDataset(weak, strong)))


def mae(trial):
    patches, shown, values = 16, 4, trial.x[0].numel() // 16
    tokens = nn.ParameterList(0.02 * torch.randn(count, 64) for count in (1, 1, patches, 1 + patches))
    embed, encoder = nn.Linear(values, 64), nn.Sequential(transformer(64, 256, 2, 0, "gelu"), nn.LayerNorm(64))
    decoder = nn.Sequential(transformer(64, 256, 2, 0, "gelu"), nn.Linear(64, values))

    def loss_of(x, _):
        first, blank, positions, later_positions = tokens
        x = x.mT.reshape(len(x), patches, values)
        order = torch.rand(len(x), patches, 1, device=x.device).argsort(1)
        kept = (embed(x) + positions).take_along_dim(order[:, :shown], 1)
        seen = encoder(torch.cat([first.expand(len(x), 1, -1), kept], 1))
        filled = torch.cat([seen[:, 1:], blank.expand(len(x), patches - shown, -1)], 1)
        guess = decoder(torch.cat([seen[:, :1], filled.take_along_dim(order.argsort(1), 1)], 1) + later_positions)
        return (guess[:, 1:] - x).square().take_along_dim(order[:, shown:], 1).mean()

    trial.loop(trial.adam(tokens, embed, encoder, decoder), loss_of)


def supervised(trial):
    network = nn.Sequential(encoder := Network(trial), nn.Linear(encoder.width, 5))
    trial.loop(trial.adam(network), lambda x, y: functional.cross_entropy(network(ecg_views(x)), y))
