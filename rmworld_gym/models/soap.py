"""Adam in the eigenbases of each layer's gradients (SOAP; Vyas et al., 2025).

The states that a policy visits are strongly correlated, so Adam alone crawls along most directions.
"""

from itertools import pairwise

import numpy as np

from rmworld_gym.models.dense import Adam, Networks

TURN_EVERY = 100  # steps between two choices of the bases; the first come sooner


class Soap:
    """For one network, on what has been added to `gradient` since the last step."""

    def __init__(self, network: Networks, longest: float):
        self._weights, self.gradient = network.weights, np.zeros_like(network.weights)
        self._move = np.zeros_like(network.weights)
        self._adam, self._longest = Adam(self._move, longest), longest
        self._shapes = [(rows + 1, columns) for rows, columns in pairwise(network.sizes.tolist())]
        self._sides = [
            [np.array([np.zeros((size, size)), np.eye(size)], np.float32) for size in shape]
            for shape in self._shapes
        ]
        """For the rows and the columns of each layer: the gradients' covariance, and its eigenvectors."""

    @property
    def steps(self) -> int:
        return self._adam.steps

    def step(self, rate: float) -> None:
        length = float(np.linalg.norm(self.gradient))
        if length < np.inf:
            self.gradient *= min(self._longest / (length + 1e-12), 1)
            self._track()
            for slopes, turned, (left, right) in self._layers(self.gradient, self._adam.gradient):
                turned[:] = left[1].T @ slopes @ right[1]
            self._adam.step(rate)
            for weights, move, (left, right) in self._layers(self._weights, self._move):
                weights += left[1] @ move @ right[1].T
        self.gradient[:] = self._move[:] = 0

    def state_dict(self) -> dict[str, np.ndarray]:
        """The arrays themselves, so that writing to them loads a state."""
        sides = {f"side{i}": side for i, side in enumerate(side for pair in self._sides for side in pair)}
        return self._adam.state_dict() | sides | {"weights": self._weights}

    def _track(self) -> None:
        steps, early = self.steps + 1, self.steps < TURN_EVERY // 2
        if not early and steps % 4:
            return
        for slopes, first, second, (left, right) in self._layers(self.gradient, *self._adam.moments):
            for side, (g, mean, square) in (
                (left, (slopes, first, second)),
                (right, (slopes.T, first.T, second.T)),
            ):
                side[0] += 0.03 * (g @ g.T - side[0])
                if steps % (TURN_EVERY // 10 if early else TURN_EVERY) == 0:
                    basis = np.linalg.eigh(side[0])[1]
                    turn = basis.T @ side[1]
                    side[1], mean[:], square[:] = basis, turn @ mean, turn**2 @ square

    def _layers(self, *vectors: np.ndarray) -> list[tuple]:
        """For each layer, its part of each of `vectors` as a matrix, and its sides."""
        layers, at = [], 0
        for (rows, columns), sides in zip(self._shapes, self._sides):
            parts = (vector[..., at : at + rows * columns].reshape(rows, columns) for vector in vectors)
            layers.append((*parts, sides))
            at += rows * columns
        return layers
