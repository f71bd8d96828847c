"""The optimiser's settings, and its learning rate over time."""

import math
from typing import Literal

from fewlabel.core.settings import Positive, Share, Strict


class Optimiser(Strict):
    """In each phase the rate rises to `rate` over the share `warm_up`, and falls to zero if `cosine`.

    Weight decay is on matrices only, and for Adam it is AdamW's. If `coupled`, Adam alone takes it as an L2 penalty
    on every parameter instead. LARS's momentum is the first of `betas`.
    """

    name: Literal["adam", "lars", "lamb"] = "adam"
    rate: Positive
    weight_decay: Share = 0.05
    coupled: bool = False
    betas: tuple[Share, Share] = (0.9, 0.999)
    warm_up: Share = 0.1
    cosine: bool = True

    def rate_at(self, progress: float) -> float:
        rise = min(progress / self.warm_up, 1) if self.warm_up else 1
        return self.rate * rise * ((1 + math.cos(math.pi * progress)) / 2 if self.cosine else 1)

    def schedule(self, steps: int) -> Schedule:
        return Schedule(steps=steps, **self.model_dump(include=set(Optimiser.model_fields)))


class Schedule(Optimiser):
    steps: int
