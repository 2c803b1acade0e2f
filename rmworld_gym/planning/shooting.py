"""Random plans, with noise that is correlated in time and mixed in size."""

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
    actions: np.ndarray, bounds: np.ndarray, count: int, fresh: int, rng: np.random.Generator
) -> np.ndarray:
    """(N, count, m): `actions` itself, then variations of it, and last `fresh` plans that owe it nothing."""
    horizon, m = actions.shape
    noise = _shapers(horizon, count) @ rng.standard_normal((count, horizon, m), np.float32)
    noise *= (bounds[1] - bounds[0]) / 2
    noise[0] = 0
    noise[: count - fresh] += actions
    noise[count - fresh :] = 2 * noise[count - fresh :] + (bounds[0] + bounds[1]) / 2
    return np.ascontiguousarray(noise.transpose(1, 0, 2))
