"""What tiling makes of each slide, for a person to check."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fewlabel.core.errors import UnusableFile, cause_of
from fewlabel.data.catalogue import Listing, unreadable
from fewlabel.data.contract import Contract
from fewlabel.data.tiling import NO_TISSUE
from fewlabel.data.tissue import Tissue, find_tissue, own_mask, tile, tiles_on
from fewlabel.data.workers import in_chunks
from fewlabel.readers.source import ImageFile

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


def survey(slides: Sequence[Listing], contract: Contract, draw: Draw | None = None) -> list[Survey]:
    work = partial(_surveys, contract, draw)
    return [it for done in in_chunks(work, slides, "Finding tissue") for it in done]


def _surveys(contract: Contract, draw: Draw | None, slides: Sequence[Listing]) -> list[Survey]:
    surveys = []
    for slide in slides:
        try:
            surveys.append(_survey(slide, contract, draw))
        except UnusableFile as error:
            surveys.append(Survey(str(error)))
        except Exception as error:  # format libraries raise all kinds on damaged files
            surveys.append(Survey(unreadable(error)))
    return surveys


def _survey(slide: Listing, contract: Contract, draw: Draw | None) -> Survey:
    source, header = slide.source, slide.header
    assert isinstance(source, ImageFile)
    assert header is not None
    side = round(contract.samples * contract.step(header))
    assert header.mpp is not None
    tissue = find_tissue(source, header, header.mpp)
    tiling = tile(source, header, side, everywhere=True) if contract.all_tiles else tiles_on(tissue, header, side)
    share, count, problem = float(tissue.mask.mean()), len(tiling.places), ""
    if side > min(header.width, header.height):
        problem = f"too small: one tile takes {side:,} x {side:,} of its pixels. Give a smaller --size"
    elif not count:
        problem = NO_TISSUE
    elif share < LEAST_SHARE and share * header.samples * (header.mpp / 1000) ** 2 < LEAST_SQUARE_MM:
        problem = f"nearly empty: {share:.1%} of it is tissue, which gives {count:,} tile{'s' * (count > 1)}"
    picture = draw(source, tissue, tiling.places, side) if draw else ""
    return Survey(problem, round(share, 4), count, tiling.rejected, bool(own_mask(source.path)), picture)
