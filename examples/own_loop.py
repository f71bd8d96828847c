"""Take a pretrained encoder, a loss and two transforms into your own training loop."""

import torch
from torch.nn import functional

import fewlabel as fl
from fewlabel.pytorch import gaussian_noise, nt_xent, time_warp

# Simulated signals (items, channels, time), each with a slow or a fast wave.
torch.manual_seed(0)
y = torch.arange(128) % 2
x = torch.sin((0.3 + 0.6 * y[:, None, None]) * torch.arange(64) + 6 * torch.rand(128, 2, 1))
x += 0.3 * torch.randn_like(x)

encoder = fl.Embedder(minutes=0.1).fit(x[:96]).encoder_  # or fl.load_encoder("run").encoder
head = torch.nn.Linear(encoder.width, 2)
optimiser = torch.optim.AdamW([*encoder.parameters(), *head.parameters()], lr=1e-3)

encoder.train()
for _ in range(30):
    batch = torch.randperm(96)[:16]
    first, second = (encoder(gaussian_noise(time_warp(x[batch], 0.1), 0.2)) for _ in range(2))
    loss = functional.cross_entropy(head(first), y[batch]) + 0.1 * nt_xent(first, second)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()

accuracy = (head(encoder.eval()(x[96:])).argmax(1) == y[96:]).float().mean().item()
print(f"Accuracy on new items: {accuracy:.2f}")
