"""From a model and a trajectory to a `FeedbackProblem` in the deviations from that trajectory.

Derivatives are finite differences over one batch. That asks nothing of a model but `step`, and the wide
spacing smooths the wrinkles of a learned function. A `Structured` model gives its own.
"""

from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rmworld_gym.control import CausalFactor, FeedbackProblem, HalfPlanes
from rmworld_gym.planning import kernels
from rmworld_gym.planning.course import Course
from rmworld_gym.planning.objective import Objective
from rmworld_gym.planning.task import Task, Trajectory

SPACING = 0.05  # of the differences, as a share of each state's scale and each action's half range
ACTION_DAMPING, STATE_DAMPING = 0.05, 0.01  # cost of a full-size deviation, in reward scales
ONE_CHOICE = 100.0  # and of a choice's shares not summing to 1, or the plan would take all that help
MANY_INPUTS, STRIDE = 16, 4  # from so many states and actions, curvature is measured on every so many steps

Expansion = tuple[np.ndarray, np.ndarray, np.ndarray]


class LinearLimits(NamedTuple):
    """Each field has a row for each env."""

    values: np.ndarray
    """(N + 1, p)"""
    slopes: np.ndarray
    """(N + 1, p, n + m)"""
    units: np.ndarray
    """(p,): how much each limit's value changes over the scale of states and actions."""
    movable: np.ndarray
    """(N + 1, p): false for a limit on the present state alone, which no plan can change."""


@cache
def _stencil(d: int, pairs: bool) -> np.ndarray:
    """The centre, a step up and down each axis, and, if asked, a step up each pair of axes."""
    axes = np.eye(d, dtype=np.float32)
    first, second = np.tril_indices(d * pairs, -1)
    return np.vstack([0 * axes[:1], axes, -axes, axes[first] + axes[second]])


@cache
def _asked(horizon: int, d: int) -> np.ndarray:
    """(N, points): where the model is called. Pairs grow with d squared, so large problems skip stages.

    The last stage has costs of its own, and so lends its curvature to no other.
    """
    asked = np.ones((horizon, len(_stencil(d, True))), bool)
    if d >= MANY_INPUTS:
        asked[:-1, 1 + 2 * d :] = np.arange(horizon - 1)[::-1, None] % STRIDE == 0
    return asked


def _scales(task: Task) -> np.ndarray:
    low, high = task.action_bounds
    return np.concatenate([task.model.state_scale[: task.planned], (high - low) / 2])


