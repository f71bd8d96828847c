"""Train your own network in the place of ours: from scratch, pretrained and fine-tuned."""

import numpy as np
from torch import nn

import fewlabel as fl


class TwoLayers(nn.Sequential):
    """From scaled crops (batch, channels, samples) to (batch, features)."""

    def __init__(self, channels: int, samples: int) -> None:
        super().__init__(
            nn.Conv1d(channels, 32, 7, stride=2),
            nn.BatchNorm1d(32),
            nn.ReLU(),
            nn.Conv1d(32, 32, 3),
            nn.AdaptiveMaxPool1d(1),
            nn.Flatten(),
        )


# Simulated signals (items, channels, time), each with a slow or a fast wave.
rng = np.random.default_rng(0)
y = np.arange(128) % 2
x = np.sin((0.3 + 0.6 * y[:, None, None]) * np.arange(64) + rng.uniform(0, 6, (128, 2, 1)))
x += rng.normal(0, 0.3, x.shape)

classifier = fl.Classifier(encoder=TwoLayers, minutes=0.2).fit(x[:96], y[:96], groups=np.arange(96) // 4)
accuracy = classifier.score(x[96:], y[96:])
print(f"Accuracy on new items: {accuracy:.2f}")
print(classifier.model_)
# A saved model only names TwoLayers. Another process calls fl.register(TwoLayers) before it loads one.
