"""A reward for going where the model's posterior is wide."""

from collections.abc import Callable

import numpy as np

from rmworld_gym.models.protocol import WorldModel

BONUS = 10.0  # for a wholly unknown step, in spreads of the reward
HALF_KNOWN = 10.0  # the variance of a prediction, over that of the noise, that earns half of it


def curiosity(model: WorldModel, weight: float) -> Callable[[np.ndarray, np.ndarray], np.ndarray] | None:
    """The bonus as a function of batches of states and actions; None if there is none."""
    if not weight or not model.fits:
        return None
    root, most = model.head.root.T.astype(np.float32), weight * BONUS * model.reward_scale

    def bonus(states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        whitened = root @ model.features(states, actions).T
        variance = np.einsum("fb,fb->b", whitened, whitened)
        return most * variance / (variance + HALF_KNOWN)

    return bonus
