"""Each command: its options, the function of the same name, and what it prints at the end."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import fewlabel
from fewlabel.cli.declare import REQUIRED, app, argument, flag, option
from fewlabel.cli.options import (
    CONTRACT,
    DATA,
    FOLDER,
    GROUPS,
    LABELS,
    MODEL,
    PATIENTS,
    PIECES,
    READING,
    RUN,
    TRAINING,
    command,
    out,
)
from fewlabel.objectives import ADAPTATION

if TYPE_CHECKING:
    from fewlabel.workflows.output import Output

__all__ = ["app"]

MAIN, ELSEWHERE, EXPLORE, OTHER = "Train and use a model", "Another cohort", "With few labels or none", "Other"
# `inspect` shows what `fit` would do with the same options.
FIT = [READING, PATIENTS, LABELS, GROUPS, CONTRACT, TRAINING]
FIT += ["labels unlabelled label_fraction folds task hold_out other_people label_of undrawn"]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"fewlabel {fewlabel.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", metavar="", callback=_show_version, help="Print the version.")
    ] = False,
) -> None:
    """The best model that a few labels allow, and a true report on it. New here? Try: fewlabel demo"""


def _verdict(found: Output) -> str:
    return f"\n{found.verdict}\n\nReport: {found.report}"


@command(
    MAIN,
    ["seed device quiet"],
    out=option(Path, "RUN", "The folder for the run and its simulated data.", default=Path("demo-run")),
    tissue=flag("--tissue", "Simulate slides instead, and map their lesions."),
    minutes=option(float, "N", "The time budget for training.", default=1.5),
)
def demo(**given: Any) -> str:
    """Simulate ECGs from two sites, train on the first, then test and adapt at the second."""
    return _verdict(fewlabel.demo(**given))


@command(MAIN, FIT, data=DATA, out=option(Path, "CSV", "Write a row for each file to this table."))
def inspect(**given: Any) -> str:
    """Show what is there and what fit would do. Trains nothing."""
    return fewlabel.inspect(**given).summary


@command(MAIN, FIT, data=DATA, out=out("RUN", "The folder for the model and its report."))
def fit(**given: Any) -> str:
    """Train the best model that the labels allow, and report on it."""
    return _verdict(fewlabel.fit(**given))


@command(
    MAIN,
    [READING, "rows patient_from"],
    run=RUN,
    data=DATA,
    out=out("CSV", "The table of predictions to write."),
    timeline=flag(
        "--timeline/--no-timeline",
        "A row for each window of a recording, or tile of a slide. Left out, long ones get that.",
    ),
    page=option(Path, "HTML", "A private page to draw the timelines on."),
)
def predict(**given: Any) -> str:
    """Apply a run's model to raw files."""
    return f"Wrote {len(fewlabel.predict(**given)):,} rows to {given['out']}"


@command(MAIN, ["quiet"], run=RUN, out=out("FILE.onnx", "The file to write. Its card goes beside it, as .md."))
def export(**given: Any) -> str:
    """Write a run's whole model as one ONNX file, with a model card."""
    done = fewlabel.export(**given)
    return f"Wrote {done.file}, and its model card {done.card}"


@command(
    ELSEWHERE,
    [READING, PATIENTS, LABELS, GROUPS, "label_map seed other_people trim_wake"],
    run=RUN,
    data=DATA,
    out=FOLDER,
    labels=option(Path, "SHEET", "That cohort's label sheet: CSV, TSV or Excel."),
)
def evaluate(**given: Any) -> str:
    """Score a run on another cohort: how far the score drops, and how the data differ."""
    return _verdict(fewlabel.evaluate(**given))


@command(
    ELSEWHERE,
    [READING, PATIENTS, CONTRACT, "seed"],
    data_a=argument(Path, "DATA_A", "The first cohort: a folder of recordings or images, or one file."),
    data_b=argument(Path, "DATA_B", "The second."),
    out=FOLDER,
    labels=option(list[Path], "SHEET", "Each cohort's sheet, for its patients. Give it twice."),
    encoder=option(
        str, "NAME|DIR", "A folder that fit or pretrain wrote, or a name to pretrain. Else random convolutions."
    ),
    minutes=option(float, "N", "How long to pretrain a named encoder. 1 if left out."),
)
def shift(**given: Any) -> str:
    """Test whether two cohorts differ, and say how. Needs no labels."""
    return _verdict(fewlabel.shift(**given))


@command(
    ELSEWHERE,
    [READING, PATIENTS, LABELS, "minutes settings label_map seed other_people trim_wake"],
    run=argument(Path, "RUN", "The folder that fit wrote."),
    target=argument(Path, "TARGET", "The new cohort: a folder of recordings or images, or one file."),
    out=out("RUN2", "The folder for the adapted model and its report."),
    labels=option(Path, "SHEET", "The target's sheet. Rows marked train teach; others only score."),
    source=option(Path, "DATA", "The data that fit was given, if they have moved."),
    method=option(str, "NAME", f"How to adapt. The first is the default: {', '.join(ADAPTATION)}."),
)
def adapt(**given: Any) -> str:
    """Adapt a run's model to another cohort. Needs none of its labels."""
    return _verdict(fewlabel.adapt(**given))


@command(
    EXPLORE,
    [READING, PATIENTS, LABELS, CONTRACT, TRAINING],
    data=argument(list[Path], "DATA", "One or several folders of recordings or images, or files."),
    out=out("DIR", "The folder for the encoder and its report."),
    labels=option(Path, "SHEET", "The first folder's sheet. Its test patients are set aside."),
    epochs=option(float, "N", "Passes over all windows, instead of a time budget."),
    batch_size=option(int, "N", "Windows in a step. The recipe's if left out."),
)
def pretrain(**given: Any) -> str:
    """Teach an encoder without labels, for the commands below or for fit --encoder."""
    return f"\nReport: {fewlabel.pretrain(**given).report}"


