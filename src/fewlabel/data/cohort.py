"""A cohort: a table with one row an item, over the files that hold the signals or images."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from fewlabel.core.errors import UnusableFile, UserError, cause_of, some
from fewlabel.core.garbage import accumulating
from fewlabel.core.notebook import Summarised
from fewlabel.core.numbers import parse_numbers
from fewlabel.core.progress import say
from fewlabel.core.seeds import digest
from fewlabel.core.settings import Reading, Statements
from fewlabel.data.catalogue import Listing
from fewlabel.data.channels import channel_key
from fewlabel.data.conform import Decoded
from fewlabel.data.contract import Contract
from fewlabel.data.items import NO_FILE, SheetJoin, annotated, recordings_in, spelling
from fewlabel.data.masks import marked
from fewlabel.data.part import Part
from fewlabel.data.patients import fill_patients
from fewlabel.data.picture import Picture
from fewlabel.data.recording import Recording
from fewlabel.data.store import decode
from fewlabel.readers.labels import Found
from fewlabel.readers.marks import Marks
from fewlabel.readers.sheet import Sheet, read_sheet
from fewlabel.readers.source import Channel, Header, ImageFile

MOST_FLAT_PATCH = 2048  # pixels along a side: among patches, so small a TIFF with no pyramid is one more


@dataclass(frozen=True, repr=False)
class Cohort(Summarised):
    """Recordings and what is known of them. Signals are decoded when a contract says how.

    `table` has `file`, `row` (where a file holds many records), `start` and `end` (seconds, where an item is a
    span), `label`, `patient`, `known_as` (the id, if other data could share it), `split`, `problem`, a column for
    each subgroup, and `listing`: the file's position in `listings`. Text that is not known is empty. Where the labels
    were found in or beside the files, `labels_from` says how, and `unannotated` is the table without them.
    """

    table: pd.DataFrame
    listings: Mapping[str, Listing]
    reading: Reading
    ignored: Sequence[str] = ()
    labels_from: str = ""
    unannotated: pd.DataFrame | None = None
    origin: Path | None = None  # the folder or file that was read
    marks: Mapping[str, Marks] = field(default_factory=dict)  # by the table's `mask`

    @classmethod
    def of(
        cls,
        listings: Mapping[str, Listing],
        sheet: tuple[Sheet, pd.DataFrame] | None,
        reading: Reading,
        others: Sequence[str] = (),
        find_labels: Callable[[], Found | None] = lambda: None,
        masks: Mapping[str, Path] = {},
    ) -> Self:
        """Join files, given by their paths under the data folder, with their sheet and its rows, or find labels."""
        used = {
            name[: name.rfind("/") + 1] + companion: name
            for name, listing in listings.items()
            for companion in listing.companions
        }
        ignored = [name for name in others if name not in used]
        ignored += [name for name, listing in listings.items() if listing.header and not listing.header.channels]
        table = recordings_in(listings)
        # A segment is a record of its own, but only one that a sheet asks for is used twice.
        whole = pd.Series([used.get(name) for name in listings]).iloc[table["listing"]].set_axis(table.index)
        table.loc[whole.notna(), "problem"] = [f"segment: part of {name}" for name in whole.dropna()]
        join = None if sheet is None else SheetJoin.of(table, listings, ignored, *sheet)
        table = join.labelled() if join else table
        listings = _with_scales(listings, table)
        present = table[table["listing"] != NO_FILE]
        paths = pd.Series([spelling(name) for name in listings]).iloc[present["listing"]].set_axis(present.index)
        table.loc[present.index, "patient"] = fill_patients(present, paths, reading)
        # A path that stands for its patient names nobody outside its own folder.
        table["known_as"] = (present if reading.one_file_per_patient else table)["patient"].reindex(
            table.index, fill_value=""
        )

        if masks:
            table, marks = marked(table, list(listings.values()), masks, reading.undrawn)
            return cls(table, listings, reading, ignored, marks=marks)
        stated = (join and "label" in join.rows) or table["label"].any() or table["start"].notna().any()
        if stated or not (found := find_labels()):
            return cls(table, listings, reading, ignored)
        ignored = sorted(set(ignored) - set(found.used))
        return cls(annotated(table, found.table, listings), listings, reading, ignored, found.origin, table)

    def __len__(self) -> int:
        return len(self.table)

    def facts(self) -> dict[str, str]:
        usable, problems = self.table[self.table["problem"].eq("")], self.table["problem"].map(cause_of)
        labels = usable["label"][usable["label"].ne("")]
        return {
            "Images" if self.has_images else "Recordings": f"{len(usable.drop_duplicates(['listing', 'row'])):,}",
            "Patients": f"{usable['patient'][usable['patient'].ne('')].nunique():,} known",
            "Labels": f"{len(labels):,} items, with {labels.nunique():,} different values" if len(labels) else "none",
            "Channels": "" if self.has_images else some(sorted({it.name for it in self.channels() if it.name}), 12),
            "Unusable": some(f"{count:,} ({cause})" for cause, count in problems.value_counts().items() if cause),
        }

    @cached_property
    def has_images(self) -> bool:
        return any(isinstance(it.source, ImageFile) for it in self.listings.values())

    def channels(self) -> set[Channel]:
        """Every distinct channel, as the files themselves describe it."""
        return {channel for listing in self.listings.values() if listing.header for channel in listing.header.channels}

    def stated(self, fallback: Statements | None = None) -> list[Listing]:
        """The listings, with the user's statements, or else those of `fallback`, filled into their headers."""
        own, fallback = self.reading, fallback or Statements()
        rate, unit = own.rate or fallback.rate, own.unit or fallback.unit or ""
        names = {
            channel_key(it): ours for ours, theirs in (own.channel_map or fallback.channel_map).items() for it in theirs
        }

        def restate(channels: tuple[Channel, ...]) -> tuple[Channel, ...]:
            keys = [channel_key(channel.name or f"#{number}") for number, channel in enumerate(channels, start=1)]
            taken = {channel_key(names[key]) for key in keys if key in names}
            return tuple(
                Channel(
                    names.get(key, f"{name} (replaced)" if key in taken else name), own_unit or unit, own_rate or rate
                )
                for key, (name, own_unit, own_rate) in zip(keys, channels, strict=True)
            )

        if not (rate or unit or names or self.has_images):
            return list(self.listings.values())
        images = [it.header for it in self.listings.values() if it.header and it.header.width]
        mostly_patches = 2 * sum(it.slide for it in images) < len(images)

        @cache
        def filled(header: Header) -> Header:
            if not header.width:
                return header._replace(channels=restate(header.channels))
            if mostly_patches and header.levels == 1 and max(header.width, header.height) <= MOST_FLAT_PATCH:
                header = header._replace(slide=False)
            # Slides come from many scanners, so what held for the training files says nothing of another.
            mpp = own.mpp or (None if header.slide else fallback.mpp)
            return header if header.mpp or not mpp else header._replace(mpp=mpp, mpp_from="the option")

        return [it._replace(header=filled(it.header)) if it.header else it for it in self.listings.values()]

    def as_given(self) -> Self:
        """Without the labels that were found in or beside the files."""
        return (
            self
            if self.unannotated is None
            else replace(self, table=self.unannotated, unannotated=None, labels_from="")
        )

    def whole_recordings(self) -> Self:
        """Each recording once, with no span or label."""
        given = self.as_given()
        records = given.table[given.table["listing"] != NO_FILE].drop_duplicates(["listing", "row"])
        return replace(given, table=records.assign(start=np.nan, end=np.nan, label=""))

    def listed_in(self, sheet: Sheet) -> Self:
        """Only the recordings or spans that a sheet lists, in its order and with its spelling."""
        records = self.as_given().table.drop_duplicates(["listing", "row"]).assign(label="")
        table = SheetJoin.of(records, self.listings, self.ignored, sheet, read_sheet(sheet, self.reading)).listed()
        return replace(self.as_given(), table=table, listings=_with_scales(self.listings, table))

    @accumulating()
    def decoded(self, contract: Contract, fallback: Statements | None = None) -> tuple[Part, pd.DataFrame]:
        """The items that meet `contract`, and the rows of the rest.

        Both tables gain `position` (the item's place in `table`), the `fingerprint` and `sketch` of its whole
        recording, a key to its file's `content`, whichever channels are read,
        its `level` as `Decoded` has it, and whether it was `decoded`. Signals also gain their `lost_seconds`, and
        images their `mpp` and `mpp_from`.
        """
        wanted, listings = self.table["problem"].eq(""), self.stated(fallback)
        records = _records(items := self.table[wanted], listings, contract)
        found = pd.DataFrame(records, items.index, Decoded._fields)
        contents = pd.Series([it.content for it in listings], dtype=str).iloc[items["listing"]].set_axis(items.index)
        keys = contents + "#" + items["row"].fillna(0).astype(str)
        found["content"] = keys.where(contents.ne("") & found["fingerprint"].ne(""), "")
        table = self.table.assign(
            position=range(len(self)),
            **found[["fingerprint", "sketch", "content"]].astype(str).reindex(wanted.index, fill_value=""),
            decoded=wanted,
            level=found["level"].astype(float).reindex(wanted.index, fill_value=0.0),
            source=digest(self.origin),
            problem=self.table["problem"].mask(wanted, found["problem"]),
            **_measured(self.table, listings, found["recording"], contract),
        )
        signals = [
            replace(it, marks=self.marks[mask]) if isinstance(it, Picture) and mask in self.marks else it
            for it, mask in zip(found["recording"].tolist(), items["mask"].tolist(), strict=True)
            if it
        ]
        if contract.stain and (count := sum(not it.gains for it in records if it.recording)):
            say(f"{count:,} images have too little or too faint tissue to normalise its stain, and stay as they are.")
        usable = table["problem"].eq("")
        return Part(table[usable].reset_index(drop=True), signals), table[~usable]


