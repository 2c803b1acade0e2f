"""A reward for going where the model's posterior is wide."""

from collections.abc import Callable

import numpy as np

from rmworld_gym.models.protocol import WorldModel

UNKNOWN = 10.0  # the variance of a prediction, over that of the noise, at which a step is half known
NOVEL = 0.3  # and that at which it is merely rare

Bonus = Callable[[np.ndarray, np.ndarray], np.ndarray]


def curiosity(model: WorldModel, weight: float, half: float = UNKNOWN) -> Bonus | None:
    """A function of batches of states and actions that rises to `weight` reward scales.

    It is at half of that where the variance is `half`. With no weight or no fit there is none.
    """
    if not weight or not model.fits:
        return None
    most = weight * model.reward_scale

    def bonus(states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        whitened = model.head.whiten(model.features(states, actions)).T
        variance = np.einsum("fb,fb->b", whitened, whitened)
        return most * variance / (variance + half)

    return bonus
