"""The solution of a `FeedbackProblem`."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from rmworld_gym.control.problem import Stages


@dataclass(frozen=True, eq=False)
class Plan:
    actions: np.ndarray
    """The nominal actions v, (N, m)."""
    states: np.ndarray
    """The mean states x[0..N], (N + 1, n)."""
    covariances: np.ndarray
    """The covariance of (x[t], u[t]) under the plan's feedback, (N + 1, n + m, n + m)."""
    cost: float
    """The expected cost, without any penalty for limits."""
    feasible: bool
    """Whether every limit is met at the radius asked. If not, the plan breaks them as little as it can."""
    iterations: int
    stages: Stages = field(repr=False)
    responses: np.ndarray | None = field(default=None, repr=False)
    """K L, the response of the actions to whitened residuals, (N, m, N w), if the solver formed it."""
    state_gains: np.ndarray | None = field(default=None, repr=False)
    """The Riccati solver's gains on x[t], (N, m, n): the whole feedback, if residuals are independent."""
    lqr_gains: np.ndarray | None = field(default=None, repr=False)
    """The gains on x[t] of the same problem without limits, (N, m, n)."""
    multipliers: np.ndarray | None = field(default=None, repr=False)
    """(eta, lam, nu) of each row, as `kernels` defines them: what a warm start needs."""
    state_responses: np.ndarray | None = field(default=None, repr=False)
    """The response of x[t] to whitened residuals, (N, n, N w), if Riccati solved for a joint covariance."""

    @cached_property
    def foresight(self) -> np.ndarray:
        """What the actions do beside `state_gains`, since the residuals seen foretell others; (N, m, N w)."""
        assert (
            self.responses is not None and self.state_gains is not None and self.state_responses is not None
        )
        return self.responses - self.state_gains @ self.state_responses

    @property
    def plane_price(self) -> float:
        """The most cost that a unit of room at one half-plane would save; 0 unless Riccati met the limits."""
        if self.multipliers is None:
            return 0.0
        N, _, d = self.stages.F.shape
        return float(self.multipliers[1:, 2 * N * d :].sum(axis=0).max(initial=0))

    @cached_property
    def gains(self) -> np.ndarray:
        """K in u = v + K e, (N m, N n), strictly lower triangular by blocks."""
        (N, m), n = self.actions.shape, self.states.shape[1]
        if self.responses is not None:
            return self.responses.reshape(N * m, -1) @ self.whitener
        assert self.state_gains is not None
        K, x = np.zeros((N, m, N * n)), np.zeros((n, N * n))
        for t, F in enumerate(self.stages.F):
            K[t] = self.state_gains[t] @ x
            x = F[:, :n] @ x + F[:, n:] @ K[t]
            x[:, t * n : (t + 1) * n] = np.eye(n)
        return K.reshape(N * m, N * n)

    @cached_property
    def whitener(self) -> np.ndarray:
        """The causal map (N w, N n) from residuals back to xi, where e = L xi."""
        L = self.stages.factor()
        N, n, columns = L.shape
        w = columns // N
        blocks = L.reshape(N, n, N, w)[range(N), :, range(N)]
        units = np.linalg.norm(L, axis=2, keepdims=True)
        units[units == 0] = 1
        inverses = np.linalg.pinv(blocks / units, rtol=1e-7) / units.mT
        whitener = np.zeros((columns, N * n))
        for t in range(N):
            whitener[t * w : (t + 1) * w] = -inverses[t] @ L[t] @ whitener
            whitener[t * w : (t + 1) * w, t * n : (t + 1) * n] = inverses[t]
        return whitener
