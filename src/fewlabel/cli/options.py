"""The arguments and options that several commands have, declared once so that they mean the same in each."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from fewlabel.cli.declare import REQUIRED, Declared, Summarising, argument, flag, option, register
from fewlabel.core.errors import UserError
from fewlabel.objectives import PRETRAINING

SHEET, SIGNALS, IMAGES = "Sheet and patients", "Files and signals", "Images"
_sheet, _signals, _images = (partial(option, panel=it) for it in (SHEET, SIGNALS, IMAGES))


def _listed(texts: list[str]) -> list[str]:
    """A list may be given with commas, or by repeating its option."""
    return [part.strip() for text in texts for part in text.split(",") if part.strip()]


def _paired(hint: str, texts: list[str]) -> dict[str, list[str]]:
    pairs = [[side.strip() for side in text.split("=")] for text in _listed(texts)]
    if any(len(pair) != 2 or not all(pair) for pair in pairs):
        raise UserError(hint)
    return {ours: [theirs for name, theirs in pairs if name == ours] for ours, _ in pairs}


def out(metavar: str, text: str) -> Declared:
    return option(Path, metavar, text, default=REQUIRED)


DATA = argument(Path, "DATA", "A folder of recordings or images, searched to any depth, or one file.")
RUN = argument(Path, "RUN", "The folder that fit or adapt wrote, or its model folder.")
MODEL = argument(Path, "MODEL", "A folder that pretrain or fit wrote.")
FOLDER = out("DIR", "The folder for the results and their report.")
PIECES = option(
    bool,
    "",
    "Take every recording by window and every slide by tile, or take them whole.",
    "--timeline/--no-timeline",
    "--tiles/--no-tiles",
)

# In the order of the help.
SHARED = {
    "labels": option(list[Path], "SHEET", "The label sheet: CSV, TSV or Excel. May be repeated."),
    "rows": option(Path, "SHEET", "Only the files or spans that this sheet lists, in its order."),
    "unlabelled": option(list[Path], "DIR", "More data, of other people and without labels. May be repeated."),
    "minutes": option(float, "N", "The time budget. Chosen from the data's size if left out."),
    "encoder": option(
        str,
        "NAME|DIR",
        "Signals: compact, small, xresnet1d50, tstcc or transformer. Images: a timm model, a hub model or a file of "
        "weights. For fit, also a folder that pretrain or fit wrote.",
    ),
    "method": option(str, "NAME", f"How to pretrain: {', '.join(PRETRAINING)}."),
    "optimiser": option(str, "NAME", "What pretrains: adam, lars or lamb."),
    "recipe": option(
        str, "NAME", "A paper's settings instead of ours: ts-tcc, simclr-vs-mae, ecg-ood or histopathology."
    ),
    "task": option(str, "KIND", "class, multilabel, number or mask. Read from the sheet if left out."),
    "label_fraction": option(float, "SHARE", "Train on only this share of the labels, from 0 to 1."),
    "folds": option(
        int,
        "K",
        "Cross-validate by patient; 1 keeps a test part instead. Left out: 5, with under 150 labelled patients.",
    ),
    "settings": option(Path, "FILE", "A TOML file, such as an earlier run's settings.toml."),
    "seed": option(int, "N", "Seeds all that is random. 0 if left out."),
    "device": option(str, "NAME", "auto, cpu, cuda, cuda:N, or all for every GPU.", default="auto"),
    "quiet": flag("--quiet", "Print nothing but errors."),
    "patient_column": _sheet(str, "HEADER", "The column that says whose each file is."),
    "patient_from": _sheet(str, "PATTERN", "'folder', or a regular expression that finds the patient in a path."),
    "one_file_per_patient": flag("--one-file-per-patient", "State that no patient has two files.", panel=SHEET),
    "other_people": flag("--other-people", "State that equal ids in other data are other people.", panel=SHEET),
    "file_column": _sheet(str, "HEADER", "The column of file paths."),
    "label_column": _sheet(
        list[str],
        "HEADERS",
        "The label column, in the sheet or the signal tables; or several 0/1 columns.",
        convert=_listed,
    ),
    "label_map": _sheet(
        list[str],
        "PAIRS",
        "Pair the model's classes with the sheet's: AF=AFIB,N3=S3,N3=S4.",
        convert=partial(_paired, "--label-map takes pairs such as AF=AFIB: the model's class, then the sheet's."),
    ),
    "domain_column": _sheet(str, "HEADER", "The column of the hospital, device or cohort."),
    "hold_out": _sheet(list[str], "DOMAIN", "A domain to keep from training, and score apart. May be repeated."),
    "subgroup": _sheet(list[str], "HEADERS", "More columns to give results by.", convert=_listed),
    "stage_codes": _sheet(str, "CODES", "What a hypnogram's numbers mean: aasm, rk, or pairs such as 0=W,1=REM."),
    "trim_wake": _sheet(float, "MINUTES", "Keep only so much wake before and after each night's sleep."),
    "channels": _signals(list[str], "NAMES", "The channels to use, such as I,II,V1.", convert=_listed),
    "channel_map": _signals(
        list[str],
        "PAIRS",
        "Let a file's channel stand in: II=MLII reads MLII as II.",
        convert=partial(_paired, "--channel-map takes pairs such as II=MLII: the name to use, then the file's own."),
    ),
    "rate": _signals(float, "HZ", "The sampling rate of files that state none; or else, the rate to train at."),
    "window": _signals(float, "SECONDS", "How much the model takes at once."),
    "unit": _signals(str, "UNIT", "The unit of channels that state none, such as uV."),
    "include": _signals(list[str], "PATTERN", "Read only paths that match. May be repeated."),
    "exclude": _signals(list[str], "PATTERN", "Leave out paths that match. May be repeated."),
    "mpp": _images(float, "MICRONS", "Microns per pixel of files that state none; or else, the scale to train at."),
    "size": _images(int, "PIXELS", "The side of the model's window. Patches are resized to it."),
    "all_tiles": flag("--all-tiles", "Tile whole slides, without looking for tissue.", panel=IMAGES),
    "normalise_stain": flag("--normalise-stain", "Bring each image's stain to one strength.", panel=IMAGES),
    "weights": _images(str, "NAME|FILE", "What the encoder starts from: imagenet, random, or a file."),
    "label_of": _images(str, "WHOM", "Whose a slide's label is: slide or patient. Read from the sheet if left out."),
    "undrawn": _images(str, "KIND", "What lies outside the drawn shapes: background or unknown."),
}

READING = "device quiet file_column patient_column channel_map rate unit mpp include exclude"
PATIENTS = "patient_from one_file_per_patient"
LABELS = "label_column stage_codes"
GROUPS = "domain_column subgroup"
CONTRACT = "channels window size all_tiles"
TRAINING = "minutes encoder method optimiser recipe settings seed trim_wake normalise_stain weights"


def command(panel: str, shared: Iterable[str], **own: Declared) -> Callable[[Summarising], None]:
    """Declares a command with its `own` options, and then those of `SHARED` that the strings in `shared` name."""
    names = sorted(" ".join(shared).split(), key=list(SHARED).index)
    return partial(register, panel, own | {name: SHARED[name] for name in names})