def _records(items: pd.DataFrame, listings: Sequence[Listing], contract: Contract) -> list[Decoded]:
    """Each item's recording, or its span of that."""
    if items["start"].notna().any():
        if contract.is_image:
            raise UserError(
                "The sheet has start and end, which are seconds, but these are images. Remove those columns."
            )
        if not contract.rate:
            raise UserError("Spans are in seconds, but the model's data stated no sampling rate. Train it with --rate.")
    needed = items["listing"].unique().tolist()
    files = dict(zip(needed, decode([listings[index] for index in needed], contract), strict=True))
    places = (it.tolist() for it in (items["listing"], items["row"].fillna(0), items["start"], items["end"]))
    return [_span(files[at][row], start, end, contract) for at, row, start, end in zip(*places, strict=True)]


def _measured(
    table: pd.DataFrame, listings: Sequence[Listing], recordings: pd.Series, contract: Contract
) -> dict[str, Any]:
    """Where an image's scale came from, or how much of a signal's time cannot be used."""
    headers = [listings[it].header if it != NO_FILE else None for it in table["listing"].tolist()]
    if contract.is_image:
        return {"mpp": [it and it.mpp for it in headers], "mpp_from": [it.mpp_from if it else "" for it in headers]}
    rows, rate = table["row"].fillna(0).tolist(), contract.rate or np.nan
    whole = pd.Series(
        [it and it.of_record(row).seconds for it, row in zip(headers, rows, strict=True)], table.index, float
    )
    kept = pd.Series([it.samples if it else 0 for it in recordings.tolist()], recordings.index, float)
    lost = (table["end"] - table["start"]).fillna(whole) - kept.reindex(table.index, fill_value=0) / rate
    return {"lost_seconds": lost.where(lost > 2 / rate, 0)}


def _with_scales(listings: Mapping[str, Listing], table: pd.DataFrame) -> Mapping[str, Listing]:
    """With the sheet's microns per pixel, which also correct a file's own."""
    if "mpp" not in table or not len(rows := table[table["mpp"].fillna("").ne("") & table["listing"].ne(NO_FILE)]):
        return listings
    names, scaled = list(listings), dict(listings)
    for row, mpp in zip(rows.itertuples(), parse_numbers(rows["mpp"].tolist()), strict=True):
        stated = Statements.checked({"mpp": float(mpp)}, f"The sheet has {row.mpp[:20]!r} for {row.file}").mpp
        if header := (listing := listings[names[row.listing]]).header:
            scaled[names[row.listing]] = listing._replace(header=header._replace(mpp=stated, mpp_from="the sheet"))
    return scaled


def _span(whole: Decoded, start: float, end: float, contract: Contract) -> Decoded:
    if not (start < end and contract.rate and isinstance(whole.recording, Recording)):
        return whole
    first, samples = round(start * contract.rate), max(round((end - start) * contract.rate), 1)
    try:
        return whole._replace(recording=whole.recording.span(first, samples, contract.samples))
    except UnusableFile as error:
        return whole._replace(recording=None, problem=str(error))
