"""The `fewlabel` command."""

import atexit
import gc
import os
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import fewlabel
from fewlabel.cli import explore
from fewlabel.cli import options as o
from fewlabel.core.errors import UserError
from fewlabel.core.progress import printable
from fewlabel.objectives import ADAPTATION

if TYPE_CHECKING:
    from fewlabel.workflows.run import Findings

INTERRUPTED = 130  # the status that typer turns Ctrl-C into

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"fewlabel {fewlabel.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, Option("--version", callback=_show_version, help="Print the version.")] = False,
) -> None:
    """The best model that a few labels allow, and a true report on it."""


@app.command()
def demo(
    out: Annotated[Path, Option(help="The folder for the run and its simulated data.")] = Path("demo-run"),
    tissue: Annotated[bool, Option("--tissue", help="Simulate slides instead, and map their lesions.")] = False,
    minutes: Annotated[float, Option(help="The time budget for training.")] = 1.5,
    seed: o.Seed = None,
    device: o.Device = "auto",
    quiet: o.Quiet = False,
) -> None:
    """Simulate ECGs from two sites, train on the first, then test and adapt at the second."""
    _summarise(fewlabel.demo(**o.keywords(locals())), quiet)


def fit_or_inspect(
    context: typer.Context,
    data: o.Data,
    labels: o.Sheets = None,
    out: Annotated[Path | None, Option(help="For fit, the run's folder. For inspect, a CSV of the files.")] = None,
    unlabelled: o.Unlabelled = None,
    minutes: o.Minutes = None,
    encoder: o.Encoder = None,
    method: o.Method = None,
    recipe: o.Recipe = None,
    label_fraction: o.LabelFraction = None,
    folds: o.Folds = None,
    task: o.Task = None,
    hold_out: o.HoldOut = None,
    settings: o.SettingsFile = None,
    seed: o.Seed = None,
    device: o.Device = "auto",
    quiet: o.Quiet = False,
    file_column: o.FileColumn = None,
    label_column: o.LabelColumn = None,
    patient_column: o.PatientColumn = None,
    domain_column: o.DomainColumn = None,
    subgroup: o.Subgroup = None,
    patient_from: o.PatientFrom = None,
    one_file_per_patient: o.OneFilePerPatient = None,
    other_people: o.OtherPeople = None,
    stage_codes: o.StageCodes = None,
    trim_wake: o.TrimWake = None,
    channels: o.Channels = None,
    channel_map: o.ChannelMap = None,
    rate: o.Rate = None,
    window: o.Window = None,
    unit: o.Unit = None,
    mpp: o.Mpp = None,
    size: o.Size = None,
    all_tiles: o.AllTiles = None,
    normalise_stain: o.NormaliseStain = None,
    weights: o.Weights = None,
    optimiser: o.Optimiser = None,
    label_of: o.LabelOf = None,
    undrawn: o.Undrawn = None,
    include: o.Include = None,
    exclude: o.Exclude = None,
) -> None:
    """One signature for both, since `inspect` shows what `fit` would do with the same arguments."""
    arguments = o.keywords(locals())
    if arguments.pop("context").info_name == "inspect":
        _print(fewlabel.inspect(**arguments).summary, quiet and out is not None)
    elif out is None:
        raise UserError("fit needs --out: the folder to write the run to.")
    else:
        _summarise(fewlabel.fit(**arguments), quiet)


app.command("inspect", help="Show what is there and what fit would do. Trains nothing.")(fit_or_inspect)
app.command("fit", help="Train the best model that the labels allow, and report on it.")(fit_or_inspect)


