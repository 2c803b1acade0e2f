"""The convex problem of disturbance-feedback MPC.

Over N steps, with n states and m actions,

    x[t+1] = A[t] x[t] + B[t] u[t] + offset[t] + e[t],      u = v + K e,   K[t, s] = 0 for s >= t,

choose the nominal actions v and the gains K to minimise the expectation of

    sum_t  x[t+1]' Q[t] x[t+1] + u[t]' R[t] u[t] + 2 u[t]' S[t] x[t] + q[t]' x[t+1] + r[t]' u[t],

while each limited quantity keeps its mean `radius` standard deviations inside its bound.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rmworld_gym.control import layout

MAX_UNKNOWNS = 20_000  # N (n + m)
MAX_JOINT_SIZE = 4_000  # N n, for a joint covariance

_FAULTS = {
    layout.NOT_FINITE: "the problem holds NaN or inf; only state_bounds and action_bounds may be infinite",
    layout.NOT_CONVEX: "the cost is not convex: Q and R, joined by S, must be positive semidefinite",
    layout.NOT_COVARIANCE: "covariance must be symmetric and positive semidefinite",
    layout.CROSSED_BOUNDS: "each lower bound must be less than its upper bound, and neither may be NaN",
    layout.NO_SUCH_STEP: "half_planes.step must be whole, from 0 to {N}; step {N} has no action",
}


class HalfPlanes(NamedTuple):
    """p limits, state[i]' x[step[i]] + action[i]' u[step[i]] <= bound[i], with steps from 0 to N."""

    step: ArrayLike
    state: ArrayLike
    action: ArrayLike
    bound: ArrayLike


class CausalFactor(NamedTuple):
    """A joint covariance, already factored: e[t] = L[t] xi, with xi standard normal.

    L is (N, n, N w), and L[t] is zero past column (t + 1) w. Passing this saves factoring at each solve.
    """

    L: np.ndarray


class Stages(NamedTuple):
    """A checked problem in the layout that `kernels` describes."""

    F: np.ndarray
    c: np.ndarray
    H: np.ndarray
    g: np.ndarray
    x0: np.ndarray
    noise: np.ndarray  # the causal factor if `joint`, else the covariance of each step
    joint: bool
    step: np.ndarray
    a: np.ndarray
    b: np.ndarray
    slot: np.ndarray

    def factor(self) -> np.ndarray:
        """The causal factor (N, n, N w) of the residuals, whether or not they are independent."""
        if self.joint:
            return self.noise
        N, n = self.c.shape
        L = np.zeros((N, n, N, n))
        L[range(N), :, range(N)] = [layout.causal_factor(S, n)[0] for S in self.noise]
        return L.reshape(N, n, N * n)


@dataclass(frozen=True, eq=False, kw_only=True)
class FeedbackProblem:
    """One problem. Except in B, a value that is the same at every step may leave out the time axis."""

    A: ArrayLike
    """(N, n, n)"""
    B: ArrayLike
    """(N, n, m)"""
    x0: ArrayLike
    """(n,)"""
    Q: ArrayLike
    """(N, n, n), on x[t+1]."""
    R: ArrayLike
    """(N, m, m)"""
    covariance: ArrayLike | CausalFactor
    """Of the residuals: (N, n, n) if the steps are independent, else (N n, N n). It may be singular."""
    state_bounds: tuple[ArrayLike, ArrayLike] = (-np.inf, np.inf)
    """Low and high for x[t+1], each up to (N, n)."""
    action_bounds: tuple[ArrayLike, ArrayLike] = (-np.inf, np.inf)
    """Low and high for u[t], each up to (N, m)."""
    half_planes: HalfPlanes | None = None
    """Limits that are not boxes."""
    radius: float = 2.33
    """Standard deviations to keep from each limit; see `step_radius` and `ellipsoid_radius`."""
    offset: ArrayLike | None = None
    """(N, n), added to the dynamics."""
    q: ArrayLike | None = None
    """(N, n)"""
    r: ArrayLike | None = None
    """(N, m)"""
    S: ArrayLike | None = None
    """(N, m, n)"""
    penalty: float | None = None
    """If the limits cannot be met, the cost of a squared unit of excess. By default it outweighs the cost."""
    max_price: float = np.inf
    """The Riccati solver gives limits up as impossible once a unit of room would save this much cost."""

    def stages(self) -> Stages:
        """Check the problem and lay it out for a solver."""
        B = np.ascontiguousarray(self.B, dtype=float)
        if B.ndim != 3 or not B.size:
            raise ValueError(f"B must have shape (N, n, m), with no size zero; got {B.shape}")
        N, n, m = B.shape
        if N * (n + m) > MAX_UNKNOWNS:
            raise ValueError(f"N (n + m) is {N * (n + m):,}, over the limit of {MAX_UNKNOWNS:,}")
        if not 0 <= self.radius < np.inf:
            raise ValueError(f"radius must be finite and at least 0; got {self.radius}")
        if self.penalty is not None and not 0 < self.penalty < np.inf:
            raise ValueError(f"penalty must be finite and positive; got {self.penalty}")
        if not self.max_price > 0:
            raise ValueError(f"max_price must be positive; got {self.max_price}")
        bounds = np.empty((2, N, n + m))
        try:
            bounds[0, :, :n], bounds[1, :, :n] = self.state_bounds
            bounds[0, :, n:], bounds[1, :, n:] = self.action_bounds
        except ValueError as error:
            raise ValueError(
                f"state_bounds and action_bounds must be (low, high) pairs that fit {(N, n)} and {(N, m)}"
            ) from error
        c, x0 = _shaped("offset", self.offset, (N, n)), _shaped("x0", self.x0, (1, n))[0]
        noise, joint = self._noise(N, n)
        status, F, H, g, step, a, b, slot = layout.stack(
            _shaped("A", self.A, (N, n, n)),
            _shaped("B", B, B.shape),
            _shaped("Q", self.Q, (N, n, n)),
            _shaped("R", self.R, (N, m, m)),
            _shaped("S", self.S, (N, m, n)),
            _shaped("q", self.q, (N, n)),
            _shaped("r", self.r, (N, m)),
            c,
            x0,
            noise,
            joint,
            bounds,
            *self._planes(n, m),
        )
        if status != layout.SOLVED:
            raise ValueError(_FAULTS[status].format(N=N))
        return Stages(F, c, H, g, x0, noise, joint, step, a, b, slot)

    def _noise(self, N: int, n: int) -> tuple[np.ndarray, bool]:
        if isinstance(self.covariance, CausalFactor):
            width = max(self.covariance.L.shape[-1] // N, 1)
            return _shaped("covariance.L", self.covariance.L, (N, n, N * width)), True
        if N == 1 or np.shape(self.covariance) != (N * n, N * n):
            return _shaped("covariance", self.covariance, (N, n, n)), False
        if N * n > MAX_JOINT_SIZE:
            raise ValueError(f"a joint covariance has {N * n:,} rows, over the limit of {MAX_JOINT_SIZE:,}")
        L, semidefinite = layout.causal_factor(np.array(self.covariance, dtype=float, order="C"), n)
        if not semidefinite:
            raise ValueError(_FAULTS[layout.NOT_COVARIANCE])
        return L.reshape(N, n, N * n), True

    def _planes(self, n: int, m: int) -> tuple[np.ndarray, ...]:
        if (planes := self.half_planes) is None:
            return np.empty(0), np.empty((0, n)), np.empty((0, m)), np.empty(0)
        step = np.array(planes.step, float).ravel()
        return (
            step,
            _shaped("half_planes.state", planes.state, (len(step), n)),
            _shaped("half_planes.action", planes.action, (len(step), m)),
            _shaped("half_planes.bound", planes.bound, step.shape),
        )


def _shaped(name: str, value: ArrayLike | None, shape: tuple[int, ...]) -> np.ndarray:
    """A fresh C-ordered array, so that numba sees one type and a plan shares no memory with its caller."""
    if value is None:
        return np.zeros(shape)
    array = np.array(value, dtype=float, order="C")
    if array.shape == shape:
        return array
    if array.shape != shape[1:]:
        raise ValueError(f"{name} must have shape {shape} or {shape[1:]}; got {array.shape}")
    return array[None].repeat(shape[0], axis=0)
