"""The map of two cohorts and their overlap on it (Soltanieh et al., arXiv 2304.06427)."""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh
from scipy.spatial.distance import cdist

from fewlabel.core.progress import progress_bar, say
from fewlabel.data.windows import Rows
from fewlabel.measure.metrics import Array
from fewlabel.measure.portrait import Portrait
from fewlabel.measure.retrieval import unit_length
from fewlabel.measure.scores import Figures

NEIGHBOURS, MINIMUM_DISTANCE, EPOCHS = 30, 0.25, 200
SEEDS = 5
FEWEST_POINTS, MOST_POINTS = 5, 300  # of each side
GRID, MARGIN = 200, 3  # cells, and bandwidths past the points


class Map(NamedTuple):
    """For each of two cohorts: some `rows` of its portrait, and their `places` (count, 2)."""

    rows: tuple[Rows, Rows]
    places: tuple[Array, Array]

    def anonymous(self) -> list[list[list[float]]]:
        """The places alone, sorted."""
        return [sorted(it.round(2).tolist()) for it in self.places]


def overlapping_index(first: Array, second: Array) -> float:
    """The area under both densities of two sets of points (count, 2): 1 if they are the same, 0 if they lie apart."""
    pooled = np.vstack([first, second])
    width = pooled.std(0, ddof=1) * len(pooled) ** (-1 / 6) + 1e-12  # Scott's rule
    grid = np.linspace(pooled.min(0) - MARGIN * width, pooled.max(0) + MARGIN * width, GRID)

    def density(points: Array) -> Array:
        across, down = np.exp(-0.5 * ((grid[:, None] - points) / width) ** 2).transpose(2, 0, 1)
        cells = across @ down.T
        return cells / cells.sum()

    return min(float(np.minimum(density(first), density(second)).sum()), 1.0)


def principal_plane(points: Array) -> Array:
    """(count, 2): `points` (count, width) on their two main directions. The first has a deviation of 1."""
    centred = np.pad(points - points.mean(0), ((0, 1), (0, 0)))  # a lone point has two directions too
    values, vectors = eigh(centred @ centred.T, subset_by_index=(len(centred) - 2, len(centred) - 1))
    return vectors[:-1, ::-1] * np.sqrt(values[::-1].clip(min=0) / max(values[1], 1e-12) * len(points))


def umap(points: Array, seed: int) -> Array:
    """(count, 2): a place for each of `points` (count, width)."""
    if "umap" not in sys.modules:
        say("Loading UMAP. The first time after installing, it compiles for about a minute.")
    from umap import UMAP

    # Exact neighbours are quick for so few points, and spare UMAP the compiling of its own search.
    distances, neighbours = cdist(points, points).astype(np.float32), min(NEIGHBOURS, len(points) - 1)
    nearest = distances.argsort(1, kind="stable")[:, :neighbours]
    mapper = UMAP(
        neighbours,
        min_dist=MINIMUM_DISTANCE,
        n_epochs=EPOCHS,
        precomputed_knn=(nearest, np.take_along_axis(distances, nearest, 1)),
        random_state=seed % 2**32,
    )
    with warnings.catch_warnings(action="ignore"):  # of what only later calls on the fitted map would miss
        return mapper.fit_transform(points).astype(float)


def _map_of(first: Array, second: Array, count: int, seed: int, lay_out: Callable[[Array], Array]) -> Map:
    """Of up to `count` rows of each one's features."""
    rng = np.random.default_rng(seed)
    rows, others = (rng.permutation(len(it))[:count] for it in (first, second))
    places = lay_out(unit_length(np.vstack([first[rows], second[others]])))
    return Map((rows, others), (places[: len(rows)], places[len(rows) :]))


def linear_map(first: Array, second: Array) -> Map:
    """On the two main directions of their unit-length features, which can be compared between two encoders."""
    return _map_of(first, second, MOST_POINTS, 0, principal_plane)


def overlap(first: Portrait, second: Portrait, seed: int = 0) -> tuple[Figures, Map | None]:
    """The index over several maps, beside that of two halves of the larger cohort, and a map by `seed`."""
    larger = max(first, second, key=lambda it: (len(it.person), it.patients))
    count = min(MOST_POINTS, len(first.person), len(second.person), len(larger.person) // 2)
    if count < FEWEST_POINTS:
        return dict.fromkeys(("overlap", "overlap_range", "overlap_reference", "overlap_reference_range")), None

    def mapped(one: Array, other: Array, seed: int) -> Map:
        return _map_of(one, other, count, seed, partial(umap, seed=seed))

    maps, halves = [], []
    with progress_bar("Mapping", SEEDS) as advance:
        for turn in range(SEEDS):
            maps.append(mapped(first.features, second.features, turn))
            halves.append(mapped(*_halves(larger, turn), turn))
            advance(1)
    figures: Figures = {}
    for name, each in (("overlap", maps), ("overlap_reference", halves)):
        values = [overlapping_index(*it.places) for it in each]
        figures |= {name: float(np.mean(values)), f"{name}_range": [min(values), max(values)]}
    return figures, maps[seed] if seed < SEEDS else mapped(first.features, second.features, seed)


def _halves(portrait: Portrait, seed: int) -> tuple[Array, Array]:
    """The features of two sets of patients, or of a lone patient's earlier and later time."""
    rows, order = np.arange(len(portrait.person)), np.random.default_rng(seed).permutation(portrait.patients)
    side = order[portrait.person] % 2 if portrait.patients > 1 else 2 * rows // len(rows)
    return portrait.features[side == 0], portrait.features[side == 1]
