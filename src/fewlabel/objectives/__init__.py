"""What to minimise. To add a method, write its file and add a line to `PRETRAINING` or `ADAPTATION`."""

from fewlabel.objectives.adaptation import AdaBN, Adaptation, SourceOnly
from fewlabel.objectives.adast import ADAST
from fewlabel.objectives.adversarial import ADDA, CDAN, DANN
from fewlabel.objectives.base import Pretraining
from fewlabel.objectives.byol import BYOL
from fewlabel.objectives.dirtt import DIRTT
from fewlabel.objectives.joint import Joint
from fewlabel.objectives.mae import MAE
from fewlabel.objectives.moco import MoCo
from fewlabel.objectives.moments import MMD, DeepCORAL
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

ADAPTATION: dict[str, type[Adaptation]] = {
    "joint": Joint,
    "adast": ADAST,
    "source-only": SourceOnly,
    "adabn": AdaBN,
    "coral": DeepCORAL,
    "mmd": MMD,
    "dann": DANN,
    "adda": ADDA,
    "cdan": CDAN,
    "dirt-t": DIRTT,
}
