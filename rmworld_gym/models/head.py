"""Bayesian linear regression with several outputs.

With features phi (f,) and outputs y (k,), y = W' phi + noise. The prior on W shares the noise's covariance
across outputs, so the posterior is vec(W) ~ N(vec(mean), noise (x) P) with one P (f, f) for all of them,
however the outputs are correlated. One label updates it exactly:

    P <- P - P phi phi' P / (phi' P phi + 1)

P is kept as a square root, P = root root', which rounding cannot make indefinite.
"""

from abc import ABC, abstractmethod

import numpy as np
from scipy import linalg, sparse

OUTLIER = 6.0  # median errors, past which a robust fit counts a label as noisier than the rest
ONE_BY_ONE = 64  # labels up to which rank-one updates beat a new factorisation


class Head(ABC):
    """The mean and the noise. A subclass keeps P in its own form."""

    def __init__(self, features: int, outputs: int, prior_precision: float):
        self.prior_precision = prior_precision
        self.mean, self.noise = np.zeros((features, outputs)), np.eye(outputs)

    def fit(self, features: np.ndarray, targets: np.ndarray, robust: bool = False) -> None:
        """Rebuild the posterior, and the noise's covariance, from all labels. `robust` is Huber's fit."""
        self._solve(features, targets)
        for _ in range(2 * robust):
            misses = np.linalg.norm(targets - features @ self.mean, axis=1, keepdims=True)
            far = OUTLIER * np.median(misses) + 1e-9
            trust = np.sqrt(far / np.maximum(misses, far))
            self._solve(trust * features, trust * targets)

    @abstractmethod
    def update(self, phi: np.ndarray, target: np.ndarray) -> None:
        """Take in one label."""

    @abstractmethod
    def whiten(self, features: np.ndarray) -> np.ndarray:
        """features @ root"""

    @abstractmethod
    def colour(self, draws: np.ndarray) -> np.ndarray:
        """root @ draws"""

    def state_dict(self) -> dict[str, np.ndarray]:
        return {"mean": self.mean, "noise": self.noise}

    def load_state_dict(self, arrays: dict[str, np.ndarray]) -> None:
        for name, value in self.state_dict().items():
            value[:] = arrays[name]

    def _solve(self, features: np.ndarray, targets: np.ndarray) -> None:
        identity = np.eye(features.shape[1])
        upper = linalg.cholesky(features.T @ features + self.prior_precision * identity)
        root = linalg.solve_triangular(upper, identity)
        self.mean = root @ (root.T @ (features.T @ targets))
        errors = targets - features @ self.mean
        self.noise = (errors.T @ errors + self.prior_precision * self.mean.T @ self.mean) / len(errors)
        self._rebuild(root, features)

    @abstractmethod
    def _rebuild(self, root: np.ndarray, features: np.ndarray) -> None:
        """Set P from all labels, whose exact root is given."""


class BayesianHead(Head):
    def __init__(self, features: int, outputs: int, prior_precision: float):
        super().__init__(features, outputs, prior_precision)
        self.root = np.eye(features, order="F") / np.sqrt(prior_precision)

    def update(self, phi: np.ndarray, target: np.ndarray) -> None:
        whitened = phi @ self.root
        gain, total = self.root @ whitened, 1 + whitened @ whitened
        self.mean += np.outer(gain / total, target - phi @ self.mean)
        # In place, since the root is in Fortran order. For a wide head that is several times faster.
        self.root = linalg.blas.dger(
            -1 / (total + np.sqrt(total)), gain, whitened, a=self.root, overwrite_a=True
        )

    def update_many(self, features: sparse.csr_array, targets: np.ndarray) -> None:
        """Take in a label for each row."""
        if len(targets) <= ONE_BY_ONE:
            for phi, target in zip(features.toarray(), targets):
                self.update(phi, target)
            return
        upper = linalg.cholesky(np.eye(len(self.root)) + self.root.T @ (features.T @ features @ self.root))
        self.root = np.asfortranarray(linalg.solve_triangular(upper, self.root.T, trans="T").T)
        self.mean += self.root @ (self.root.T @ (features.T @ (targets - features @ self.mean)))

    def whiten(self, features: np.ndarray) -> np.ndarray:
        return (self.root.T.astype(features.dtype) @ features.T).T

    def colour(self, draws: np.ndarray) -> np.ndarray:
        return self.root @ draws

    def state_dict(self) -> dict[str, np.ndarray]:
        return super().state_dict() | {"root": self.root}

    def _rebuild(self, root: np.ndarray, features: np.ndarray) -> None:
        self.root = root
