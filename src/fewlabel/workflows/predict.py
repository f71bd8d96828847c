"""Using a model on new recordings."""

from pathlib import Path
from typing import Unpack

import pandas as pd
import torch

from fewlabel.core.errors import UserError
from fewlabel.core.maps import replacing
from fewlabel.core.progress import quietly, say
from fewlabel.core.tables import require_replaceable, write_table
from fewlabel.data.cohort import Cohort
from fewlabel.data.part import Part
from fewlabel.models.model import Answer, Model
from fewlabel.readers.discover import RUN_MARKER
from fewlabel.train.device import choose_device
from fewlabel.workflows.load import PathLike, ReadingOptions, require_some_usable, to_run_on
from fewlabel.workflows.output import Output

HEADER = r'file,(row,)?(start,end,)?(x,y,side,)?prediction,(p_[^,]*,|"p_([^"]|"")*",)*unfamiliar,problem'


def load_model(run: PathLike) -> Model:
    """The model in a run's folder, or in a copy of its `model` folder. It loads onto the CPU."""
    run = Path(run).expanduser()
    for folder in (run / "model", run):
        if (folder / "model.json").is_file():
            if Output(run).unfinished:
                say(f"{run} is unfinished. This is its model so far.")
            return Model.load(folder)
    if (run / "encoder").is_dir():
        raise UserError(f"{run} holds only an encoder. Give it to embed, or to fit with --encoder.")
    if (run / RUN_MARKER).is_file():
        raise UserError(f"{run} is unfinished and has no model yet. Repeat the fit command to finish it.")
    raise UserError(f"{run} holds no model. Give the folder that fit wrote, or the model folder inside it.")


def predict(
    run: Model | PathLike,
    data: Cohort | PathLike,
    *,
    out: PathLike | None = None,
    rows: PathLike | pd.DataFrame | None = None,
    timeline: bool | None = None,
    page: PathLike | None = None,
    device: str = "auto",
    quiet: bool = False,
    **options: Unpack[ReadingOptions],
) -> pd.DataFrame:
    """A prediction for every recording in `data`, or for those that the sheet `rows` lists, in its order.

    A recording that cannot be used keeps its row, with the cause under `problem`. The table also goes to `out`.
    Long recordings get a `timeline`, as `Model.predict` describes, which the private HTML file `page` draws.
    Masks, and the heat maps of slides, go to a folder beside `out`.
    """
    path, drawing = (None if it is None else Path(it).expanduser() for it in (out, page))
    _require_free(path, drawing)
    with quietly(quiet):
        model, chosen = run if isinstance(run, Model) else load_model(run), choose_device(device)
        cohort = to_run_on(model.manifest, data, rows, options)
        part, lost = model.items(cohort, model.manifest.for_listed(timeline, rows is not None))
        table = model.tabulate(part, _answer(model, part, chosen, path), chosen, lost)
        for file, count in part.lost_tiles().items():
            say(f"{file}: {count:,} tiles cannot be read, and are taken as glass.")
        if path:
            write_table(path, table)
        require_some_usable(table)
        flagged, scored = table["unfamiliar"].gt(1).sum(), table["unfamiliar"].count()
        say(f"{flagged:,} of {scored:,} are unfamiliar, with a score over 1. At home about 1 in 20 is.")
        if 2 * flagged > scored:
            causes = "scale and stain" if model.contract.is_image else "gain, unit and rate"
            say(f"So most are unlike the training data. Check their {causes} before you trust the answers.")
    if drawing:
        from fewlabel.report.timelines import write_timelines  # matplotlib takes longer to load than one prediction

        if "start" not in table:
            raise UserError("--page draws timelines, but each recording has one prediction. Add --timeline.")
        write_timelines(drawing, table, model.task)
    return table


def _require_free(table: Path | None, page: Path | None) -> None:
    if table:
        require_replaceable(table, HEADER)
        if table.name == "predictions.csv" and table.with_name(RUN_MARKER).exists():
            raise UserError(f"{table} holds a run's own test predictions. Give --out another file name.")
    if page and (page.exists() or page == table):
        raise UserError(f"{page} exists. Give --page a new file name.")


def _answer(model: Model, part: Part, device: torch.device, table: Path | None) -> Answer:
    """Masks, or the heat maps of slides, are written to a folder beside the `table`."""
    masks = model.task.kind == "mask"
    if not (table and model.contract.is_image and (masks or any(it.is_slide for it in part.pictures))):
        return model.answer(part, device)
    folder = table.with_name(f"{table.stem}-{'masks' if masks else 'maps'}")
    with replacing(folder):
        answer = model.answer(part, device, folder)
        if len(answer.tiles):
            from fewlabel.report.heat import write_heat_maps

            sources = dict(zip(part.table["file"], (it.source for it in part.pictures), strict=True))
            write_heat_maps(folder, answer.tiles, sources, model.task)
    if len(answer.tiles) or answer.masks:
        say(f"The {'masks' if masks else 'heat maps'} are in {folder}, as pictures and as GeoJSON.")
    return answer
