"""Each step's choice for several episodes: follow the last course, or plan a new one."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rmworld_gym.models.residuals import ResidualLaw
from rmworld_gym.planning.course import Situation, stacked, unstacked
from rmworld_gym.planning.deadline import Deadline
from rmworld_gym.planning.following import Follower, Memory, Percept
from rmworld_gym.planning.objective import Objective
from rmworld_gym.planning.planner import Round
from rmworld_gym.planning.settings import PolicySettings, envs_at_once
from rmworld_gym.planning.task import Task

NO_SURPRISES = np.empty(0)


class Caution(NamedTuple):
    law: ResidualLaw
    alpha: float
    """The inflation of its covariance."""
    radius: float
    """The standard deviations to keep from each limit, inflation included."""


class Pilot:
    def __init__(self, task: Task, settings: PolicySettings, seed: int):
        self._settings, self._seed = settings, seed
        self._together = envs_at_once(
            settings, len(task.model.state_scale), task.planned, task.action_bounds.shape[1]
        )
        self.follower, self.deadline = Follower(task, settings), Deadline(settings.deadline)
        self.counts: Counter[str] = Counter()

    def step(
        self, task: Task, caution: Caution, seen: Percept, memories: Sequence[Memory | None]
    ) -> list[Memory]:
        """Let the gains act where they may, and plan for the other episodes together."""
        advised: dict[int, Memory] = {}
        easy = {
            row: memory
            for row, memory in enumerate(memories)
            if memory and self.follower.may(memory, caution.law)
        }
        if easy:
            followed = self.follower.step(list(easy.values()), seen.only(list(easy)), caution.alpha)
            advised = {row: memory for row, memory in zip(easy, followed) if memory}
            self.counts["early"] += len(easy) - len(advised)
        waiting = [row for row in range(len(memories)) if row not in advised]
        for alike in (
            [row for row in waiting if memories[row]],
            [row for row in waiting if not memories[row]],
        ):
            for first in range(0, len(alike), self._together):
                rows = alike[first : first + self._together]
                advised.update(
                    zip(rows, self.plan(task, caution, seen.only(rows), [memories[row] for row in rows]))
                )
        return [advised[row] for row in range(len(memories))]

    def plan(
        self,
        task: Task,
        caution: Caution,
        seen: Percept,
        memories: Sequence[Memory | None],
        wanted: np.ndarray | None = None,
    ) -> list[Memory]:
        """New courses for episodes that all have a memory, or all have none."""
        settings, (law, _, radius), count = self._settings, caution, len(memories)
        steps = [memory.steps + 1 if memory else 0 for memory in memories]
        last = stacked([memory.course for memory in memories if memory]) if memories[0] else None
        # Seeded by the situation, so that evaluation draws nothing from training's generator.
        marks = seen.states.view(np.uint32).sum(axis=1).tolist()
        seeds = np.array([[self._seed] * count, steps, marks], object).T
        forecasts = seen.history @ law.forecast.reshape(-1, seen.history.shape[1]).T
        situation = Situation(seen.states, forecasts.reshape(count, settings.horizon, -1), seen.berths, seeds)
        factor = law.factor if radius > 0 or (settings.replan_every or 1) > 1 else None
        deadline = self.deadline if last else self.deadline.lifted()  # a first step has no plan to keep
        planning = Round(Objective(task, settings.horizon), settings, situation, factor, radius, deadline)
        courses = planning.plan(last, np.array([memory.age + 1 if memory else 1 for memory in memories]))
        if wanted is not None:
            courses = planning.bend(courses, wanted)
        self.counts["plans"] += count
        self.counts["infeasible"] += count - int(np.count_nonzero(courses.feasible))
        self.counts["cut"] += count * deadline.cut
        return [
            Memory(state, course.actions[0], history, course, law, 0, NO_SURPRISES, step, berth)
            for state, history, berth, course, step in zip(*seen, unstacked(courses), steps)
        ]
