"""Disturbance-feedback MPC as a policy, around any model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import gymnasium as gym
import numpy as np

from rmworld_gym.control import ellipsoid_radius, step_radius
from rmworld_gym.control.calibration import Calibration, conformal_alpha
from rmworld_gym.models.protocol import Dynamics, Structured
from rmworld_gym.models.residuals import LAGS, ResidualLog
from rmworld_gym.models.torch_model import OnArrays, TorchDynamics, TorchFunction
from rmworld_gym.planning.following import Memory, Percept
from rmworld_gym.planning.pilot import Caution, Pilot
from rmworld_gym.planning.settings import PolicySettings
from rmworld_gym.planning.task import ArrayFunction, Task
from rmworld_gym.planning.value import Value
from rmworld_gym.threads import one_thread
from rmworld_gym.wrappers.limit_function import LimitsLike, broken_by, checked_limits, limit_function
from rmworld_gym.wrappers.spaces import Actions, Observations, as_batch, finite_vector

COUNTED = ("plans", "infeasible", "early", "cut")
UNGUARDED = ("nominal", "shooting")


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
        self.observation_space, self.action_space = observation_space, action_space
        structure = model if isinstance(model, Structured) else None
        self.observations, self.actions = Observations(observation_space, model), Actions(action_space)
        size, bounds = self.observations.size, self.actions.bounds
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
        self.limits = checked_limits(limits, size)
        self.task = Task(
            model,
            size,
            bounds,
            limit_function(self.limits, keep_out, structure.planned if structure else size, size, bounds),
            None if reward is None else OnArrays(reward, "reward", 1),
            None if terminated is None else OnArrays(terminated, "terminated", 1),
            structure=structure,
            edges=self.actions.edges,
        )
        self.pilot = Pilot(self.task, chosen, seed)
        self.disturbed = min(size, self.task.planned)
        """How many of the observation's first entries have their residuals measured."""
        # One trial call, so that a function of the wrong shape fails here and not in mid-episode.
        trial = np.zeros((3, len(model.state_scale)), self.observations.dtype), bounds[[0, 1, 1]]
        self.task.outcomes(*trial)
        self.limit_count = self.task.excess(*trial).shape[1]
        self.residuals, self.calibration = ResidualLog(self.disturbed), Calibration(chosen.risk)
        self.counts = self.pilot.counts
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
        *,
        value: Value | None = None,
    ) -> tuple[np.ndarray, tuple[Memory | None, ...]]:
        """Actions for one observation or a batch, as in SB3. Pass the returned `state` back at the next step.

        Without it each call plans from nothing, which is slower and cannot anticipate gusts.
        """
        batch, batched = as_batch(observation, self.observation_space)
        if state is not None:
            self._require_own(state, len(batch))
        if episode_start is not None and np.size(episode_start) not in (1, len(batch)):
            raise ValueError(
                f"episode_start has {np.size(episode_start)} flags for {len(batch)} observations"
            )
        starts = np.full(len(batch), episode_start, bool).tolist()
        memories = [None if start or state is None else state[row] for row, start in enumerate(starts)]
        flat = self.observations.rows(batch, "the observation")
        with one_thread():
            advised = self.act(flat, memories, value=value)
        actions = self.actions.in_space(np.array([memory.action for memory in advised]))
        return actions if batched else actions[0], tuple(advised)

    def flat(self, observation: Any, name: str = "the observation") -> np.ndarray:
        return self.observations.flat(observation, name)

    def act(
        self,
        obs: np.ndarray,
        memories: Sequence[Memory | None],
        bonus: ArrayFunction | None = None,
        value: Value | None = None,
    ) -> list[Memory]:
        """One step of several episodes, from rows of `flat` observations; each action is `.action`.

        `bonus(states, actions)` adds to the reward, and `value` stands for what lies past the horizon.
        """
        self.pilot.deadline.start()
        task = (
            replace(self.task, bonus=bonus, value=value or self.task.value) if bonus or value else self.task
        )
        return self.pilot.step(task, self._caution(), self._perceived(obs, memories), memories)

    def approach(self, obs: np.ndarray, memory: Memory | None, wanted: np.ndarray) -> Memory:
        """One step of one episode, with the safe action that is nearest to `wanted`."""
        self.pilot.deadline.start()
        seen = self._perceived(obs[None], [memory])
        return self.pilot.plan(self.task, self._caution(), seen, [memory], wanted)[0]

    def perceive(self, obs: np.ndarray, memories: Sequence[Memory | None]) -> tuple[np.ndarray, np.ndarray]:
        """The model's states at the rows of `obs`, and its last residuals, newest first."""
        k, known = self.disturbed, [memory for memory in memories if memory]
        states = np.zeros((len(obs), len(self.task.model.state_scale)), self.observations.dtype)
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
        size, state = self.task.obs_size, np.zeros(len(self.task.model.state_scale), self.observations.dtype)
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
        self.counts.clear()
        self.counts.update(dict(zip(COUNTED, arrays["counts"].tolist())))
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
        states, actions = (np.array(part) for part in zip(*(memory[:2] for memory in memories)))
        if callable(self.limits):
            return broken_by(self.task.excess, states, actions, next_states, self.actions.bounds)
        return self.task.excess(next_states, actions).max(axis=1, initial=0) > 0

    def _require_own(self, state: Any, count: int) -> None:
        """Compiled code would read past the end of another policy's plan."""
        N, task = self.settings.horizon, self.task
        shapes = (N + 1, len(task.model.state_scale)), (N, task.action_bounds.shape[1], task.planned)
        if not isinstance(state, tuple | list) or not all(
            each is None
            or (
                isinstance(each, Memory)
                and (each.course.states.shape, each.course.gains.shape) == shapes
                and each.course.units.shape == (self.limit_count,)
            )
            for each in state
        ):
            raise ValueError("state must be None, or what this policy's predict returned at the step before")
        if len(state) != count:
            raise ValueError(f"state is for {len(state)} observations, but {count} were given")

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

    def _caution(self) -> Caution:
        return Caution(self.law, self.alpha, self.radius)
