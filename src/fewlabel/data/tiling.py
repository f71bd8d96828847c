"""An image brought to a contract: a patch is resized, and a slide gets a tile wherever it has tissue."""

import hashlib
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fewlabel.core.errors import UnusableFile
from fewlabel.data.catalogue import Listing
from fewlabel.data.conform import Decoded
from fewlabel.data.contract import Contract
from fewlabel.data.picture import Picture
from fewlabel.data.sketch import sketch
from fewlabel.data.spacing import PATCH_SPARE, evenly, starts
from fewlabel.data.stain import stain_gains
from fewlabel.data.tissue import Tiling, Tissue, all_tiles, find_tissue, tiles_on
from fewlabel.readers.source import Region

SKETCH_SIDE, MOST_PLAIN_COLOURS = 32, 4
TRIED_TILES, MOST_DAMAGED = 16, 0.2
MOST_PATCH_PIXELS = 400_000_000
NO_TISSUE = (
    "no tissue: the slide is empty or nearly empty. If its overlay from `fewlabel inspect --out` shows that tissue was "
    "missed, give --all-tiles"
)
NO_PLACES = np.zeros((0, 2), np.int32)


def picture_of(listing: Listing, contract: Contract, stored: NDArray[Any], gains: Sequence[float] = ()) -> Picture:
    """From what the store keeps of it: a patch's pixels, or a slide's places."""
    source, header = listing.image
    frame, step = (header.width, header.height), contract.step(header)
    if header.slide:
        return Picture(source, frame, step, stored, gains=tuple(gains))
    rows, columns = (starts(length, contract.samples, spare=PATCH_SPARE) for length in stored.shape[:2])
    places = np.array([(x, y) for y in rows for x in columns], np.int32)
    return Picture(source, frame, step, places, stored, gains=tuple(gains))


def conformed_image(listing: Listing, contract: Contract) -> Decoded:
    source, header = listing.image
    blank = Picture(source, (header.width, header.height), contract.step(header), NO_PLACES)
    return _slide(listing, blank, contract) if header.slide else _patch(listing, blank, contract)


def tiled(slide: Listing, contract: Contract) -> tuple[Tissue, Tiling]:
    source, header = slide.image
    side = round(contract.samples * contract.step(header))
    tissue = find_tissue(source, header)
    return tissue, all_tiles(header, side) if contract.all_tiles else tiles_on(tissue, header, side)


def _patch(listing: Listing, blank: Picture, contract: Contract) -> Decoded:
    if math.prod(blank.size) > MOST_PATCH_PIXELS:
        raise UnusableFile(f"too large: at the model's scale it would have over {MOST_PATCH_PIXELS:,} pixels")
    whole = np.ascontiguousarray(blank.source.pixels(Region(0, 0, *blank.frame), *blank.frame))
    image = Image.fromarray(whole)
    pixels = whole if blank.size == blank.frame else np.asarray(image.resize(blank.size, Image.Resampling.BILINEAR))
    # Unrelated people can have the very same tile of glass or padding.
    plain = image.getcolors(MOST_PLAIN_COLOURS) is not None
    fingerprint = "" if plain else hashlib.sha256(whole.data).hexdigest()[:32]
    gains = stain_gains(pixels, contract.stain) if contract.stain else ()
    picture = picture_of(listing, contract, pixels, gains)
    return Decoded(picture, fingerprint, sketch="" if plain else _sketch(image), gains=gains)


def _slide(listing: Listing, blank: Picture, contract: Contract) -> Decoded:
    tissue, tiling = tiled(listing, contract)
    if not len(tiling.places):
        raise UnusableFile(NO_TISSUE)
    places = (tiling.places / blank.step).round().astype(np.int32)
    tried = [blank.window(x, y, contract.samples) for x, y in places[evenly(len(places), TRIED_TILES)].tolist()]
    if len(blank.lost) > MOST_DAMAGED * len(tried):
        raise UnusableFile(f"damaged: {len(blank.lost)} of the {len(tried)} tiles that were tried cannot be read")
    gains = stain_gains(np.stack(tried), contract.stain) if contract.stain else ()
    picture = picture_of(listing, contract, places, gains)
    return Decoded(picture, listing.content, sketch=_sketch(Image.fromarray(tissue.thumbnail)), gains=gains)


def _sketch(image: Image.Image) -> str:
    """Of so small a copy that another format or size hardly changes it, turned so that its brightest side is known."""
    small = np.asarray(image.convert("F").resize((SKETCH_SIDE, SKETCH_SIDE), Image.Resampling.BILINEAR))
    down, across = (small.mean(axis) @ np.linspace(-1, 1, SKETCH_SIDE) for axis in (1, 0))
    small = small[:: -1 if down < 0 else 1, :: -1 if across < 0 else 1]
    return sketch((small.T if abs(down) > abs(across) else small).reshape(-1, 1))
