"""The `fewlabel` command."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

import fewlabel
from fewlabel.cli import options as o
from fewlabel.core.errors import UserError
from fewlabel.core.progress import printable

if TYPE_CHECKING:
    from fewlabel.workflows.run import Run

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
    minutes: Annotated[float, Option(help="The time budget for training.")] = 1.5,
    seed: o.Seed = None,
    device: o.Device = "auto",
    quiet: o.Quiet = False,
) -> None:
    """Simulate ECGs from two sites, and run the whole job on them."""
    _summarise(fewlabel.demo(**o.keywords(locals())), quiet)


def fit_or_inspect(
    context: typer.Context,
    data: o.Data,
    labels: o.Labels = None,
    out: Annotated[Path | None, Option(help="For fit, the run's folder. For inspect, a CSV of the files.")] = None,
    unlabelled: o.Unlabelled = None,
    minutes: o.Minutes = None,
    encoder: o.Encoder = None,
    label_fraction: o.LabelFraction = None,
    task: o.Task = None,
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
    channels: o.Channels = None,
    channel_map: o.ChannelMap = None,
    rate: o.Rate = None,
    window: o.Window = None,
    unit: o.Unit = None,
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
    run: Annotated[Path, Argument(metavar="RUN", help="The folder that fit wrote, or its model folder.")],
    data: o.Data,
    out: Annotated[Path, Option(help="The CSV to write.")],
    rows: Annotated[Path | None, Option(help="A sheet: predict only what it lists, in its order.")] = None,
    device: o.Device = "auto",
    quiet: o.Quiet = False,
    file_column: o.FileColumn = None,
    channel_map: o.ChannelMap = None,
    rate: o.Rate = None,
    unit: o.Unit = None,
    include: o.Include = None,
    exclude: o.Exclude = None,
) -> None:
    """Apply a run's model to raw files."""
    table = fewlabel.predict(**o.keywords(locals()))
    _print(f"Wrote {len(table):,} rows to {out}", quiet)


def _summarise(run: "Run", quiet: bool) -> None:
    _print(f"\n{run.verdict}\n\nReport: {run.report}", quiet)


def _print(text: str, quiet: bool) -> None:
    if not quiet:
        print(printable(text))


def main() -> None:
    # Torch's idle threads spin for long by default, which on a busy machine starves the ones with work.
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")
    try:
        app(prog_name="fewlabel")
    except (UserError, OSError) as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
