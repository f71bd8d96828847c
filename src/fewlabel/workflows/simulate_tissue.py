"""Simulated H&E tissue: slides with or without a small lesion, and patches with their nuclei marked.

Tissue is painted as amounts of haematoxylin and eosin, from banks of fibres, glands and nuclei. Sizes are in microns.
"""

from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

from fewlabel.core.extras import library
from fewlabel.core.files import atomic, write_text
from fewlabel.core.geojson import write_regions
from fewlabel.core.progress import progress_bar
from fewlabel.core.tables import write_table

Plane = NDArray[np.uint8]
Generator = np.random.Generator

NOTICE = "Simulated by fewlabel. No real patient is behind these images, and their labels are the simulator's."
DENSITIES = np.array([[0.75, 0.85, 0.34], [0.12, 0.89, 0.36]])  # of haematoxylin and eosin, in red, green and blue
SITES = ((1.0, 1.0), (0.8, 1.25), (1.2, 0.8))  # how strongly each stains with haematoxylin and with eosin
GRID = 128  # cells along a slide's side, on which its regions are laid out
TILE = 256
PATCHES_EACH = 4
BANK = 64


class Cells(NamedTuple):
    radius: float  # of a nucleus
    stretch: float  # its length over its width
    ragged: float  # how far its size and outline stray, as a share
    darkness: float  # from 0 to 1
    spacing: float
    cytoplasm: float = 0.0  # the darkness of the tissue around it


CELLS = {
    "stroma": Cells(radius=2.8, stretch=2.4, ragged=0.06, darkness=0.5, spacing=21),
    "lymphocytes": Cells(radius=2.7, stretch=1.05, ragged=0.03, darkness=0.72, spacing=10),
    "tumour": Cells(radius=4.8, stretch=1.35, ragged=0.16, darkness=0.75, spacing=13, cytoplasm=0.14),
}


def simulate_slides(
    folder: Path,
    *,
    labelled: int,
    unlabelled: int,
    tested: int,
    seed: int = 0,
    pixels: int = 1536,
    mpp: float = 1.0,
    lesion_share: float = 0.05,
) -> None:
    """Write a pyramid TIFF for each patient, `labels.csv`, and each slide's lesion, if any, in `truth/`.

    Half of each part has a lesion, which covers `lesion_share` of the tissue.
    """
    rng = np.random.default_rng(seed)
    parts = {"train": labelled, "": unlabelled, "test": tested}
    cases = [(role, number % 2 == 0) for role, count in parts.items() for number in range(count)]
    rows = []
    with progress_bar("Simulating", len(cases)) as advance:
        for number, (case, own) in enumerate(zip(rng.permutation(len(cases)), rng.spawn(len(cases)), strict=True)):
            (role, diseased), patient = cases[case], f"P{number:04d}"
            image, lesion = _slide(own, pixels, mpp, lesion_share * diseased)
            _write_pyramid(folder / f"{patient}.tif", image, mpp)
            write_regions(folder / "truth" / f"{patient}.geojson", lesion, ["", "tumour"], step=pixels / GRID, skip=[0])
            label = "tumour" if diseased else "normal"
            rows.append((f"{patient}.tif", patient, label if role else "", role or "train"))
            advance(1)
    write_table(folder / "labels.csv", pd.DataFrame(rows, columns=["file", "patient", "label", "split"]))
    write_text(folder / "README.txt", NOTICE + "\n")


