"""A Bayesian head too wide for a full covariance.

Its precision is kept as diag(d) + U U', with U of a low rank; at rank 0 it is diagonal. What a truncation
takes out of U is added to d, so each weight's own precision stays exact. With D^-1/2 U = V diag(s) (.)',

    root = D^-1/2 (I - V diag(1 - 1 / sqrt(1 + s^2)) V'),

and a label costs O(f rank^2), not O(f^2). The mean is exact after each `fit`.
"""

import numpy as np

from rmworld_gym.models.head import Head


class SketchedHead(Head):
    def __init__(self, features: int, outputs: int, prior_precision: float, rank: int):
        super().__init__(features, outputs, prior_precision)
        self.diagonal, self.sketch = (
            np.full(features, float(prior_precision)),
            np.zeros((features, min(rank, features))),
        )
        self._factorise()

    def whiten(self, features: np.ndarray) -> np.ndarray:
        return self._shrunk(features / np.sqrt(self.diagonal)).astype(features.dtype)

    def colour(self, draws: np.ndarray) -> np.ndarray:
        return (self._shrunk(draws.T) / np.sqrt(self.diagonal)).T

    def update(self, phi: np.ndarray, target: np.ndarray) -> None:
        whitened = self.whiten(phi[None])[0]
        self.mean += np.outer(self.colour(whitened) / (1 + whitened @ whitened), target - phi @ self.mean)
        self._keep(np.column_stack([self.sketch, phi]))

    def state_dict(self) -> dict[str, np.ndarray]:
        return super().state_dict() | {"diagonal": self.diagonal, "sketch": self.sketch}

    def load_state_dict(self, arrays: dict[str, np.ndarray]) -> None:
        super().load_state_dict(arrays)
        self._factorise()

    def _rebuild(self, root: np.ndarray, features: np.ndarray) -> None:
        self.diagonal[:] = self.prior_precision
        self._keep(np.hstack([np.asarray(np.linalg.qr(features, mode="r")).T, 0 * self.sketch]))

    def _keep(self, columns: np.ndarray) -> None:
        directions, sizes, _ = np.linalg.svd(columns, full_matrices=False)
        self.sketch, dropped = np.hsplit(directions * sizes, [self.sketch.shape[1]])
        self.diagonal += np.sum(dropped**2, axis=1)
        self._factorise()

    def _factorise(self) -> None:
        self._axes, sizes, _ = np.linalg.svd(
            self.sketch / np.sqrt(self.diagonal)[:, None], full_matrices=False
        )
        self._shrinks = 1 - 1 / np.sqrt(1 + sizes**2)

    def _shrunk(self, rows: np.ndarray) -> np.ndarray:
        return rows - rows @ self._axes * self._shrinks @ self._axes.T
