"""Problems on which to test and time the solvers."""

from dataclasses import replace

import numpy as np
from scipy import linalg, signal

from rmworld_gym.control.problem import FeedbackProblem, HalfPlanes


def random_problem(seed: int) -> FeedbackProblem:
    """A time-varying, often unstable problem, feasible by construction, whose limits bind.

    Its residuals are independent or joint, and of full or low rank. The limits are drawn closely around
    the tube of an arbitrary policy, which the cost has no reason to follow.
    """
    rng = np.random.default_rng(seed)
    N, n, m = int(rng.integers(3, 16)), int(rng.integers(2, 6)), int(rng.integers(1, 4))
    A = rng.normal(size=(n, n))
    A = A / np.abs(np.linalg.eigvals(A)).max() * rng.uniform(0.7, 1.3) + 0.05 * rng.normal(size=(N, n, n))
    B = rng.normal(size=(n, m)) + 0.1 * rng.normal(size=(N, n, m))
    rank = int(rng.integers(1, n + 1))
    L = linalg.block_diag(*rng.normal(size=(N, n, rank))) * 10 ** rng.uniform(-2, -0.5)
    joint = seed % 2 == 1
    if joint:
        L = L @ np.kron(np.tril(linalg.toeplitz(rng.uniform(0.5, 1) ** np.arange(N))), np.eye(rank))
        L[:, rng.random(N * rank) < 0.2] = 0
    roots = rng.normal(size=(N + 1, n + m, n + m))
    H = roots @ roots.mT / n + np.diag([0] * n + [0.05] * m)
    x0, offset, radius = rng.normal(size=n), 0.1 * rng.normal(size=(N, n)), rng.uniform(1, 3)

    # Each stage's mean in column 0, and its response to the noise in the others.
    z = np.zeros((N + 1, n + m, 1 + N * rank))
    z[0, :n, 0] = x0
    for t, drift in enumerate(L.reshape(N, n, -1)):
        gain = -np.linalg.solve(B[t].T @ B[t] + np.eye(m), B[t].T @ A[t]) * (rng.random() > 0.2)
        z[t, n:] = gain @ z[t, :n]
        z[t, n:, 0] += 0.3 * rng.normal(size=m)
        z[t + 1, :n] = A[t] @ z[t, :n] + B[t] @ z[t, n:] + np.column_stack([offset[t], drift])

    def bound(rows: np.ndarray) -> np.ndarray:
        reach = rows[..., 0] + radius * np.linalg.norm(rows[..., 1:], axis=-1)
        return reach + 10 ** rng.uniform(-2, 0.5, reach.shape)

    step, normals = rng.integers(1, N, 4), rng.normal(size=(4, n + m))
    steps = L.reshape(N, n, -1)
    return FeedbackProblem(
        A=A,
        B=B,
        x0=x0,
        Q=H[1:, :n, :n],
        R=H[:N, n:, n:],
        S=H[:N, n:, :n],
        q=rng.normal(size=(N, n)),
        r=rng.normal(size=(N, m)),
        offset=offset,
        covariance=L @ L.T if joint else steps @ steps.mT,
        state_bounds=(-bound(-z[1:, :n]), bound(z[1:, :n])),
        action_bounds=(-bound(-z[:N, n:]), bound(z[:N, n:])),
        half_planes=HalfPlanes(
            step, normals[:, :n], normals[:, n:], bound(np.einsum("pd,pdc->pc", normals, z[step]))
        ),
        radius=radius,
    )


def cartpole_at_wall(horizon: int = 20) -> FeedbackProblem:
    """A linearised cart-pole (position, angle and their rates) whose goal is 5 cm from a wall."""
    drift = np.array([[0, 0, 1, 0], [0, 0, 0, 1], [0, -0.72, 0, 0], [0, 15.8, 0, 0]])
    problem = _sampled(drift, np.array([[0], [0], [0.98], [-1.46]]), 0.05, horizon)
    push = np.asarray(problem.B)[0]
    return replace(
        problem,
        x0=np.array([-1.0, 0, 0, 0]),
        Q=np.diag([10, 10, 0.1, 0.1]),
        R=np.array([[0.01]]),
        covariance=4 * push @ push.T,
        state_bounds=(np.array([-3, -np.inf, -np.inf, -np.inf]), np.array([0.05, np.inf, np.inf, np.inf])),
        action_bounds=(-10, 10),
    )


def chain_of_masses(masses: int, horizon: int, seed: int = 0) -> FeedbackProblem:
    """The benchmark of fast-SLS (arXiv:2401.13762): a row of actuated unit masses, the first tied to a wall.

    The noise and the start are scaled so that the limits bind for many seeds.
    """
    coupling = 2 * np.eye(masses) - np.eye(masses, k=1) - np.eye(masses, k=-1)
    coupling[-1, -1] = 1
    zero, one = np.zeros((masses, masses)), np.eye(masses)
    drift = np.block([[zero, one], [-10 * coupling, -2 * coupling]])
    return replace(
        _sampled(drift, np.vstack([zero, one]), 0.1, horizon),
        x0=np.random.default_rng(seed).uniform(-1.5, 1.5, 2 * masses),
        Q=3 * np.eye(2 * masses),
        R=one,
        covariance=0.15**2 * np.eye(2 * masses),
        state_bounds=(-4, 4),
        action_bounds=(-4, 4),
    )


def _sampled(drift: np.ndarray, push: np.ndarray, dt: float, horizon: int) -> FeedbackProblem:
    A, B, *_ = signal.cont2discrete((drift, push, drift, push), dt)
    return FeedbackProblem(A=A, B=np.tile(B, (horizon, 1, 1)), x0=0, Q=0, R=0, covariance=0)
