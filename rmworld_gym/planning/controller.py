"""From observations and controller states to new controller states, which hold the actions.

It follows the last course where it may, and plans a new one otherwise. It trains nothing.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rmworld_gym.control import ellipsoid_radius, step_radius
from rmworld_gym.models.noise_model import NoiseModel
from rmworld_gym.models.protocol import REWARD
from rmworld_gym.models.residuals import LAGS
from rmworld_gym.planning import schedule
from rmworld_gym.planning.course import Course, Situation, resized, shifted, stacked, unstacked
from rmworld_gym.planning.deadline import Deadline
from rmworld_gym.planning.following import Follower
from rmworld_gym.planning.objective import Objective
from rmworld_gym.planning.optimiser import TrajectoryOptimiser
from rmworld_gym.planning.settings import PolicySettings, envs_at_once
from rmworld_gym.planning.state import ControllerState, Percept
from rmworld_gym.planning.task import Task
from rmworld_gym.planning.tube import Tube

COUNTED = ("plans", "infeasible", "early", "cut", "yielded")

Lasts = Sequence[ControllerState | None]
"""Each episode's state from the step before, or None at its start."""


class Controller:
    """`task` fixes the model and the limits. That of each call may add a bonus or guidance."""

    def __init__(self, task: Task, noise: NoiseModel, settings: PolicySettings, guarded: int, seed: int):
        self._task, self._noise, self._settings, self._seed = task, noise, settings, seed
        self._guarded = guarded
        self._together = envs_at_once(
            settings, len(task.model.state_scale), task.planned, task.action_bounds.shape[1]
        )
        self.follower, self._deadline = Follower(task, settings), Deadline(settings.deadline)
        self.counts: Counter[str] = Counter()
        """Of `plans`, and of those that were `infeasible`, made `early`, `cut` short, or `yielded`."""

    @property
    def radius(self) -> float:
        """The standard deviations that plans keep from each limit, inflation included."""
        if not self._guarded:
            return 0.0
        risk, noise = self._settings.step_risk, self._noise
        if self._settings.radius == "step":
            return step_radius(risk, self._guarded) * noise.alpha**0.5
        return (
            ellipsoid_radius(risk, self._settings.horizon * len(noise.distribution.whitener))
            * noise.alpha**0.5
        )

    def step(self, task: Task, obs: np.ndarray, lasts: Lasts) -> list[ControllerState]:
        """One step of several episodes, a row of `obs` each. Those that need a plan are planned together."""
        self._deadline.start()
        seen, noise = self._perceive(obs, lasts), self._noise
        advised: dict[int, ControllerState] = {}
        if easy := {
            row: last
            for row, last in enumerate(lasts)
            if last and self.follower.may(last, noise.distribution)
        }:
            followed = self.follower.step(list(easy.values()), seen.only(list(easy)), noise.alpha)
            advised = {row: state for row, state in zip(easy, followed) if state}
            self.counts["early"] += len(easy) - len(advised)
        waiting = [row for row in range(len(lasts)) if row not in advised]
        for alike in ([row for row in waiting if lasts[row]], [row for row in waiting if not lasts[row]]):
            for first in range(0, len(alike), self._together):
                rows = alike[first : first + self._together]
                advised.update(zip(rows, self._plan(task, seen.only(rows), [lasts[row] for row in rows])))
        return [advised[row] for row in range(len(lasts))]

    def project(
        self, task: Task, obs: np.ndarray, last: ControllerState | None, wanted: np.ndarray
    ) -> ControllerState:
        """One step of one episode, with the safe action that is nearest to `wanted`."""
        self._deadline.start()
        # Another's actions have not learned the limits, so they need the whole horizon.
        task = replace(task, guidance=task.guidance._replace(reliance=0.0))
        return self._plan(task, self._perceive(obs[None], [last]), [last], wanted)[0]

    def allowed(self, task: Task, now: ControllerState, wanted: np.ndarray) -> np.ndarray:
        """As much of the exploration noise in `wanted` as takes no more risk than `now`'s own action."""
        if not self._guarded or np.array_equal(wanted, now.action):
            return wanted
        course = shifted(stacked([now.course]), np.array([now.age]))
        course.actions[0, 0] = now.action
        return self._optimiser(task, now.percept, [now.steps], course.actions.shape[1]).dare(course, wanted)

    def trial(self, task: Task, now: ControllerState) -> Course:
        """The course that `task` would give at this step, from nothing. No action comes of it."""
        self._deadline.start()
        return self._plan(task, now.percept, [None])[0].course

    def estimate(self, obs: np.ndarray, lasts: Lasts) -> tuple[np.ndarray, np.ndarray]:
        """The model's states at the rows of `obs`, and its last residuals, newest first."""
        k, known, model = self._noise.size, [last for last in lasts if last], self._task.model
        states, history = (
            np.zeros((len(obs), len(model.state_scale)), obs.dtype),
            np.zeros((len(obs), LAGS * k)),
        )
        if known:
            rows = np.flatnonzero(list(map(bool, lasts))) if len(known) < len(obs) else slice(None)
            before, actions, earlier = map(
                np.array, zip(*((last.state, last.action, last.history) for last in known))
            )
            states[rows] = model.step(before, actions)[:, :REWARD]
            history[rows, :k], history[rows, k:] = obs[rows, :k] - states[rows, :k], earlier[:, :-k]
            if not np.isfinite(states.sum()):
                lost = ~np.isfinite(states).all(axis=1)
                states[lost] = history[lost] = 0
        states[:, : self._task.obs_size] = obs
        return states, history

    def residual(self, last: ControllerState, next_obs: np.ndarray) -> np.ndarray:
        """What the model got wrong about the step that `last` took."""
        return self.estimate(next_obs[None], [last])[1][0, : self._noise.size]

    def state_dict(self) -> dict[str, np.ndarray]:
        return {"counts": np.array([self.counts[name] for name in COUNTED])}

    def load_state_dict(self, arrays: dict[str, np.ndarray]) -> None:
        self.counts.clear()
        self.counts.update(dict(zip(COUNTED, arrays["counts"].tolist())))

    def _perceive(self, obs: np.ndarray, lasts: Lasts) -> Percept:
        (states, history), noise = self.estimate(obs, lasts), self._noise
        levels, k = np.ones((len(obs), noise.size)), noise.size
        if noise.adapts and (known := {row: last for row, last in enumerate(lasts) if last}):
            before, actions, earlier, were = map(
                np.array,
                zip(*((last.state, last.action, last.history, last.level) for last in known.values())),
            )
            innovations = history[list(known), :k] - earlier @ noise.distribution.forecast[0, :k].T
            levels[list(known)] = noise.levels(were, innovations, noise.place(before, actions))
        return Percept(states, history, levels)

    def _optimiser(self, task: Task, seen: Percept, steps: list[int], horizon: int) -> TrajectoryOptimiser:
        settings, forecast, radius = self._settings, self._noise.distribution.forecast, self.radius
        # Seeded by the situation, so that evaluation draws nothing from training's generator.
        marks = seen.states.view(np.uint32).sum(axis=1).tolist()
        seeds = np.array([[self._seed] * len(steps), steps, marks], object).T
        forecasts = seen.history @ forecast[:horizon].reshape(-1, seen.history.shape[1]).T
        situation = Situation(seen.states, forecasts.reshape(len(steps), horizon, -1), seen.levels, seeds)
        deadline = (
            self._deadline if any(steps) else self._deadline.lifted()
        )  # a first step has no plan to keep
        tube = Tube(self._noise, radius) if radius > 0 or (settings.replan_every or 1) > 1 else None
        return TrajectoryOptimiser(Objective(task, horizon), settings, situation, tube, deadline)

    def _plan(
        self, task: Task, seen: Percept, lasts: Lasts, wanted: np.ndarray | None = None
    ) -> list[ControllerState]:
        """New courses for episodes that all have a last state, or all have none."""
        settings, noise, count = self._settings, self._noise.distribution, len(lasts)
        steps = [last.steps + 1 if last else 0 for last in lasts]
        elapsed = np.array([last.age + 1 if last else 1 for last in lasts])
        waits = np.array([last.shooting_wait if last else 0 for last in lasts]) - elapsed
        horizon = task.guidance.horizon(settings.horizon)
        earlier = stacked([resized(last.course, horizon) for last in lasts if last]) if lasts[0] else None
        optimiser = self._optimiser(task, seen, steps, horizon)
        courses, waits = schedule.plan(optimiser, earlier, elapsed, waits)
        if wanted is not None:
            courses = optimiser.project(courses, wanted)
        self.counts["plans"] += count
        self.counts["infeasible"] += count - int(np.count_nonzero(courses.feasible))
        self.counts["cut"] += count * optimiser.deadline.cut
        self.counts["yielded"] += int(np.count_nonzero(courses.yielded))
        return [
            ControllerState(state, course.actions[0], history, level, step, course, noise, wait)
            for state, history, level, step, course, wait in zip(
                *seen, steps, unstacked(courses), waits.tolist()
            )
        ]
