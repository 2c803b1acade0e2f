"""From a model and a trajectory to a `FeedbackProblem` in the deviations from that trajectory.

Derivatives are finite differences over one batch. That asks nothing of a model but `step`, and the wide
spacing smooths the wrinkles of a learned function. A `Structured` model gives its own.
"""

from functools import cache
from typing import NamedTuple

import numpy as np

from rmworld_gym.control import CausalFactor, FeedbackProblem, HalfPlanes
from rmworld_gym.planning import kernels
from rmworld_gym.planning.objective import Objective
from rmworld_gym.planning.task import Task, Trajectory

SPACING = 0.05  # of the differences, as a share of each state's spread and each action's half range
ACTION_DAMPING, STATE_DAMPING = 0.05, 0.01  # cost of a full-size deviation, in spreads of the reward


class LinearLimits(NamedTuple):
    values: np.ndarray
    """(N + 1, p)"""
    slopes: np.ndarray
    """(N + 1, p, n + m)"""
    units: np.ndarray
    """(p,): how much each limit's value changes over the usual spread of states and actions."""
    movable: np.ndarray
    """(N + 1, p): false for a limit on the present state alone, which no plan can change."""


@cache
def _stencil(d: int, pairs: bool) -> np.ndarray:
    """The centre, a step up and down each axis, and, if asked, a step up each pair of axes."""
    axes = np.eye(d, dtype=np.float32)
    first, second = np.tril_indices(d * pairs, -1)
    return np.vstack([0 * axes[:1], axes, -axes, axes[first] + axes[second]])


def _scales(task: Task) -> np.ndarray:
    low, high = task.action_bounds
    return np.concatenate([task.model.state_scale[: task.planned], (high - low) / 2])


def _around(states: np.ndarray, actions: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    n = offsets.shape[1] - actions.shape[1]
    return states[:, None, :n] + offsets[:, :n], actions[:, None] + offsets[:, n:]


def jacobians(task: Task, path: Trajectory) -> np.ndarray:
    """(N, n + 2, n + m): the slopes of each step's outcome."""
    (N, m), n, spacing = path.actions.shape, task.planned, SPACING * _scales(task)
    states, actions = _around(
        path.states[:-1], path.actions, _stencil(n + m, False) * spacing.astype(np.float32)
    )
    values = task.outcomes(states.reshape(-1, n), actions.reshape(-1, m)).reshape(N, -1, n + 2)
    return (values[:, 1 : n + m + 1] - values[:, n + m + 1 :]).mT / (2 * spacing)


def linearise_limits(task: Task, path: Trajectory) -> LinearLimits:
    n, scales = task.planned, _scales(task)
    d, spacing = len(scales), SPACING * scales
    offsets = _stencil(d, False) * spacing.astype(np.float32)
    excess = task.excess(*_around(path.states, np.concatenate([path.actions, path.actions[-1:]]), offsets))
    changes = (excess[:, 1 : d + 1] - excess[:, d + 1 :]).mT / (2 * SPACING)
    units = np.sqrt(np.einsum("tpd,tpd->p", changes, changes, dtype=float) / len(changes)) + 1e-12
    slopes = changes / scales
    movable = np.ones(slopes.shape[:2], bool)
    movable[0] = slopes[0, :, n:].any(axis=1)
    movable[-1] = ~slopes[-1, :, n:].any(axis=1)  # the plan has no action there
    return LinearLimits(excess[:, 0], slopes, units, movable)


def _expand(objective: Objective, path: Trajectory) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
    task = objective.task
    if task.structure:
        return task.structure.expand(path.states[0], path.actions, objective.weights)
    (N, m), n, scales = path.actions.shape, task.planned, _scales(task)
    spacing = SPACING * scales
    offsets = _stencil(n + m, True) * spacing.astype(np.float32)
    states, actions = _around(path.states[:-1], path.actions, offsets)
    values = task.outcomes(states.reshape(-1, n), actions.reshape(-1, m)).reshape(N, -1, n + 2)
    if not np.isfinite(values.sum()):
        return None
    damping = task.model.reward_scale / scales**2
    damping[:n] *= STATE_DAMPING
    damping[n:] *= ACTION_DAMPING
    unrest = objective.unrest(states[-1], values[-1])
    objective.look_beyond(values[-1])
    return kernels.expand(values, unrest, spacing, objective.weights, path.gains, damping)


def linearise(
    objective: Objective, path: Trajectory, limits: LinearLimits, factor: np.ndarray | None, radius: float
) -> FeedbackProblem | None:
    """The convex problem around `path`, or None if the model is not finite there."""
    task, expansion = objective.task, _expand(objective, path)
    if expansion is None or not np.isfinite(limits.slopes.sum() + limits.values.sum()):
        return None
    (F, H, g), N, n = expansion, len(path.actions), task.planned
    if objective.wanted is not None:
        H[0, n:, n:] += np.diag(objective.insistence)
        g[0, n:] += 2 * objective.insistence * (path.actions[0] - objective.wanted)
    q = np.zeros((N, n))
    q[:-1] = g[1:, :n]
    normals = (limits.slopes / limits.units[:, None])[limits.movable]
    room = (-limits.values / limits.units)[limits.movable]
    return FeedbackProblem(
        A=F[:, :, :n],
        B=F[:, :, n:],
        x0=np.zeros(n),
        Q=H[1:, :n, :n],
        R=H[:-1, n:, n:],
        S=H[:-1, n:, :n],
        q=q,
        r=g[:, n:],
        covariance=np.zeros((N, n, n)) if factor is None else CausalFactor(factor),
        action_bounds=(task.action_bounds[0] - path.actions, task.action_bounds[1] - path.actions),
        half_planes=HalfPlanes(limits.movable.nonzero()[0], normals[:, :n], normals[:, n:], room)
        if len(room)
        else None,
        radius=radius,
        penalty=objective.penalty,
        max_price=objective.max_price,
    )
