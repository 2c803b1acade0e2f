"""The value network. It is fitted to the slopes of returns as well as to their sizes (Sobolev training).

The policy climbs only the value's slope, which a fit to sizes alone leaves loose. Each rollout that is
differentiated for the policy gives that slope in every direction at no further cost.
"""

import copy

import numpy as np

from rmworld_gym.models.dense import Networks
from rmworld_gym.models.soap import Soap

SLOPE_WEIGHT, SPACING = 0.5, 0.05  # of the slopes' squared error; of the difference that gives its gradient
TARGET_RATE = 0.1  # of the running average of the weights, which returns are bootstrapped from
OUTLYING = 2.0  # times the mean length, past which a slope is cut: through contacts their tails are heavy

Array = np.ndarray


def lengths(slopes: Array) -> tuple[Array, Array]:
    """Of each row, as columns: the whole length, and that once outliers are cut."""
    whole = np.sqrt(np.einsum("bi,bi->b", slopes, slopes))[:, None] + 1e-20
    return whole, np.minimum(whole, OUTLYING * whole.mean())


class Critic:
    def __init__(self, size: int, width: int, rng: np.random.Generator):
        self._network = Networks(1, [size, width, width, 1], True, rng)
        self._target, self._optimiser = copy.deepcopy(self._network), Soap(self._network, 10.0)

    def settled(self, z: Array) -> Array:
        """The values of the averaged weights."""
        return self._target(z[None])[0, :, 0]

    def with_slopes(self, z: Array) -> tuple[Array, Array]:
        values, tape = self._network.run(z[None])
        return values[0, :, 0], self._network.back(tape, np.ones_like(values))[0]

    def fit(self, z: Array, returns: Array, slopes: Array, weights: Array, rate: float) -> None:
        """One step toward `returns`, and toward `slopes`, which come multiplied by `weights`."""
        network, gradient, weights = self._network, self._optimiser.gradient, weights[:, None]
        values, tape = network.run(z[None])
        misses = network.back(tape, np.ones_like(values))[0] * weights - slopes
        # The error is measured again by a difference along the miss, which has an ordinary gradient.
        whole, cut = lengths(misses)
        beside, other = network.run((z + misses * (SPACING / whole))[None])
        errors = (beside - values) / SPACING * weights - np.sum(
            slopes * misses / whole, axis=1, keepdims=True
        )
        pull = np.minimum(np.maximum(errors, -cut), cut) * (SLOPE_WEIGHT / SPACING)
        network.back(other, pull, gradient)
        network.back(tape, (values - returns[:, None]) * weights - pull, gradient)
        self._optimiser.step(rate)
        self._target.weights += TARGET_RATE * (network.weights - self._target.weights)

    def state_dict(self) -> dict[str, Array]:
        return self._optimiser.state_dict() | {"target": self._target.weights}
