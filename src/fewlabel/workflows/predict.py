"""Using a model on new recordings."""

from pathlib import Path
from typing import Unpack

import pandas as pd

from fewlabel.core.errors import UserError
from fewlabel.core.progress import quietly
from fewlabel.core.settings import Reading
from fewlabel.core.tables import require_replaceable, write_table
from fewlabel.data.cohort import Cohort
from fewlabel.models.model import Model
from fewlabel.readers.discover import RUN_MARKER
from fewlabel.workflows.load import PathLike, ReadingOptions, as_cohort, as_sheet


def load_model(run: PathLike) -> Model:
    """The model in a run's folder, or in a copy of its `model` folder. It loads onto the CPU."""
    run = Path(run).expanduser()
    for folder in (run / "model", run):
        if (folder / "model.json").is_file():
            return Model.load(folder)
    if (run / RUN_MARKER).is_file():
        raise UserError(f"{run} is unfinished and has no model yet. Repeat the fit command to finish it.")
    raise UserError(f"{run} holds no model. Give the folder that fit wrote, or the model folder inside it.")


def predict(
    run: Model | PathLike,
    data: Cohort | PathLike,
    *,
    out: PathLike | None = None,
    rows: PathLike | pd.DataFrame | None = None,
    device: str = "auto",
    quiet: bool = False,
    **options: Unpack[ReadingOptions],
) -> pd.DataFrame:
    """A prediction for every recording in `data`, or for those that the sheet `rows` lists, in its order.

    A recording that cannot be used keeps its row, with the cause under `problem`. The table also goes to `out`.
    """
    path = None if out is None else Path(out).expanduser()
    if path:
        require_replaceable(path, r'file,(row,)?prediction,(p_[^,]*,|"p_([^"]|"")*",)*problem')
        if path.name == "predictions.csv" and path.with_name(RUN_MARKER).exists():
            raise UserError(f"{path} holds a run's own test predictions. Give --out another file name.")
    with quietly(quiet):
        model = run if isinstance(run, Model) else load_model(run)
        cohort = as_cohort(data, None, Reading(), options)
        table = model.predict(cohort if rows is None else cohort.listed_in(as_sheet(rows)), device=device)
        if path:
            write_table(path, table)
    if table["problem"].ne("").all():
        raise UserError(f"No recording could be used. {table['file'].iloc[0]}: {table['problem'].iloc[0]}")
    return table
