"""Decision-weighted admission around an env."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, SupportsFloat

import gymnasium as gym
import numpy as np

from rmworld_gym.acquisition.link_learner import LinkLearner
from rmworld_gym.acquisition.link_selector import LinkSelector
from rmworld_gym.acquisition.selector import LabelSelector
from rmworld_gym.acquisition.settings import AdmissionSettings
from rmworld_gym.acquisition.transition_learner import TransitionLearner
from rmworld_gym.acquisition.transition_selector import TransitionSelector
from rmworld_gym.adapters.declared import require_steady_units
from rmworld_gym.adapters.spaces import Actions, Observations, observation_size, precision
from rmworld_gym.adapters.stream import Stream
from rmworld_gym.interrupts import uninterrupted
from rmworld_gym.models.bootstrap import bootstrap
from rmworld_gym.models.buffer import Buffer, Transition
from rmworld_gym.models.links import LinkModel
from rmworld_gym.models.mlp import MlpModel
from rmworld_gym.models.protocol import Sampling, WorldModel
from rmworld_gym.models.settings import NetworkSettings
from rmworld_gym.models.torch_model import OnArrays, TorchFunction
from rmworld_gym.threads import one_thread


class Intake(NamedTuple):
    """The way from an env's steps to a model's labels."""

    stream: Stream
    selector: LabelSelector


def make_intake(
    env: gym.Env,
    model: WorldModel | LinkModel,
    settings: AdmissionSettings,
    seed: int,
    importance: TorchFunction | None,
    calibrates: bool,
    envs: int = 1,
) -> Intake:
    """With the selector for the kind of label that `model` learns from."""
    require_steady_units(env)
    stream = Stream(Observations(env.observation_space, model), Actions(env.action_space))
    size, dtype, bounds = stream.observations.size, stream.observations.dtype, stream.actions.bounds
    buffer, weights = Buffer(size, bounds.shape[1], dtype), None
    if importance is not None:
        weights = partial(_weights, OnArrays(importance, "importance", 1), size)
        weights(np.zeros((2, size), dtype), bounds)  # a wrong shape fails here, and not in mid-episode
    if isinstance(model, LinkModel):
        links, probe = LinkLearner(model, bootstrap, weights), env.get_wrapper_attr("probe")
        return Intake(stream, LinkSelector(links, probe, buffer, settings, seed, calibrates))
    sampled = model if isinstance(model, Sampling) else None
    learner = TransitionLearner(model, sampled, buffer, settings, seed, bootstrap, weights)
    return Intake(stream, TransitionSelector(learner, seed, envs, calibrates))


class DecisionWeightedAdmission(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Keeps the most useful transitions that pass through an env in `buffer`, and fits `model` to them.

    What the env returns is unchanged. Transitions are scored by how much they sharpen the model along
    rollouts of the current policy: the steps that it takes, and any plans shown to `core.note_plan`.
    A radio model learns from readings of links instead, which it keeps itself.
    `calibrate(transition)` is shown held-out steps before the model learns from them.
    `importance(obs, action)`, on torch batches, weights the points of the rollouts.
    `settings` are the fields of `AdmissionSettings`. An agent shares its own `intake` in their place.
    """

    def __init__(
        self,
        env: gym.Env,
        model: WorldModel | LinkModel | None = None,
        seed: int = 0,
        calibrate: Callable[[Transition], None] | None = None,
        importance: TorchFunction | None = None,
        intake: Intake | None = None,
        **settings: Any,
    ):
        given = {
            "model": model,
            "seed": seed,
            "calibrate": calibrate,
            "importance": importance,
            "intake": intake,
        }
        gym.utils.RecordConstructorArgs.__init__(self, _disable_deepcopy=True, **given, **settings)
        super().__init__(env)
        space, bounds = env.observation_space, Actions(env.action_space).bounds
        self.model = model or MlpModel(
            observation_size(space), bounds, NetworkSettings(), seed, precision(space)
        )
        self.stream, self.core = intake or make_intake(
            env, self.model, AdmissionSettings(**settings), seed, importance, calibrate is not None
        )
        self.buffer, self._calibrate = self.core.buffer, calibrate
        self._obs: np.ndarray | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._obs = self.stream.first(obs)
        self.stream.cut()
        return obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._obs is None:
            raise gym.error.ResetNeeded("call reset() before step()")
        taken = np.array(action)
        obs, reward, terminated, truncated, info = self.env.step(action)
        transition = self.stream.transition(self._obs, taken, reward, obs, terminated, truncated)
        self._obs = transition.next_obs
        self.offer(transition, info)
        return obs, reward, terminated, truncated, info

    def offer(self, transition: Transition, info: Mapping[str, Any]) -> None:
        """Offer a transition of `stream` for admission, and fit the model to what is admitted."""
        with one_thread(), uninterrupted():
            if self._calibrate and self.core.holds_out():
                self._calibrate(transition)
            for labels in self.core.admit(transition, info):
                self.model.learn(*labels)


def _weights(importance: OnArrays, size: int, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    return importance(states[:, :size], actions)
