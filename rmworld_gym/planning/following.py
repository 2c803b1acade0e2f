"""Between two rounds of planning, the gains act: u = v + K e."""

from collections.abc import Sequence
from functools import cache

import numpy as np

from rmworld_gym.control import ellipsoid_radius
from rmworld_gym.models.residuals import ResidualDistribution
from rmworld_gym.planning.choices import rounded
from rmworld_gym.planning.schedule import SETTLED
from rmworld_gym.planning.settings import PolicySettings
from rmworld_gym.planning.state import ControllerState, Percept
from rmworld_gym.planning.task import Task

SPAN = 4  # most steps for which a settled plan is followed by default
STRAY = 0.05  # distance from its path at which it is dropped, in state scales

_radius = cache(ellipsoid_radius)


class Follower:
    def __init__(self, task: Task, settings: PolicySettings):
        self._task, self._settings = task, settings

    def may(self, last: ControllerState, noise: ResidualDistribution) -> bool:
        """Whether the next step needs no new plan, if it holds no surprise."""
        course, settings = last.course, self._settings
        if last.noise is not noise or course.loss == np.inf or not course.feasible:
            return False
        if settings.replan_every:
            return last.age + 1 < min(settings.replan_every, len(course.actions))
        settled = course.plan is not None and course.progress < SETTLED and not course.ends
        # Counting from the episode's start makes envs that run side by side plan at the same steps.
        return bool(settled and (last.steps + 1) % SPAN and last.age + 1 < len(course.actions) // 2)

    def step(
        self, lasts: Sequence[ControllerState], seen: Percept, alpha: float
    ) -> list[ControllerState | None]:
        """The next action of each course; or None where a residual has left its ellipsoid."""
        noise, n, bounds = lasts[0].noise, self._task.planned, self._task.action_bounds
        k = noise.whitener.shape[1]
        expected = np.array([last.history for last in lasts]) @ noise.forecast[0, :k].T
        scales = np.array([last.course.scales[last.age] for last in lasts])
        innovations = ((seen.history[:, :k] - expected) / scales @ noise.whitener.T).clip(-1e9, 1e9)
        off = seen.states[:, :n] - np.array([last.course.states[last.age + 1, :n] for last in lasts])
        usual = (
            np.square(innovations).sum(axis=1)
            <= alpha * _radius(self._settings.step_risk, len(noise.whitener)) ** 2
        )
        if not self._settings.replan_every:
            usual &= off**2 @ self._task.model.state_scale[:n] ** -2.0 < STRAY**2
        actions = np.array([last.course.actions[last.age + 1] for last in lasts])
        surprises = [np.concatenate([last.surprises, new]) for last, new in zip(lasts, innovations)]
        for row in usual.nonzero()[0].tolist():
            actions[row] += self.correction(lasts[row], off[row], surprises[row])
        actions = np.minimum(np.maximum(actions, bounds[0]), bounds[1])
        actions = rounded(actions, self._task.edges)
        return [
            last._replace(
                state=state,
                action=action,
                history=history,
                level=level,
                steps=last.steps + 1,
                age=last.age + 1,
                surprises=since,
            )
            if fine
            else None
            for state, history, level, action, last, since, fine in zip(
                *seen, actions, lasts, surprises, usual
            )
        ]

    def correction(self, last: ControllerState, off: np.ndarray, surprises: np.ndarray) -> np.ndarray | float:
        """K e: feedback on the distance `off` from the path, and foresight of what `surprises` foretell."""
        plan, t = last.course.plan, last.age + 1
        if plan is None:
            return 0.0
        if plan.responses is None:
            return plan.state_gains[t] @ off
        return plan.state_gains[t] @ off + plan.foresight[t, :, : len(surprises)] @ surprises
