"""The decision-weighted score, and choosing batches by it.

The head's weights W (f, k) have the posterior covariance noise (x) P, with P = root root'. A task quantity
r_j with weight c_j has the sensitivity G_j = d r_j / d W. A label at features phi lowers the weighted
variance of all r_j by exactly

    Delta = phi' P M P phi / (phi' P phi + 1),      M = sum_j c_j G_j noise G_j',

and a stored label is worth the same with the denominator 1 - phi' P phi. This is a weighted form of
variance-based transductive learning (VTL); see also arXiv:2608.20126.

A pick changes P by rank one, so both quadratic forms follow it in one pass over the candidates, O(C f).
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

LEAST_SHARE = 1e-6  # of the noise, as a floor on the denominator of a stored label
LEAST_COST = 1e-9  # added to each cost that divides a score
CHUNK = 4096  # candidates whose products are held at once


class Ranking:
    """Labels on offer, with scores that never change."""

    def __init__(self, scores: np.ndarray, costs: ArrayLike = 1.0, per_cost: bool = False):
        self._scores = scores
        self.costs = np.array(np.broadcast_to(np.asarray(costs, float), len(scores)))
        """Infinite for those taken or ruled out."""
        self._worth = 1 / (self.costs + LEAST_COST) if per_cost else 1.0

    def scores(self) -> np.ndarray:
        return self._scores

    def best(self, budget: float) -> tuple[float, int]:
        """The highest score for its cost within `budget`, or -inf; and whose it is."""
        scores = np.where(self.costs <= budget, self.scores() * self._worth, -np.inf)
        index = int(scores.argmax())
        return scores[index], index

    def take(self, index: int) -> None:
        self.costs[index] = np.inf


class Candidates(Ranking):
    """Labels on offer to one posterior, with scores that stay exact as they are taken.

    `whitened` (C, f) is their features times the root, and `sensitivities` (J, f) is any G with G' G = M,
    times the root. Without it a score is the label's own predictive variance, the entropy score. `noise` is
    the variance of a label, if the features are not yet divided by its deviation. Labels that are `stored`
    score minus their worth, and taking one removes it from the posterior.
    """

    def __init__(
        self,
        whitened: np.ndarray,
        sensitivities: np.ndarray | None,
        costs: ArrayLike = 1.0,
        noise: float = 1.0,
        stored: bool = False,
        per_cost: bool = True,
    ):
        self._whitened, self._noise, self._sign = whitened, noise, -1.0 if stored else 1.0
        self._variances = np.einsum("cf,cf->c", whitened, whitened)
        super().__init__(self._variances, costs, per_cost)
        G, self._taken = sensitivities, np.empty((0, whitened.shape[1]))
        if G is not None:
            G = np.asarray(np.linalg.qr(G, mode="r")) if min(len(G), len(whitened)) > G.shape[1] else G
            products = (part @ G.T for part in np.split(whitened, range(CHUNK, len(whitened), CHUNK)))
            self._numerators = np.concatenate([np.einsum("cj,cj->c", each, each) for each in products])
        self._G = G

    def scores(self) -> np.ndarray:
        """Delta for each candidate."""
        if self._G is None:
            return self._sign * self._variances
        total = np.maximum(self._sign * self._variances + self._noise, LEAST_SHARE * self._noise)
        return self._sign * self._numerators / total

    def take(self, index: int) -> None:
        super().take(index)
        total = self._noise + self._sign * self._variances[index]
        if total <= LEAST_SHARE * self._noise:
            return
        gain = self._covariance_times(self._whitened[index]) / np.sqrt(total)
        if self._G is None:
            shared = self._whitened @ gain
        else:
            felt = self._G @ gain
            shared, cross = np.array([gain, self._covariance_times(felt @ self._G)]) @ self._whitened.T
            self._numerators += shared * (shared * (felt @ felt) - 2 * self._sign * cross)
        self._variances -= self._sign * shared**2
        self._taken = np.vstack([self._taken, gain])

    def _covariance_times(self, vector: np.ndarray) -> np.ndarray:
        return vector - self._sign * (self._taken @ vector) @ self._taken


def spend(
    groups: Sequence[Ranking], budget: float, before_pick: Callable[[int, int], None] | None = None
) -> Iterator[tuple[int, int]]:
    """(group, index) of the labels that `budget` buys, best first, from independent posteriors.

    `before_pick` is told of each pick while its score still stands, and may rule others out.
    """
    bests = [group.best(budget) for group in groups]
    while bests and (top := max(bests))[0] > -np.inf:
        which, index = bests.index(top), top[1]
        if (cost := groups[which].costs[index]) <= budget:
            budget -= cost
            if before_pick:
                before_pick(which, index)
            groups[which].take(index)
            yield which, index
        bests[which] = groups[which].best(budget)


def relevance(
    sensitivities: ArrayLike, weights: ArrayLike = 1.0, noise: ArrayLike | None = None
) -> np.ndarray:
    """M, from sensitivities (J, f) or (J, f, k), their weights (J,) and the noise's covariance (k, k)."""
    G = np.atleast_3d(np.atleast_2d(np.asarray(sensitivities, float)))
    c = np.broadcast_to(np.asarray(weights, float), len(G))
    if not (c >= 0).all():
        raise ValueError("the weights of the task quantities must be 0 or more")
    mixed = G if noise is None else G @ np.atleast_2d(noise)
    return np.tensordot(mixed * c[:, None, None], G, axes=([0, 2], [0, 2]))


def variance_drop(
    features: ArrayLike, root: np.ndarray, M: np.ndarray | None, stored: bool = False
) -> np.ndarray:
    """Delta for each row of `features`. Without M it is the entropy score."""
    return np.abs(_offered(features, root, M, 1.0, stored).scores())


def choose(
    features: ArrayLike,
    root: np.ndarray,
    M: np.ndarray | None,
    budget: float,
    stored: bool = False,
    costs: ArrayLike = 1.0,
) -> np.ndarray:
    """The best candidates that `budget` buys or, if `stored`, the least valuable labels, in order."""
    offered = _offered(features, root, M, costs, stored)
    picks = spend([offered] * bool(len(offered.costs)), min(budget, offered.costs.sum() + 1))
    return np.array([index for _, index in picks], np.int64)


def _offered(
    features: ArrayLike, root: np.ndarray, M: np.ndarray | None, costs: ArrayLike, stored: bool
) -> Candidates:
    features, costs = np.asarray(features), np.asarray(costs, float)
    if features.shape[1:] != root.shape[:1] or (M is not None and M.shape != root.shape):
        raise ValueError(f"features must be (candidates, {len(root)}) and M {root.shape}, like the root")
    if not np.isfinite(features.sum(dtype=float)):
        raise ValueError("features must be finite")
    if costs.shape not in ((), features.shape[:1]) or not (np.isfinite(costs) & (costs >= 0)).all():
        raise ValueError("costs must be one finite number, 0 or more, or one for each candidate")
    G = None
    if M is not None:
        values, vectors = np.linalg.eigh(root.T @ M @ root)
        G = (vectors * np.sqrt(values.clip(0))).T
    # With the candidates along the fast axis, each pick's pass is one streaming product.
    return Candidates((root.T @ features.T).T, G, costs, stored=stored)
