"""Arguments and options, declared once so that they mean the same in every command."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from fewlabel.core.errors import UserError
from fewlabel.objectives import PRETRAINING


def _sheet(text: str, *names: str, **more: Any) -> Any:
    return Option(*names, help=text, rich_help_panel="Sheet and patients", **more)


def _signals(text: str, **more: Any) -> Any:
    return Option(help=text, rich_help_panel="Files and signals", **more)


def _images(text: str, *names: str) -> Any:
    return Option(*names, help=text, rich_help_panel="Images")


Data = Annotated[
    Path, Argument(metavar="DATA", help="A folder of recordings or images, searched to any depth, or one file.")
]
Run = Annotated[Path, Argument(metavar="RUN", help="The folder that fit or adapt wrote, or its model folder.")]
Folder = Annotated[Path, Option(help="The folder for the results and their report.")]
Labels = Annotated[Path | None, Option(help="The label sheet: CSV, TSV or Excel.")]
Sheets = Annotated[list[Path] | None, Option(help="The label sheet: CSV, TSV or Excel. May be repeated.")]
Unlabelled = Annotated[list[Path] | None, Option(help="A folder of other people's recordings. May be repeated.")]
Minutes = Annotated[float | None, Option(help="The time budget. Chosen from the data's size if left out.")]
Encoder = Annotated[
    str | None,
    Option(
        help="Signals: compact, small, xresnet1d50, tstcc or transformer. Images: a timm model, a hub model or "
        "a file of weights. For fit, also a folder that pretrain or fit wrote."
    ),
]
Method = Annotated[str | None, Option(help=f"How to pretrain: {', '.join(PRETRAINING)}.")]
Recipe = Annotated[
    str | None, Option(help="A paper's settings instead of ours: ts-tcc, simclr-vs-mae, ecg-ood or histopathology.")
]
Rows = Annotated[Path | None, Option(help="A sheet: only the files or spans that it lists, in its order.")]
Timeline = Annotated[
    bool | None, Option(help="A row for each window of a recording, or tile of a slide. Left out, long ones get that.")
]
LabelFraction = Annotated[float | None, Option(help="Keep this share of the development labels, by class.")]
Folds = Annotated[
    int | None, Option(help="Cross-validate by patient. Left out: 5 with under 150 labelled patients. 1: a test part.")
]
Task = Annotated[str | None, Option(help="class, multilabel or number. Read from the labels if left out.")]
SettingsFile = Annotated[Path | None, Option(help="A TOML file, such as an earlier run's settings.toml.")]
Seed = Annotated[int | None, Option(help="Seeds the split and all training. 0 if left out.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:N, or all for every GPU.")]
Quiet = Annotated[bool, Option("--quiet", help="Print nothing but errors.")]

FileColumn = Annotated[str | None, _sheet("The header of the column of file paths.")]
LabelColumn = Annotated[
    list[str] | None,
    _sheet("The header of the label column, in the sheet or the signal tables; or several 0/1 columns."),
]
PatientColumn = Annotated[str | None, _sheet("The header of the patient column.")]
DomainColumn = Annotated[str | None, _sheet("The header of the hospital, device or cohort column.")]
HoldOut = Annotated[list[str] | None, _sheet("A domain to keep from training, and score apart. May be repeated.")]
LabelMap = Annotated[list[str] | None, _sheet("Pair the model's classes with the sheet's: AF=AFIB,N3=S3,N3=S4.")]
Subgroup = Annotated[list[str] | None, _sheet("Another column to give results by. May be repeated.")]
PatientFrom = Annotated[str | None, _sheet("'folder', or a regular expression that finds the patient in a path.")]
OneFilePerPatient = Annotated[bool | None, _sheet("State that no patient has two files.", "--one-file-per-patient")]
OtherPeople = Annotated[bool | None, _sheet("State that equal ids in other data are other people.", "--other-people")]
StageCodes = Annotated[str | None, _sheet("What a hypnogram's numbers mean: aasm, rk, or pairs such as 0=W,1=REM.")]
TrimWake = Annotated[float | None, _sheet("Keep only so many minutes of wake before and after each night's sleep.")]

Channels = Annotated[list[str] | None, _signals("The channels to use, such as I,II,V1.")]
ChannelMap = Annotated[list[str] | None, _signals("Let a file's channel stand in: II=MLII reads MLII as II.")]
Rate = Annotated[float | None, _signals("Samples a second: of files that state none, or else to train at.")]
Window = Annotated[float | None, _signals("The seconds that the model takes at once.")]
Unit = Annotated[str | None, _signals("The unit of channels that state none, such as uV.")]
Mpp = Annotated[float | None, _images("Microns per pixel: of files that state none, or else to train at.")]
Size = Annotated[int | None, _images("The side of the model's window, in pixels. Patches are resized to it.")]
AllTiles = Annotated[bool | None, _images("Tile whole slides, without looking for tissue.", "--all-tiles")]
Weights = Annotated[str | None, _images("What the encoder starts from: imagenet, random, or a file.")]
NormaliseStain = Annotated[bool | None, _images("Bring each image's stain to one strength.", "--normalise-stain")]
LabelOf = Annotated[str | None, _images("Whose a slide's label is: slide or patient. Read from the sheet if left out.")]
Undrawn = Annotated[str | None, _images("What lies outside the drawn shapes: background or unknown.")]
Optimiser = Annotated[str | None, Option(help="For pretraining: adam, lars or lamb.")]
Include = Annotated[list[str] | None, _signals("Read only paths that match this pattern. May be repeated.")]
Exclude = Annotated[list[str] | None, _signals("Leave out paths that match this pattern. May be repeated.")]


def keywords(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A command's arguments as its workflow takes them: only those given, with comma lists split."""
    given = {name: value for name, value in arguments.items() if value not in (None, [], ())}
    for name in {"channels", "channel_map", "label_column", "label_map", "subgroup"} & set(given):
        given[name] = [part.strip() for value in given[name] for part in value.split(",") if part.strip()]
    if "channel_map" in given:
        hint = "--channel-map takes pairs such as II=MLII: the name to use, then the file's own."
        pairs = _pairs(given["channel_map"], hint)
        given["channel_map"] = {ours: [theirs for name, theirs in pairs if name == ours] for ours, _ in pairs}
    if "label_map" in given:
        pairs = _pairs(
            given["label_map"], "--label-map takes pairs such as AF=AFIB: the model's class, then the sheet's."
        )
        given["label_map"] = {ours: [theirs for name, theirs in pairs if name == ours] for ours, _ in pairs}
    return given


def _pairs(texts: list[str], hint: str) -> list[list[str]]:
    pairs = [[side.strip() for side in text.split("=")] for text in texts]
    if any(len(pair) != 2 or not all(pair) for pair in pairs):
        raise UserError(hint)
    return pairs