@app.command()
def predict(
    run: o.Run,
    data: o.Data,
    out: Annotated[Path, Option(help="The CSV to write.")],
    rows: o.Rows = None,
    timeline: o.Timeline = None,
    page: Annotated[Path | None, Option(help="A private HTML page to draw the timelines on.")] = None,
    device: o.Device = "auto",
    quiet: o.Quiet = False,
    file_column: o.FileColumn = None,
    patient_column: o.PatientColumn = None,
    patient_from: o.PatientFrom = None,
    channel_map: o.ChannelMap = None,
    rate: o.Rate = None,
    unit: o.Unit = None,
    mpp: o.Mpp = None,
    include: o.Include = None,
    exclude: o.Exclude = None,
) -> None:
    """Apply a run's model to raw files."""
    table = fewlabel.predict(**o.keywords(locals()))
    _print(f"Wrote {len(table):,} rows to {out}", quiet)


@app.command()
def export(
    run: o.Run,
    out: Annotated[Path, Option(help="The .onnx file to write. Its model card goes beside it, as .md.")],
    quiet: o.Quiet = False,
) -> None:
    """Write a run's whole model as one ONNX file, with a model card."""
    done = fewlabel.export(**o.keywords(locals()))
    _print(f"Wrote {done.file}, and its model card {done.card}", quiet)


@app.command()
def evaluate(
    run: o.Run,
    data: o.Data,
    out: o.Folder,
    labels: o.Labels = None,
    label_map: o.LabelMap = None,
    seed: o.Seed = None,
    device: o.Device = "auto",
    quiet: o.Quiet = False,
    file_column: o.FileColumn = None,
    label_column: o.LabelColumn = None,
    patient_column: o.PatientColumn = None,
    domain_column: o.DomainColumn = None,
    subgroup: o.Subgroup = None,
    patient_from: o.PatientFrom = None,
    one_file_per_patient: o.OneFilePerPatient = None,
    other_people: o.OtherPeople = None,
    stage_codes: o.StageCodes = None,
    trim_wake: o.TrimWake = None,
    channel_map: o.ChannelMap = None,
    rate: o.Rate = None,
    unit: o.Unit = None,
    mpp: o.Mpp = None,
    include: o.Include = None,
    exclude: o.Exclude = None,
) -> None:
    """Score a run on another cohort, with the drop from home and the shift."""
    _summarise(fewlabel.evaluate(**o.keywords(locals())), quiet)


@app.command()
def shift(
    data_a: Annotated[Path, Argument(metavar="DATA_A", help="The first cohort: a folder of recordings, or one file.")],
    data_b: Annotated[Path, Argument(metavar="DATA_B", help="The second.")],
    out: o.Folder,
    encoder: Annotated[
        str | None, Option(help="A folder that fit or pretrain wrote, or a name to pretrain. Else random convolutions.")
    ] = None,
    minutes: Annotated[float | None, Option(help="How long to pretrain a named encoder. 1 if left out.")] = None,
    labels: Annotated[list[Path] | None, Option(help="Each cohort's sheet, for its patients. Give it twice.")] = None,
    seed: Annotated[int | None, Option(help="Seeds the maps, and any pretraining.")] = None,
    device: o.Device = "auto",
    quiet: o.Quiet = False,
    file_column: o.FileColumn = None,
    patient_column: o.PatientColumn = None,
    patient_from: o.PatientFrom = None,
    one_file_per_patient: o.OneFilePerPatient = None,
    channels: o.Channels = None,
    channel_map: o.ChannelMap = None,
    rate: o.Rate = None,
    window: o.Window = None,
    unit: o.Unit = None,
    mpp: o.Mpp = None,
    size: o.Size = None,
    all_tiles: o.AllTiles = None,
    include: o.Include = None,
    exclude: o.Exclude = None,
) -> None:
    """Test whether two cohorts differ, and say how. Needs no labels."""
    _summarise(fewlabel.shift(**o.keywords(locals())), quiet)


