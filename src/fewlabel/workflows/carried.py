"""What was trained earlier and is now used on other data."""

from pathlib import Path
from typing import Literal

import pandas as pd

from fewlabel.core.errors import UserError
from fewlabel.core.settings import Settings
from fewlabel.data.seen import Seen
from fewlabel.models.pretrained import Pretrained, holds_encoder
from fewlabel.nets.encoder import BODIES
from fewlabel.objectives import PRETRAINING

Unchecked = Literal["", "patients", "recordings"]


def encoder_folder(settings: Settings, *, images: bool) -> Path | None:
    """The folder that `encoder` names, unless it names a network to train, or outside weights for images."""
    folder = Path(settings.encoder or "").expanduser()
    if not settings.encoder or settings.encoder in BODIES or (images and not holds_encoder(folder)):
        return None
    if not folder.is_dir():
        raise UserError(
            f"There is no encoder named {settings.encoder!r}. Give a folder that pretrain or fit wrote, or one of: "
            f"{', '.join(BODIES)}."
        )
    return folder


def for_carried(settings: Settings, carried: Pretrained) -> Settings:
    """The settings with the encoder's name for its folder, and with our own recipe for its method."""
    contract = carried.manifest.contract
    if settings.rate not in (None, contract.rate) or (settings.channels or contract.channels) != contract.channels:
        raise UserError(f"The encoder takes {contract.describe()}. Leave out --rate and --channels.")
    method = carried.manifest.method if carried.manifest.method in PRETRAINING else None
    return settings.model_copy(update={"encoder": carried.manifest.architecture.name, "method": method, "recipe": None})


def least_unchecked(seen: Seen | None, test: pd.DataFrame, settings: Settings, *, same_channels: bool) -> Unchecked:
    """The least that cannot be checked of whether the items `test` were `seen`."""
    if not seen:
        return "recordings"
    by_id = not (seen.anonymous or settings.other_people) and test["known_as"].all()
    if by_id or test["fingerprint"].isin(set(seen.set_aside)).all():
        return ""
    return "patients" if same_channels else "recordings"  # other channels give a recording another fingerprint