def simulate_patches(folder: Path, *, count: int, size: int = 64, seed: int = 0) -> None:
    """Write `images/`, `masks/` of their nuclei, `labels.csv` (class, and count of cells) and `masks.csv`."""
    rng = np.random.default_rng(seed)
    rows = []
    for number in range(count):
        if number % PATCHES_EACH == 0:
            stain = _stain(rng)
        label, name = list(CELLS)[number % len(CELLS)], f"{number:05d}.png"
        canvas = _Canvas(rng, size, 1.0)
        cells = canvas.scatter(CELLS[label], np.full((1, 1), rng.uniform(0.5, 1)))
        for kind, image in {"images": canvas.stained(stain), "masks": Image.fromarray(canvas.nuclei())}.items():
            with atomic(folder / kind / name) as scratch:
                image.save(scratch, "PNG", compress_level=1)
        rows.append((f"images/{name}", f"P{number // PATCHES_EACH:04d}", label, cells, f"masks/{name}"))
    table = pd.DataFrame(rows, columns=["file", "patient", "label", "cells", "mask"])
    write_table(folder / "labels.csv", table.drop(columns="mask"))
    write_table(folder / "masks.csv", table[["file", "patient", "mask"]])


def _slide(rng: Generator, pixels: int, mpp: float, lesion_share: float) -> tuple[Image.Image, Plane]:
    """The image, and its lesion on the grid. No draw depends on the lesion, so nothing else gives it away."""
    stain, canvas = _stain(rng), _Canvas(rng, pixels, mpp)
    height = rng.uniform(0.36, 0.42) - _distance(rng, rng.normal(0.5, 0.015, 2), 0.08)
    tissue = height > 0
    deep = np.argwhere(height > height.max() * 0.35) / GRID

    def spot(share: float) -> NDArray[np.bool_]:
        distance = np.where(tissue, _distance(rng, deep[rng.integers(len(deep))], 0.12), np.inf)
        return distance < np.quantile(distance[tissue], share)

    # Any slide may be inflamed, so that a dark crowd of nuclei is not yet a lesion.
    inflamed, lesion = spot(rng.uniform(0.005, 0.04) * (rng.random() < 0.6)), spot(lesion_share)
    canvas.scatter(CELLS["stroma"], (tissue & ~lesion) * rng.uniform(0.55, 0.95))
    reach = int(np.ceil(35 / mpp * GRID / pixels))
    canvas.add_glands(~ndimage.maximum_filter(inflamed | lesion, 2 * reach + 1) * rng.uniform(0.25, 0.7))
    canvas.scatter(CELLS["lymphocytes"], (inflamed & ~lesion) * 0.85)
    canvas.scatter(CELLS["tumour"], lesion * 0.95)
    outline = Image.fromarray(np.clip(128 + 2000 * height, 0, 255).astype(np.uint8))
    canvas.planes[:] *= np.asarray(outline.resize((pixels, pixels), Image.Resampling.BILINEAR)) > 127
    return canvas.stained(stain), lesion.astype(np.uint8)


def _distance(rng: Generator, centre: NDArray[Any], ragged: float) -> NDArray[np.float64]:
    """On the grid, in slide widths, and stretched by direction so that its contours are irregular."""
    y, x = (np.indices((GRID, GRID)) + 0.5) / GRID - centre[:, None, None]
    return np.hypot(x, y) / _wobble(rng, np.arctan2(y, x), ragged)


def _wobble(rng: Generator, angle: NDArray[Any], ragged: float) -> NDArray[np.float64]:
    waves = (rng.normal(0, 1.6 / turns) * np.cos(turns * angle + rng.uniform(0, 7)) for turns in range(2, 7))
    return np.exp(ragged * sum(waves, np.zeros(angle.shape)))


def _stain(rng: Generator) -> NDArray[np.uint32]:
    """One patient's RGBX colour for each pair of amounts, at haematoxylin * 256 + eosin. Light is absorbed by both."""
    strengths = np.array(SITES[rng.integers(len(SITES))]) * rng.lognormal(0, 0.1, 2) * [2.4, 1.2]
    densities = DENSITIES * strengths[:, None] * rng.lognormal(0, 0.06, DENSITIES.shape)
    passed = np.exp(-np.linspace(0, 1, 256)[:, None, None] * densities)
    colours = np.zeros((256, 256, 4), np.uint8)
    colours[..., :3] = rng.uniform(240, 250) * passed[:, None, 0] * passed[:, 1]
    return colours.view(np.uint32).ravel()


