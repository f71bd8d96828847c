"""The table of items: a row for each recording or labelled span, from the files, their sheet and their annotations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pandas as pd

from fewlabel.core.errors import UnusableFile, UserError, unusable_as
from fewlabel.data.catalogue import Listing
from fewlabel.data.matching import FileMatcher
from fewlabel.data.spans import in_epochs, with_times
from fewlabel.readers.formats import FORMATS
from fewlabel.readers.sheet import DOMAIN, SUBGROUP, Sheet, name_of

NOT_FOUND = "not found"
NO_FILE = -1
MOST_LOST = 0.2  # the share of the recordings that may be unusable
MOST_HINTS = 20
STANDARD = "file", "row", "start", "end", "x", "y", "side", "label", "mask", "patient", "split", "listing", "problem"
NUMBERS = {"row": "Int64", "start": float, "end": float, "listing": int, "x": "Int64", "y": "Int64", "side": "Int64"}
ORDER = ["listing", "row", "start", "end"]


def spelling(name: str) -> str:
    """WFDB records go by their name with no extension."""
    return name.removesuffix(".hea")


def matcher_of(listings: Mapping[str, Listing]) -> FileMatcher:
    return FileMatcher({name: listing.source.path for name, listing in listings.items()})


def domains_of(table: pd.DataFrame) -> pd.Series:
    """Each item's domain, which is empty where none is stated."""
    return table.get(DOMAIN, pd.Series("", table.index)).fillna("")


def recordings_in(listings: Mapping[str, Listing]) -> pd.DataFrame:
    """A row for each record, with the columns that files hold themselves. A file of annotations alone has none."""
    rows: list[dict[str, object]] = []
    for index, (name, listing) in enumerate(listings.items()):
        item = {"file": spelling(name), "listing": index, "problem": listing.problem}
        own = None
        if listing.header and listing.header.records:
            try:
                with unusable_as():
                    own = listing.source.columns()
            except UnusableFile as error:
                item["problem"] = str(error)
            own = pd.DataFrame(index=range(listing.header.records)) if own is None else own
        if own is not None:
            rows += own.rename(columns={"domain": DOMAIN}).assign(**item, row=own.index).to_dict("records")
        elif not listing.header or listing.header.channels:
            rows.append(item)
    return _completed(pd.DataFrame(rows))


def annotated(table: pd.DataFrame, found: pd.DataFrame, listings: Mapping[str, Listing]) -> pd.DataFrame:
    """The items of `table`, with the labels that were `found` in or beside their files."""
    found = found.assign(listing=found["file"].map({name: index for index, name in enumerate(listings)}))
    joined = table.merge(found.drop(columns="file"), how="left", on="listing", suffixes=("", " found"))
    for name in found.columns.drop(["file", "listing"]):
        if name != "split" or table["split"].eq("").all():
            joined[name] = joined[name].mask(joined[name].isna() | joined[name].eq(""), joined[f"{name} found"])
    return _completed(joined[table.columns]).sort_values(ORDER, kind="stable").reset_index(drop=True)


def _completed(table: pd.DataFrame) -> pd.DataFrame:
    """With every standard column, in its type, and empty text for what is not known."""
    table = table.reindex(columns=list(dict.fromkeys([*STANDARD, *table])))
    text = [name for name in table if name not in NUMBERS]
    return table.astype(dict.fromkeys(text, object)).fillna(dict.fromkeys(text, "")).astype(NUMBERS)


