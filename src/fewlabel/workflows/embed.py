"""An encoder's features for new recordings."""

import zipfile
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd

from fewlabel.core.errors import UserError
from fewlabel.core.files import atomic
from fewlabel.core.progress import quietly
from fewlabel.data.cohort import Cohort
from fewlabel.models.pretrained import Embedding, Pretrained
from fewlabel.workflows.load import PathLike, ReadingOptions, require_some_usable, to_run_on

COLUMNS = {"embedding", "file", "row", "start", "end", "label", "patient", "split", "problem"}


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
    device: str = "auto",
    quiet: bool = False,
    **options: Unpack[ReadingOptions],
) -> Embedding:
    """The features of each item in `data`, which are the items that `predict` would answer for.

    The sheet `labels` adds its spans, labels and patients. `out` is an `.npz` or a `.parquet` file.
    """
    path = None if out is None else Path(out).expanduser()
    if path:
        _require_replaceable(path)
    with quietly(quiet):
        encoder = model if isinstance(model, Pretrained) else load_encoder(model)
        cohort = to_run_on(encoder.manifest, data, rows, options, labels)
        embedding = encoder.embed(
            cohort, timeline=encoder.manifest.for_listed(timeline, rows is not None), device=device
        )
    if path:
        _write(path, embedding)
    require_some_usable(embedding.table)
    return embedding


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
    except (OSError, ValueError, zipfile.BadZipFile):
        names = set()
    if not {"embedding", "file", "problem"} <= names <= COLUMNS:
        raise UserError(f"{path} exists, and is not an earlier output of this command. Give --out a new file name.")


def _write(path: Path, embedding: Embedding) -> None:
    table, vectors = embedding.table, embedding.vectors
    with atomic(path) as scratch, scratch.open("wb") as file:
        if path.suffix == ".parquet":
            table.assign(embedding=list(vectors)).to_parquet(file, index=False)
        else:
            # Not numpy.savez, whose first argument takes the name "file".
            numbers = table.select_dtypes("number")
            columns = {name: np.asarray(it) if name in numbers else it.to_numpy(str) for name, it in table.items()}
            with zipfile.ZipFile(file, "w") as archive:
                for name, values in ({"embedding": vectors} | columns).items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, values, allow_pickle=False)
