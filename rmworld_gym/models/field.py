"""A signal level over a plane, in dB: a prior guess plus a residual with a Bayesian head.

The head's weights are the residual at the nodes of a grid, and its features are bilinear weights divided by
the reading's deviation. Its prior is a Gaussian process on the nodes, so a reading informs its surroundings.
"""

import numpy as np
from scipy import linalg, sparse

from rmworld_gym.envs.radio.gain_map import Grid
from rmworld_gym.models.head import BayesianHead

JITTER = 1e-3  # dB squared, on the prior's diagonal


class Field:
    def __init__(self, grid: Grid, guess: np.ndarray, covariance: np.ndarray):
        self.grid, self.guess = grid, guess
        self.head = BayesianHead(len(guess), 1, 1.0)
        self.head.root = linalg.cholesky(covariance + JITTER * np.eye(len(guess)), lower=True)

    @property
    def levels(self) -> np.ndarray:
        """The posterior mean at each node."""
        return self.guess + self.head.mean[:, 0]

    def features(self, points: np.ndarray, noise: np.ndarray | float = 1.0) -> sparse.csr_array:
        """(K, nodes), for readings at `points` whose error has the deviation `noise`."""
        nodes, weights = self.grid.corners(points)
        scaled, starts = weights / np.reshape(noise, (-1, 1)), 4 * np.arange(len(nodes) + 1)
        return sparse.csr_array((scaled.ravel(), nodes.ravel(), starts), (len(nodes), len(self.guess)))

    def whiten(self, features: sparse.csr_array) -> np.ndarray:
        """features @ root, which reads only the rows that it needs."""
        used = np.unique(features.indices)
        return features[:, used] @ self.head.root[used]

    def mean(self, points: np.ndarray) -> np.ndarray:
        return self.features(points) @ self.levels

    def deviation(self, points: np.ndarray) -> np.ndarray:
        features, covariance = self.features(points), self.head.root @ self.head.root.T
        nodes, weights = features.indices.reshape(-1, 4), features.data.reshape(-1, 4)
        return np.sqrt(
            np.einsum("ka,kab,kb->k", weights, covariance[nodes[..., None], nodes[:, None]], weights)
        )

    def learn(self, points: np.ndarray, levels: np.ndarray, noise: np.ndarray | float) -> None:
        features = self.features(points, noise)
        self.head.update_many(features, (levels / noise - features @ self.guess)[:, None])
