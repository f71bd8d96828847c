"""Using a model on new recordings."""

from contextlib import nullcontext
from pathlib import Path
from typing import Unpack

import pandas as pd

from fewlabel.core.errors import UserError
from fewlabel.core.maps import replacing
from fewlabel.core.progress import quietly, say
from fewlabel.core.tables import require_replaceable, write_table
from fewlabel.data.cohort import Cohort
from fewlabel.models.model import Model
from fewlabel.readers.discover import RUN_MARKER
from fewlabel.train.device import choose_device
from fewlabel.workflows.load import PathLike, ReadingOptions, require_some_usable, to_run_on
from fewlabel.workflows.output import Output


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
    path = None if out is None else Path(out).expanduser()
    if path:
        require_replaceable(
            path, r'file,(row,)?(start,end,)?(x,y,side,)?prediction,(p_[^,]*,|"p_([^"]|"")*",)*unfamiliar,problem'
        )
        if path.name == "predictions.csv" and path.with_name(RUN_MARKER).exists():
            raise UserError(f"{path} holds a run's own test predictions. Give --out another file name.")
    drawing = None if page is None else Path(page).expanduser()
    if drawing and (drawing.exists() or drawing == path):
        raise UserError(f"{drawing} exists. Give --page a new file name.")
    with quietly(quiet):
        model = run if isinstance(run, Model) else load_model(run)
        cohort = to_run_on(model.manifest, data, rows, options)
        maps = path and path.with_name(f"{path.stem}-{'masks' if model.task.kind == 'mask' else 'maps'}")
        part, lost = model.items(cohort, model.manifest.for_listed(timeline, rows is not None))
        draws = model.contract.is_image and (model.task.kind == "mask" or any(it.is_slide for it in part.pictures))
        with replacing(maps) if maps and draws else nullcontext():
            answer = model.answer(part, chosen := choose_device(device), maps)
            if maps and len(answer.tiles):
                from fewlabel.report.heat import write_heat_maps

                sources = dict(zip(part.table["file"], (it.source for it in part.pictures), strict=True))
                write_heat_maps(maps, answer.tiles, sources, model.task)
        table = model.tabulate(part, answer, chosen, lost)
        for file, count in part.lost_tiles().items():
            say(f"{file}: {count:,} tiles cannot be read, and are taken as glass.")
        if maps and (len(answer.tiles) or answer.masks):
            say(f"The {'masks' if answer.masks else 'heat maps'} are in {maps}, as pictures and as GeoJSON.")
    if path:
        write_table(path, table)
    require_some_usable(table)
    with quietly(quiet):
        flagged, scored = table["unfamiliar"].gt(1).sum(), table["unfamiliar"].count()
        say(f"{flagged:,} of {scored:,} are unfamiliar, with a score over 1. At home about 1 in 20 is.")
        if 2 * flagged > scored:
            say("So most are unlike the training data. Check their gain, unit and rate before you trust the answers.")
    if drawing:
        from fewlabel.report.timelines import write_timelines  # matplotlib takes longer to load than one prediction

        if "start" not in table:
            raise UserError("--page draws timelines, but each recording has one prediction. Add --timeline.")
        write_timelines(drawing, table, model.task)
    return table
