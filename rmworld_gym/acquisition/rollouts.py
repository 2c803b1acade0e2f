"""Rollouts of the current policy in a model, and how their return depends on the model's outputs.

The actions follow the plan's feedback, u = u[t] + K[t] (x - x[t]); without it the slopes of an unstable
plant explode. With A, B and the reward's slopes at each step, the return's slope in the state is

    p[t] = r_x + K' r_u + (A + B K)' p[t + 1],

so its slope in the outcome of step t, the next state and the reward, is (p[t + 1], 1).
"""

from dataclasses import replace
from typing import cast

import numpy as np

from rmworld_gym.models.protocol import END, Sampling
from rmworld_gym.planning import schedule
from rmworld_gym.planning.course import Situation
from rmworld_gym.planning.linearise import jacobians
from rmworld_gym.planning.objective import Objective
from rmworld_gym.planning.optimiser import TrajectoryOptimiser
from rmworld_gym.planning.settings import PolicySettings
from rmworld_gym.planning.task import Task, Trajectory

LENGTH = 4  # of an imagined episode, in horizons
NUDGE = 1e-2  # of an output of the head, for finite differences


def imagined_episode(
    task: Task, settings: PolicySettings, start: np.ndarray, rng: np.random.Generator
) -> Trajectory:
    """The policy acting in its own model. Nothing surprises it there, so it follows half of each plan."""
    calm, stride = np.zeros((1, settings.horizon, len(start))), settings.horizon // 2
    objective, course, parts = Objective(task, settings.horizon), None, []
    for _ in range(2 * LENGTH):
        situation = Situation(start[None], calm, np.ones((1, 0)), rng.integers(2**62, size=(1, 1)))
        optimiser = TrajectoryOptimiser(objective, settings, situation)
        # So long a stride always needs new plans, so shooting never waits.
        course, _ = schedule.plan(optimiser, course, np.array([stride]), np.zeros(1, int))
        parts.append([part[0, :stride] for part in course.path])
        start = course.states[0, stride]
        if not np.isfinite(start).all():
            break
    states, actions, gains = map(np.concatenate, zip(*parts))
    ended = task.outcomes(states, actions)[:, END] > 0.5
    steps = int(ended.argmax()) + 1 if ended.any() else len(ended)
    return Trajectory(np.vstack([states, start])[: steps + 1], actions[:steps], gains[:steps])


def followed(task: Task, path: Trajectory) -> Trajectory:
    """Where the plan and its feedback lead in the model of `task`."""
    actions, calm = path.actions[:, None].copy(), np.zeros((len(path.actions), task.planned))
    states, _ = task.roll_out(path.states[0], actions, calm, path, steered=1)
    return Trajectory(states[:, 0], actions[:, 0], path.gains)


def return_slopes(task: Task, path: Trajectory) -> np.ndarray:
    """(N, n + 1): the slope of the summed reward in each step's outputs of the head."""
    model, n, (low, high) = cast(Sampling, task.model), task.planned, task.action_bounds
    F, slopes = jacobians(task, path)[:, :END], np.ones((len(path.actions), n + 1))
    gains = path.gains * ((path.actions > low) & (path.actions < high))[:, :, None]  # none where clipped
    closed = F[:, :, :n] + F[:, :, n:] @ gains
    slopes[-1, :n] = 0
    for t in range(len(slopes) - 1, 0, -1):
        slopes[t - 1, :n] = slopes[t] @ closed[t]

    def outcomes(nudge: np.ndarray) -> np.ndarray:
        change = np.zeros_like(model.head.mean)
        change[-1] = nudge
        return replace(task, model=model.shifted(change)).outcomes(path.states[:-1], path.actions)[:, :END]

    # An output reaches the outcome through the model's identities and bounds, and through any given reward.
    through = np.array([outcomes(nudge) - outcomes(-nudge) for nudge in NUDGE * np.eye(n + 1)]) / (2 * NUDGE)
    return np.einsum("kto,to->tk", through, slopes)
