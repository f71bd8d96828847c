"""A few numbers by which a recording is known again after it was saved in another format, rate or unit."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray

SIZE, PERIOD = 32, 128
EDGE = 4  # pairs of samples at each end, where resampling rings
NEAR = 0.1  # between unit vectors: a correlation of 0.995
APART = 4  # times as far away must every other known recording be
SIGNS = np.random.default_rng(0).choice(np.array([-1.0, 1.0]), (PERIOD, SIZE))


def sketch(values: NDArray[np.float32]) -> str:
    """Of `values` (time, channels): signed sums of its fine detail, as text. Empty where it has too little of that."""
    # This passes waves of about four samples: resampling keeps those, and no two recordings share them.
    pairs = values[0 : len(values) - 1 : 2] + values[1::2]
    detail = np.diff(pairs, 2, axis=0)[EDGE:-EDGE].ravel()
    if np.count_nonzero(detail) < 2 * SIZE:
        return ""
    limit = np.abs(detail).mean() * 3  # a step that many recordings have must not outweigh the rest
    rounds = np.zeros(len(detail) + -len(detail) % SIGNS.size)
    rounds[: len(detail)] = detail.clip(-limit, limit)
    sums = np.einsum("rps,ps->s", rounds.reshape(-1, *SIGNS.shape), SIGNS)
    return np.round(127 * sums / max(np.abs(sums).max(), 1e-300)).astype(np.int8).tobytes().hex()


def resembles(sketches: Sequence[str], known: Collection[str]) -> NDArray[np.bool_]:
    """Which of `sketches` are of nearly the same signal as one of `known`, and as no other of them."""
    found, given = np.zeros(len(sketches), dtype=bool), np.array([bool(it) for it in sketches], dtype=bool)
    if (known := set(known) - {""}) and given.any():
        from scipy.spatial import KDTree

        distinct, position = np.unique(np.array(sketches)[given], return_inverse=True)
        tree, vectors = KDTree(_vectors(known)), _vectors(distinct)
        nearest = tree.query(vectors, distance_upper_bound=NEAR)[0]
        near = np.isfinite(nearest)
        # Signals made from one template are all near each other, and none is a copy.
        near[near] = tree.query_ball_point(vectors[near], APART * nearest[near] + 1e-9, return_length=True) == 1
        found[given] = near[position]
    return found


def _vectors(sketches: Collection[str]) -> NDArray[np.float64]:
    vectors = np.frombuffer(bytes.fromhex("".join(sketches)), np.int8).reshape(-1, SIZE).astype(float)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1)
