"""What to minimise. To add a method, write its file and add a line to `PRETRAINING` or `ADAPTATION`."""

from typing import TYPE_CHECKING

from fewlabel.core.registry import Registry

if TYPE_CHECKING:
    from fewlabel.objectives.adaptation import Adaptation
    from fewlabel.objectives.base import Pretraining

PRETRAINING: Registry[type[Pretraining]] = Registry(
    __name__,
    {
        "simclr": "simclr:SimCLR",
        "moco": "moco:MoCo",
        "byol": "byol:BYOL",
        "swav": "swav:SwAV",
        "tstcc": "tstcc:TSTCC",
        "mae": "mae:MAE",
    },
)

ADAPTATION: Registry[type[Adaptation]] = Registry(
    __name__,
    {
        "joint": "joint:Joint",
        "adast": "adast:ADAST",
        "source-only": "adaptation:SourceOnly",
        "adabn": "adaptation:AdaBN",
        "coral": "moments:DeepCORAL",
        "mmd": "moments:MMD",
        "dann": "adversarial:DANN",
        "adda": "adversarial:ADDA",
        "cdan": "adversarial:CDAN",
        "dirt-t": "dirtt:DIRTT",
    },
)
