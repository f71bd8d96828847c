"""UMAP in two dimensions, for some hundred points (McInnes et al., arXiv 1802.03426).

umap-learn compiles for over a minute before its first map, which is longer than all else that `shift` does.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray
from scipy.linalg import eigh

from fewlabel.measure.metrics import Array

NEIGHBOURS = 30  # with the point itself
A, B = 1.1214, 1.0575  # the closeness 1 / (1 + A * distance ** (2 * B)) that best fits a minimum distance of 0.25
EPOCHS, NEGATIVES = 200, 5
MOST_MOVE, FIRST_SIDE = 4.0, 10.0


def principal_plane(points: Array) -> Array:
    """(count, 2): `points` (count, width) on their two main directions. The first has a deviation of 1."""
    centred = np.pad(points - points.mean(0), ((0, 1), (0, 0)))  # a lone point has two directions too
    values, vectors = eigh(centred @ centred.T, subset_by_index=(len(centred) - 2, len(centred) - 1))
    return vectors[:-1, ::-1] * np.sqrt(values[::-1].clip(min=0) / max(values[1], 1e-12) * len(points))


def umap(points: Array, seed: int) -> Array:
    """(count, 2): a place for each of `points` (count, width)."""
    graph, places, rng = fuzzy_graph(points), principal_plane(points), np.random.default_rng(seed)
    places = FIRST_SIDE * places / (np.ptp(places, axis=0) + 1e-12) + rng.normal(0, 1e-4, places.shape)
    heads, tails = np.nonzero(graph >= 1 / EPOCHS)
    weights = graph[heads, tails]
    for epoch in range(EPOCHS):
        due = (weights * (epoch + 1)).astype(int) > (weights * epoch).astype(int)
        others = np.column_stack([tails[due], rng.integers(len(points), size=(due.sum(), NEGATIVES))])
        _move(places := np.ascontiguousarray(places), heads[due], others, 1 - epoch / EPOCHS)
    return places


def fuzzy_graph(points: Array) -> Array:
    """(count, count): how surely two points are neighbours. Each one's own memberships sum to log2 of their number."""
    squares, count = np.square(points).sum(1), min(NEIGHBOURS, len(points) - 1)
    distances = np.sqrt((squares[:, None] + squares - 2 * points @ points.T).clip(min=0))
    np.fill_diagonal(distances, np.inf)
    nearest = distances.argpartition(count - 2, axis=1)[:, : count - 1]
    gaps = np.take_along_axis(distances, nearest, 1)
    gaps -= gaps.min(1, keepdims=True)
    reach = np.full((len(points), 1), gaps.mean() + 1e-12)
    for factor in np.exp(8 / 2 ** np.arange(20)):  # bisection, on a logarithmic scale
        reach *= np.where(np.exp(-gaps / reach).sum(1, keepdims=True) > np.log2(count), 1 / factor, factor)
    graph = np.zeros_like(distances)
    np.put_along_axis(graph, nearest, np.exp(-gaps / reach), 1)
    return graph + graph.T - graph * graph.T


@njit(nogil=True, cache=True, fastmath=True)  # type: ignore[untyped-decorator]
def _move(places: Array, heads: NDArray[np.intp], others: NDArray[np.intp], rate: float) -> None:
    """Each of `heads` and the first of its `others` attract each other, and the rest repel it."""
    for edge in range(len(heads)):
        head = heads[edge]
        for turn in range(others.shape[1]):
            other = others[edge, turn]
            square = (places[head, 0] - places[other, 0]) ** 2 + (places[head, 1] - places[other, 1]) ** 2 + 1e-12
            far = A * np.float32(square) ** np.float32(B)
            force = 2 * B / (1 + far) * (1 / (square + 1e-3) if turn else -far / square)
            for axis in range(2):
                step = rate * min(max(force * (places[head, axis] - places[other, axis]), -MOST_MOVE), MOST_MOVE)
                places[head, axis] += step
                places[other, axis] -= 0 if turn else step
