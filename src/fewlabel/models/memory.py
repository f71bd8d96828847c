"""Image features that are kept, since every fold of a cross-validation shows the same tiles to a frozen encoder."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial

import torch
from torch import Tensor, nn

from fewlabel.core.seeds import digest
from fewlabel.models.stored import weights_digest
from fewlabel.nets.image_encoder import ImageEncoder, ImageMaps

MOST_BYTES = 2_000_000_000


@dataclass
class _Memory:
    features: dict[tuple[str, bytes], Tensor] = field(default_factory=dict)
    size: int = 0

    def recall(self, encode: Callable[[Tensor], Tensor], encoder: str, x: Tensor) -> Tensor:
        keys = [(encoder, hashlib.sha1(it.numpy().tobytes()).digest()) for it in x.movedim(1, -1).cpu()]
        new = [row for row, key in enumerate(keys) if key not in self.features]
        found = dict(zip((keys[row] for row in new), encode(x[new]).cpu() if new else (), strict=True))
        if self.size < MOST_BYTES:
            self.features |= found
            self.size += sum(it.nbytes for it in found.values())
        return torch.stack([found[key] if key in found else self.features[key] for key in keys]).to(x.device)


_memory: ContextVar[_Memory | None] = ContextVar("memory", default=None)


@contextmanager
def remembering(wanted: bool = True) -> Iterator[None]:
    """Inside the block, `recalled` modules work out each tile's features once."""
    token = _memory.set(_Memory() if wanted else None)
    try:
        yield
    finally:
        _memory.reset(token)


@contextmanager
def recalled(module: nn.Module) -> Iterator[None]:
    memory = _memory.get()
    encoders = [it for it in module.modules() if isinstance(it, ImageEncoder) and not isinstance(it, ImageMaps)]
    for it in encoders if memory else ():
        assert memory
        vars(it)["forward"] = partial(memory.recall, it.forward, digest(it.sight, it.crop, weights_digest(it)))
    try:
        yield
    finally:
        for it in encoders:
            vars(it).pop("forward", None)
