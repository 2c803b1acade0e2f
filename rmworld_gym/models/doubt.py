"""By how much a model's uncertainty widens its residuals: the root of 1 + phi' P phi."""

import numpy as np

from rmworld_gym.models.head import BayesianHead
from rmworld_gym.models.protocol import Dynamics, Sampling

WIDEST = 3.0  # or no plan could leave the data
WAVES = 64  # random features that stand in, for a model that has none


class Doubt:
    """A learning model has its own posterior. Another is doubted where it has not been measured."""

    def __init__(self, model: Dynamics, planned: int, action_bounds: np.ndarray):
        self._own, self._planned = model if isinstance(model, Sampling) else None, planned
        scales = np.append(model.state_scale[:planned], np.ptp(action_bounds, axis=0))
        rng = np.random.default_rng(0)
        self._waves = (
            rng.normal(size=(len(scales), WAVES)) / scales[:, None],
            rng.uniform(0, 2 * np.pi, WAVES),
        )
        self._head = BayesianHead(WAVES, 1, 1.0)

    def measured_at(self, places: np.ndarray) -> None:
        if len(places) and not self._own:
            self._head.fit(self._features(places), np.zeros((len(places), 1)))

    def at(self, places: np.ndarray) -> np.ndarray:
        """(B, 1), for rows of a state and an action."""
        if model := self._own:
            states, actions = np.hsplit(places, [self._planned])
            features = model.features(
                states.astype(getattr(model, "dtype", np.float32)), actions.astype(np.float32)
            )
            whitened = model.head.whiten(features)
        else:
            whitened = self._head.whiten(self._features(places))
        return np.fmin(np.sqrt(1 + np.einsum("bf,bf->b", whitened, whitened, dtype=float)), WIDEST)[:, None]

    def _features(self, places: np.ndarray) -> np.ndarray:
        return np.cos(places @ self._waves[0] + self._waves[1]) * np.sqrt(2 / WAVES)
