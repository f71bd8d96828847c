"""What to minimise. To add a pretraining method, write its file and add a line to `PRETRAINING`."""

from collections.abc import Callable

from fewlabel.augment.views import Views
from fewlabel.nets.encoder import Encoder
from fewlabel.objectives.base import Objective
from fewlabel.objectives.simclr import SimCLR

PRETRAINING: dict[str, Callable[[Encoder, Views], Objective]] = {
    "simclr": SimCLR,
}
