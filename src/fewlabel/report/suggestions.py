"""The private page of `suggest`: each item to label, in the order of the sheet."""

from pathlib import Path

import numpy as np

from fewlabel.core.errors import some
from fewlabel.data.contract import Contract
from fewlabel.data.part import Part
from fewlabel.data.picture import Picture
from fewlabel.models.evidence import MOST_CHANNELS
from fewlabel.report.cluster_maps import caption
from fewlabel.report.image_examples import side_by_side
from fewlabel.report.page import write_page
from fewlabel.report.pictures import picture
from fewlabel.report.thumbnails import tiles, traces

TILE_PX, SLIDE_TILES = 256, 6
TRACE_PX, CHANNEL_PX, LEAST_PX = 1800, 90, 260


def write_suggestions(path: Path, part: Part, contract: Contract) -> None:
    rows, names = np.arange(len(part)), contract.channels[:MOST_CHANNELS]
    slides = any(isinstance(it, Picture) and it.is_slide for it in part.signals)
    if slides:
        each = (part.where(rows == row).thinned(SLIDE_TILES).windows(contract).sample for row in rows)
        pictures = [picture(side_by_side(list(it))) for it in each]
    elif contract.is_image:
        pictures = tiles(part, rows, contract, TILE_PX)
    else:
        pictures = traces(part, rows, contract, len(names), (TRACE_PX, max(CHANNEL_PX * len(names), LEAST_PX)))
    seconds = f"{contract.samples / contract.rate:.3g} s" if contract.rate else f"{contract.samples:,} samples"
    write_page(
        path,
        "suggestions.html",
        items=list(zip(map(caption, part.table.to_dict("records")), pictures, strict=True)),
        signals="" if contract.is_image else f"{seconds} of {some(names, MOST_CHANNELS)}",
        slides=slides,
        simulated=False,
    )
