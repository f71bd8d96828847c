"""What to minimise. To add a pretraining method, write its file and add a line to `PRETRAINING`."""

from fewlabel.objectives.base import Pretraining
from fewlabel.objectives.byol import BYOL
from fewlabel.objectives.mae import MAE
from fewlabel.objectives.moco import MoCo
from fewlabel.objectives.simclr import SimCLR
from fewlabel.objectives.swav import SwAV
from fewlabel.objectives.tstcc import TSTCC

PRETRAINING: dict[str, type[Pretraining]] = {
    "simclr": SimCLR,
    "moco": MoCo,
    "byol": BYOL,
    "swav": SwAV,
    "tstcc": TSTCC,
    "mae": MAE,
}
