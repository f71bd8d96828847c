"""A pretrained encoder as it is stored and used: for features, or as the start of another run."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewlabel.core.errors import UserError
from fewlabel.core.files import write_json
from fewlabel.core.notebook import Summarised
from fewlabel.data.cohort import Cohort
from fewlabel.data.intake import Intake, in_order
from fewlabel.data.part import identity
from fewlabel.data.seen import SEEN_FILE, Seen
from fewlabel.models.outputs import outputs_on
from fewlabel.models.predictor import Architecture, encoder_for
from fewlabel.models.stored import loaded, read_versioned, store
from fewlabel.nets.encoder import Encoder
from fewlabel.train.device import choose_device

NAME = "encoder"


def holds_encoder(folder: Path) -> bool:
    return any((it / f"{NAME}.json").is_file() for it in (folder, folder / NAME))


class EncoderManifest(Intake):
    """The content of `encoder.json`."""

    format: Literal[1] = 1
    architecture: Architecture
    method: str
    collapsed: bool


@dataclass(frozen=True, repr=False)
class Embedding(Summarised):
    """`vectors` (items, width) has a row for each of `table`'s: NaN, where that has a `problem`."""

    table: pd.DataFrame
    vectors: NDArray[np.float32]

    def facts(self) -> dict[str, str]:
        (items, width), lost = self.vectors.shape, self.table["problem"].ne("").sum()
        return {
            "Vectors": f"{items:,} items of {width:,} features",
            "Table": ", ".join(self.table),
            "Unusable": f"{lost:,}, which have NaN" if lost else "",
        }


@dataclass(frozen=True, repr=False)
class Pretrained(Summarised):
    """`encoder` is a plain module from (batch, channels, *space) to features. `seen` is None if its file is missing."""

    manifest: EncoderManifest
    encoder: Encoder
    seen: Seen | None

    @classmethod
    def of(
        cls,
        intake: Intake,
        architecture: Architecture,
        method: str,
        encoder: Encoder,
        seen: Seen,
        *,
        collapsed: bool = False,
    ) -> Self:
        facts = intake.model_dump(include=set(Intake.model_fields))
        return cls(
            EncoderManifest(**facts, architecture=architecture, method=method, collapsed=collapsed), encoder, seen
        )

    def facts(self) -> dict[str, str]:
        return {
            "Input": self.manifest.contract.describe(),
            "Encoder": f"{self.manifest.architecture.name}, with {self.encoder.width:,} features",
            "Method": self.manifest.method,
        }

    def save(self, folder: Path) -> None:
        """The encoder's own folder can be passed on. The list of whom it saw is private, and lies beside it."""
        if self.seen:
            write_json(folder / SEEN_FILE, self.seen.model_dump(mode="json"))
        store(self.encoder, self.manifest, folder / NAME, NAME)

    @classmethod
    def load(cls, folder: Path, *, even_collapsed: bool = False) -> Self:
        """From the folder that `pretrain` or `fit` wrote, or from the encoder's folder inside it."""
        folder = folder.resolve() if (folder / f"{NAME}.json").is_file() else folder / NAME
        if not (path := folder / f"{NAME}.json").is_file():
            raise UserError(f"{folder.parent} holds no encoder. Give the folder of a finished pretrain or fit.")
        manifest = read_versioned(EncoderManifest, path)
        if manifest.collapsed and not even_collapsed:
            raise UserError(f"The encoder in {folder} collapsed in pretraining. Pretrain again, by another method.")
        build = partial(encoder_for, manifest.architecture, manifest.contract)
        encoder = loaded(build, folder / f"{NAME}.safetensors", pruned=manifest.contract.is_image)
        # Only where it lies as it was written: beside a copy, the list might be another encoder's.
        private = folder.with_name(SEEN_FILE)
        seen = read_versioned(Seen, private) if folder.name == NAME and private.is_file() else None
        return cls(manifest, encoder.eval(), seen)

    def embed(self, cohort: Cohort, *, timeline: bool | None = None, device: str = "auto") -> Embedding:
        """The mean features of each item's windows, with its label, patient and split where some are known."""
        part, lost = self.manifest.items(cohort, timeline, any_scale=True)
        vectors = np.zeros((0, self.encoder.width), dtype=np.float32)
        if len(part):
            (features,) = outputs_on([self.encoder], part, self.manifest.contract, choose_device(device), "Embedding")
            vectors = features.cpu().numpy()
            self.encoder.cpu()
        table, vectors = in_order(part, lost, vectors)
        known = [name for name in ("label", "patient", "split") if table[name].fillna("").any()]
        return Embedding(table[[*identity(table), *known, "problem"]].fillna(dict.fromkeys(known, "")), vectors)
