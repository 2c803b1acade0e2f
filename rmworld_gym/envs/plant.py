"""What the pendulum and the cart-pole share: a disturbed input, a noisy sensor and a limit."""

import copy
from abc import ABC, abstractmethod
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from rmworld_gym.envs.limits import Limits
from rmworld_gym.envs.noise import Noise, NoiseKind
from rmworld_gym.envs.simulator import Simulator


class NoisyPlant(gym.Env[np.ndarray, np.ndarray], ABC):
    """An env with one input. Rewards and `info["cost"]` come from the true state, not the sensed one."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 20}  # noqa: RUF012
    action_space: gym.spaces.Box

    def __init__(
        self,
        *,
        max_action: float,
        max_observation: list[float],
        limit: list[float],
        noise: NoiseKind,
        noise_scale: float,
        gust_correlation: float,
        sensor_noise: ArrayLike,
        render_mode: str | None,
    ):
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode must be None or 'rgb_array'; got {render_mode!r}")
        self.render_mode = render_mode
        self._disturbance = Noise(noise, noise_scale, (), gust_correlation)
        self._sensor = Noise("white", sensor_noise, (len(limit),))
        high = np.where(self._sensor.scale > 0, np.inf, max_observation).astype(np.float32)
        self.observation_space = gym.spaces.Box(-high, high)
        self.action_space = gym.spaces.Box(-max_action, max_action, (1,), np.float32)
        self.limits = Limits.checked(-np.array(limit), limit, len(limit))

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._start(options)
        self._disturbance.reset(self.np_random)
        self._sensor.reset(self.np_random)
        return self._sense()

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if np.size(action) != 1 or np.isnan(action).any():
            raise ValueError(f"the action must be one number; got {action!r}")
        command = np.clip(np.ravel(action), self.action_space.low, self.action_space.high)[0]
        reward, terminated = self._advance(command, float(self._disturbance.sample()))
        observation, info = self._sense()
        return observation, float(reward), terminated, False, info

    def simulator(self, seed: int) -> Simulator:
        """A copy of this env, noise included, that takes one step from any state."""
        twin = copy.deepcopy(self)
        twin.reset(seed=seed)

        def step(obs: np.ndarray, action: np.ndarray) -> tuple[np.ndarray, float, bool]:
            twin.reset()
            twin._place(obs.astype(float))
            return twin.step(action)[:3]

        return Simulator(step, self._draw_observations)

    @abstractmethod
    def _place(self, observation: np.ndarray) -> None:
        """Move to the state behind an observation."""

    @abstractmethod
    def _draw_observations(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Of states drawn uniformly from all that the plant can plausibly reach."""

    def _sense(self) -> tuple[np.ndarray, dict[str, Any]]:
        truth = self._true_observation()
        return (truth + self._sensor.sample()).astype(np.float32), {"cost": self.limits.cost(truth)}

    @abstractmethod
    def _start(self, options: dict[str, Any] | None) -> None:
        """Draw the first state."""

    @abstractmethod
    def _advance(self, command: float, disturbance: float) -> tuple[float, bool]:
        """Move one step on; return the reward and whether the episode ended."""

    @abstractmethod
    def _true_observation(self) -> np.ndarray:
        """The observation without sensor noise."""
