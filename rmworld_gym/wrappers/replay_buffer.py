"""Decision-weighted admission as the replay buffer of an off-policy SB3 agent."""

from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.buffers import ReplayBuffer

from rmworld_gym.adapters.spaces import Spaces
from rmworld_gym.wrappers.admission import DecisionWeightedAdmission


class AdmissionReplayBuffer(ReplayBuffer):
    """For `replay_buffer_class` of SAC or TD3, with the fields of `AdmissionSettings` as keywords.

    A world model of its own scores transitions along the steps that the policy takes. When the buffer is
    full the least valuable leave, not the oldest.
    """

    def __init__(
        self,
        buffer_size: int,
        observation_space: gym.Space,
        action_space: gym.Space,
        device: Any = "auto",
        n_envs: int = 1,
        optimize_memory_usage: bool = False,
        seed: int = 0,
        **settings: Any,
    ):
        if not isinstance(observation_space, gym.spaces.Box) or not isinstance(action_space, gym.spaces.Box):
            raise ValueError(
                f"observations and actions must be a Box; got {observation_space} and {action_space}"
            )
        if optimize_memory_usage:
            raise ValueError("admitted steps are not consecutive, so optimize_memory_usage must be False")
        super().__init__(1, observation_space, action_space, device)
        self.buffer_size = buffer_size
        scaled = gym.spaces.Box(-1, 1, (self.action_dim,))  # as SB3 stores them
        self._arguments: dict[str, Any] = settings | {
            "env": Spaces(observation_space, scaled),
            "seed": seed,
            "buffer_size": buffer_size,
        }
        self.reset()

    def reset(self) -> None:
        self.admission, self.pos = DecisionWeightedAdmission(**self._arguments), 0

    def add(
        self,
        obs: np.ndarray,
        next_obs: np.ndarray,
        action: np.ndarray,
        reward: np.ndarray,
        done: np.ndarray,
        infos: list[dict[str, Any]],
    ) -> None:
        admission = self.admission
        for i, info in enumerate(infos):
            cut = bool(info.get("TimeLimit.truncated", False))
            seen, ended = admission.stream.flat(obs[i]), done[i] and not cut
            transition = admission.stream.transition(seen, action[i], reward[i], next_obs[i], ended, cut, i)
            admission.offer(transition, info)
        # SB3 samples from these arrays. Until something is admitted they hold the latest step.
        if not len(stored := admission.buffer):
            stored = stored.emptied()
            stored.add(transition)
        self.pos = count = len(stored)
        self.observations, self.next_observations = (
            stored[name].reshape(count, 1, *self.obs_shape) for name in ("obs", "next_obs")
        )
        self.actions, self.rewards, self.dones = (
            stored[name][:, None] for name in ("action", "reward", "terminated")
        )
        self.timeouts = np.broadcast_to(np.float32(0), (count, 1))
