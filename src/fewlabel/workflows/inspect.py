"""What is in a folder, and what `fit` would do with it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Unpack

import numpy as np
import pandas as pd

from fewlabel.core.errors import UNREADABLE, UserError, cause_of, counted, some
from fewlabel.core.numbers import parse_numbers
from fewlabel.core.progress import quietly
from fewlabel.core.settings import Settings
from fewlabel.core.tables import require_replaceable, write_table
from fewlabel.data.catalogue import Listing
from fewlabel.data.cohort import Cohort
from fewlabel.data.conform import OFF_SCALE
from fewlabel.data.contract import Contract, infer_contract
from fewlabel.data.items import NO_FILE, spelling
from fewlabel.data.spans import covers
from fewlabel.data.survey import read_problems, survey
from fewlabel.data.task import task_kind
from fewlabel.readers.source import ImageFile
from fewlabel.report.tissue import overlay, require_our_page, write_tissue_page
from fewlabel.workflows.job import Job
from fewlabel.workflows.job_summary import describe
from fewlabel.workflows.load import Labels, PathLike
from fewlabel.workflows.request import FitOptions

COLUMNS = ["file", "channels", "rate", "seconds", "rates", "annotations", "problem"]
IMAGE_COLUMNS = ["file", "width", "height", "levels", "mpp", "mpp_from", "tissue", "tiles", "problem"]
PROBLEMS_SHOWN = 10
OVERLAY_PX, SMALL_OVERLAY_PX, MANY_SLIDES = 800, 400, 100


@dataclass(frozen=True, repr=False)
class Inspection:
    """`files` has a row for each file: the columns that `inspect --out` writes."""

    files: pd.DataFrame
    summary: str

    def __repr__(self) -> str:
        return self.summary


def inspect(
    data: Cohort | PathLike,
    labels: Labels = None,
    *,
    out: PathLike | None = None,
    unlabelled: Cohort | PathLike | Sequence[Cohort | PathLike] = (),
    settings: Settings | PathLike | None = None,
    device: str = "auto",
    quiet: bool = False,
    **options: Unpack[FitOptions],
) -> Inspection:
    """Read every file and report what `fit` would do with the same arguments, or why it would stop.

    With slides, `out` X.csv comes with X.tissue.html, a private page that shows the tissue found on each.
    """
    path = None if out is None else Path(out).expanduser()
    if path:
        require_replaceable(path, f"({','.join(COLUMNS)}|{','.join(IMAGE_COLUMNS)})")
    with quietly(quiet):
        job = Job.of(data, labels, unlabelled, settings, device, options)
        listings = job.cohort.stated()
        page = path.with_suffix(".tissue.html") if path and _slides(listings) else None
        if page:
            require_our_page(page)
        try:
            plan = f"fit would do this:\n{describe(job)}"
            problems, contract = _problems_in_fit(job), job.split.contract
        except UserError as error:
            plan, problems, contract = f"fit would stop: {error}", {}, None
        files = _files(job.cohort, listings, problems)
        if any(isinstance(listing.source, ImageFile) for listing in listings):
            files, facts = _images(files, listings, job, contract, page)
        else:
            files, facts = _signals(files, listings, job.cohort)
    if path:
        write_table(path, files)
    return Inspection(files, f"{_contents(job.cohort, files, facts)}\n\n{plan}")


def _problems_in_fit(job: Job) -> dict[str, str]:
    """By file, for the files that `fit` has decoded: empty, unless it leaves out all of one for a fault."""
    lost = job.split.left_out
    faults = lost[lost["decoded"].eq(True) & (lost["fingerprint"].eq("") | lost["problem"].str.startswith(OFF_SCALE))]
    used = [*job.split.development.table["file"], *job.split.test.table["file"]]
    return dict(zip(faults["file"], faults["problem"], strict=True)) | dict.fromkeys(used, "")


def _files(cohort: Cohort, listings: Sequence[Listing], known: dict[str, str]) -> pd.DataFrame:
    """Each listing's `file` and `problem`."""
    items = cohort.table[cohort.table["listing"] != NO_FILE].drop_duplicates("listing").set_index("listing")
    names = [spelling(name) for name in cohort.listings]
    files = items["file"].reindex(range(len(names))).fillna(pd.Series(names))
    unread = files.index[~files.isin(known)]
    problems = dict(zip(unread, read_problems([listings[index] for index in unread]), strict=True))
    listed = [items["problem"].get(index, "") for index in files.index]
    found = [problems.get(index) or known.get(file, "") for index, file in files.items()]
    causes = [own if own.startswith(UNREADABLE) else other for own, other in zip(listed, found, strict=True)]
    return pd.DataFrame({"file": files, "problem": causes})


def _signals(files: pd.DataFrame, listings: Sequence[Listing], cohort: Cohort) -> tuple[pd.DataFrame, dict[str, str]]:
    """The table of files, and the facts that sum it up."""
    rows = files.to_dict("records")
    for row, (_, header, *_) in zip(rows, listings, strict=True):
        if header:
            rates = " ".join(dict.fromkeys(f"{channel.rate:.12g}" for channel in header.channels if channel.rate))
            seconds = header.samples / header.rate if header.rate else None if header.channels else 0
            row |= {"channels": len(header.channels), "rate": header.rate, "seconds": seconds}
            row |= {"rates": rates, "annotations": header.annotations}
    files = pd.DataFrame(rows, columns=COLUMNS)
    files = files.astype({"channels": "Int64", "rate": float, "seconds": float, "annotations": "Int64"})
    recordings = len(cohort.table[cohort.table["listing"] != NO_FILE].drop_duplicates(["listing", "row"]))
    headers = [listing.header for listing in listings if listing.header and listing.header.channels]
    layouts = (" ".join(channel.name or "(unnamed)" for channel in header.channels[:20]) for header in headers)
    units = (unit or "not stated" for header in headers for unit in dict.fromkeys(it.unit for it in header.channels))
    lengths = files["seconds"][files["seconds"] > 0]
    extremes = (lengths.min(), lengths.max()) if len(lengths) else ()
    return files, {
        "Found": f"{counted(recordings, 'recording')} in {counted(len(files), 'file')}",
        "Channels": _by_file(layouts, 3),
        "Units": _by_file(units),
        "Rates": _by_file(
            f"{rate:g} Hz" if rate else "not stated"
            for header in headers
            for rate in dict.fromkeys(it.rate for it in header.channels)
        ),
        "Lengths": " to ".join(dict.fromkeys(f"{it:g} s" for it in extremes)),
    }