class _Canvas:
    """A square of stroma. `planes` are haematoxylin and eosin from 0 to 255, with a margin that stamps may cover."""

    def __init__(self, rng: Generator, pixels: int, mpp: float) -> None:
        self.rng, self.pixels, self.mpp = rng, pixels, mpp
        margin = self.margin = _glands(mpp).shape[-1]
        self._padded = np.zeros((3, pixels + 2 * margin, pixels + 2 * margin), np.uint8)
        self.planes = self._padded[:, margin:-margin, margin:-margin]  # the third marks nuclei
        # Two layers at random offsets, so that no two places look the same.
        for fibres in _fibres(mpp):
            rows, columns = (rng.integers(len(fibres), size=(2, 1)) + np.arange(pixels)) % len(fibres)
            self.planes[1] += np.rot90(fibres, int(rng.integers(4)))[rows].take(columns, axis=1)
        self.planes[0] = self.planes[1] // 10

    def scatter(self, cells: Cells, chance: NDArray[Any]) -> int:
        """Add cells, each place taken with the `chance` of a grid stretched over the canvas. Returns how many."""
        stamps, places = _nuclei(cells, self.mpp), self._places(cells.spacing, chance)
        for *place, lot in places:
            under = self._under(place, stamps.shape[-1])
            np.maximum(under, stamps[lot], out=under)
        return len(places)

    def add_glands(self, chance: NDArray[Any]) -> None:
        stamps = _glands(self.mpp)
        for *place, lot in self._places(105, chance):
            stamp = np.rot90(stamps[lot // 4], lot % 4, (1, 2))
            np.copyto(self._under(place, stamp.shape[-1])[:2], stamp, where=stamp[1] > 0)

    def nuclei(self) -> Plane:
        return self.planes[2].copy()

    def stained(self, stain: NDArray[np.uint32]) -> Image.Image:
        colours = stain[self.planes[0].astype(np.uint16) << 8 | self.planes[1]]
        return Image.frombytes("RGB", (self.pixels, self.pixels), colours.tobytes(), "raw", "RGBX")

    def _places(self, spacing: float, chance: NDArray[Any]) -> list[list[int]]:
        """Row, column and a lot below BANK, on a shaken, staggered lattice that keeps most neighbours apart."""
        step = spacing / self.mpp
        lattice = np.indices((int(self.pixels / step) + 3,) * 2).reshape(2, -1).T - 2.0
        lattice[:, 1] += lattice[:, 0] % 2 / 2
        places = (lattice + self.rng.random(2) + self.rng.uniform(-0.3, 0.3, lattice.shape)) * step
        places = places[((places >= 0) & (places < self.pixels)).all(1)]
        rows, columns = (places / self.pixels * len(chance)).astype(int).T
        taken = self.rng.random(len(places)) < chance[rows, columns]
        return np.column_stack([places.astype(int), self.rng.integers(BANK, size=len(places))])[taken].tolist()

    def _under(self, place: list[int], side: int) -> Plane:
        top, left = (at + self.margin - side // 2 for at in place)
        return self._padded[:, top : top + side, left : left + side]


def _noise(rng: Generator, side: int, sigma: float | tuple[float, float]) -> NDArray[np.float64]:
    """Smooth, periodic and of unit variance."""
    field = ndimage.gaussian_filter(rng.normal(size=(side, side)), sigma, mode="wrap")
    return field / field.std()


def _around(reach: float, mpp: float) -> NDArray[np.complex128]:
    """x + iy in microns, over a square of pixels centred on 0."""
    axis = np.arange(-(half := int(np.ceil(reach / mpp))), half + 1) * mpp
    return axis + 1j * axis[:, None]


def _amount(share: NDArray[Any]) -> Plane:
    return (255 * share).clip(0, 255).astype(np.uint8)


@lru_cache(maxsize=2)
def _fibres(mpp: float) -> tuple[Plane, Plane]:
    """Periodic layers of eosin: wavy collagen, and a fine grain. Their sides differ, so the sum does not repeat."""
    rng = np.random.default_rng(0)
    bent = np.indices((384, 384)) + [9 / mpp * _noise(rng, 384, 22 / mpp) for _ in range(2)]
    collagen = ndimage.map_coordinates(_noise(rng, 384, (1.1 / mpp, 9 / mpp)), bent, order=1, mode="grid-wrap")
    grain = 0.035 * _noise(rng, 301, 0.7 / mpp) + 0.04 * _noise(rng, 301, 14 / mpp)
    return _amount(0.28 + 0.17 * np.tanh(collagen)), _amount((0.15 + grain).clip(0, 0.4))


@lru_cache(maxsize=8)
def _nuclei(cells: Cells, mpp: float) -> Plane:
    """(BANK, 3, side, side) stamps for a canvas."""
    rng, at = np.random.default_rng(1), _around(2.6 * cells.radius, mpp)
    stamps = []
    for _ in range(BANK):
        turned = at * np.exp(1j * rng.uniform(0, 7))
        squeezed = turned.real / cells.stretch**0.5 + 1j * turned.imag * cells.stretch**0.5
        radius = cells.radius * rng.lognormal(0, cells.ragged) * _wobble(rng, np.angle(squeezed), cells.ragged * 0.7)
        inside = np.clip((radius - np.abs(squeezed)) / mpp + 0.5, 0, 1)
        chromatin = cells.darkness * rng.lognormal(0, 0.12) * (1 + 0.14 * _noise(rng, len(at), 0.8 / mpp))
        cytoplasm = cells.cytoplasm * np.clip(2.5 - np.abs(at) / cells.radius, 0, 0.5) * 2
        stamps.append([np.maximum(inside * chromatin, cytoplasm), np.zeros(at.shape), inside > 0.5])
    return _amount(np.array(stamps))


@lru_cache(maxsize=2)
def _glands(mpp: float) -> Plane:
    """(glands, 2, side, side): a pale lumen in a ring of cells, whose nuclei lie at its rim. Eosin is 0 outside."""
    rng, at = np.random.default_rng(2), _around(55, mpp)
    stamps = []
    for _ in range(BANK // 4):
        radius = rng.uniform(24, 38)
        depth = radius - np.abs(at) / _wobble(rng, np.angle(at), 0.09)
        wall, grain = np.clip((rng.uniform(15, 19) - depth) / 2, 0, 1), 1 + 0.15 * _noise(rng, len(at), 0.9 / mpp)
        count = round(radius * 0.7)
        along = (np.angle(at) * count / (2 * np.pi) % 1 - 0.5) * 2 * np.pi * (radius - 5) / count
        nuclei = np.clip(3 * (1.15 - np.hypot(along / 2.7, (depth - 5) / 3.6)), 0, 1)
        stamps.append(np.array([(0.11 * wall + 0.42 * nuclei) * grain, 0.03 + 0.33 * wall * grain]) * (depth > 0))
    return _amount(np.array(stamps))


def _write_pyramid(path: Path, image: Image.Image, mpp: float) -> None:
    library("imagecodecs")
    with atomic(path) as scratch, library("tifffile").TiffWriter(scratch) as file:
        for shrink in (1, 4, 16):
            if shrink == 1 or image.width >= shrink * TILE // 4:
                file.write(
                    np.asarray(image.reduce(shrink)),
                    tile=(TILE, TILE),
                    photometric="rgb",
                    compression="jpeg",
                    compressionargs={"level": 85},
                    resolution=(1e4 / (mpp * shrink),) * 2,
                    resolutionunit="centimeter",
                    subfiletype=int(shrink > 1),
                    metadata=None,
                    maxworkers=1,
                )
