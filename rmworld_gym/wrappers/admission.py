"""Decision-weighted admission around an env."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from rmworld_gym.acquisition.admission import Admission
from rmworld_gym.acquisition.links import LinkAdmission
from rmworld_gym.acquisition.settings import AdmissionSettings
from rmworld_gym.interrupts import uninterrupted
from rmworld_gym.models.buffer import LANE, Buffer, Transition
from rmworld_gym.models.ensemble import bootstrap
from rmworld_gym.models.mlp import MlpModel
from rmworld_gym.models.protocol import LinkModel, WorldModel
from rmworld_gym.models.settings import NetworkSettings
from rmworld_gym.models.torch_model import OnArrays, TorchFunction
from rmworld_gym.threads import one_thread
from rmworld_gym.wrappers.declared import require_steady_units
from rmworld_gym.wrappers.spaces import Actions, Observations, finite_vector, observation_size, precision


class DecisionWeightedAdmission(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Keeps the most useful transitions that pass through an env in `buffer`, and fits `model` to them.

    What the env returns is unchanged. Transitions are scored by how much they sharpen the model along
    rollouts of the current policy: the steps that it takes, and any plans shown to `core.note_plan`.
    A radio model learns from readings of links instead, which it keeps itself.
    `importance(obs, action)`, on torch batches, weights the points of those rollouts.
    `settings` are the fields of `AdmissionSettings`.
    """

    def __init__(
        self,
        env: gym.Env,
        model: WorldModel | LinkModel | None = None,
        seed: int = 0,
        calibrate: Callable[[Transition], None] | None = None,
        importance: TorchFunction | None = None,
        **settings: Any,
    ):
        gym.utils.RecordConstructorArgs.__init__(
            self,
            _disable_deepcopy=True,
            model=model,
            seed=seed,
            calibrate=calibrate,
            importance=importance,
            **settings,
        )
        super().__init__(env)
        require_steady_units(env)
        space, self._actions = env.observation_space, Actions(env.action_space)
        bounds = self._actions.bounds
        self.model = model or MlpModel(
            observation_size(space), bounds, NetworkSettings(), seed, precision(space)
        )
        self.observations = Observations(space, self.model)
        size, dtype = self.observations.size, self.observations.dtype
        self.buffer = Buffer(size, bounds.shape[1], dtype)
        weights = (
            None if importance is None else partial(_weights, OnArrays(importance, "importance", 1), size)
        )
        if weights:  # a function of the wrong shape fails here, and not in mid-episode
            weights(np.zeros((2, size), dtype), bounds)
        shared = AdmissionSettings(**settings), seed, bootstrap, calibrate, weights
        self.core = (
            LinkAdmission(self.model, env.get_wrapper_attr("probe"), *shared)
            if isinstance(self.model, LinkModel)
            else Admission(self.model, self.buffer, *shared)
        )
        self.clocks: dict[int, int] = {0: 0}
        """The number of each lane's last step."""
        self._obs: np.ndarray | None = None
        self._leads_to: dict[int, np.ndarray] = {}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._obs = self.flat(obs, f"the observation of the reset after step {self.core.seen}")
        self._leads_to.clear()
        return obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._obs is None:
            raise gym.error.ResetNeeded("call reset() before step()")
        taken = np.array(action)
        obs, reward, terminated, truncated, info = self.env.step(action)
        transition = self.check(self._obs, taken, reward, obs, terminated)
        self._obs = transition.next_obs
        self.offer(transition, truncated, info)
        return obs, reward, terminated, truncated, info

    def flat(self, observation: Any, name: str) -> np.ndarray:
        return self.observations.flat(observation, name)

    def check(
        self,
        obs: np.ndarray,
        action: Any,
        reward: SupportsFloat,
        next_obs: Any,
        terminated: bool,
        lane: int = 0,
    ) -> Transition:
        """Copy and number the next transition, from a `flat` observation, or say what is wrong with it."""
        at = f" at step {self.core.seen + 1}"
        clock = self.clocks.get(lane, lane * LANE + 2 * self.core.seen)
        continues = np.array_equal(obs, self._leads_to.get(lane, ()))
        return Transition(
            obs,
            self._actions.flat(action, "the action" + at),
            float(finite_vector(reward, 1, "the reward" + at)[0]),
            self.flat(next_obs, "the next observation" + at),
            bool(terminated),
            clock + (1 if continues else 2),
        )

    def offer(self, transition: Transition, truncated: bool, info: Mapping[str, Any]) -> None:
        """Offer what `check` returned for admission."""
        lane = transition.step // LANE
        self.clocks[lane] = transition.step
        self._leads_to[lane] = np.empty(0) if transition.terminated or truncated else transition.next_obs
        with one_thread(), uninterrupted():
            self.core.offer(transition, info)


def _weights(importance: OnArrays, size: int, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    return importance(states[:, :size], actions)
