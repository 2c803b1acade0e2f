"""The decision-weighted score, and choosing batches by it.

The head's weights W (f, k) have the posterior covariance noise (x) P, with P = root root'. A task quantity
r_j with weight c_j has the sensitivity G_j = d r_j / d W. A label at features phi lowers the weighted
variance of all r_j by exactly

    Delta = phi' P M P phi / (phi' P phi + 1),      M = sum_j c_j G_j noise G_j',

and a stored label is worth the same with the denominator 1 - phi' P phi. This is a weighted form of
variance-based transductive learning (VTL); see also arXiv:2608.20126.
"""

from collections.abc import Sequence

import numpy as np

LEAST_SHARE = 1e-6  # of the noise, as a floor on the denominator of a stored label


def relevance(sensitivities: np.ndarray, weights: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """M, from sensitivities (J, f, k), their weights (J,) and the noise's covariance (k, k)."""
    return np.tensordot(sensitivities @ noise * weights[:, None, None], sensitivities, axes=([0, 2], [0, 2]))


def prediction_relevance(features: np.ndarray) -> np.ndarray:
    """M when the r_j are each output's own prediction at `features` (J, f), in units of its noise."""
    features = features.astype(float)
    return features.T @ features / len(features)


class Candidates:
    """Labels on offer to one posterior, with scores that stay exact as they are taken.

    `whitened` (C, f) is their features times the root, and `sensitivities` (J, f) is any G with G' G = M,
    times the root. Without it a score is the label's own predictive variance, the entropy score. `noise` is
    the variance of a label, if the features are not yet divided by its deviation.
    """

    def __init__(
        self,
        whitened: np.ndarray,
        sensitivities: np.ndarray | None,
        costs: np.ndarray | float = 1.0,
        noise: float = 1.0,
        stored: bool = False,
    ):
        self._whitened, self._noise, self._sign = whitened, noise, -1.0 if stored else 1.0
        self.costs = np.array(np.broadcast_to(costs, len(whitened)), float)
        """Infinite for those taken."""
        self._variances = np.einsum("cf,cf->c", whitened, whitened)
        self._cross = None if sensitivities is None else sensitivities @ whitened.T
        self._taken = np.empty((0, len(whitened)))

    def drops(self) -> np.ndarray:
        """Delta for each candidate."""
        if self._cross is None:
            return self._variances
        total = np.maximum(self._noise + self._sign * self._variances, LEAST_SHARE * self._noise)
        return np.einsum("jc,jc->c", self._cross, self._cross) / total

    def best(self, budget: float) -> tuple[float, int]:
        """The highest score for its cost within `budget`, or -inf; and whose it is."""
        scores = np.where(self.costs <= budget, self._sign * self.drops() / self.costs, -np.inf)
        return scores.max(), int(scores.argmax())

    def take(self, index: int) -> None:
        """Add the label to the posterior or, if it is stored, remove it."""
        self.costs[index] = np.inf
        total = self._noise + self._sign * self._variances[index]
        if total <= LEAST_SHARE * self._noise:
            return
        covariances = (
            self._whitened @ self._whitened[index] - self._sign * self._taken[:, index] @ self._taken
        )
        shared = covariances / np.sqrt(total)
        self._taken = np.vstack([self._taken, shared])
        self._variances = self._variances - self._sign * shared**2
        if self._cross is not None:
            self._cross -= np.outer(self._cross[:, index] * (self._sign / np.sqrt(total)), shared)


def spend(groups: Sequence[Candidates], budget: float) -> list[tuple[int, int]]:
    """(group, index) of the labels that `budget` buys, in order, from independent posteriors.

    The posterior is updated after each pick. The top scores alone would be near-copies of each other.
    """
    picks, bests = [], [group.best(budget) for group in groups]
    while bests and (top := max(bests))[0] > -np.inf:
        which, index = bests.index(top), top[1]
        if (cost := groups[which].costs[index]) <= budget:
            budget -= cost
            groups[which].take(index)
            picks.append((which, index))
        bests[which] = groups[which].best(budget)
    return picks


def _offered(features: np.ndarray, root: np.ndarray, M: np.ndarray | None, stored: bool) -> Candidates:
    if M is None:
        return Candidates(features @ root, None, stored=stored)
    values, vectors = np.linalg.eigh(root.T @ M @ root)
    return Candidates(features @ root, (vectors * np.sqrt(values.clip(0))).T, stored=stored)


def variance_drop(
    features: np.ndarray, root: np.ndarray, M: np.ndarray | None, stored: bool = False
) -> np.ndarray:
    """Delta for each row of `features`. Without M it is the entropy score."""
    return _offered(features, root, M, stored).drops()


def choose(
    features: np.ndarray, root: np.ndarray, M: np.ndarray | None, count: int, stored: bool = False
) -> np.ndarray:
    """The `count` best candidates or, if `stored`, the least valuable labels, in order."""
    return np.array([index for _, index in spend([_offered(features, root, M, stored)], count)], np.int64)
