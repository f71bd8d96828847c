"""Pretrain with your own objective on our loop. This one is Barlow Twins (Zbontar et al., arXiv 2103.03230)."""

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor

import fewlabel as fl
from fewlabel.pytorch import Batch, Encoder, Pretraining, Views, perceptron, spanning


class BarlowTwins(Pretraining):
    """Each feature should agree between two views, and with no other feature."""

    capturable = True  # fixed shapes, and nothing on the host: a GPU may replay its steps

    def __init__(self, encoder: Encoder, views: Views, *, redundancy: float = 0.005) -> None:
        super().__init__(encoder, views)
        self.redundancy = redundancy
        self.projector = perceptron(encoder.width, 256, 128)

    def forward(self, batch: Batch) -> Tensor:
        both = self.projector(self.encoder(self.views.pair(batch))).float()
        # With several GPUs, `spanning` gathers the whole batch.
        first, second = ((it - it.mean(0)) / (it.var(0) + 1e-5).sqrt() for it in map(spanning, both.chunk(2)))
        same = torch.eye(both.shape[1], device=both.device)
        errors = (first.T @ second / len(first) - same).square()
        return (errors * (same + self.redundancy * (1 - same))).sum()


# Simulated signals (items, channels, time), each with a slow or a fast wave.
rng = np.random.default_rng(0)
y = np.arange(128) % 2
x = np.sin((0.3 + 0.6 * y[:, None, None]) * np.arange(64) + rng.uniform(0, 6, (128, 2, 1)))
x += rng.normal(0, 0.3, x.shape)

# fl.pretrain and fl.fit take `method` too.
pipeline = make_pipeline(fl.Embedder(method=BarlowTwins, minutes=0.1), StandardScaler(), LogisticRegression())
pipeline.fit(x[:16], y[:16], embedder__unlabelled=x[16:96])
accuracy = pipeline.score(x[96:], y[96:])
print(f"Accuracy on new items, from 16 labels: {accuracy:.2f}")
