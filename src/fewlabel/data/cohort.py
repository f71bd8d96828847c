"""A cohort: a table with one row an item, over the files that hold the signals."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Self, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from fewlabel.core.errors import UserError
from fewlabel.core.settings import Reading, Statements
from fewlabel.data.catalogue import Listing, unreadable
from fewlabel.data.channels import channel_key
from fewlabel.data.contract import Contract
from fewlabel.data.matching import FileMatcher
from fewlabel.data.patients import fill_patients
from fewlabel.data.store import decode
from fewlabel.readers import FORMATS
from fewlabel.readers.sheet import SUBGROUP, name_of, read_sheet
from fewlabel.readers.source import Channel

Sheet: TypeAlias = Path | pd.DataFrame
NOT_FOUND = "not found"
NO_FILE = -1
MOST_LOST = 0.2  # the share of the recordings that may be unusable
MOST_HINTS = 20


@dataclass(frozen=True)
class Part:
    """Decoded items: `table` has a row for each of `signals`, whose shapes are (time, channels)."""

    table: pd.DataFrame
    signals: Sequence[NDArray[np.float32]]

    def __len__(self) -> int:
        return len(self.table)

    def where(self, chosen: pd.Series | NDArray[np.bool_]) -> "Part":
        rows = np.flatnonzero(chosen)
        return Part(self.table.iloc[rows].reset_index(drop=True), [self.signals[row] for row in rows])


@dataclass(frozen=True, repr=False)
class Cohort:
    """Recordings and what is known of them. Signals are decoded when a contract says how.

    `table` has `file`, `row` (where a file holds many records), `label`, `patient`, `split`, `problem`, a column for
    each subgroup, and `listing`: the file's position in `listings`. Text that is not known is empty.
    """

    table: pd.DataFrame
    listings: Mapping[str, Listing]
    reading: Reading
    ignored: Sequence[str] = ()

    @classmethod
    def of(
        cls, listings: Mapping[str, Listing], sheet: Sheet | None, reading: Reading, others: Sequence[str] = ()
    ) -> Self:
        """Join files, given by their paths under the data folder, with their label sheet."""
        used = {
            "/".join([*name.split("/")[:-1], companion]): name
            for name, listing in listings.items()
            if listing.header
            for companion in listing.header.companions
        }
        cohort = cls(_items(listings), listings, reading, [name for name in others if name not in used])
        table = cohort.table
        # A segment is a record of its own, but only one that a sheet asks for is used twice.
        whole = pd.Series([used.get(name) for name in listings]).iloc[table["listing"]].set_axis(table.index)
        table.loc[whole.notna(), "problem"] = [f"segment: part of {name}" for name in whole.dropna()]
        if sheet is not None:
            table = cohort._labelled_by(sheet)
        found = table[table["listing"] != NO_FILE]
        paths = pd.Series([_spelling(name) for name in listings]).iloc[found["listing"]].set_axis(found.index)
        table.loc[found.index, "patient"] = fill_patients(found, paths, reading)
        return replace(cohort, table=table)

    def __len__(self) -> int:
        return len(self.table)

    def __repr__(self) -> str:
        usable = self.table[self.table["problem"].eq("")]
        patients = usable.loc[usable["patient"].ne(""), "patient"].nunique()
        labelled = usable["label"].ne("").sum()
        return f"<Cohort: {len(usable):,} recordings, {labelled:,} labelled, {patients:,} known patients>"

    def channels(self) -> set[Channel]:
        """Every distinct channel, as the files themselves describe it."""
        return {channel for listing in self.listings.values() if listing.header for channel in listing.header.channels}

    def stated(self, fallback: Statements | None = None) -> list[Listing]:
        """The listings, with the user's statements, or else those of `fallback`, filled into their headers."""
        own, fallback = self.reading, fallback or Statements()
        rate, unit = own.rate or fallback.rate, own.unit or fallback.unit or ""
        names = {channel_key(theirs): ours for ours, theirs in (own.channel_map or fallback.channel_map).items()}

        @cache
        def restate(channels: tuple[Channel, ...]) -> tuple[Channel, ...]:
            keys = [channel_key(channel.name or f"#{number}") for number, channel in enumerate(channels, start=1)]
            taken = {channel_key(names[key]) for key in keys if key in names}
            return tuple(
                Channel(
                    names.get(key, f"{name} (replaced)" if key in taken else name), own_unit or unit, own_rate or rate
                )
                for key, (name, own_unit, own_rate) in zip(keys, channels, strict=True)
            )

        return [
            item._replace(header=item.header._replace(channels=restate(item.header.channels))) if item.header else item
            for item in self.listings.values()
        ]

    def matcher(self) -> FileMatcher:
        return FileMatcher({name: listing.source.path for name, listing in self.listings.items()})

    def listed_in(self, sheet: Sheet) -> Self:
        """Only the items that a sheet lists, in its order and with its spelling."""
        rows = self._matched(sheet)
        return replace(self, table=self._overlaid(rows[["file", "row", "item", "problem"]]))

    def decoded(self, contract: Contract, fallback: Statements | None = None) -> tuple[Part, pd.DataFrame]:
        """The items that meet `contract`, and the rows of the rest.

        Both tables gain `position` (the item's place in `table`), `fingerprint`, and whether it was `decoded`.
        """
        wanted = self.table["problem"].eq("")
        table = self.table.assign(position=range(len(self)), fingerprint="", decoded=wanted)
        needed, listings = table.loc[wanted, "listing"].unique(), self.stated(fallback)
        files = dict(zip(needed, decode([listings[index] for index in needed], contract), strict=True))
        places = zip(table.loc[wanted, "listing"], table.loc[wanted, "row"].fillna(0), strict=True)
        records = [files[listing][row] for listing, row in places]
        table.loc[wanted, "fingerprint"] = [record.fingerprint for record in records]
        table.loc[wanted, "problem"] = [record.problem for record in records]
        usable = table["problem"].eq("")
        signals = [record.signal for record in records if record.signal is not None]
        return Part(table[usable].reset_index(drop=True), signals), table[~usable]

    def _labelled_by(self, sheet: Sheet) -> pd.DataFrame:
        rows = self._matched(sheet)
        found = rows["item"].notna()
        facts = [name for name in rows if name not in ("file", "row", "line")]
        distinct = rows[found].drop_duplicates(facts)
        if len(clash := distinct[distinct.duplicated("item", keep=False)].sort_values(["item", "line"])):
            first, second = clash.iloc[0], clash.iloc[1]
            column = next(name for name in facts if first[name] != second[name]).removeprefix(SUBGROUP)
            raise UserError(
                f"{name_of(sheet)}: rows {first['line']} and {second['line']} both describe {first['file']}, and "
                f"differ in {column}. Keep one row, joining several labels with ';'."
            )
        listed = self._overlaid(pd.concat([distinct, rows[~found]]).drop(columns="line"))
        unlisted = self.table.drop(index=distinct["item"].astype(int))
        missing = rows["problem"].str.startswith(NOT_FOUND)
        if min(missing.sum(), len(unlisted)) > MOST_LOST * len(distinct):
            first = rows[missing].iloc[0]
            raise UserError(
                f"{name_of(sheet)}: {missing.sum():,} rows name no file, while {len(unlisted):,} recordings have no "
                f"row. {first['file']}: {first['problem']} Correct the names, or remove those rows."
            )
        # The sheet's columns replace a file's own for all of its records: two sets of patient ids must not mix.
        table = pd.concat(
            [listed, unlisted.assign(**{name: "" for name in ("label", "patient", "split") if name in rows})]
        )
        text = [name for name in table if name not in ("row", "listing")]
        table[text] = table[text].fillna("")
        # In the files' order, so that sorting the sheet changes nothing.
        return table.sort_values(["listing", "row"], kind="stable").reset_index(drop=True)

    def _overlaid(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The items that `rows` point to, with the sheet's columns over their own."""
        rows = rows.reset_index(drop=True)
        items = self.table.reindex(rows["item"].fillna(NO_FILE)).reset_index(drop=True)
        header_problems = pd.Series([listing.problem for listing in self.listings.values()])
        segment = items["problem"].str.startswith("segment:", na=False)
        own_problem = items["problem"].mask(segment, items["listing"].map(header_problems))
        items = items.assign(**rows.drop(columns="item")).assign(problem=own_problem.fillna(rows["problem"]))
        return items.assign(listing=items["listing"].fillna(NO_FILE).astype(int))

    def _matched(self, sheet: Sheet) -> pd.DataFrame:
        """The sheet with a row for each item that it names: `item`, or else a `problem`, and its `line`."""
        rows = read_sheet(sheet, self.reading)
        if "file" not in rows:
            if len(self.listings) > 1:
                raise UserError(f"{name_of(sheet)} has no 'file' column. Add one, or name it with --file-column.")
            rows["file"] = self.table["file"].iloc[0]
        matcher = self.matcher()
        excluded = FileMatcher({name: None for name in self.ignored if Path(name).suffix.lower() in FORMATS})
        hints = MOST_HINTS
        items_of = self.table.groupby("listing").indices
        row_of = self.table["row"].to_numpy(object)
        links: list[tuple[int, int | None, object, str]] = []
        for line, name, row in zip(rows.index, rows["file"], rows.get("row", [""] * len(rows)), strict=True):
            try:
                items = items_of.get(matcher.find(name), [])
            except UserError as error:
                raise UserError(f"{name_of(sheet)}, row {line}: {error}") from None
            if row and len(items) and row_of[items[0]] is not pd.NA:
                if not (row.isdecimal() and int(row) < len(items)):
                    raise UserError(
                        f"{name_of(sheet)}, row {line}: {name} has no record {row}. "
                        f"Records count from 0 to {len(items) - 1}."
                    )
                items = [items[int(row)]]
            links += [(line, item, row_of[item], "") for item in items]
            if not len(items) and excluded.candidates(name):
                links.append((line, None, None, "excluded: by --include or --exclude, or as another format"))
            elif not len(items):
                hints -= 1
                near = matcher.nearest(name) if hints >= 0 else None
                hint = f". Is it {_spelling(near)}?" if near else "."
                links.append((line, None, None, f"{NOT_FOUND}: row {line} of the sheet names no such file{hint}"))
        matched = pd.DataFrame(links, columns=["line", "item", "row", "problem"]).astype(
            {"item": "Int64", "row": "Int64"}
        )
        if matched["item"].isna().all():
            example = f"{rows['file'].iloc[0]!r}" if len(rows) else "nothing"
            near = (len(rows) and matcher.nearest(rows["file"].iloc[0])) or matcher.names[0]
            raise UserError(
                f"{name_of(sheet)} matches no file: it names {example}, and the data hold files such as "
                f"{_spelling(near)!r}. Give each file's path under the data folder, or see --file-column."
            )
        return matched.join(rows.drop(columns="row", errors="ignore"), on="line")


def _spelling(name: str) -> str:
    """WFDB records go by their name with no extension."""
    return name.removesuffix(".hea")


def _items(listings: Mapping[str, Listing]) -> pd.DataFrame:
    """A row for each record, with the columns that files hold themselves."""
    rows: list[dict[str, object]] = []
    for index, (name, listing) in enumerate(listings.items()):
        item = {"file": _spelling(name), "listing": index, "problem": listing.problem}
        try:
            own = listing.source.columns() if listing.header else None
        except Exception as error:  # format libraries raise all kinds on damaged files
            own, item["problem"] = None, unreadable(error)
        if own is None:
            rows.append(item)
        else:
            rows += own.rename(columns={"domain": SUBGROUP + "domain"}).assign(**item, row=own.index).to_dict("records")
    table = pd.DataFrame(rows)
    table = table.reindex(columns=list(dict.fromkeys(["file", "row", "label", "patient", "split", *table])))
    text = [name for name in table if name not in ("row", "listing")]
    return table.astype(dict.fromkeys(text, object)).fillna(dict.fromkeys(text, "")).astype({"row": "Int64"})


def identity(table: pd.DataFrame) -> list[str]:
    """The columns that say which item a row is."""
    return ["file", "row"] if table["row"].notna().any() else ["file"]
