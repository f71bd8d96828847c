"""The commands that use an encoder's features and need no labels: embed, suggest, cluster and similar."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import fewlabel
from fewlabel.cli import options as o
from fewlabel.core.progress import printable

if TYPE_CHECKING:
    import pandas as pd

Model = Annotated[Path, Argument(metavar="MODEL", help="A folder that pretrain or fit wrote.")]
Pieces = Annotated[
    bool | None,
    Option(
        "--timeline/--no-timeline",
        "--tiles/--no-tiles",
        help="Take every recording by window and every slide by tile, or take them whole.",
    ),
]


def embed(
    model: Model,
    data: o.Data,
    out: Annotated[Path, Option(help="The .npz or .parquet file to write.")],
    labels: Annotated[Path | None, Option(help="A sheet, whose spans, labels and patients go along.")] = None,
    rows: o.Rows = None,
    timeline: Pieces = None,
    features: Annotated[int | None, Option(help="Keep only so many features: the most informative.")] = None,
    features_like: Annotated[Path | None, Option(help="Keep the same features as this earlier output.")] = None,
    device: o.Device = "auto",
    quiet: o.Quiet = False,
    file_column: o.FileColumn = None,
    label_column: o.LabelColumn = None,
    patient_column: o.PatientColumn = None,
    channel_map: o.ChannelMap = None,
    rate: o.Rate = None,
    unit: o.Unit = None,
    mpp: o.Mpp = None,
    include: o.Include = None,
    exclude: o.Exclude = None,
) -> None:
    """Write an encoder's features for raw files."""
    items, width = fewlabel.embed(**o.keywords(locals())).vectors.shape
    if not quiet:
        print(printable(f"Wrote {items:,} rows of {width:,} features to {out}"))


def suggest(
    model: Model,
    data: o.Data,
    count: Annotated[int, Option(help="How many items to label.")],
    out: Annotated[Path, Option(help="The CSV to write, and then to fill in.")],
    labels: o.Sheets = None,
    timeline: Annotated[
        bool | None, Option(help="Suggest windows of recordings, or whole ones. Left out, as the labels so far are.")
    ] = None,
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
    stage_codes: o.StageCodes = None,
    channel_map: o.ChannelMap = None,
    rate: o.Rate = None,
    unit: o.Unit = None,
    mpp: o.Mpp = None,
    undrawn: o.Undrawn = None,
    include: o.Include = None,
    exclude: o.Exclude = None,
) -> None:
    """Choose what to label next, as a sheet to fill in."""
    fewlabel.suggest(**o.keywords(locals()))


def cluster(
    model: Model,
    data: o.Data,
    out: o.Folder,
    clusters: Annotated[int | None, Option(help="How many to make. The elbow chooses if left out.")] = None,
    count: Annotated[
        int | None, Option(help="How many representative items to list. Left out: one a cluster, and 50 at least.")
    ] = None,
    labels: Annotated[Path | None, Option(help="A sheet. Only its training part is fitted; labels describe.")] = None,
    timeline: Pieces = None,
    seed: Annotated[int | None, Option(help="Seeds the clusters. 0 if left out.")] = None,
    device: o.Device = "auto",
    quiet: o.Quiet = False,
    file_column: o.FileColumn = None,
    label_column: o.LabelColumn = None,
    patient_column: o.PatientColumn = None,
    patient_from: o.PatientFrom = None,
    one_file_per_patient: o.OneFilePerPatient = None,
    stage_codes: o.StageCodes = None,
    channel_map: o.ChannelMap = None,
    rate: o.Rate = None,
    unit: o.Unit = None,
    mpp: o.Mpp = None,
    include: o.Include = None,
    exclude: o.Exclude = None,
) -> None:
    """Group like items, with galleries, maps and representative samples. Needs no labels."""
    found = fewlabel.cluster(**o.keywords(locals()))
    if not quiet:
        print(printable(f"\n{found.verdict}\n\nReport: {found.report}\nGalleries and maps: {found.examples}"))


def similar(
    model: Model,
    data: o.Data,
    like: Annotated[Path, Option(help="The query: a file anywhere, or the name of one under DATA.")],
    row: Annotated[int | None, Option(help="Which record, from 0, where the query's file holds many.")] = None,
    at: Annotated[str | None, Option(help="Where in the query: seconds, or x,y on a slide in its pixels.")] = None,
    count: Annotated[int, Option(help="How many neighbours to list.")] = 10,
    same_patient: Annotated[bool, Option("--same-patient", help="Search the query's own patient too.")] = False,
    out: Annotated[Path | None, Option(help="A CSV to write them to.")] = None,
    labels: Annotated[Path | None, Option(help="A sheet, for its patients and labels.")] = None,
    device: o.Device = "auto",
    quiet: o.Quiet = False,
    file_column: o.FileColumn = None,
    label_column: o.LabelColumn = None,
    patient_column: o.PatientColumn = None,
    patient_from: o.PatientFrom = None,
    one_file_per_patient: o.OneFilePerPatient = None,
    stage_codes: o.StageCodes = None,
    channel_map: o.ChannelMap = None,
    rate: o.Rate = None,
    unit: o.Unit = None,
    mpp: o.Mpp = None,
    include: o.Include = None,
    exclude: o.Exclude = None,
) -> None:
    """List the items most like a given one. Needs no labels."""
    found = fewlabel.similar(**o.keywords(locals()))
    if not (quiet and out):
        shown = found.assign(similarity=found["similarity"].map("{:.4f}".format)).astype(object).fillna("")
        print(printable(shown.to_string(index=False) + _agreement(found)))


def _agreement(found: "pd.DataFrame") -> str:
    if not (it := found.attrs):
        return ""
    labelled = f"\n\nThe query is labelled {it['label']}, and {it['labelled']:,} of these have a label."
    if "precision" in it:
        return f"{labelled} Precision at {len(found):,} is {it['precision']:.0%}; by chance, {it['chance']:.0%}."
    return f"{labelled} Theirs differ from it by {it['difference']:.4g} on average; by chance, {it['chance']:.4g}."