@dataclass(frozen=True)
class SheetJoin:
    """Lays a sheet over `table`, which has a row for each record of `listings`. `ignored` are the other files."""

    table: pd.DataFrame
    listings: Mapping[str, Listing]
    ignored: Sequence[str]
    sheet: Sheet
    rows: pd.DataFrame

    @classmethod
    def of(
        cls,
        table: pd.DataFrame,
        listings: Mapping[str, Listing],
        ignored: Sequence[str],
        sheet: Sheet,
        rows: pd.DataFrame,
    ) -> SheetJoin:
        try:
            return cls(table.reset_index(drop=True), listings, ignored, sheet, with_times(rows))
        except UserError as error:
            raise UserError(f"{name_of(sheet)}: {error}") from None

    def listed(self) -> pd.DataFrame:
        """Only the items that the sheet lists, in its order and with its spelling."""
        rows = self._matched()
        kept = ["file", "row", "start", "end", "item", "problem", *(it for it in ("patient", "mpp") if it in rows)]
        return self._overlaid(rows[kept])

    def labelled(self) -> pd.DataFrame:
        """Every recording, or its spans, with what the sheet says of it; and the rows that name no file."""
        rows = self._matched()
        found = rows["item"].notna()
        facts = [name for name in rows if name not in ("file", "row", "line")]
        distinct, key = rows[found].drop_duplicates(facts), ["item", "start", "end"]
        if isinstance(self.sheet, tuple) and "label" in rows:  # one sheet may fill in what another left blank
            given = distinct["label"].ne("") | distinct.get("mask", distinct["label"]).ne("")
            distinct = distinct[given | ~given.groupby([distinct[it] for it in key], dropna=False).transform("any")]
        if len(clash := distinct[distinct.duplicated(key, keep=False)].sort_values([*key, "line"])):
            first, second = clash.iloc[0], clash.iloc[1]
            column = next(name for name in facts if name not in key and first[name] != second[name])
            raise UserError(
                f"{name_of(self.sheet)}: rows {first['line']} and {second['line']} both describe {first['file']}, and "
                f"differ in {column.removeprefix(SUBGROUP)}. Keep one row, joining several labels with ';'."
            )
        listed = self._overlaid(pd.concat([distinct, rows[~found]]).drop(columns="line"))
        unlisted = self.table.drop(index=distinct["item"].astype(int))
        missing = rows[rows["problem"].str.startswith(NOT_FOUND)].drop_duplicates("file")
        if min(len(missing), len(unlisted)) > MOST_LOST * distinct["item"].nunique():
            first = missing.iloc[0]
            raise UserError(
                f"{name_of(self.sheet)}: {len(missing):,} rows name no file, while {len(unlisted):,} recordings have "
                f"no row. {first['file']}: {first['problem']} Correct the names, or remove those rows."
            )
        # The sheet's columns replace a file's own for all of its records: two sets of patient ids must not mix.
        blanks = {name: "" for name in ("label", "patient", "split") if name in rows}
        # In the files' order, so that sorting the sheet changes nothing.
        table = _completed(pd.concat([listed, unlisted.assign(**blanks)])).sort_values(ORDER, kind="stable")
        return in_epochs(_shared_by_spans(table.reset_index(drop=True)))

    def _overlaid(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The items that `rows` point to, with the sheet's columns over their own."""
        rows = rows.reset_index(drop=True)
        items = self.table.reindex(rows["item"].fillna(NO_FILE)).reset_index(drop=True)
        header_problems = pd.Series([listing.problem for listing in self.listings.values()])
        segment = items["problem"].str.startswith("segment:", na=False)
        own_problem = items["problem"].mask(segment, items["listing"].map(header_problems))
        items = items.assign(**rows.drop(columns="item")).assign(problem=own_problem.fillna(rows["problem"]))
        return items.assign(listing=items["listing"].fillna(NO_FILE).astype(int))

    def _matched(self) -> pd.DataFrame:
        """The sheet with a row for each item that it names: `item`, or else a `problem`, and its `line`."""
        rows, sheet = self.rows, name_of(self.sheet)
        if "file" not in rows:
            if len(self.listings) > 1:
                raise UserError(f"{sheet} has no 'file' column. Add one, or name it with --file-column.")
            rows = rows.assign(file=self.table["file"].iloc[0])
        matcher = matcher_of(self.listings)
        find = cache(matcher.find)
        excluded = FileMatcher({name: None for name in self.ignored if Path(name).suffix.lower() in FORMATS})
        hints = MOST_HINTS
        items_of = self.table.groupby("listing").indices
        row_of = self.table["row"].to_numpy(object)
        links: list[tuple[int, int | None, object, str]] = []
        for line, (name, row) in zip(
            rows.index, rows.reindex(columns=["file", "row"], fill_value="").to_numpy().tolist(), strict=True
        ):
            try:
                items = items_of.get(find(name), [])
            except UserError as error:
                raise UserError(f"{sheet}, row {line}: {error}") from None
            if row and len(items) and row_of[items[0]] is not pd.NA:
                if not (row.isdecimal() and int(row) < len(items)):
                    raise UserError(
                        f"{sheet}, row {line}: {name} has no record {row}. Records count from 0 to {len(items) - 1}."
                    )
                items = [items[int(row)]]
            links += [(line, item, row_of[item], "") for item in items]
            if not len(items) and excluded.candidates(name):
                links.append((line, None, None, "excluded: by --include or --exclude, or as another format"))
            elif not len(items):
                hints -= 1
                near = matcher.nearest(name) if hints >= 0 else None
                hint = f". Is it {spelling(near)}?" if near else "."
                links.append((line, None, None, f"{NOT_FOUND}: row {line} of the sheet names no such file{hint}"))
        matched = pd.DataFrame(links, columns=["line", "item", "row", "problem"])
        if matched["item"].isna().all():
            example = f"{rows['file'].iloc[0]!r}" if len(rows) else "nothing"
            near = (len(rows) and matcher.nearest(rows["file"].iloc[0])) or matcher.names[0]
            raise UserError(
                f"{sheet} matches no file: it names {example}, and the data hold files such as "
                f"{spelling(near)!r}. Give each file's path under the data folder, or see --file-column."
            )
        matched = matched.astype({"item": "Int64", "row": "Int64"})
        return matched.join(rows.drop(columns="row", errors="ignore"), on="line")


def _shared_by_spans(table: pd.DataFrame) -> pd.DataFrame:
    """A span with no patient or subgroup takes that of its recording's other rows."""
    if table["start"].isna().all():
        return table
    facts = [name for name in table if name == "patient" or name.startswith(SUBGROUP)]
    known = table[facts].mask(table[facts].eq(""))
    firsts = known.groupby([table["listing"], table["row"]], dropna=False).transform("first")
    return table.assign(
        **known.mask(known.isna() & table["listing"].ne(NO_FILE).to_numpy()[:, None], firsts).fillna("")
    )
