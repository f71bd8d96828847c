"""An encoder's features for new recordings or images: all of them, or the most informative."""

import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pandas as pd
from pydantic import NonNegativeInt

from fewlabel.core.errors import UserError
from fewlabel.core.files import atomic
from fewlabel.core.progress import quietly, say
from fewlabel.core.settings import Strict
from fewlabel.data.cohort import Cohort
from fewlabel.data.part import PLACE
from fewlabel.data.windows import Rows
from fewlabel.measure.selection import informative_features
from fewlabel.models.pretrained import Embedding, Pretrained
from fewlabel.models.stored import weights_digest
from fewlabel.train.team import on_all_cards
from fewlabel.workflows.explored import Explored
from fewlabel.workflows.load import PathLike, ReadingOptions, require_some_usable, to_run_on


class Choice(Strict):
    """The indexes of the `features` that were kept, and a digest of the `encoder` whose features they are."""

    features: tuple[NonNegativeInt, ...]
    encoder: str


COLUMNS = {"embedding", "file", "row", "start", "end", *PLACE, "label", "patient", "split", "problem"}


@dataclass(frozen=True, repr=False)
class Selected(Embedding):
    """`vectors` has only the columns `choice.features` of the encoder's, the most informative first."""

    choice: Choice


def load_encoder(folder: PathLike) -> Pretrained:
    """The encoder in a folder that `pretrain` or `fit` wrote. It loads onto the CPU."""
    return Pretrained.load(Path(folder).expanduser())


def embed(
    model: Pretrained | PathLike,
    data: Cohort | PathLike,
    labels: PathLike | pd.DataFrame | None = None,
    *,
    out: PathLike | None = None,
    rows: PathLike | pd.DataFrame | None = None,
    timeline: bool | None = None,
    features: int | None = None,
    features_like: Embedding | PathLike | None = None,
    device: str = "auto",
    quiet: bool = False,
    **options: Unpack[ReadingOptions],
) -> Embedding:
    """The features of each item in `data`: those that `predict` would answer for, but slides whole unless `timeline`.

    The sheet `labels` adds its spans, labels and patients. `out` is an `.npz` or a `.parquet` file. `features` keeps
    so many, chosen on the training part without labels; `features_like` keeps those of an earlier result.
    """
    path = None if out is None else Path(out).expanduser()
    if path:
        _require_replaceable(path)
    with quietly(quiet), on_all_cards(device):
        encoder = model if isinstance(model, Pretrained) else load_encoder(model)
        intake, width = encoder.manifest, encoder.encoder.width
        if features is not None and features_like is not None:
            raise UserError("--features and --features-like both say which features to keep. Give one of them.")
        if features is not None and not 1 <= features <= width:
            raise UserError(f"--features is {features:,}, and this encoder has {width:,}. Give from 1 to {width:,}.")
        choice = None if features_like is None else _earlier_choice(features_like, encoder)
        cohort = to_run_on(intake, data, rows, options, labels)
        timeline = bool(timeline) if intake.contract.is_image else intake.for_listed(timeline, rows is not None)
        embedding = encoder.embed(cohort, timeline=timeline, device=device)
        table, vectors = embedding.table, embedding.vectors
        if features:
            require_some_usable(table)
            choice = _choice(encoder, vectors, _training_rows(encoder, cohort, timeline, table), features)
    if choice:
        embedding = Selected(table, vectors[:, choice.features], choice)
    if path:
        _write(path, table, embedding.vectors, choice.model_dump(mode="json") if choice else {})
    require_some_usable(table)
    return embedding


def _training_rows(encoder: Pretrained, cohort: Cohort, timeline: bool | None, table: pd.DataFrame) -> Rows:
    """Of an embedding's `table`, which is in the cohort's order and has the unusable items too."""
    with quietly():
        explored = Explored(encoder, cohort, *encoder.manifest.items(cohort, timeline, any_scale=True))
    place = np.argsort(np.argsort(explored.part.table["position"].to_numpy(), kind="stable"))
    return np.flatnonzero(table["problem"].eq(""))[place[explored.training_rows()]]


def _choice(encoder: Pretrained, vectors: np.ndarray, rows: Rows, count: int) -> Choice:
    kept, explained = informative_features(vectors, rows, count)
    if len(kept) < count:
        raise UserError(
            f"--features is {count:,}, but among these {len(rows):,} training items {len(kept):,} features already "
            "explain all the others. Ask for fewer, or give more data."
        )
    say(f"{count:,} of {vectors.shape[1]:,} features explain {explained:.1%} of the variance in {len(rows):,} items.")
    return Choice(features=tuple(kept.tolist()), encoder=weights_digest(encoder.encoder))


def _earlier_choice(earlier: Embedding | PathLike, encoder: Pretrained) -> Choice:
    if isinstance(earlier, Embedding):
        name, choice = "That embedding", earlier.choice if isinstance(earlier, Selected) else None
    else:
        name, choice = str(earlier), _recorded(Path(earlier).expanduser())
    if not choice:
        raise UserError(f"{name} records no choice of features. Give --features-like an output of embed --features.")
    if choice.encoder != weights_digest(encoder.encoder) or max(choice.features) >= encoder.encoder.width:
        raise UserError(f"{name} holds another encoder's features. Give the model that made it, or use --features.")
    return choice


def _recorded(path: Path) -> Choice | None:
    if not path.is_file():
        raise UserError(f"{path} does not exist, or is not a file. Check --features-like.")
    try:
        if path.suffix == ".parquet":
            choice = Choice.model_validate(pd.read_parquet(path, columns=[]).attrs)
        else:
            with np.load(path) as arrays:
                choice = Choice.model_validate({name: arrays[name].tolist() for name in Choice.model_fields})
    except EOFError, KeyError, OSError, TypeError, ValueError, zipfile.BadZipFile:
        return None
    return choice if choice.features else None


def _require_replaceable(path: Path) -> None:
    if path.suffix not in (".npz", ".parquet"):
        raise UserError(f"{path} must end in .npz or .parquet.")
    if not path.exists():
        return
    try:
        if path.suffix == ".npz":
            with zipfile.ZipFile(path) as archive:
                names = {name.removesuffix(".npy") for name in archive.namelist()}
        else:
            from pyarrow import parquet

            names = set(parquet.read_schema(path).names)
    except OSError, ValueError, zipfile.BadZipFile:
        names = set()
    if not {"embedding", "file", "problem"} <= names <= COLUMNS | set(Choice.model_fields):
        raise UserError(f"{path} exists, and is not an earlier output of this command. Give --out a new file name.")


def _write(path: Path, table: pd.DataFrame, vectors: np.ndarray, choice: dict[str, Any]) -> None:
    with atomic(path) as scratch, scratch.open("wb") as file:
        if path.suffix == ".parquet":
            table = table.assign(embedding=list(vectors))
            table.attrs = choice
            table.to_parquet(file, index=False)
        else:
            # Not numpy.savez, whose first argument takes the name "file".
            numbers = table.select_dtypes("number")
            columns = {name: np.asarray(it) if name in numbers else it.to_numpy(str) for name, it in table.items()}
            with zipfile.ZipFile(file, "w") as archive:
                for name, values in ({"embedding": vectors} | columns | choice).items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, values, allow_pickle=False)
