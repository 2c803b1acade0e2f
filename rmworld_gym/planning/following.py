"""Between two rounds of planning, the gains act: u = v + K e."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from rmworld_gym.control import ellipsoid_radius
from rmworld_gym.models.residuals import ResidualLaw
from rmworld_gym.planning import planner
from rmworld_gym.planning.course import Course
from rmworld_gym.planning.settings import PolicySettings
from rmworld_gym.planning.task import Task, rounded

SPAN = 4  # most steps for which a settled plan is followed by default
STRAY = 0.05  # distance from its path at which it is dropped, in spreads of the state

_radius = cache(ellipsoid_radius)


class Percept(NamedTuple):
    """The present step of several episodes, one a row."""

    states: np.ndarray
    history: np.ndarray
    berths: np.ndarray

    def only(self, rows: list[int]) -> "Percept":
        return self if len(rows) == len(self.states) else Percept._make(field[rows] for field in self)


class Memory(NamedTuple):
    """What the policy carries from one step of an episode to the next. It is never changed in place."""

    state: np.ndarray
    action: np.ndarray
    """The action advised, or the one taken instead."""
    history: np.ndarray
    """The model's last residuals, newest first."""
    course: Course
    law: ResidualLaw
    """That of the residuals, when the course was planned."""
    age: int
    """Steps since then."""
    surprises: np.ndarray
    """The whitened innovations of those steps."""
    steps: int
    berth: float
    """The room kept beyond the margins, which violations raise."""


class Follower:
    def __init__(self, task: Task, settings: PolicySettings):
        self._task, self._settings = task, settings

    def may(self, memory: Memory, law: ResidualLaw) -> bool:
        """Whether the next step needs no new plan, if it holds no surprise."""
        course, settings = memory.course, self._settings
        if memory.law is not law or course.loss == np.inf or not course.feasible:
            return False
        if settings.replan_every:
            return memory.age + 1 < settings.replan_every
        settled = course.plan is not None and course.progress < planner.SETTLED and not course.ends
        # Counting from the episode's start makes envs that run side by side plan at the same steps.
        return bool(settled and (memory.steps + 1) % SPAN and memory.age + 1 < settings.horizon // 2)

    def step(self, memories: Sequence[Memory], seen: Percept, alpha: float) -> list[Memory | None]:
        """The next action of each course; or None where a residual has left its ellipsoid."""
        law, n, bounds = memories[0].law, self._task.planned, self._task.action_bounds
        k = law.whitener.shape[1]
        expected = np.array([memory.history for memory in memories]) @ law.forecast[0, :k].T
        innovations = ((seen.history[:, :k] - expected) @ law.whitener.T).clip(-1e9, 1e9)
        off = seen.states[:, :n] - np.array([memory.course.states[memory.age + 1, :n] for memory in memories])
        usual = (
            np.square(innovations).sum(axis=1) <= alpha * _radius(self._settings.risk, len(law.whitener)) ** 2
        )
        if not self._settings.replan_every:
            usual &= seen.berths == 0  # a recent violation shows that the residuals' law is too kind
            usual &= off**2 @ self._task.model.state_scale[:n] ** -2.0 < STRAY**2
        actions = np.array([memory.course.actions[memory.age + 1] for memory in memories])
        surprises = [np.concatenate([memory.surprises, new]) for memory, new in zip(memories, innovations)]
        for row in usual.nonzero()[0].tolist():
            actions[row] += self.correction(memories[row], off[row], surprises[row])
        actions = np.minimum(np.maximum(actions, bounds[0]), bounds[1])
        actions = rounded(actions, self._task.edges)
        return [
            Memory(state, action, history, memory.course, law, memory.age + 1, since, memory.steps + 1, berth)
            if fine
            else None
            for state, history, berth, action, memory, since, fine in zip(
                *seen, actions, memories, surprises, usual
            )
        ]

    def correction(self, memory: Memory, off: np.ndarray, surprises: np.ndarray) -> np.ndarray | float:
        """K e: feedback on the distance `off` from the path, and foresight of what `surprises` foretell."""
        plan, t = memory.course.plan, memory.age + 1
        if plan is None:
            return 0.0
        if plan.responses is None:
            return plan.state_gains[t] @ off
        return plan.state_gains[t] @ off + plan.foresight[t, :, : len(surprises)] @ surprises