def _slides(listings: Sequence[Listing]) -> dict[int, Listing]:
    return {index: listing for index, listing in enumerate(listings) if listing.header and listing.header.slide}


def _images(
    files: pd.DataFrame, listings: Sequence[Listing], job: Job, contract: Contract | None, page: Path | None
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The table of files, and the facts that sum it up. Without fit's `contract`, slides are tiled by the options."""
    headers, slides = [listing.header for listing in listings if listing.header], _slides(listings)
    rows = files.to_dict("records")
    for row, (_, header, *_) in zip(rows, listings, strict=True):
        if header:
            row |= {name: value for name, value in header._asdict().items() if name in IMAGE_COLUMNS}
    kinds = {("slide", "slides"): len(slides), ("patch", "patches"): len(headers) - len(slides)}
    kinds["unreadable file", "unreadable files"] = len(listings) - len(headers)
    facts = {
        "Found": ", ".join(counted(count, *names) for names, count in kinds.items() if count),
        "Sizes": _by_file(f"{it.width:,} x {it.height:,}" for it in headers),
        "Scales": _by_file(f"{it.mpp:.3g} µm per pixel" if it.mpp else "not known" for it in headers),
    }
    if slides:
        # Options that are for signals have stopped fit, and need not stop this too.
        settings = job.requested.model_copy(update=dict.fromkeys(("channels", "rate", "window")))
        contract = contract or infer_contract(headers, settings)
        draw = partial(overlay, px=SMALL_OVERLAY_PX if len(slides) > MANY_SLIDES else OVERLAY_PX) if page else None
        surveys = dict(zip(slides, survey(list(slides.values()), contract, draw), strict=True))
        for index, it in surveys.items():
            earlier = rows[index]["problem"]
            problem = earlier if cause_of(earlier) in (UNREADABLE, "damaged") else it.problem or earlier
            rows[index] |= {"tissue": it.tissue, "tiles": it.tiles, "problem": problem}
        if counts := [it.tiles for it in surveys.values() if it.tiles is not None]:
            spread = " to ".join(dict.fromkeys(f"{count:,}" for count in (min(counts), max(counts))))
            tiles = f"{sum(counts):,} of {contract.samples} pixels at {contract.mpp:.3g} µm per pixel"
            facts["Tiles"] = f"{tiles}; {spread} a slide"
        facts["Nearly empty"] = some(rows[index]["file"] for index, it in surveys.items() if it.is_empty)
        facts["Overlays"] = f"{page} (private)" if page else "give --out to see the tissue that was found"
        if page:
            write_tissue_page(
                page, [(rows[at]["file"], it._replace(problem=rows[at]["problem"])) for at, it in surveys.items()]
            )
    types = dict.fromkeys(("width", "height", "levels", "tiles"), "Int64") | {"mpp": "float", "tissue": "float"}
    table = pd.DataFrame(rows, columns=IMAGE_COLUMNS).astype({"mpp_from": object}).fillna({"mpp_from": ""})
    return table.astype(types), facts


def _by_file(values: Iterable[str], limit: int = 5) -> str:
    return some((f"{value} ({counted(count, 'file')})" for value, count in Counter(values).most_common()), limit)


def _labels(table: pd.DataFrame) -> str:
    labels = table.loc[table["label"].ne(""), "label"].tolist()
    if not labels:
        return ""
    masks = table["mask"].any()
    where = counted(len(labels), "mask" if masks else covers(table).replace("recording", "item"))
    if not masks and task_kind(labels) == "number":
        low, middle, high = np.nanquantile(parse_numbers(labels), [0, 0.5, 1])
        return f"{where}: from {low:g} to {high:g}, with a median of {middle:g}"
    classes = Counter(name.strip() for label in labels for name in label.split(";"))
    return f"{where}: {some((f'{name} ({count:,})' for name, count in classes.most_common()), 10)}"


def _contents(cohort: Cohort, files: pd.DataFrame, of_files: dict[str, str]) -> str:
    table = cohort.table[cohort.table["listing"] != NO_FILE]
    facts = {
        **of_files,
        "Patients": f"{table.loc[table['patient'].ne(''), 'patient'].nunique():,} known",
        "Labels": _labels(table),
        "Labels from": cohort.labels_from,
        "Ignored": some(cohort.ignored),
    }
    lines = [f"{name:<12} {fact}" for name, fact in facts.items() if fact]
    troubled = files[files["problem"].ne("")]
    lines += [f"Problem      {row.file}: {row.problem}" for row in troubled.head(PROBLEMS_SHOWN).itertuples()]
    if len(troubled) > PROBLEMS_SHOWN:
        lines.append(f"Problem      and {len(troubled) - PROBLEMS_SHOWN:,} more; --out lists them all")
    return "\n".join(lines)
