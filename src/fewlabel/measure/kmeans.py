"""Mini-batch k-means over more vectors than fit in memory, and the choice of how many clusters to make."""

import math
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fewlabel.core.progress import progress_bar, quietly
from fewlabel.data.windows import HOST, Rows

Vectors = NDArray[np.floating]  # (items, width), perhaps a memory map: only ever read in pieces

BATCH = 1024
PASSES, LEAST_BATCHES, USUAL_MOST_BATCHES = 10, 10, 200
DRAWS_A_CLUSTER = 200
LEAST_SAMPLE, SAMPLED_A_CLUSTER = 10_000, 10
SEEDING_WIDTH = 64
SEEDING_TRIALS = 20  # for each centre; the library's fewer miss more of the small groups
VALUES_AT_ONCE = 4_000_000
GRID_POINTS = 12
CLEAR_BEND = 3  # times as steep must the curve be before the elbow as after it


class Assignment(NamedTuple):
    """Each item's nearest centre, and its Euclidean distance from it."""

    cluster: Rows
    distance: NDArray[np.float32]

    @property
    def inertia(self) -> float:
        """The mean squared distance."""
        return float(np.square(self.distance).mean(dtype=float))


class Elbow(NamedTuple):
    """The `inertia` at each number of `clusters` that was tried. `clear` says whether the curve bends at `chosen`."""

    clusters: list[int]
    inertia: list[float]
    chosen: int
    clear: bool


def fit_centres(
    vectors: Vectors, rows: Rows, clusters: int, seed: int, device: torch.device = HOST
) -> NDArray[np.float32]:
    """The centres (clusters, width) of those `rows` of `vectors`. No other row is read."""
    rng = np.random.default_rng(seed)
    sample = _sample(vectors, rows, clusters, rng)
    return _refined(_seeds(sample, clusters, rng), sample, vectors, rows, rng, device)


def assign(vectors: Vectors, centres: NDArray[np.float32], device: torch.device = HOST) -> Assignment:
    found = Assignment(np.empty(len(vectors), np.intp), np.empty(len(vectors), np.float32))
    # About their mean, since features that are all nearly alike would lose their differences to rounding.
    middle = torch.from_numpy(centres.mean(0)).to(device)
    targets, step = torch.from_numpy(centres).to(device) - middle, math.ceil(VALUES_AT_ONCE / max(centres.shape))
    with progress_bar("Assigning", len(vectors)) as advance:
        for start in range(0, len(vectors), step):
            x = torch.tensor(vectors[start : start + step], device=device).float() - middle
            nearest = _nearest(x, targets)
            found.cluster[start : start + step] = nearest.cpu().numpy()
            found.distance[start : start + step] = (x - targets[nearest]).norm(dim=1).cpu().numpy()
            advance(len(x))
    return found


def _nearest(x: Tensor, centres: Tensor) -> Tensor:
    far = torch.addmm(centres.square().sum(1) / 2, x, centres.T, alpha=-1)
    return torch.from_numpy(far.numpy().argmin(1)) if far.is_cpu else far.argmin(1)  # NumPy's is vectorised


