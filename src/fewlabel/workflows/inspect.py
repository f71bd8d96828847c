"""What is in a folder, and what `fit` would do with it."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Unpack

import pandas as pd

from fewlabel.core.errors import UserError, some
from fewlabel.core.progress import quietly
from fewlabel.core.settings import Settings
from fewlabel.core.tables import require_replaceable, write_table
from fewlabel.data.cohort import Cohort
from fewlabel.data.items import NO_FILE, spelling
from fewlabel.data.store import read_problems
from fewlabel.workflows.job import FitOptions, Job
from fewlabel.workflows.load import PathLike

COLUMNS = ["file", "channels", "rate", "seconds", "rates", "annotations", "problem"]
PROBLEMS_SHOWN = 10


@dataclass(frozen=True, repr=False)
class Inspection:
    """`files` has a row for each file: the columns that `inspect --out` writes."""

    files: pd.DataFrame
    summary: str

    def __repr__(self) -> str:
        return self.summary


def inspect(
    data: Cohort | PathLike,
    labels: PathLike | pd.DataFrame | None = None,
    *,
    out: PathLike | None = None,
    unlabelled: Cohort | PathLike | Sequence[Cohort | PathLike] = (),
    settings: Settings | PathLike | None = None,
    device: str = "auto",
    quiet: bool = False,
    **options: Unpack[FitOptions],
) -> Inspection:
    """Read every file and report what `fit` would do with the same arguments, or why it would stop."""
    path = None if out is None else Path(out).expanduser()
    if path:
        require_replaceable(path, ",".join(COLUMNS))
    with quietly(quiet):
        job = Job.of(data, labels, unlabelled, settings, device, options)
        try:
            plan = f"fit would do this:\n{job.describe()}"
            problems = _problems_in_fit(job)
        except UserError as error:
            plan, problems = f"fit would stop: {error}", {}
        files = _files(job.cohort, problems)
    if path:
        write_table(path, files)
    return Inspection(files, f"{_contents(job.cohort, files)}\n\n{plan}")


def _problems_in_fit(job: Job) -> dict[str, str]:
    """By file, for the files that `fit` has decoded: empty, unless it leaves out all of one for a fault."""
    lost = job.split.left_out
    faults = lost[lost["decoded"].eq(True) & lost["fingerprint"].eq("")]
    used = [*job.split.development.table["file"], *job.split.test.table["file"]]
    return dict(zip(faults["file"], faults["problem"], strict=True)) | dict.fromkeys(used, "")


def _files(cohort: Cohort, known: dict[str, str]) -> pd.DataFrame:
    listings = cohort.stated()
    items = cohort.table[cohort.table["listing"] != NO_FILE].drop_duplicates("listing").set_index("listing")
    names = [spelling(name) for name in cohort.listings]
    files = items["file"].reindex(range(len(names))).fillna(pd.Series(names))
    unread = files.index[~files.isin(known)]
    problems = dict(zip(unread, read_problems([listings[index] for index in unread]), strict=True))
    rows = []
    for (index, file), (_, header, *_) in zip(files.items(), listings, strict=True):
        problem = items["problem"].get(index, "")
        problem = problem if problem.startswith("unreadable") else problems.get(index) or known.get(file, "")
        row = {"file": file, "problem": problem}
        if header:
            rates = " ".join(dict.fromkeys(f"{channel.rate:.12g}" for channel in header.channels if channel.rate))
            seconds = header.samples / header.rate if header.rate else None if header.channels else 0
            row |= {"channels": len(header.channels), "rate": header.rate, "seconds": seconds}
            row |= {"rates": rates, "annotations": header.annotations}
        rows.append(row)
    table = pd.DataFrame(rows, columns=COLUMNS)
    return table.astype({"channels": "Int64", "rate": float, "seconds": float, "annotations": "Int64"})


def _tally(values: Iterable[str], limit: int = 5) -> str:
    return some((f"{value} ({count:,})" for value, count in Counter(values).most_common()), limit)


def _contents(cohort: Cohort, files: pd.DataFrame) -> str:
    table = cohort.table[cohort.table["listing"] != NO_FILE]
    headers = [listing.header for listing in cohort.stated() if listing.header and listing.header.channels]
    layouts = (" ".join(channel.name or "(unnamed)" for channel in header.channels[:20]) for header in headers)
    units = (unit or "not stated" for header in headers for unit in dict.fromkeys(it.unit for it in header.channels))
    labels = table.loc[table["label"].ne(""), "label"]
    seconds = files["seconds"][files["seconds"] > 0]
    facts = {
        "Found": f"{len(table.drop_duplicates(['listing', 'row'])):,} recordings in {len(files):,} files",
        "Channels": _tally(layouts, 3),
        "Units": _tally(units),
        "Rates": _tally(
            f"{rate:g} Hz" if rate else "not stated"
            for header in headers
            for rate in dict.fromkeys(it.rate for it in header.channels)
        ),
        "Lengths": len(seconds) and " to ".join(dict.fromkeys(f"{it:g} s" for it in (seconds.min(), seconds.max()))),
        "Patients": f"{table.loc[table['patient'].ne(''), 'patient'].nunique():,} known",
        "Labels": len(labels) and f"on {len(labels):,}: {_tally(labels.str.split(';').explode().str.strip(), 10)}",
        "Labels from": cohort.labels_from,
        "Ignored": some(cohort.ignored),
    }
    lines = [f"{name:<12} {fact}" for name, fact in facts.items() if fact]
    troubled = files[files["problem"].ne("")]
    lines += [f"Problem      {row.file}: {row.problem}" for row in troubled.head(PROBLEMS_SHOWN).itertuples()]
    if len(troubled) > PROBLEMS_SHOWN:
        lines.append(f"Problem      and {len(troubled) - PROBLEMS_SHOWN:,} more; --out lists them all")
    return "\n".join(lines)
