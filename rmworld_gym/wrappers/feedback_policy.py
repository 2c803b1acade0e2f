"""Disturbance-feedback MPC as a policy, around any model."""

from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from rmworld_gym.adapters.limit_function import LimitsLike, checked_limits, limit_function
from rmworld_gym.adapters.spaces import Actions, Observations, as_batch, finite_vector
from rmworld_gym.models.noise_model import Guarded, NoiseModel
from rmworld_gym.models.protocol import REWARD, Dynamics, structure_of
from rmworld_gym.models.torch_model import OnArrays, TorchFunction
from rmworld_gym.planning.controller import Controller
from rmworld_gym.planning.linearise import residual_normals
from rmworld_gym.planning.settings import PolicySettings, envs_at_once
from rmworld_gym.planning.state import ControllerState
from rmworld_gym.planning.task import ArrayFunction, Guidance, Task
from rmworld_gym.threads import one_thread

States = tuple[ControllerState | None, ...]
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
        structure = structure_of(model)
        self.observations, self.actions = Observations(observation_space, model), Actions(action_space)
        size, bounds = self.observations.size, self.actions.bounds
        if not isinstance(model, Dynamics) or len(model.state_scale) < size:
            raise ValueError(
                f"model must be a Dynamics over the {size} observed values, such as TorchDynamics"
            )
        if not getattr(model, "predicts_reward", True) and reward is None:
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
            limits_see_action=callable(self.limits),
        )
        # One trial call, so that a function of the wrong shape fails here and not in mid-episode.
        trial = np.zeros((3, len(model.state_scale)), self.observations.dtype), bounds[[0, 1, 1]]
        self.task.outcomes(*trial)
        self.limit_count, planned = self.task.excess(*trial).shape[1], self.task.planned
        envs_at_once(chosen, len(model.state_scale), planned, bounds.shape[1])  # refuses an absurd size
        count = 0 if chosen.controller in UNGUARDED else self.limit_count
        guarded = Guarded(count, partial(residual_normals, self.task))
        asked = chosen.horizon, chosen.step_risk, chosen.anticipate, chosen.alpha
        self.noise = NoiseModel(model, min(size, planned), planned, bounds, guarded, *asked)
        self.controller = Controller(self.task, self.noise, chosen, count, seed)
        self.counts = self.controller.counts

    @property
    def alpha(self) -> float:
        return self.noise.alpha

    @property
    def radius(self) -> float:
        return self.controller.radius

    def follow(self, guidance: Guidance) -> None:
        """Plan with this policy and value from now on. Nothing else changes `task`."""
        if guidance is not self.task.guidance:
            self.task = replace(self.task, guidance=guidance)

    def predict(
        self,
        observation: np.ndarray,
        state: States | None = None,
        episode_start: np.ndarray | None = None,
        deterministic: bool = True,
        *,
        task: Task | None = None,
    ) -> tuple[np.ndarray, tuple[ControllerState, ...]]:
        """Actions for one observation or a batch, as in SB3. Pass the returned `state` back at the next step.

        Without it each call plans from nothing, which is slower and cannot anticipate gusts. `task` is a
        variant of the policy's own to plan for, as when exploring.
        """
        batch, batched = as_batch(observation, self.observation_space)
        if state is not None:
            self._require_own(state, len(batch))
        if episode_start is not None and np.size(episode_start) not in (1, len(batch)):
            raise ValueError(
                f"episode_start has {np.size(episode_start)} flags for {len(batch)} observations"
            )
        starts = np.full(len(batch), episode_start, bool).tolist()
        lasts = [None if start or state is None else state[row] for row, start in enumerate(starts)]
        flat = self.observations.rows(batch, "the observation")
        with one_thread():
            advised = self.controller.step(task or self.task, flat, lasts)
        actions = self.actions.in_space(np.array([each.action for each in advised]))
        return actions if batched else actions[0], tuple(advised)

    def calibrate(self, obs: np.ndarray, actions: np.ndarray, next_obs: np.ndarray) -> None:
        """Measure the model's residuals on steps that it was not fitted to, given in order, one a row."""
        if not len(obs) == len(actions) == len(next_obs):
            raise ValueError("obs, actions and next_obs must have one row for each step")
        model, flat, size = self.task.model, self.observations.flat, self.observations.size
        state, after = np.zeros(len(model.state_scale), self.observations.dtype), np.empty(0)
        for row in range(len(obs)):
            now = flat(obs[row], f"obs[{row}]")
            follows = np.array_equal(now, after)
            state *= follows
            state[:size], after = now, flat(next_obs[row], f"next_obs[{row}]")
            action = self.actions.flat(actions[row], f"actions[{row}]")
            place = self.noise.place(state, action)
            state = model.step(state[None], action[None])[0, :REWARD]
            residual = finite_vector(after - state[:size], size, f"residual {row}")
            self.noise.residuals.add(residual[: self.noise.size], place, 1.0, follows)
        self.noise.refresh()

    def _require_own(self, state: Any, count: int) -> None:
        """Compiled code would read past the end of another policy's plan."""
        N, task = self.settings.horizon, self.task
        shapes = N, len(task.model.state_scale), task.action_bounds.shape[1], task.planned
        if not isinstance(state, tuple | list) or not all(
            each is None
            or (
                isinstance(each, ControllerState)
                and (len(each.noise.forecast), len(each.state), *each.course.gains.shape[1:]) == shapes
                and each.course.units.shape == (self.limit_count,)
            )
            for each in state
        ):
            raise ValueError("state must be None, or what this policy's predict returned at the step before")
        if len(state) != count:
            raise ValueError(f"state is for {len(state)} observations, but {count} were given")
