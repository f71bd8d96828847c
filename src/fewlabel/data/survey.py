"""Whether each file can be read, and what tiling makes of each slide, for a person to check."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewlabel.core.errors import UnusableFile, cause_of, counted, unusable_as
from fewlabel.data.catalogue import Listing
from fewlabel.data.contract import Contract
from fewlabel.data.tiling import NO_TISSUE, tiled
from fewlabel.data.tissue import Tissue, own_mask
from fewlabel.data.workers import in_chunks
from fewlabel.readers.source import ImageFile, Region

# A slide is nearly empty below both, so that neither a biopsy on a wide scan nor a small crop is.
LEAST_SHARE, LEAST_SQUARE_MM = 0.02, 1.0

Draw = Callable[[ImageFile, Tissue, NDArray[np.int64], int], str]  # from the tiles' places and their side


class Survey(NamedTuple):
    problem: str
    tissue: float | None = None  # its share of the slide
    tiles: int | None = None
    rejected: Mapping[str, int] = {}
    by_mask: bool = False  # the user's
    picture: str = ""

    @property
    def is_empty(self) -> bool:
        """Or nearly so."""
        return cause_of(self.problem) in ("no tissue", "nearly empty")


def read_problems(listings: Sequence[Listing]) -> list[str]:
    """For each file, why it cannot be read whole, or an empty text. No contract is needed, and nothing is kept."""
    return [problem for problems in in_chunks(_problems, listings, "Checking files") for problem in problems]


def _problems(listings: Sequence[Listing]) -> list[str]:
    """Of a slide, only a corner is read."""
    problems = []
    for listing in listings:
        source, header = listing.source, listing.header
        try:
            with unusable_as():
                if header and isinstance(source, ImageFile):
                    source.pixels(
                        Region(0, 0, *((256, 256) if header.slide else (header.width, header.height))), 32, 32
                    )
                elif header and header.channels:
                    source.read(range(len(header.channels)))
            problems.append(listing.problem)
        except UnusableFile as error:
            problems.append(str(error))
    return problems


def survey(slides: Sequence[Listing], contract: Contract, draw: Draw | None = None) -> list[Survey]:
    work = partial(_surveys, contract, draw)
    return [it for done in in_chunks(work, slides, "Finding tissue") for it in done]


def _surveys(contract: Contract, draw: Draw | None, slides: Sequence[Listing]) -> list[Survey]:
    surveys = []
    for slide in slides:
        try:
            with unusable_as():
                surveys.append(_survey(slide, contract, draw))
        except UnusableFile as error:
            surveys.append(Survey(str(error)))
    return surveys


def _survey(slide: Listing, contract: Contract, draw: Draw | None) -> Survey:
    (source, header), (tissue, tiling) = slide.image, tiled(slide, contract)
    share, count, problem = float(tissue.mask.mean()), len(tiling.places), ""
    if (side := tiling.side) > min(header.width, header.height):
        problem = f"too small: one tile takes {side:,} x {side:,} of its pixels. Give a smaller --size"
    elif not count:
        problem = NO_TISSUE
    elif share < LEAST_SHARE and share * header.samples * ((header.mpp or 0) / 1000) ** 2 < LEAST_SQUARE_MM:
        problem = f"nearly empty: {share:.1%} of it is tissue, which gives {counted(count, 'tile')}"
    picture = draw(source, tissue, tiling.places, tiling.side) if draw else ""
    return Survey(problem, round(share, 4), count, tiling.rejected, bool(own_mask(source.path)), picture)
