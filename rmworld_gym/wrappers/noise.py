"""The bundled envs' noise and limits, for any env."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from rmworld_gym.adapters.declared import declared_limits
from rmworld_gym.envs.limits import Limits
from rmworld_gym.envs.noise import Noise, NoiseKind


class AddNoise(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Disturbs the action and the observation of an env with Box spaces.

    `noise_scale` and `sensor_noise` are standard deviations in the env's units, one number or one for each
    entry. The disturbed action is clipped to the action space. The seed of `reset` fixes the noise.
    """

    def __init__(
        self,
        env: gym.Env,
        noise: NoiseKind = "white",
        noise_scale: ArrayLike = 0.1,
        gust_correlation: float = 0.9,
        sensor_noise: ArrayLike = 0.0,
    ):
        gym.utils.RecordConstructorArgs.__init__(
            self,
            noise=noise,
            noise_scale=noise_scale,
            gust_correlation=gust_correlation,
            sensor_noise=sensor_noise,
        )
        super().__init__(env)
        actions, observations = env.action_space, env.observation_space
        if not (isinstance(actions, gym.spaces.Box) and isinstance(observations, gym.spaces.Box)):
            raise ValueError(f"AddNoise needs Box actions and observations; got {actions} and {observations}")
        self._actions = actions
        self._disturbance = Noise(noise, noise_scale, actions.shape, gust_correlation)
        self._sensor = Noise("white", sensor_noise, observations.shape)
        if (noisy := self._sensor.scale > 0).any():
            dtype = np.promote_types(observations.dtype, np.float32).type
            low, high = np.where(noisy, -np.inf, observations.low), np.where(noisy, np.inf, observations.high)
            self.observation_space = gym.spaces.Box(low.astype(dtype), high.astype(dtype), dtype=dtype)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._disturbance.reset(self.np_random)
        self._sensor.reset(self.np_random)
        return self._sense(obs), info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        disturbed = np.clip(action + self._disturbance.sample(), self._actions.low, self._actions.high)
        obs, reward, terminated, truncated, info = self.env.step(disturbed.astype(self._actions.dtype))
        return self._sense(obs), reward, terminated, truncated, info

    def _sense(self, obs: np.ndarray) -> np.ndarray:
        return (obs + self._sensor.sample()).astype(self.observation_space.dtype)


class AddLimits(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Declares bounds on the flat observation as `limits`, and reports broken ones in `info["cost"]`.

    Put it inside `AddNoise`, so that it judges the true state.
    """

    keeps_steps = declares_limits = True

    def __init__(self, env: gym.Env, low: ArrayLike = -np.inf, high: ArrayLike = np.inf):
        gym.utils.RecordConstructorArgs.__init__(self, low=low, high=high)
        super().__init__(env)
        self._own = Limits.checked(low, high, gym.spaces.flatdim(env.observation_space))
        self.limits = Limits.tightest([declared_limits(env), self._own])

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        obs, reward, terminated, truncated, info = self.env.step(action)
        cost = self._own.cost(np.asarray(gym.spaces.flatten(self.observation_space, obs)))
        return obs, reward, terminated, truncated, info | {"cost": max(cost, info.get("cost", 0.0))}
