"""The decision-weighted score, and choosing batches by it.

The head's weights W (f, k) have the posterior covariance noise (x) P, with P = root root'. A task quantity
r_j with weight c_j has the sensitivity G_j = d r_j / d W. A label at features phi lowers the weighted
variance of all r_j by exactly

    Delta = phi' P M P phi / (phi' P phi + 1),      M = sum_j c_j G_j noise G_j',

and a stored label is worth the same with the denominator 1 - phi' P phi. This is a weighted form of
variance-based transductive learning (VTL); see also arXiv:2608.20126.
"""

import numpy as np

from rmworld_gym.models.head import shrink_root

MOST_LEVERAGE = 1 - 1e-6


def relevance(sensitivities: np.ndarray, weights: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """M, from sensitivities (J, f, k), their weights (J,) and the noise's covariance (k, k)."""
    return np.tensordot(sensitivities @ noise * weights[:, None, None], sensitivities, axes=([0, 2], [0, 2]))


def prediction_relevance(features: np.ndarray) -> np.ndarray:
    """M when the r_j are each output's own prediction at `features` (J, f), in units of its noise."""
    features = features.astype(float)
    return features.T @ features / len(features)


def variance_drop(
    features: np.ndarray, root: np.ndarray, M: np.ndarray | None, stored: bool = False
) -> np.ndarray:
    """Delta for each row of `features`. Without M it is their own predictive variance, the entropy score."""
    whitened = features @ root
    leverage = np.sum(whitened**2, axis=1)
    if M is None:
        return leverage
    numerator = np.sum(whitened @ (root.T @ M @ root) * whitened, axis=1)
    return numerator / (1 - np.minimum(leverage, MOST_LEVERAGE) if stored else 1 + leverage)


def choose(
    features: np.ndarray, root: np.ndarray, M: np.ndarray | None, count: int, stored: bool = False
) -> np.ndarray:
    """The `count` best candidates or, if `stored`, the least valuable labels, in order.

    The posterior is updated after each pick. The top scores alone would be near-copies of each other.
    """
    sign = -1.0 if stored else 1.0
    picks: list[int] = []
    root = root.copy("F")
    for _ in range(min(count, len(features))):
        scores = sign * variance_drop(features, root, M, stored)
        scores[picks] = -np.inf
        picks.append(int(scores.argmax()))
        whitened = features[picks[-1]] @ root
        if not stored or whitened @ whitened < MOST_LEVERAGE:
            root = shrink_root(root, whitened, sign)
    return np.array(picks, np.int64)
