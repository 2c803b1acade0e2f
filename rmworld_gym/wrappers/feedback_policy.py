"""Disturbance-feedback MPC as a policy, around any model."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import gymnasium as gym
import numpy as np

from rmworld_gym.control import ellipsoid_radius, step_radius
from rmworld_gym.control.calibration import Calibration, conformal_alpha
from rmworld_gym.envs.limits import Limits
from rmworld_gym.models.protocol import Dynamics, Structured
from rmworld_gym.models.residuals import LAGS, ResidualLog
from rmworld_gym.models.torch_model import TorchDynamics, TorchFunction, on_arrays
from rmworld_gym.planning.course import Situation, stacked, unstacked
from rmworld_gym.planning.deadline import Deadline
from rmworld_gym.planning.following import Follower, Memory, Percept
from rmworld_gym.planning.objective import Objective
from rmworld_gym.planning.planner import Round
from rmworld_gym.planning.settings import PolicySettings, envs_at_once
from rmworld_gym.planning.task import ArrayFunction, Task
from rmworld_gym.planning.value import Value
from rmworld_gym.threads import one_thread
from rmworld_gym.wrappers.limit_function import limit_function
from rmworld_gym.wrappers.spaces import (
    Actions,
    as_batch,
    finite_vector,
    flat_observation,
    flat_observations,
    observation_size,
)

LimitsLike = tuple[Any, Any] | TorchFunction | None
COUNTED = ("plans", "infeasible", "early", "cut")
UNGUARDED = ("nominal", "shooting")
NO_SURPRISES = np.empty(0)


class DisturbanceFeedbackPolicy:
    """Plans with `model`, and keeps `limits` at the risk asked.

    `model` is a `Dynamics`, such as `TorchDynamics` around your own network. `reward` and `terminated` are
    f(obs, action, next_obs) on torch batches, and replace the model's own. `limits` is (low, high) on the
    observation, or g(obs, action) <= 0 in torch. `keep_out` is further limits, as g(obs) <= 0 on NumPy
    batches. `settings` are the fields of `PolicySettings`.
    Until `calibrate` has been shown some steps, the policy assumes large residuals.
    """

    def __init__(
        self,
        model: Dynamics,
        observation_space: gym.Space,
        action_space: gym.Space,
        *,
        limits: LimitsLike = None,
        reward: TorchFunction | None = None,
        terminated: TorchFunction | None = None,
        keep_out: ArrayFunction | None = None,
        seed: int = 0,
        **settings: Any,
    ):
        self.settings = chosen = PolicySettings(**settings)
        self.observation_space, self.action_space, self._seed = observation_space, action_space, seed
        structure = model if isinstance(model, Structured) else None
        self.actions = Actions(action_space)
        size, bounds = observation_size(observation_space, bool(structure)), self.actions.bounds
        if not isinstance(model, Dynamics) or len(model.state_scale) < size:
            raise ValueError(
                f"model must be a Dynamics over the {size} observed values, such as TorchDynamics"
            )
        if isinstance(model, TorchDynamics) and reward is None:
            raise ValueError("a TorchDynamics predicts no reward; pass reward=f(obs, action, next_obs)")
        if structure and (reward or terminated):
            raise ValueError(
                f"a {type(model).__name__} has its own reward and end; leave reward= and terminated= out"
            )
        self.limits = limits if limits is None or callable(limits) else Limits.checked(*limits, size)
        self.task = Task(
            model,
            size,
            bounds,
            limit_function(self.limits, keep_out, structure.planned if structure else size, size, bounds),
            reward and on_arrays(reward, "reward", 1),
            terminated and on_arrays(terminated, "terminated", 1),
            structure=structure,
            edges=self.actions.edges,
        )
        self._together = envs_at_once(chosen, len(model.state_scale), self.task.planned, bounds.shape[1])
        self._follower, self._deadline = Follower(self.task, chosen), Deadline(chosen.deadline)
        self.disturbed = min(size, self.task.planned)
        """How many of the observation's first entries have their residuals measured."""
        # One trial call, so that a function of the wrong shape fails here and not in mid-episode.
        trial = np.zeros((3, len(model.state_scale)), np.float32), bounds[[0, 1, 1]]
        self.task.outcomes(*trial)
        self.limit_count = self.task.excess(*trial).shape[1]
        self.residuals, self.calibration = ResidualLog(self.disturbed), Calibration(chosen.risk)
        self.counts: Counter[str] = Counter()
        """How many `plans` were made, how many were `infeasible`, made `early`, or `cut` by the deadline."""
        self.refresh()

    @property
    def alpha(self) -> float:
        return self.calibration.alpha if self.settings.alpha is None else self.settings.alpha

    @property
    def radius(self) -> float:
        """The standard deviations that plans keep from each limit, inflation included."""
        settings = self.settings
        if settings.controller in UNGUARDED or not self.limit_count:
            return 0.0
        if settings.radius == "step":
            return step_radius(settings.risk, self.limit_count) * self.alpha**0.5
        return ellipsoid_radius(settings.risk, self.law.factor.shape[2]) * self.alpha**0.5

    def predict(
        self,
        observation: np.ndarray,
        state: tuple[Memory | None, ...] | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, tuple[Memory | None, ...]]:
        """Actions for one observation or a batch, as in SB3. Pass the returned `state` back at the next step.

        Without it each call plans from nothing, which is slower and cannot anticipate gusts.
        """
        batch, batched = as_batch(observation, self.observation_space)
        if state is not None and len(state) != len(batch):
            raise ValueError(f"state is for {len(state)} observations, but {len(batch)} were given")
        starts = np.broadcast_to(False if episode_start is None else episode_start, len(batch))
        self._deadline.start()
        memories = [None if start or state is None else state[row] for row, start in enumerate(starts)]
        flat = flat_observations(self.observation_space, batch, "the observation")
        with one_thread():
            advised = self._act(flat, memories, self.task)
        actions = self.actions.in_space(np.array([memory.action for memory in advised]))
        return actions if batched else actions[0], tuple(advised)

    def flat(self, observation: Any, name: str = "the observation") -> np.ndarray:
        return flat_observation(self.observation_space, observation, name)

    def act(
        self, obs: np.ndarray, memories: Sequence[Memory | None], bonus: ArrayFunction | None = None
    ) -> list[Memory]:
        """One step of several episodes, from rows of `flat` observations; each action is `.action`.

        `bonus(states, actions)` adds to the reward.
        """
        self._deadline.start()
        return self._act(obs, memories, self.task if bonus is None else replace(self.task, bonus=bonus))

    def approach(self, obs: np.ndarray, memory: Memory | None, wanted: np.ndarray) -> Memory:
        """One step of one episode, with the safe action that is nearest to `wanted`."""
        self._deadline.start()
        return self._plan(self._perceived(obs[None], [memory]), [memory], self.task, wanted)[0]

    def perceive(self, obs: np.ndarray, memories: Sequence[Memory | None]) -> tuple[np.ndarray, np.ndarray]:
        """The model's states at the rows of `obs`, and its last residuals, newest first."""
        k, known = self.disturbed, [memory for memory in memories if memory]
        states = np.zeros((len(obs), len(self.task.model.state_scale)), np.float32)
        history = np.zeros((len(obs), LAGS * k))
        if known:
            rows = np.flatnonzero(list(map(bool, memories))) if len(known) < len(obs) else slice(None)
            before, actions, earlier = map(np.array, zip(*(memory[:3] for memory in known)))
            states[rows] = self.task.model.step(before, actions)[:, :-2]
            history[rows, :k], history[rows, k:] = obs[rows, :k] - states[rows, :k], earlier[:, :-k]
            if not np.isfinite(states.sum()):
                lost = ~np.isfinite(states).all(axis=1)
                states[lost] = history[lost] = 0
        states[:, : self.task.obs_size] = obs
        return states, history

    def calibrate(self, obs: np.ndarray, actions: np.ndarray, next_obs: np.ndarray) -> None:
        """Measure the model's residuals on steps that it was not fitted to, given in order, one a row."""
        size, state = self.task.obs_size, np.zeros(len(self.task.model.state_scale), np.float32)
        if not len(obs) == len(actions) == len(next_obs):
            raise ValueError("obs, actions and next_obs must have one row for each step")
        after = np.empty(0)
        for row in range(len(obs)):
            now = self.flat(obs[row], f"obs[{row}]")
            follows = np.array_equal(now, after)
            state *= follows
            state[:size], after = now, self.flat(next_obs[row], f"next_obs[{row}]")
            action = self.actions.flat(actions[row], f"actions[{row}]")
            state = self.task.model.step(state[None], action[None])[0, :-2]
            residual = finite_vector(after - state[:size], size, f"residual {row}")
            self.residuals.add(residual[: self.disturbed], follows)
        self.refresh()

    def refresh(self) -> None:
        """Estimate the residuals' law and its inflation again, from the residuals logged so far."""
        self._estimate(
            self.residuals.state_dict() | {"scale": self.task.model.state_scale[: self.task.planned]}
        )

    def state_dict(self) -> dict[str, np.ndarray]:
        counts = [self.counts[name] for name in COUNTED]
        numbers = {"boost": np.array([self.calibration.boost]), "counts": np.array(counts)}
        if self.task.value:
            numbers |= {f"value.{name}": part for name, part in self.task.value._asdict().items()}
        return self.residuals.state_dict() | numbers | {f"law.{k}": v for k, v in self._basis.items()}

    def load_state_dict(self, arrays: dict[str, np.ndarray]) -> None:
        self.residuals.load_state_dict(arrays)
        if "value.values" in arrays:
            self.task = replace(self.task, value=Value._make(arrays[f"value.{k}"] for k in Value._fields))
        self.calibration.boost = float(arrays["boost"][0])
        self.counts = Counter(dict(zip(COUNTED, arrays["counts"].tolist())))
        self._estimate({name: arrays[f"law.{name}"] for name in self._basis})

    def _estimate(self, basis: dict[str, np.ndarray]) -> None:
        # The residuals behind the law are kept, so that a checkpoint can rebuild it for another horizon.
        self._basis = {name: value.copy() for name, value in basis.items()}
        log = ResidualLog(self.disturbed)
        log.load_state_dict(basis)
        self.law = log.law(self.settings.horizon, basis["scale"], self.settings.anticipate)
        self.calibration.conformal = conformal_alpha(self.law.scores, self.settings.risk)

    def violates(self, memories: Sequence[Memory], next_states: np.ndarray) -> np.ndarray:
        """Whether the step from each of `memories` broke a limit."""
        # A function of observation and action judges the pair that went together.
        states = np.array([memory.state for memory in memories]) if callable(self.limits) else next_states
        excess = self.task.excess(states, np.array([memory.action for memory in memories]))
        return excess.max(axis=1, initial=0) > 0

    def _act(self, obs: np.ndarray, memories: Sequence[Memory | None], task: Task) -> list[Memory]:
        """Let the gains act where they may, and plan for the other episodes together."""
        seen, advised = self._perceived(obs, memories), {}
        if rows := [
            row for row, memory in enumerate(memories) if memory and self._follower.may(memory, self.law)
        ]:
            followed = self._follower.step(
                [cast(Memory, memories[row]) for row in rows], seen.only(rows), self.alpha
            )
            advised = {row: memory for row, memory in zip(rows, followed) if memory}
            self.counts["early"] += len(rows) - len(advised)
        for fresh in (False, True):
            waiting = [
                row for row, memory in enumerate(memories) if row not in advised and fresh == (not memory)
            ]
            for first in range(0, len(waiting), self._together):
                rows = waiting[first : first + self._together]
                advised.update(zip(rows, self._plan(seen.only(rows), [memories[row] for row in rows], task)))
        return [advised[row] for row in range(len(obs))]

    def _perceived(self, obs: np.ndarray, memories: Sequence[Memory | None]) -> Percept:
        states, history = self.perceive(obs, memories)
        berths = np.zeros(len(obs))
        if self.settings.alpha is None and self.limit_count and self.settings.controller not in UNGUARDED:
            berths += self.calibration.berth(None, False)
            if known := {row: memory for row, memory in enumerate(memories) if memory}:
                broken = self.violates(list(known.values()), states[list(known)]).tolist()
                berths[list(known)] = [
                    self.calibration.berth(memory.berth, was) for memory, was in zip(known.values(), broken)
                ]
        return Percept(states, history, berths)

    def _plan(
        self, seen: Percept, memories: Sequence[Memory | None], task: Task, wanted: np.ndarray | None = None
    ) -> list[Memory]:
        """New courses for episodes that all have a memory, or all have none."""
        settings, law, radius, known = (
            self.settings,
            self.law,
            self.radius,
            [memory for memory in memories if memory],
        )
        steps = [memory.steps + 1 if memory else 0 for memory in memories]
        # Seeded by the situation, so that evaluation draws nothing from training's generator.
        seeds = np.array(
            [[self._seed] * len(steps), steps, seen.states.view(np.uint32).sum(axis=1).tolist()], object
        ).T
        forecasts = (seen.history @ law.forecast.reshape(-1, seen.history.shape[1]).T).reshape(
            len(steps), settings.horizon, -1
        )
        planning = Round(
            Objective(task, settings.horizon),
            settings,
            Situation(seen.states, forecasts, seen.berths, seeds),
            law.factor if radius > 0 or (settings.replan_every or 1) > 1 else None,
            radius,
            self._deadline
            if known
            else Deadline(),  # an episode's first step has no safe plan to fall back on
        )
        last = stacked([memory.course for memory in known]) if known else None
        courses = planning.plan(last, np.array([memory.age + 1 if memory else 1 for memory in memories]))
        if wanted is not None:
            courses = planning.bend(courses, wanted)
        self.counts["plans"] += len(steps)
        self.counts["infeasible"] += len(steps) - int(np.count_nonzero(courses.feasible))
        self.counts["cut"] += len(steps) * planning.deadline.cut
        return [
            Memory(state, course.actions[0], history, course, law, 0, NO_SURPRISES, step, berth)
            for state, history, berth, course, step in zip(*seen, unstacked(courses), steps)
        ]
