"""What pretraining sees of many images: no slide and no source may drown the others."""

import numpy as np
import pandas as pd

from fewlabel.core.errors import UserError
from fewlabel.core.seeds import lots
from fewlabel.core.settings import Settings
from fewlabel.data.contract import Contract
from fewlabel.data.items import domains_of
from fewlabel.data.part import Part
from fewlabel.data.picture import Picture
from fewlabel.data.windows import Windows

# The caps rise where slides or sources are so few that the pool would stay under these totals.
TILES_PER_SLIDE, ALL_TILES = 100, 20_000
IMAGES_PER_SOURCE, ALL_IMAGES = 2000, 200_000
SOURCE_BALANCE = 0.5


def pretraining_windows(pool: Part, contract: Contract, settings: Settings) -> Windows:
    """A source is a folder, or a domain in it. It is drawn in proportion to its size to the power `source_balance`."""
    if not contract.is_image:
        return pool.windows(contract)
    table, pictures = pool.table, pool.pictures
    source = pd.factorize(table["source"] + "/" + domains_of(table))[0]
    # By content, so that neither names nor their order matter.
    lot = pd.Series(lots(settings.seed, "pool", table["fingerprint"]))
    is_slide, sources = np.array([it.is_slide for it in pictures]), source.max() + 1
    images = settings.images_per_source or max(IMAGES_PER_SOURCE, ALL_IMAGES // sources)
    kept = np.flatnonzero(is_slide | (lot.groupby([source, is_slide]).rank(method="first") <= images))
    tiles = settings.tiles_per_slide or max(TILES_PER_SLIDE, ALL_TILES // max(is_slide.sum(), 1))
    pieces = [(row, it) for row in kept.tolist() for it in _capped(pictures[row], tiles, lot[row], contract, settings)]
    rows = [row for row, _ in pieces]
    windows = Part(table.iloc[rows].reset_index(drop=True), [it for _, it in pieces]).windows(contract)
    balance = SOURCE_BALANCE if settings.source_balance is None else settings.source_balance
    if sources > 1 and balance != 1:
        own = source[rows][windows.item]
        chances = np.bincount(own)[own] ** (balance - 1.0)
        windows.chances = chances / chances.sum()
    return windows


def _capped(picture: Picture, most: int, seed: int, contract: Contract, settings: Settings) -> list[Picture]:
    """A slide's random tiles, shared among the scales of `pool_mpp`."""
    if not (picture.is_slide and contract.mpp):
        if settings.pool_mpp and not contract.mpp:
            raise UserError("pool_mpp is for slides, and there are none. Leave it out.")
        return [picture]
    drawn, scales = np.random.default_rng(seed).permutation(len(picture.places))[:most], settings.pool_mpp or ()
    shares = [
        picture.at(np.sort(drawn[first :: len(scales)])).rescaled(mpp / contract.mpp, contract.samples)
        for first, mpp in enumerate(scales[: len(drawn)])
    ]
    return shares or [picture.at(np.sort(drawn))]
