"""The private page of `suggest`: each item to label, in the order of the sheet."""

from pathlib import Path

import numpy as np

from fewlabel.data.contract import Contract
from fewlabel.data.part import Part
from fewlabel.data.picture import Picture
from fewlabel.models.evidence import MOST_CHANNELS
from fewlabel.report.exhibits import Exhibit
from fewlabel.report.image_examples import PATCH_PX, some_tiles
from fewlabel.report.page import write_page
from fewlabel.report.strips import traces
from fewlabel.report.thumbnails import signals, tiles
from fewlabel.report.wording import caption

SLIDE_TILES = 6


def write_suggestions(path: Path, part: Part, contract: Contract) -> None:
    rows, channels = np.arange(len(part)), contract.channels[:MOST_CHANNELS]
    names = [f"{number}. {caption(it)}" for number, it in enumerate(part.table.to_dict("records"), 1)]
    if any(isinstance(it, Picture) and it.is_slide for it in part.signals):
        kind = "slides"
        items = [Exhibit(names[row], some_tiles(part.at(rows[[row]]), contract, SLIDE_TILES)) for row in rows]
    elif contract.is_image:
        kind = "patches"
        items = [Exhibit(names[row], {"": it}) for row, it in enumerate(tiles(part, rows, contract, PATCH_PX))]
    else:
        kind, each = "signals", signals(part, rows, contract, len(channels))
        items = [Exhibit(names[row], strips=[traces(it, channels, contract.rate)]) for row, it in enumerate(each)]
    write_page(path, "suggestions.html", items=items, kind=kind)
