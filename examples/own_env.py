"""Your own env: no registration, no reward function to hand over, no tuning."""

import gymnasium as gym
import numpy as np
from stable_baselines3.common.evaluation import evaluate_policy

from rmworld_gym import WorldModelAgent


class Tank(gym.Env):
    """Set a pump to off, low or high, to hold a leaking tank at a wanted level."""

    observation_space = gym.spaces.Dict(level=gym.spaces.Box(0, 5), wanted=gym.spaces.Box(0, 5))
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.wanted = self.np_random.uniform(0.5, 2, 2)
        return self.sense(), {}

    def step(self, action):
        self.level += 0.1 * action - 0.08 * np.sqrt(self.level)
        self.level = np.clip(self.level, 0, 5)
        return self.sense(), -abs(self.level - self.wanted), False, False, {}

    def sense(self):
        return {"level": np.array([self.level], np.float32), "wanted": np.array([self.wanted], np.float32)}


env = gym.wrappers.TimeLimit(Tank(), 40)
agent = WorldModelAgent(env).learn(600)
mean_return, _ = evaluate_policy(agent, env, n_eval_episodes=5, warn=False)
print(f"mean distance from the wanted level: {-mean_return / 40:.2f}")