def _around(states: np.ndarray, actions: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    n = offsets.shape[1] - actions.shape[-1]
    return states[..., None, :n] + offsets[:, :n], actions[..., None, :] + offsets[:, n:]


def jacobians(task: Task, path: Trajectory) -> np.ndarray:
    """(N, n + 2, n + m): the slopes of each step's outcome."""
    (N, m), n, spacing = path.actions.shape, task.planned, SPACING * _scales(task)
    states, actions = _around(
        path.states[:-1], path.actions, _stencil(n + m, False) * spacing.astype(np.float32)
    )
    values = task.outcomes(states.reshape(-1, n), actions.reshape(-1, m)).reshape(N, -1, n + 2)
    return (values[:, 1 : n + m + 1] - values[:, n + m + 1 :]).mT / (2 * spacing)


def linearise_limits(task: Task, paths: Trajectory) -> LinearLimits:
    (B, steps, _), n, scales = paths.states.shape, task.planned, _scales(task)
    d, spacing = len(scales), SPACING * scales
    if task.limits is None:
        none = np.zeros((B, steps, 0))
        return LinearLimits(none, np.zeros((B, steps, 0, d)), none[:, 0], none > 0)
    offsets = _stencil(d, False) * spacing.astype(np.float32)
    excess = task.excess(*_around(paths.states, np.hstack([paths.actions, paths.actions[:, -1:]]), offsets))
    changes = (excess[:, :, 1 : d + 1] - excess[:, :, d + 1 :]).mT / (2 * SPACING)
    units = np.sqrt(np.einsum("btpd,btpd->bp", changes, changes, dtype=float) / steps) + 1e-12
    slopes = changes / scales
    movable = np.ones(slopes.shape[:3], bool)
    movable[:, 0] = slopes[:, 0, :, n:].any(axis=2)
    movable[:, -1] = ~slopes[:, -1, :, n:].any(axis=2)  # the plan has no action there
    return LinearLimits(excess[:, :, 0], slopes, units, movable)


def residual_normals(task: Task, places: np.ndarray) -> np.ndarray:
    """(2, B, p, planned): the limits' slopes in the residual of a step from each place, then and one later.

    A structured model can come to rest in one step, so there the two are the same.
    """
    n, dtype = task.planned, getattr(task.model, "dtype", np.float32)
    states, actions, spacing = (
        places[:, :n].astype(dtype),
        places[:, n:].astype(np.float32),
        SPACING * _scales(task)[:n],
    )
    if not task.structure:
        states = task.model.step(states, actions)[:, :n]
    states = (states[:, None] + np.eye(n + 1, n, -1) * spacing).astype(dtype)
    actions = actions[:, None].repeat(n + 1, axis=1)
    later = states
    if not task.structure:
        later = task.model.step(states.reshape(-1, n), actions.reshape(-1, actions.shape[2]))[:, :n]
    excess = np.array([task.excess(each.reshape(states.shape), actions) for each in (states, later)])
    return (excess[:, :, 1:] - excess[:, :, :1]).mT / spacing


def expand(objective: Objective, courses: Course) -> list[Expansion | None]:
    task = objective.task
    if structure := task.structure:
        return [
            structure.expand(states[0], actions, objective.weights)
            for states, actions, _ in zip(*courses.path)
        ]
    (B, N, m), n, scales = courses.actions.shape, task.planned, _scales(task)
    spacing = SPACING * scales
    offsets = _stencil(n + m, True) * spacing.astype(np.float32)
    states, actions = _around(courses.states[:, :-1], courses.actions, offsets)
    if (asked := _asked(N, n + m)).all():
        values = task.outcomes(states.reshape(-1, n), actions.reshape(-1, m)).reshape(B, N, -1, n + 2)
    else:
        values, wanted = np.zeros((B, *asked.shape, n + 2), states.dtype), asked[None].repeat(B, axis=0)
        values[wanted] = task.outcomes(states[wanted], actions[wanted])
    finite = np.isfinite(values.reshape(B, -1).sum(axis=1))
    values[~finite] = 0
    damping = task.model.reward_scale / scales**2
    damping[:n] *= STATE_DAMPING
    damping[n:] *= ACTION_DAMPING
    terminal_cost = objective.terminal_cost(states[:, -1], values[:, -1]) * courses.nearness[:, None]
    last = values[:, -1].reshape(-1, n + 2)
    objective.look_beyond(last)
    values[:, -1] = last.reshape(B, -1, n + 2)
    weights, bent = objective.weights, asked[:, -1].copy()
    return [
        kernels.expand(values[row], terminal_cost[row], spacing, weights, courses.gains[row], damping, bent)
        if finite[row]
        else None
        for row in range(B)
    ]


def linearise(
    objective: Objective,
    courses: Course,
    expansions: list[Expansion | None],
    limits: LinearLimits,
    factors: list[np.ndarray] | None,
    radius: float,
) -> list[FeedbackProblem | None]:
    """The convex problem around each course, or None where the model is not finite."""
    task, N, n = objective.task, courses.actions.shape[1], objective.task.planned
    finite = np.isfinite(limits.slopes.sum(axis=(1, 2, 3)) + limits.values.sum(axis=(1, 2)))
    normals, room = limits.slopes / limits.units[:, None, :, None], -limits.values / limits.units[:, None]
    lows, highs = task.action_bounds[:, None, None] - courses.actions
    # Of two choices, only one can help.
    choices = [slice(n + first, n + end) for first, end in pairwise(task.edges.tolist()) if end - first > 2]
    problems: list[FeedbackProblem | None] = [None] * len(finite)
    for row, expansion in enumerate(expansions):
        if expansion is None or not finite[row]:
            continue
        (F, H, g), movable, planes = expansion, limits.movable[row], None
        if objective.wanted is not None:
            H[0, n:, n:] += np.diag(objective.insistence)
            g[0, n:] += 2 * objective.insistence * (courses.actions[row, 0] - objective.wanted)
        for shares in choices:
            H[:-1, shares, shares] += ONE_CHOICE * task.model.reward_scale
        if movable.size:
            kept = normals[row, movable]
            planes = HalfPlanes(movable.nonzero()[0], kept[:, :n], kept[:, n:], room[row, movable])
        q = np.zeros((N, n))
        q[:-1] = g[1:, :n]
        problems[row] = FeedbackProblem(
            A=F[:, :, :n],
            B=F[:, :, n:],
            x0=np.zeros(n),
            Q=H[1:, :n, :n],
            R=H[:-1, n:, n:],
            S=H[:-1, n:, :n],
            q=q,
            r=g[:, n:],
            covariance=CausalFactor(factors[row]) if factors else np.zeros((N, n, n)),
            action_bounds=(lows[row], highs[row]),
            half_planes=planes,
            radius=radius,
            penalty=objective.penalty,
            max_price=objective.max_price,
        )
    return problems
