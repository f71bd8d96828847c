"""Image files that are not the data: masks, the parts of a slide, and plots."""

import random
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from fewlabel.readers.formats import suffix_of, vendor
from fewlabel.readers.formats.image import PICTURES, PatchOrSlide
from fewlabel.readers.formats.picture import KINDS
from fewlabel.readers.source import Region

MASKS = r"masks?|annotations?|ground[\W_]?truths?|segmentations?"
PERHAPS_MASKS = rf"{MASKS}|labels?(tr|ts|col|maps?)?|annos?|dots|gts?|segs?"  # these also name classes
MASK_FOLDER = re.compile(rf"(?!labels?[\W_]?\d+$)(.*[\W_])?({PERHAPS_MASKS})([\W_].*|\d+)?")
MASK_NAME = re.compile(r"(.*[\W_])?masks?([\W_]?\d+|\.ome)?|masks?[\W_].*|.*\.tissue")
AFTER_ITS_IMAGE = re.compile(rf"[\W_]+({PERHAPS_MASKS}|tissue|overlay|macro|thumb(nail)?|overview|preview)(\.ome)?")
PLOT_FOLDER = re.compile(r"(^|[\W_])(plots?|fig(ure)?s?|charts?|spectrograms?)/", re.IGNORECASE)
SAMPLED, SEEN_PX = 5, 1024
FLAT = 0.85  # the share of a mask that its four commonest colours cover
PAPER = 0.3  # the share of a plot that is pure white


def stem_of(name: str) -> str:
    return name[name.rfind("/") + 1 : name.rfind(".")].casefold()


def named_after(stem: str, stems: Collection[str]) -> str | None:
    """The longest of `stems` that this one continues, as `night1-scored` does `night1`."""
    starts = [stem[: mark.start()] for mark in re.finditer(r"[\W_]", stem)]
    return next((start for start in reversed(starts) if start in stems), None)


def sample_of(names: list[str], most: int = SAMPLED) -> list[str]:
    return random.Random(0).sample(names, min(len(names), most))


def images_among(root: Path, names: Sequence[str]) -> list[str]:
    """`names`, which are paths of image files under `root`, less those that only go with another."""
    dropped = _parts_of_slides(root, names)
    dropped |= {name for name in names if MASK_NAME.fullmatch(stem_of(name)) and not _is_scanned(name)}
    dropped |= _in_mask_folders(root, [name for name in names if name not in dropped])
    dropped |= _named_after_images(root, [name for name in names if name not in dropped])
    return [name for name in names if name not in dropped] or list(names)


def is_photograph(root: Path, name: str) -> bool:
    """As against a plot, or a file that cannot be read."""
    if PLOT_FOLDER.search(name):
        return False
    try:
        return (seen := _glimpse(root / name)) is None or (seen.min(axis=-1) == 255).mean() < PAPER
    except Exception:  # format libraries raise all kinds on damaged files
        return _is_scanned(name)


def _is_scanned(name: str) -> bool:
    return suffix_of(name) in vendor.SUFFIXES


def _parts_of_slides(root: Path, names: Sequence[str]) -> set[str]:
    """Their own folders and images, and the previews that are saved under their names."""
    slides = [name for name in names if _is_scanned(name)]
    bases = {name[: name.rfind(".")] for name in slides}
    folders = {name[: name.rfind(".")] for name in slides if suffix_of(name) == ".mrxs"}
    parts = {name[: name.rfind("/") + 1] + part for name in slides for part in vendor.parts_of(root / name)}
    return {
        name
        for name in names
        if name in parts
        or name.rpartition("/")[0] in folders
        or (suffix_of(name) in PICTURES and name[: name.rfind(".")] in bases)
    }


def _in_mask_folders(root: Path, names: Sequence[str]) -> set[str]:
    """A folder's name is not enough, since `dots` or `GT` may be a class: its files must look the part too."""
    by_folder = defaultdict(list)
    suspects: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for name in names:
        by_folder[name.rpartition("/")[0]].append(name)
    stems: set[str] = set()
    for folder, members in by_folder.items():
        parts = folder.casefold().split("/")
        if depths := [depth for depth, part in enumerate(parts) if MASK_FOLDER.fullmatch(part)]:
            suspects[tuple(parts[: depths[-1] + 1])] += members
        else:
            stems.update(map(stem_of, members))

    def is_mask(name: str, folder: str) -> bool:
        paired = stem_of(name) in stems or named_after(stem_of(name), stems) is not None
        if paired and re.search(MASKS, folder):
            return True
        try:
            return paired if (seen := _glimpse(root / name)) is None else _is_flat(seen)
        except Exception:
            return paired

    return {
        name
        for (*_, folder), members in suspects.items()
        if np.mean([is_mask(name, folder) for name in sample_of(members)]) > 0.5
        for name in members
        if not _is_scanned(name)
    }


def _named_after_images(root: Path, names: Sequence[str]) -> set[str]:
    """Those that add a word such as `_gt` to another's name, and 1-bit images that add anything or nothing."""
    by_stem = defaultdict(list)
    for name in names:
        by_stem[stem_of(name)].append(name)
    found, alike = set(), defaultdict(list)
    for stem, members in by_stem.items():
        addition = stem.removeprefix(named_after(stem, by_stem) or stem)
        if addition and AFTER_ITS_IMAGE.fullmatch(addition):
            found |= {name for name in members if not _is_scanned(name)}
        elif addition or len(members) > 1:
            for name in members:
                alike[name.rpartition("/")[0], re.sub(r"\d", "", addition), suffix_of(name)].append(name)
    return found.union(*(_those(members, lambda name: _has_one_bit(root / name)) for members in alike.values()))


def _those(names: list[str], test: Callable[[str], bool]) -> list[str]:
    """The names that pass. Where a sample is unanimous, the rest are not opened."""
    verdicts = set(map(test, sample_of(names)))
    return list(filter(test, names)) if len(verdicts) > 1 else names if True in verdicts else []


def _has_one_bit(path: Path) -> bool:
    try:
        with Image.open(path, formats=(*KINDS, "TIFF")) as image:
            return image.mode == "1"
    except Exception:
        return False


def _glimpse(path: Path) -> NDArray[np.uint8] | None:
    """A patch, shrunk if it is large. None for a slide, which is too slow to look at."""
    source = PatchOrSlide(path)
    if (header := source.describe()).slide:
        return None
    whole = Region(0, 0, header.width, header.height)
    return source.pixels(whole, min(header.width, SEEN_PX), min(header.height, SEEN_PX))


def _is_flat(pixels: NDArray[np.uint8]) -> bool:
    """Colours are rounded, since masks get saved as JPEG."""
    counts = np.bincount(((pixels >> 4) @ np.array([256, 16, 1])).ravel())
    return bool(np.sort(counts)[-4:].sum() >= FLAT * counts.sum())