@app.command()
def adapt(
    run: Annotated[Path, Argument(metavar="RUN", help="The folder that fit wrote.")],
    target: Annotated[Path, Argument(metavar="TARGET", help="The new cohort: a folder of recordings, or one file.")],
    out: Annotated[Path, Option(help="The adapted run's folder.")],
    labels: Annotated[
        Path | None, Option(help="The target's sheet. Rows marked train teach; others only score.")
    ] = None,
    source: Annotated[Path | None, Option(help="The data that fit was given, if they have moved.")] = None,
    method: Annotated[str | None, Option(help=f"Ours is the first: {', '.join(ADAPTATION)}.")] = None,
    minutes: o.Minutes = None,
    settings: o.SettingsFile = None,
    label_map: o.LabelMap = None,
    seed: o.Seed = None,
    device: o.Device = "auto",
    quiet: o.Quiet = False,
    file_column: o.FileColumn = None,
    label_column: o.LabelColumn = None,
    patient_column: o.PatientColumn = None,
    patient_from: o.PatientFrom = None,
    one_file_per_patient: o.OneFilePerPatient = None,
    other_people: o.OtherPeople = None,
    stage_codes: o.StageCodes = None,
    trim_wake: o.TrimWake = None,
    channel_map: o.ChannelMap = None,
    rate: o.Rate = None,
    unit: o.Unit = None,
    mpp: o.Mpp = None,
    include: o.Include = None,
    exclude: o.Exclude = None,
) -> None:
    """Adapt a run's model to another cohort. Needs none of its labels."""
    _summarise(fewlabel.adapt(**o.keywords(locals())), quiet)


@app.command()
def pretrain(
    data: Annotated[list[Path], Argument(metavar="DATA...", help="One or several folders of recordings, or files.")],
    out: Annotated[Path, Option(help="The folder for the encoder and its report.")],
    labels: Annotated[Path | None, Option(help="The first folder's sheet. Its test patients are set aside.")] = None,
    method: o.Method = None,
    recipe: o.Recipe = None,
    encoder: o.Encoder = None,
    epochs: Annotated[float | None, Option(help="Passes over all windows, instead of a time budget.")] = None,
    minutes: o.Minutes = None,
    batch_size: Annotated[int | None, Option(help="Windows in a step. The recipe's if left out.")] = None,
    settings: o.SettingsFile = None,
    seed: o.Seed = None,
    device: o.Device = "auto",
    quiet: o.Quiet = False,
    file_column: o.FileColumn = None,
    label_column: o.LabelColumn = None,
    patient_column: o.PatientColumn = None,
    patient_from: o.PatientFrom = None,
    one_file_per_patient: o.OneFilePerPatient = None,
    stage_codes: o.StageCodes = None,
    trim_wake: o.TrimWake = None,
    channels: o.Channels = None,
    window: o.Window = None,
    channel_map: o.ChannelMap = None,
    rate: o.Rate = None,
    unit: o.Unit = None,
    mpp: o.Mpp = None,
    size: o.Size = None,
    all_tiles: o.AllTiles = None,
    normalise_stain: o.NormaliseStain = None,
    weights: o.Weights = None,
    optimiser: o.Optimiser = None,
    include: o.Include = None,
    exclude: o.Exclude = None,
) -> None:
    """Teach an encoder from recordings alone, for embed or for fit --encoder."""
    _print(f"\nReport: {fewlabel.pretrain(**o.keywords(locals())).report}", quiet)


for command in (explore.embed, explore.suggest, explore.cluster, explore.similar):
    app.command()(command)


def _list_studies(wanted: bool) -> None:
    if wanted:
        from fewlabel.core.books import studies

        print("\n".join(f"{name:<15}{title}" for name, title in studies().items()))
        raise typer.Exit


