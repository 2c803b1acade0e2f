"""Disturbance-feedback MPC as a policy, around any model."""

from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from rmworld_gym.control import ellipsoid_radius, step_radius
from rmworld_gym.control.calibration import Calibration, conformal_alpha
from rmworld_gym.envs.limits import Limits
from rmworld_gym.models.protocol import Dynamics, Structured
from rmworld_gym.models.residuals import LAGS, ResidualLog
from rmworld_gym.models.torch_model import TorchDynamics, TorchFunction, on_arrays
from rmworld_gym.planning.planner import Course, Outlook, Round
from rmworld_gym.planning.settings import PolicySettings
from rmworld_gym.planning.task import ArrayFunction, Task
from rmworld_gym.planning.value import Value
from rmworld_gym.threads import one_thread
from rmworld_gym.wrappers.limit_function import limit_function
from rmworld_gym.wrappers.spaces import Actions, as_batch, finite_vector, flat_observation, observation_size

LimitsLike = tuple[Any, Any] | TorchFunction | None
COUNTED = ("plans", "infeasible", "early")


class Memory(NamedTuple):
    """What the policy carries from one step of an episode to the next. It is never changed in place."""

    state: np.ndarray
    action: np.ndarray
    """The action advised, or the one taken instead."""
    history: np.ndarray
    """The model's last residuals, newest first."""
    course: Course
    age: int
    """Steps since the course was planned."""
    surprises: np.ndarray
    """The residuals of the course's linear model since then."""
    steps: int
    berth: float = 0.0
    """The room kept beyond the margins, which violations raise."""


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
        self.disturbed = min(size, self.task.planned)
        """How many of the observation's first entries have their residuals measured."""
        # One trial call, so that a function of the wrong shape fails here and not in mid-episode.
        trial = np.zeros((3, len(model.state_scale)), np.float32), bounds[[0, 1, 1]]
        self.task.outcomes(*trial)
        self.limit_count = self.task.excess(*trial).shape[1]
        self.residuals, self.calibration = ResidualLog(self.disturbed), Calibration(chosen.risk)
        self.counts: Counter[str] = Counter()
        """How many `plans` were made, how many were `infeasible`, and how many were made `early`."""
        self.refresh()

    @property
    def alpha(self) -> float:
        return self.calibration.alpha if self.settings.alpha is None else self.settings.alpha

    @property
    def radius(self) -> float:
        """The standard deviations that plans keep from each limit, inflation included."""
        settings = self.settings
        if settings.controller in ("nominal", "shooting") or not self.limit_count:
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
        with one_thread():
            memories = [
                self.act(self.flat(obs), None if start or state is None else state[index])
                for index, (obs, start) in enumerate(zip(batch, starts))
            ]
        actions = np.array([self.actions.in_space(memory.action) for memory in memories])
        return actions if batched else actions[0], tuple(memories)

    def flat(self, observation: Any, name: str = "the observation") -> np.ndarray:
        return flat_observation(self.observation_space, observation, name)

    def act(
        self,
        obs: np.ndarray,
        memory: Memory | None,
        wanted: np.ndarray | None = None,
        bonus: ArrayFunction | None = None,
    ) -> Memory:
        """One step of one episode, on `flat` vectors; the action is `.action` of the result.

        With `wanted` it is the safe action nearest to that. `bonus(states, actions)` adds to the reward.
        """
        state, history = self.perceive(obs, memory)
        steps = 0 if memory is None else memory.steps + 1
        berth = self._berth(memory, state)
        if memory is not None and memory.age + 1 < self.settings.replan_every and wanted is None:
            if followed := self._follow(memory, state, history):
                return followed._replace(berth=berth)
            self.counts["early"] += 1
        task = self.task if bonus is None else replace(self.task, bonus=bonus)
        course = Round(task, self.settings, state, self._outlook(history, berth)).plan(
            None if memory is None else memory.course,
            0 if memory is None else memory.age + 1,
            # Seeded by the situation, so that evaluation draws nothing from training's generator.
            np.random.default_rng([self._seed, steps, int(state.view(np.uint32).sum())]),
            wanted,
        )
        self.counts.update(plans=1, infeasible=not course.feasible)
        return Memory(state, course.path.actions[0], history, course, 0, np.empty(0), steps, berth)

    def perceive(self, obs: np.ndarray, memory: Memory | None) -> tuple[np.ndarray, np.ndarray]:
        """The model's state at `obs`, and its last residuals, the newest being that of the step to `obs`."""
        size, k = self.task.obs_size, self.disturbed
        state = np.zeros(len(self.task.model.state_scale), np.float32)
        history = np.zeros(LAGS * k)
        if memory is not None:
            predicted = self.task.model.step(memory.state[None], memory.action[None])[0, :-2]
            if np.isfinite(predicted).all():
                state[:] = predicted
                history[:k], history[k:] = obs[:k] - predicted[:k], memory.history[:-k]
        state[:size] = obs
        return state, history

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

    def violates(self, memory: Memory, next_state: np.ndarray) -> bool:
        """Whether the step from `memory` broke a limit."""
        # A function of observation and action judges the pair that went together.
        state = memory.state if callable(self.limits) else next_state
        return bool((self.task.excess(state[None], memory.action[None]) > 0).any())

    def _berth(self, memory: Memory | None, state: np.ndarray) -> float:
        if self.settings.alpha is not None or not self.radius:
            return 0.0
        if memory is None:
            return self.calibration.berth(None, False)
        return self.calibration.berth(memory.berth, self.violates(memory, state))

    def _outlook(self, history: np.ndarray, berth: float) -> Outlook:
        needs_gains = self.radius > 0 or self.settings.replan_every > 1
        return Outlook(
            self.law.forecast @ history, self.law.factor if needs_gains else None, self.radius, berth
        )

    def _follow(self, memory: Memory, state: np.ndarray, history: np.ndarray) -> Memory | None:
        """The course's next action, u = v + K e; or None if the residuals have left their ellipsoid."""
        course, t = memory.course, memory.age
        path, plan, surprises = course.path, course.plan, memory.surprises
        action = path.actions[t + 1]
        if plan is not None:
            before, now = (np.array([memory.state, state]) - path.states[t : t + 2])[:, : self.task.planned]
            deviation = np.concatenate([before, memory.action - path.actions[t]])
            surprise = now - plan.stages.F[t] @ deviation
            surprises = np.concatenate([surprises, surprise])
            rank = (t + 1) * len(plan.whitener) // len(plan.actions)
            whitened = plan.whitener[:rank, : len(surprises)] @ surprises
            if whitened @ whitened > self.alpha * ellipsoid_radius(self.settings.risk, rank) ** 2:
                return None
            action = action + self._correction(plan.gains, t + 1, surprises)
        if not course.feasible:
            return None
        action = self.actions.flat(self.actions.in_space(action), "the action")
        return Memory(state, action, history, course, t + 1, surprises, memory.steps + 1)

    def _correction(self, gains: np.ndarray, t: int, surprises: np.ndarray) -> np.ndarray:
        m = self.task.action_bounds.shape[1]
        return gains[t * m : (t + 1) * m, : len(surprises)] @ surprises
