"""What `fit`, `pretrain` and `study` make of their options before any data are decoded."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from fewlabel.core.books import OURS, shipped
from fewlabel.core.errors import UserError, cause_of, require_among
from fewlabel.core.progress import say
from fewlabel.core.seeds import digest
from fewlabel.core.settings import Reading, Settings, TaskKind
from fewlabel.data.cohort import Cohort
from fewlabel.data.split import Split
from fewlabel.models.recipes import Book
from fewlabel.readers.sheet import SUBGROUP
from fewlabel.readers.source import Header
from fewlabel.workflows.load import PathLike, SignalOptions
from fewlabel.workflows.register import Builder, register


class PlanOptions(SignalOptions, total=False):
    """The fields of `Settings` that most often change. None leaves one at its default.

    `encoder` and `method` also take what `register` does.
    """

    minutes: float | None
    encoder: PathLike | Builder | None
    method: str | Builder | None
    recipe: str | None
    weights: PathLike | None
    optimiser: str | None


class FitOptions(PlanOptions, total=False):
    task: TaskKind | None
    label_fraction: float | None
    folds: int | None
    other_people: bool | None
    label_of: str | None
    hold_out: str | Sequence[str] | None


def _for_pretraining(settings: Settings) -> Settings:
    Book.named(require_among("recipe", settings.recipe or OURS, shipped())).method_named(settings.method)
    return settings


def settings_from(
    settings: Settings | PathLike | None,
    options: Mapping[str, Any],
    checked: Callable[[Settings], Settings] = _for_pretraining,
) -> tuple[Settings, dict[str, Any]]:
    """The settings with `options` laid over them, and those of the options that are about reading files."""
    if not isinstance(settings, Settings):
        settings = Settings() if settings is None else Settings.read(Path(settings).expanduser())
    reading = {name: value for name, value in options.items() if name in Reading.model_fields and value is not None}
    own = {name: _as_setting(value) for name, value in options.items() if name not in Reading.model_fields}
    return checked(settings.replaced(**own)), reading


def _as_setting(value: Any) -> object:
    """Settings are plain data, so they have the name of a user's own class."""
    if callable(value):
        return register(value).__name__
    return str(value.absolute()) if isinstance(value, Path) else value


def with_statements(settings: Settings, cohorts: Sequence[Cohort], given: Mapping[str, Any]) -> Settings:
    """The settings, with how the first of `cohorts` was read. `given` are the reading options of this call."""
    if settings.task and bool(cohorts[0].marks) != (settings.task == "mask"):
        raise UserError("--task mask goes with a sheet's mask column, and only that. Leave out --task.")
    images = [it.header for cohort in cohorts for it in cohort.listings.values() if it.header and it.header.width]
    if images:
        settings = settings.replaced(task="mask" if cohorts[0].marks else None)
        return _with_scale(settings, cohorts[0].reading, images, stated_now="mpp" in given)
    return _with_rate(settings, cohorts, stated_now="rate" in given)


def _with_scale(settings: Settings, reading: Reading, images: Sequence[Header], *, stated_now: bool) -> Settings:
    """--mpp is the scale of the images that state none or, if all do, the scale to work at."""
    settings = settings.replaced(rate=reading.rate)  # which the contract refuses
    if silent := sum(not it.mpp for it in images):
        if reading.mpp and silent < len(images):
            say(f"--mpp {reading.mpp:g} is the scale of the {silent:,} of {len(images):,} images that state none.")
        return settings.replaced(data=reading)
    working = reading.mpp if stated_now or not settings.mpp else None
    return settings.replaced(mpp=working, data=reading.model_copy(update={"mpp": None}))


def _with_rate(settings: Settings, cohorts: Sequence[Cohort], *, stated_now: bool) -> Settings:
    """--rate is that of the files that state none and, if some do, the rate to work at."""
    reading, own = cohorts[0].reading, cohorts[0].channels()
    settings = settings.replaced(mpp=reading.mpp)  # which the contract refuses
    if any(channel.rate for channel in own) and (stated_now or not settings.rate):
        settings = settings.replaced(rate=reading.rate)
    # A model repeats the statements for later files, so it must keep none that no training file needed.
    channels = own.union(*(cohort.channels() for cohort in cohorts[1:]))
    idle = {name: None for name in ("rate", "unit") if all(getattr(channel, name) for channel in channels)}
    return settings.replaced(data=reading.model_copy(update=idle))


def contents(split: Split) -> str:
    """Equal for two splits only if they have the same signals, labels and patients."""
    tables = pd.concat([split.development.table, split.test.table, split.outside.table])
    columns = ["file", "row", "start", "end", "fingerprint", "label", "mask", "patient", "split"]
    return digest(
        split.contract,
        tables[columns + sorted(name for name in tables if name.startswith(SUBGROUP))].to_csv(index=False),
    )


def losses_in(split: Split) -> list[str]:
    """A line for each cause for which items were left out."""
    lost = split.left_out
    return [
        f"Left out     {len(rows):,} ({cause}), such as {rows['file'].iloc[0]}{rows['problem'].iloc[0][len(cause) :]}"
        for cause, rows in lost.groupby(lost["problem"].map(cause_of))
    ]
