"""Recent rollouts of the policy: where the model has to be right."""

from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

POINTS = 1024  # states and actions kept

Importance = Callable[[np.ndarray, np.ndarray], np.ndarray]


def weights_of(importance: Importance | None, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    if importance is None:
        return np.ones(len(states))
    weights = importance(states, actions)[:, 0].astype(float)
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise ValueError("importance must return finite weights, 0 or more")
    return weights


class TargetSet:
    """The task quantities r_j are predictions at the points kept, or returns of the rollouts they form."""

    def __init__(
        self, state_size: int, action_size: int, importance: Importance | None, dtype: DTypeLike = np.float32
    ):
        self._points = np.zeros((POINTS, state_size + action_size), dtype)
        self._slopes = np.zeros((POINTS, state_size + 1), np.float32)
        self._rollout = np.full(POINTS, -1)  # -1 for a point that is a quantity by itself
        self._size, self._importance, self.count = state_size, importance, 0

    @property
    def points(self) -> tuple[np.ndarray, np.ndarray]:
        kept = self._points[: self.count]
        return kept[:, : self._size].copy(), kept[:, self._size :].astype(np.float32)

    def add(self, states: np.ndarray, actions: np.ndarray, slopes: np.ndarray | None = None) -> None:
        """Points of a rollout, with the `return_slopes` if its return is what matters."""
        points = np.hstack([states, actions])[:POINTS]
        if not np.isfinite(points.sum() + (0 if slopes is None else slopes.sum())):
            return
        rows = (self.count + np.arange(len(points))) % POINTS
        self._points[rows], self._rollout[rows] = points, -1 if slopes is None else self.count
        self._slopes[rows] = 0 if slopes is None else slopes[:POINTS]
        self.count += len(points)

    def sensitivities(
        self, features_of: Callable[..., np.ndarray], noise_root: Callable[[], np.ndarray]
    ) -> np.ndarray:
        """Rows G (J, f) with G' G = M, on a model's present features. Only returns need its noise."""
        (states, actions), rollout = self.points, self._rollout[: self.count]
        features, weights = (
            features_of(states, actions).astype(float),
            weights_of(self._importance, states, actions),
        )
        if (rollout < 0).all():
            return features * np.sqrt(weights / len(weights))[:, None]
        slopes = self._slopes[: self.count] @ noise_root()
        members = [rollout == each for each in np.unique(rollout[rollout >= 0])]
        return np.vstack(
            [
                slopes[rows].T @ features[rows] * np.sqrt(weights[rows].mean() / len(members))
                for rows in members
            ]
        )

    def state_dict(self) -> dict[str, np.ndarray]:
        return {"targets": self._points, "slopes": self._slopes, "rollout": self._rollout}

    def load_state_dict(self, arrays: dict[str, np.ndarray], count: int) -> None:
        self._points[:], self.count = arrays["targets"], count
        self._slopes[:], self._rollout[:] = arrays.get("slopes", 0), arrays.get("rollout", -1)