@command(
    EXPLORE,
    [READING, "rows label_column"],
    model=MODEL,
    data=DATA,
    out=out("FILE", "The .npz or .parquet file to write."),
    labels=option(Path, "SHEET", "A sheet, whose spans, labels and patients go along."),
    timeline=PIECES,
    features=option(int, "N", "Keep only so many features: the most informative."),
    features_like=option(Path, "FILE", "Keep the same features as this earlier output."),
)
def embed(**given: Any) -> str:
    """Write an encoder's features for raw files."""
    items, width = fewlabel.embed(**given).vectors.shape
    return f"Wrote {items:,} rows of {width:,} features to {given['out']}"


@command(
    EXPLORE,
    [READING, PATIENTS, LABELS, GROUPS, "labels seed undrawn"],
    model=MODEL,
    data=DATA,
    count=option(int, "N", "How many items to label.", default=REQUIRED),
    out=out("CSV", "The sheet to write, and then to fill in."),
    timeline=flag(
        "--timeline/--no-timeline",
        "Suggest windows of recordings, or whole ones. Left out, as the labels so far are.",
    ),
)
def suggest(**given: Any) -> str:
    """Choose what to label next, as a sheet to fill in."""
    fewlabel.suggest(**given)
    return ""


@command(
    EXPLORE,
    [READING, PATIENTS, LABELS, "seed"],
    model=MODEL,
    data=DATA,
    out=FOLDER,
    clusters=option(int, "K", "How many to make. Chosen from the data if left out."),
    count=option(int, "N", "How many representative items to list. Left out: one a cluster, and 50 at least."),
    labels=option(Path, "SHEET", "A sheet. Its labels only describe the clusters, and its test part is not fitted."),
    timeline=PIECES,
)
def cluster(**given: Any) -> str:
    """Group like items, with galleries, maps and representative samples."""
    found = fewlabel.cluster(**given)
    return f"{_verdict(found)}\nGalleries and maps: {found.examples}"


@command(
    EXPLORE,
    [READING, PATIENTS, LABELS],
    model=MODEL,
    data=DATA,
    like=option(Path, "FILE", "The query: a file anywhere, or the name of one under DATA.", default=REQUIRED),
    row=option(int, "N", "Which record, from 0, where the query's file holds many."),
    at=option(str, "PLACE", "Where in the query: seconds, or x,y on a slide in its pixels."),
    count=option(int, "N", "How many neighbours to list.", default=10),
    same_patient=flag("--same-patient", "Search the query's own patient too."),
    out=option(Path, "CSV", "A table to write them to."),
    labels=option(Path, "SHEET", "A sheet, for its patients and labels."),
)
def similar(**given: Any) -> str:
    """List the items most like a given one."""
    found = fewlabel.similar(**given)
    shown = found.assign(similarity=found["similarity"].map("{:.4f}".format)).astype(object).fillna("")
    text = shown.to_string(index=False)
    if not (it := found.attrs):
        return text
    text += f"\n\nThe query is labelled {it['label']}, and {it['labelled']:,} of these have a label."
    if "precision" in it:
        return f"{text} Precision at {len(found):,} is {it['precision']:.0%}; by chance, {it['chance']:.0%}."
    return f"{text} Theirs differ from it by {it['difference']:.4g} on average; by chance, {it['chance']:.4g}."


def _list_studies(wanted: bool) -> None:
    if wanted:
        from fewlabel.core.books import studies

        print("\n".join(f"{name:<15}{title}" for name, title in studies().items()))
        raise typer.Exit


@command(
    OTHER,
    [READING, PATIENTS, LABELS, CONTRACT, "domain_column other_people trim_wake undrawn"],
    recipe=argument(str, "RECIPE", "A shipped study's name, or a TOML file."),
    out=FOLDER,
    data=option(list[str], "DATA", "A data set, as PATH or NAME=PATH. May be repeated."),
    labels=option(list[str], "SHEET", "Each set's sheet, in the same order or as NAME=SHEET."),
    quick=flag("--quick", "The study's small form, to try it out."),
    dry_run=flag("--dry-run", "Print the cost, and train nothing."),
    studies=flag("--list", "Name the shipped studies.", callback=_list_studies, is_eager=True),
    seed=option(int, "N", "Seeds the split. The study names the seeds of its runs."),
)
def study(**given: Any) -> str:
    """Run a grid of experiments: a paper's, or your own."""
    output = fewlabel.study(**given)
    return "" if given.get("dry_run") else f"\nReport: {output.report}"


@command(
    OTHER,
    ["quiet"],
    layout=argument(
        str,
        "LAYOUT",
        "ptbxl, chapman, ribeiro, mitdb, sleep-edf, shhs, uci-har, bach, breakhis, nct-crc or breastpathq.",
    ),
    data=argument(Path, "DIR", "The set's folder, as downloaded."),
    out=out("CSV", "The sheet to write."),
    task=option(str, "NAME", "Which of the set's labels: for ptbxl, superclass or rhythm."),
)
def sheet(**given: Any) -> str:
    """Write the label sheet of a public data set."""
    fewlabel.sheet(**given)
    return ""


@command(OTHER, [], clear=flag("--clear", "Delete all of it."))
def cache(**given: Any) -> str:
    """Show where decoded recordings are kept, and how much room they take."""
    folder, size, limit = fewlabel.cache(**given)
    return f"{folder}: {size / 1e9:,.2f} GB, of a limit of {limit / 1e9:,g} GB"
