"""The map of two cohorts and their overlap on it (Soltanieh et al., arXiv 2304.06427)."""

import warnings
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from fewlabel.core.progress import progress_bar
from fewlabel.data.windows import Rows
from fewlabel.measure.metrics import Array
from fewlabel.measure.portrait import Portrait
from fewlabel.measure.scores import Figures

NEIGHBOURS, MINIMUM_DISTANCE = 30, 0.25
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


def _map_of(first: Portrait, second: Portrait, seed: int, count: int) -> Map:
    """One UMAP of `count` windows of each."""
    rng = np.random.default_rng(seed)
    rows, others = (rng.permutation(len(it.person))[:count] for it in (first, second))
    return Map((rows, others), _laid_out(first.features[rows], second.features[others], seed))


def linear_map(first: Portrait, second: Portrait) -> Map:
    """On the two main directions of their unit-length features. It needs no seed, and no time for compiling."""
    rows, others = (np.random.default_rng(0).permutation(len(it.person))[:MOST_POINTS] for it in (first, second))
    points = _unit_length(first.features[rows], second.features[others])
    points -= points.mean(0)
    values, vectors = np.linalg.eigh(points @ points.T)
    places = vectors[:, :-3:-1] * np.sqrt(values[:-3:-1].clip(min=0) / max(values[-1], 1e-12) * len(points))
    return Map((rows, others), (places[: len(rows)], places[len(rows) :]))


def overlap(first: Portrait, second: Portrait, seed: int = 0) -> tuple[Figures, Map | None]:
    """The index over several maps, beside that of two halves of the larger cohort, and a map by `seed`."""
    larger = max(first, second, key=lambda it: (len(it.person), it.patients))
    count = min(MOST_POINTS, len(first.person), len(second.person), len(larger.person) // 2)
    if count < FEWEST_POINTS:
        return dict.fromkeys(("overlap", "overlap_range", "overlap_reference", "overlap_reference_range")), None
    maps, own, reference = [], [], []
    with progress_bar("Mapping", SEEDS) as advance:
        for turn in range(SEEDS):
            drawn = _map_of(first, second, turn, count)
            half, other = (larger.features[rows[:count]] for rows in _halves(larger, np.random.default_rng(turn)))
            maps.append(drawn)
            own.append(overlapping_index(*drawn.places))
            reference.append(overlapping_index(*_laid_out(half, other, turn)))
            advance(1)
    figures: Figures = {}
    for name, values in (("overlap", own), ("overlap_reference", reference)):
        figures |= {name: float(np.mean(values)), f"{name}_range": [min(values), max(values)]}
    return figures, maps[seed] if seed < SEEDS else _map_of(first, second, seed, count)


def _halves(portrait: Portrait, rng: np.random.Generator) -> tuple[Rows, Rows]:
    """Shuffled rows of two sets of patients, or of a lone patient's earlier and later time."""
    rows = np.arange(len(portrait.person))
    side = rng.permutation(portrait.patients)[portrait.person] % 2 if portrait.patients > 1 else 2 * rows // len(rows)
    return rng.permutation(rows[side == 0]), rng.permutation(rows[side == 1])


def _unit_length(first: Array, second: Array) -> Array:
    points = np.vstack([first, second]).astype(float)
    return points / (np.linalg.norm(points, axis=1, keepdims=True) + 1e-12)


def _laid_out(first: Array, second: Array, seed: int) -> tuple[Array, Array]:
    from umap import UMAP

    points = _unit_length(first, second)
    # Exact neighbours are quick for so few points, and spare UMAP the compiling of its own search.
    distances, neighbours = cdist(points, points).astype(np.float32), min(NEIGHBOURS, len(points) - 1)
    nearest = distances.argsort(1, kind="stable")[:, :neighbours]
    known = nearest, np.take_along_axis(distances, nearest, 1)
    with warnings.catch_warnings(action="ignore"):  # of what only later calls on the fitted map would miss
        mapper = UMAP(neighbours, min_dist=MINIMUM_DISTANCE, precomputed_knn=known, random_state=seed % 2**32)
        places = mapper.fit_transform(points).astype(float)
    return places[: len(first)], places[len(first) :]