def elbow(vectors: Vectors, rows: Rows, seed: int, device: torch.device = HOST) -> Elbow:
    """Try from one cluster to twice the root of the number of `rows`, all on one sample of them."""
    rng = np.random.default_rng(seed)
    most = max(min(round(2 * math.sqrt(len(rows))), len(rows) // 2), 2)
    sample = _sample(vectors, rows, most, rng)
    seeds = _seeds(sample, most, rng)  # the first few of them are a seeding for fewer clusters
    curve: dict[int, float] = {}

    def inertia(count: int) -> float:
        if count not in curve:
            with quietly():
                centres = _refined(seeds[:count], sample, sample, np.arange(len(sample)), rng, device, passes=3)
                curve[count] = assign(sample, centres, device).inertia
        return curve[count]

    grid = np.unique(np.geomspace(1, most, GRID_POINTS).round().astype(int)).tolist()
    with progress_bar("Seeking the elbow", len(grid)) as advance:
        for count in grid:
            inertia(count)
            advance(1)
        while closer := _between_neighbours(chosen := _farthest_below_chord(curve), sorted(curve)):
            for count in closer:
                inertia(count)
        fewer, more = chosen // 2, min(2 * chosen, most)
        before, after = (
            math.log((inertia(low) + 1e-9) / (inertia(high) + 1e-9)) / math.log(high / low) if high > low else math.inf
            for low, high in ((fewer, chosen), (chosen, more))
        )
    # On logarithmic axes, since data with no clusters at all give a power law, which only looks bent.
    clear = before > CLEAR_BEND * abs(after)
    return Elbow(sorted(curve), [curve[count] for count in sorted(curve)], chosen, clear)


def _farthest_below_chord(curve: dict[int, float]) -> int:
    counts, inertia = np.array(sorted(curve.items())).T
    chord = np.interp(counts, counts[[0, -1]], inertia[[0, -1]])
    return int(counts[1 + (chord - inertia)[1:].argmax()])


def _between_neighbours(best: int, tried: list[int]) -> list[int]:
    """Halfway to the counts on either side of `best`, unless they are within a twentieth of it."""
    at = tried.index(best)
    return [(best + other) // 2 for other in tried[at - 1 : at + 2] if abs(other - best) > max(1, best / 20)]


def _take(vectors: Vectors, rows: Rows) -> NDArray[np.float32]:
    return torch.from_numpy(vectors[np.sort(rows)]).float().numpy()  # torch widens halves many times faster


def _sample(vectors: Vectors, rows: Rows, clusters: int, rng: np.random.Generator) -> NDArray[np.float32]:
    size = min(max(LEAST_SAMPLE, SAMPLED_A_CLUSTER * clusters), len(rows))
    return _take(vectors, rng.choice(rows, size, replace=False))


def _seeds(sample: NDArray[np.float32], clusters: int, rng: np.random.Generator) -> NDArray[np.float32]:
    """By k-means++. It reads the whole sample for each centre, so it is given the main components only."""
    from sklearn.cluster import kmeans_plusplus

    centred = sample - sample.mean(0)
    components = np.linalg.eigh(centred.T @ centred)[1][:, -SEEDING_WIDTH:]
    reduced = (centred @ components).astype(float)
    return sample[
        kmeans_plusplus(reduced, clusters, random_state=rng.integers(2**31), n_local_trials=SEEDING_TRIALS)[1]
    ]


def _refined(
    seeds: NDArray[np.float32],
    sample: NDArray[np.float32],
    vectors: Vectors,
    rows: Rows,
    rng: np.random.Generator,
    device: torch.device,
    passes: int = PASSES,
) -> NDArray[np.float32]:
    """Sculley's mini-batch k-means: each centre is the mean of all that it has ever been nearest to."""
    middle = sample.mean(0)
    centres, counts = torch.from_numpy(seeds - middle).to(device), torch.zeros(len(seeds), 1, device=device)

    def learn(batch: NDArray[np.float32]) -> None:
        x = torch.from_numpy(batch - middle).to(device)
        nearest = torch.cat([_nearest(it, centres) for it in x.split(BATCH)])
        counts.index_add_(0, nearest, counts.new_ones(len(x), 1))
        centres.index_add_(0, nearest, (x - centres[nearest]) / counts[nearest])

    learn(sample)
    most = max(USUAL_MOST_BATCHES, DRAWS_A_CLUSTER * len(seeds) // BATCH)
    batches = min(max(passes * len(rows) // BATCH, LEAST_BATCHES), most)
    with progress_bar("Clustering", batches) as advance:
        for _ in range(batches):
            learn(_take(vectors, rng.choice(rows, min(BATCH, len(rows)), replace=False)))
            advance(1)
    return centres.cpu().numpy() + middle