@app.command()
def study(
    recipe: Annotated[str, Argument(metavar="RECIPE", help="A shipped study's name, or a TOML file.")],
    out: o.Folder,
    data: Annotated[list[str] | None, Option(help="A data set, as PATH or NAME=PATH. May be repeated.")] = None,
    labels: Annotated[list[str] | None, Option(help="Each set's sheet, in the same order or as NAME=SHEET.")] = None,
    quick: Annotated[bool, Option("--quick", help="The study's small form, to try it out.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print the cost, and train nothing.")] = False,
    _: Annotated[
        bool, Option("--list", callback=_list_studies, is_eager=True, help="Name the shipped studies.")
    ] = False,
    seed: Annotated[int | None, Option(help="Seeds the split. The study names the seeds of its runs.")] = None,
    device: o.Device = "auto",
    quiet: o.Quiet = False,
    file_column: o.FileColumn = None,
    label_column: o.LabelColumn = None,
    patient_column: o.PatientColumn = None,
    domain_column: o.DomainColumn = None,
    other_people: o.OtherPeople = None,
    patient_from: o.PatientFrom = None,
    one_file_per_patient: o.OneFilePerPatient = None,
    stage_codes: o.StageCodes = None,
    trim_wake: o.TrimWake = None,
    channels: o.Channels = None,
    window: o.Window = None,
    channel_map: o.ChannelMap = None,
    rate: o.Rate = None,
    unit: o.Unit = None,
    mpp: o.Mpp = None,
    size: o.Size = None,
    all_tiles: o.AllTiles = None,
    undrawn: o.Undrawn = None,
    include: o.Include = None,
    exclude: o.Exclude = None,
) -> None:
    """Run a grid of experiments: a paper's, or your own."""
    output = fewlabel.study(**o.keywords(locals()))
    _print(f"\nReport: {output.report}", quiet or dry_run)


@app.command()
def sheet(
    layout: Annotated[
        str,
        Argument(
            metavar="LAYOUT",
            help="ptbxl, chapman, ribeiro, mitdb, sleep-edf, shhs, uci-har, bach, breakhis, nct-crc or breastpathq.",
        ),
    ],
    data: Annotated[Path, Argument(metavar="DIR", help="The set's folder, as downloaded.")],
    out: Annotated[Path, Option(help="The CSV to write.")],
    task: Annotated[str | None, Option(help="Which of the set's labels: for ptbxl, superclass or rhythm.")] = None,
    quiet: o.Quiet = False,
) -> None:
    """Write the label sheet of a public data set."""
    fewlabel.sheet(**o.keywords(locals()))


@app.command()
def cache(clear: Annotated[bool, Option("--clear", help="Delete all of it.")] = False) -> None:
    """Show where decoded recordings are kept, and how much room they take."""
    folder, size, limit = fewlabel.cache(clear=clear)
    _print(f"{folder}: {size / 1e9:,.2f} GB, of a limit of {limit / 1e9:,g} GB", quiet=False)


def _summarise(run: "Findings", quiet: bool) -> None:
    _print(f"\n{run.verdict}\n\nReport: {run.report}", quiet)


def _print(text: str, quiet: bool) -> None:
    if not quiet:
        print(printable(text))


def main() -> None:
    # Torch's idle threads spin for long by default, which on a busy machine starves the ones with work.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    atexit.register(gc.freeze)  # the last searches for garbage would take longer than a prediction
    try:
        if int(os.environ.get("WORLD_SIZE", "1")) > 1 and "LOCAL_RANK" in os.environ:
            from fewlabel.train.team import as_launched

            as_launched(partial(app, prog_name="fewlabel"))
        else:
            app(prog_name="fewlabel")
    except (UserError, OSError) as error:
        print(f"Error: {printable(_explained(error))}", file=sys.stderr)
        sys.exit(2)
    except SystemExit as end:
        if end.code == INTERRUPTED:
            print("Stopped. Repeat the command to go on.", file=sys.stderr)
        raise


def _explained(error: Exception) -> str:
    from fewlabel.core.files import FULL

    if isinstance(error, OSError) and error.errno in FULL:
        return f"There is no room to write {error.filename or 'a file'}. Free some, and repeat the command to go on."
    return str(error)
