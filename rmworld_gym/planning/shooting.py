"""Random plans, with noise that is correlated in time and mixed in size."""

from collections.abc import Sequence
from functools import cache

import numpy as np

SIZES = (0.15, 0.5, 1.2, 2.5)  # of the noise, in half action ranges
CORRELATIONS = (0.7, 0.9, 0.97)  # from one step to the next


@cache
def _shapers(horizon: int, count: int) -> np.ndarray:
    """For each candidate, the matrix (N, N) that turns white noise into its kind."""
    lags = np.abs(np.subtract.outer(np.arange(horizon), np.arange(horizon)))
    roots = [np.linalg.cholesky(correlation**lags) for correlation in CORRELATIONS]
    return np.array([SIZES[c % len(SIZES)] * roots[c % len(roots)] for c in range(count)], np.float32)


def sample_plans(
    actions: np.ndarray, bounds: np.ndarray, count: int, fresh: int, rngs: Sequence[np.random.Generator]
) -> np.ndarray:
    """(N, B, count, m): each of `actions` (B, N, m), variations of it, and last `fresh` unrelated plans."""
    _, horizon, m = actions.shape
    white = np.array([rng.standard_normal((count, horizon, m), np.float32) for rng in rngs])
    noise = _shapers(horizon, count) @ white
    noise *= (bounds[1] - bounds[0]) / 2
    noise[:, 0] = 0
    noise[:, : count - fresh] += actions[:, None]
    noise[:, count - fresh :] = 2 * noise[:, count - fresh :] + (bounds[0] + bounds[1]) / 2
    return np.ascontiguousarray(noise.transpose(2, 0, 1, 3))
