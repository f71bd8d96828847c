"""MiniRocket (Dempster, Schmidt and Webb, arXiv 2012.08791) as a torch module."""

import math
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from itertools import combinations
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from fewlabel.nets.layers import Standardise

TAPS = 9
KERNELS = math.comb(TAPS, 3)  # every way to weigh three taps by 2 and the other six by -1
MOST_DILATIONS = 32
MOST_MIXED_CHANNELS = 9
GRID, LARGEST = 2048, 64  # steps in a deviation, and deviations
WORTH_COMPILING = 50_000_000  # comparisons
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


class Dilation(nn.Module):
    """The 84 kernels at one dilation, each with its own mix of channels and `levels` thresholds."""

    weight: Tensor
    thresholds: Tensor

    def __init__(self, channels: int, dilation: int, levels: int, *, parity: int, stride: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.parity = parity
        self.stride = stride
        self.register_buffer("weight", torch.zeros(KERNELS, channels, TAPS))
        self.register_buffer("thresholds", torch.zeros(KERNELS, levels))

    def edge(self, samples: int) -> int:
        """The readings at each end where a kernel reaches outside the signal."""
        return min(math.ceil(self.dilation * (TAPS // 2) / self.stride), (math.ceil(samples / self.stride) - 1) // 2)

    def counted(self, x: NDArray[np.float32]) -> NDArray[np.float32]:
        """Exactly what `forward` gives, by a compiled loop."""
        from fewlabel.nets.counting import shares_above

        out, spacing = (
            np.empty((len(x), *self.thresholds.shape), np.float32),
            (self.dilation, self.stride, self.edge(x.shape[-1])),
        )
        shares_above(x, self.weight.numpy(), self.thresholds.numpy(), spacing, out)
        return out.reshape(len(x), -1)

    def responses(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Half of the kernels over all of the time, and the other half where they lie wholly inside the signal."""
        length, reach = x.shape[-1], self.dilation * (TAPS // 2)
        padded, firsts = functional.pad(x, (reach, reach)), range(0, 2 * reach + 1, self.dilation)
        taps = torch.stack([padded[..., it : it + length : self.stride] for it in firsts], dim=2).flatten(1, 2)
        weight = self.weight.flatten(1)
        edge = self.edge(length)
        inside = taps[..., edge : taps.shape[-1] - edge]
        half = KERNELS // 2
        return weight[:half].expand(x.shape[0], -1, -1) @ taps, weight[half:].expand(x.shape[0], -1, -1) @ inside

    def forward(self, x: Tensor) -> Tensor:
        """The share of the time that each response spends above each threshold, rescaled to [-1, 1]."""
        halves = zip(self.responses(x), self.thresholds.chunk(2), strict=True)
        # Signs stay in float32: comparing, then counting booleans, is several times slower on a CPU.
        shares = [(response[:, :, None] - levels[..., None]).sign_().mean(-1) for response, levels in halves]
        return torch.cat(shares, dim=1).flatten(1)

    def draw(self, examples: Tensor, quantiles: Tensor, rng: np.random.Generator) -> None:
        """Choose each kernel's channels, and set its thresholds at `quantiles` of its response to `examples`."""
        channels = self.weight.shape[1]
        weight = np.zeros(self.weight.shape, dtype=np.float32)
        patterns = list(combinations(range(TAPS), 3))
        for kernel, heavy in enumerate(patterns[self.parity :: 2] + patterns[1 - self.parity :: 2]):
            count = int((min(channels, MOST_MIXED_CHANNELS) + 1) ** rng.uniform())
            weight[kernel, rng.choice(channels, count, replace=False)] = np.where(np.isin(range(TAPS), heavy), 2, -1)
        self.weight.copy_(torch.from_numpy(weight))
        halves = zip(self.responses(examples), quantiles.chunk(2), self.thresholds.chunk(2), strict=True)
        for response, wanted, thresholds in halves:
            ordered = response.transpose(0, 1).flatten(1).sort().values
            # Digitised signals repeat their values. Moving off them keeps rounding from deciding a comparison.
            thresholds.copy_(ordered.gather(1, (wanted * (ordered.shape[1] - 1)).long()) + 2.5 / GRID)


class MiniRocket(nn.Module):
    """(batch, channels, samples) to (batch, width): `features`, rounded down to a multiple of 84.

    Responses are read at every `stride`-th sample. Call `draw` before use.
    """

    name = "minirocket"
    compared = 0

    def __init__(self, scale: Standardise, samples: int, features: int, stride: int = 1) -> None:
        super().__init__()
        self.scale = scale
        self.stride = stride
        per_kernel = max(features // KERNELS, 1)
        self.width = per_kernel * KERNELS
        widest = max((samples - 1) / (TAPS - 1), 1)
        spread = np.geomspace(1, widest, min(per_kernel, MOST_DILATIONS)).astype(int)
        dilations, levels = np.unique(np.resize(spread, per_kernel), return_counts=True)
        self.dilations = nn.ModuleList(
            Dilation(len(scale.mean), int(dilation), int(count), parity=index % 2, stride=stride)
            for index, (dilation, count) in enumerate(zip(dilations, levels, strict=True))
        )

    def draw(self, examples: Tensor, seed: int) -> None:
        """Draw channels and thresholds, from a few of `examples` (count, channels, samples) for each dilation."""
        rng = np.random.default_rng(seed)
        examples = self._on_grid(examples)
        drawn = 0
        for dilation in self.dilations:
            assert isinstance(dilation, Dilation)
            count = dilation.thresholds.numel()
            quantiles = torch.arange(drawn + 1, drawn + count + 1, dtype=torch.float64) * GOLDEN_RATIO % 1
            few = examples[rng.permutation(len(examples))[:8].tolist()]
            dilation.draw(few, quantiles.view(KERNELS, -1).float().to(examples.device), rng)
            drawn += count

    def forward(self, x: Tensor) -> Tensor:
        x = self._on_grid(x).contiguous()
        if torch.compiler.is_compiling() or not (x.is_cpu and x.dtype == torch.float32) or not self._repays(x):
            return torch.cat([dilation(x) for dilation in self.dilations], dim=1)

        def features(part: Tensor) -> Tensor:
            each = cast(Iterable[Dilation], self.dilations)
            return torch.from_numpy(np.hstack([it.counted(part.detach().numpy()) for it in each]))

        with ThreadPoolExecutor(torch.get_num_threads()) as threads:
            return torch.cat(list(threads.map(features, x.chunk(torch.get_num_threads()))))

    def _repays(self, x: Tensor) -> bool:
        """Whether this process has had enough to count to load the compiled loop."""
        MiniRocket.compared += len(x) * x.shape[-1] * self.width // self.stride
        return MiniRocket.compared > WORTH_COMPILING and len(x) > 0

    def _on_grid(self, x: Tensor) -> Tensor:
        """Sums of such values are exact in float32, so every order and device of adding gives the same features."""
        return (self.scale(x).clamp(-LARGEST, LARGEST) * GRID).round() / GRID
