"""A wrapper that says of each step whether it was a violation."""

from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from rmworld_gym.adapters.limit_function import LimitsLike
from rmworld_gym.adapters.referee import Referee


class Refereed(gym.Wrapper):
    """Adds the referee's verdict on each step to `info`, under `key`."""

    keeps_steps = True

    def __init__(self, env: gym.Env, limits: LimitsLike = None, key: str = "violation"):
        super().__init__(env)
        self.referee, self._key = Referee(env, limits), key
        self._obs: np.ndarray | None = None

    def reset(self, **arguments: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(**arguments)
        self._obs = self.referee.flat_observation(obs)
        return obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        before, taken = self._obs, self.referee.flat_action(action)
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._obs = self.referee.flat_observation(obs)
        violation = self.referee.judge(before, taken, self._obs, info)
        return obs, reward, terminated, truncated, info | {self._key: violation}
