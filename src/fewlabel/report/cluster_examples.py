"""The private page of `cluster`: galleries of each cluster's most central items, and the maps."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fewlabel.core.errors import some
from fewlabel.data.contract import Contract
from fewlabel.data.part import Part
from fewlabel.data.windows import Rows
from fewlabel.report.exhibits import Topic
from fewlabel.report.page import write_page
from fewlabel.report.pictures import write_png
from fewlabel.report.strips import trace
from fewlabel.report.thumbnails import pixels, signals, tiles
from fewlabel.report.wording import caption

MOST_PICTURES = 3000
MOST_WHOLE_SIZE = 800  # pictures; more are drawn at half the size
TILE_PX, TRACE_PX = 128, (440, 200)
MOST_CHANNELS = 3


class Gallery(NamedTuple):
    cluster: int
    size: int
    items: list[tuple[str, str]]  # a caption and an image for each


def write_cluster_examples(
    path: Path, part: Part, contract: Contract, rows: Rows, turn: Rows, maps: Sequence[Topic]
) -> None:
    """`part` has a `cluster` column. `rows` are in turns: each cluster's most central, then each one's next."""
    table, images = part.table, contract.is_image
    sizes, across = table["cluster"].value_counts(), 8 if images else 4
    each = max(count for count in (1, 2, 4, across) if count == 1 or count * len(sizes) <= MOST_PICTURES)
    rows = rows[turn < each][:MOST_PICTURES]
    shrink = 1 if len(rows) <= MOST_WHOLE_SIZE else 2
    if images:
        pictures = tiles(part, rows, contract, TILE_PX // shrink)
    else:
        width, height = (it // shrink for it in TRACE_PX)
        pictures = [trace(it, width, height) for it in signals(part, rows, contract, MOST_CHANNELS)]
    galleries: dict[int, Gallery] = {}
    for item, image in zip(table.iloc[rows].to_dict("records"), pictures, strict=True):
        number = item["cluster"]
        galleries.setdefault(number, Gallery(number, int(sizes[number]), [])).items.append((caption(item), image))
    write_page(
        path,
        "cluster_examples.html",
        galleries=list(galleries.values()),
        clusters=len(sizes),
        each=each,
        share=each / across,
        channels="" if images else some(contract.channels[:MOST_CHANNELS]),
        topics=maps,
    )


def write_patches(folder: Path, part: Part, rows: Rows, contract: Contract) -> list[str]:
    """Save those tiles as the model sees them, and give their files' names."""
    names = [f"{number:0{len(str(len(rows)))}}.png" for number in range(1, len(rows) + 1)]
    for row, name in sorted(zip(rows, names, strict=True)):
        write_png(folder / name, pixels(part, row, contract))
    return names
