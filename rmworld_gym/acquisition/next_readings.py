"""Where to measure a field next, for the sake of a flight path."""

import numpy as np

from rmworld_gym.acquisition.scores import Candidates, spend
from rmworld_gym.models.field import Field

ALONG = 400  # points of a path at which its level counts


def along(waypoints: np.ndarray) -> np.ndarray:
    """Evenly spaced points on the straight legs between `waypoints` (K, 2)."""
    flown = np.append(0, np.linalg.norm(np.diff(waypoints, axis=0), axis=1).cumsum())
    return np.column_stack([np.interp(np.linspace(0, flown[-1], ALONG), flown, axis) for axis in waypoints.T])


def next_readings(
    field: Field, candidates: np.ndarray, path: np.ndarray | None, noise: float, count: int
) -> np.ndarray:
    """The rows of `candidates` that most lower the variance at the points of `path`, best first.

    Each is chosen as if those before it had been measured. Without a path they are the most uncertain.
    """
    sensitivities = None if path is None else field.whiten(field.features(path))
    offered = Candidates(field.whiten(field.features(candidates, noise)), sensitivities)
    return np.array([index for _, index in spend([offered], count)], np.int64)
