"""Identities that every observation obeys, such as cos^2 + sin^2 = 1, or one entry being the sum of others.

No label says what happens off them. Rollouts drift there all the same, and a controller would put large
gains on the network's guesses. So the model moves every state back onto them.

An identity is a symmetric form F with z' F z = 0, for z = (scaled observation, 1). Linear ones are the flat
principal axes of the data. Quadratic ones minimise value^2 / |gradient|^2 (Taubin's fit) on the other axes.
"""

import numpy as np
from scipy import linalg

TOLERANCE = 1e-4  # distance of the data from an identity, in state scales; float32 rounding stays below it
EVIDENCE = 2  # distinct points needed for each free coefficient
MOST_AXES = 24  # past which only linear identities are sought
MOST_POINTS, FARTHEST = 2000, 300
SELDOM = 0.05  # share of the points


def find(points: np.ndarray) -> np.ndarray:
    """The forms (k, n + 1, n + 1) that vanish on `points` (count, n). Constant entries are left free."""
    # An entry that seldom moves, such as a contact force, would give false identities that hide the true.
    n, varying = (
        points.shape[1],
        np.ptp(np.quantile(points, [SELDOM, 1 - SELDOM], axis=0), axis=0) > TOLERANCE,
    )
    sample = points[:: 1 + len(points) // MOST_POINTS]
    if len(sample) < len(points) // 2:  # steps at rest may crowd out the few that show how an identity bends
        sample = np.vstack(
            [sample, points[np.argsort(np.linalg.norm(points[:, varying], axis=1))[-FARTHEST:]]]
        )
    sample = np.unique(sample, axis=0).astype(float)
    forms = np.zeros((0, n + 1, n + 1))
    if len(sample) < EVIDENCE * (n + 1):
        return forms.astype(np.float32)
    centre, one = sample.mean(axis=0), np.eye(n + 1)[-1]
    _, sizes, directions = np.linalg.svd((sample - centre)[:, varying], full_matrices=False)
    axes = np.zeros((len(sizes), n + 1))
    axes[:, :n][:, varying] = directions
    axes[:, n] = -axes[:, :n] @ centre
    flat = sizes < TOLERANCE * np.sqrt(len(sample))
    forms, wide = axes[flat, :, None] * one, np.vstack([axes[~flat], one])
    if 1 < len(wide) <= MOST_AXES + 1 and len(sample) >= EVIDENCE * len(wide) * (len(wide) + 1) / 2:
        forms = np.concatenate([forms, wide.T @ _quadrics(_extended(sample) @ wide.T) @ wide])
    forms = (forms + forms.mT) / 2
    return forms[hold(forms, points)].astype(np.float32)


def hold(forms: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Whether each identity is true of all `points`."""
    z = _extended(points)
    return np.array([np.abs(np.sum(z @ form * z, axis=1)).max() < 30 * TOLERANCE for form in forms], bool)


def _extended(points: np.ndarray) -> np.ndarray:
    return np.column_stack([points, np.ones(len(points))])


def _quadrics(z: np.ndarray) -> np.ndarray:
    """Triangular forms that vanish on the rows of `z`, which end in 1, with a mean squared gradient of 1."""
    size = z.shape[1]
    i, j = (side[:-1] for side in np.triu_indices(size))
    monomials, moments = z[:, i] * z[:, j], z.T @ z / len(z)
    shared = np.diag(np.arange(size) < size - 1)  # the constant has no gradient
    pairs = ((i, j), (j, i))
    gradients = sum(shared[np.ix_(a, c)] * moments[np.ix_(b, d)] for a, b in pairs for c, d in pairs)
    values, vectors = linalg.eigh(np.atleast_2d(np.cov(monomials.T)), gradients)
    coefficients = vectors[:, values < TOLERANCE**2].T
    forms = np.zeros((len(coefficients), size, size))
    forms[:, i, j], forms[:, -1, -1] = coefficients, -coefficients @ monomials.mean(axis=0)
    return forms
