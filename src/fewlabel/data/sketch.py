"""A few numbers by which a recording is known again after it was saved in another format, rate or unit."""

from collections.abc import Collection, Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.spatial import KDTree

SIZE, PERIOD = 32, 128
BIN = 4  # samples: resampling alters only faster changes
NEAR = 0.12  # between unit vectors: a correlation of 0.993
SIGNS = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), (PERIOD, SIZE))


def sketch(values: NDArray[np.float32]) -> str:
    """Of `values` (time, channels): a signed sum of its slopes, as text. Empty where too few values would go in."""
    bins = len(values) // BIN
    slopes = np.diff(sum(values[offset : bins * BIN : BIN] for offset in range(BIN)), axis=0).ravel()
    if np.count_nonzero(slopes) < 2 * SIZE:
        return ""
    rounds = np.pad(slopes, (0, -len(slopes) % SIGNS.size)).reshape(-1, *SIGNS.shape)
    sums = (rounds.sum(0, dtype=float) * SIGNS).sum(0)
    return np.round(127 * sums / max(np.abs(sums).max(), 1e-300)).astype(np.int8).tobytes().hex()


def resembles(sketches: Sequence[str], known: Collection[str]) -> NDArray[np.bool_]:
    """Which of `sketches` are of nearly the same signal as one of `known`."""
    found, given = np.zeros(len(sketches), dtype=bool), np.array([bool(it) for it in sketches], dtype=bool)
    if known and given.any():
        distinct, position = np.unique(np.array(sketches)[given], return_inverse=True)
        distance, _ = KDTree(_vectors(known)).query(_vectors(distinct), distance_upper_bound=NEAR)
        found[given] = np.isfinite(distance)[position]
    return found


def _vectors(sketches: Collection[str]) -> NDArray[np.float64]:
    vectors = np.frombuffer(bytes.fromhex("".join(sketches)), np.int8).reshape(-1, SIZE).astype(float)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1)
