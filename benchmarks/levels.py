"""Our plants with a few evenly spaced pushes to choose from, as `benchmarks.levels:Levels-v0`."""

import gymnasium as gym
import numpy as np

import rmworld_gym  # noqa: F401  (registers the plants)


class Levels(gym.ActionWrapper):
    def __init__(self, plant, count):
        super().__init__(gym.make(plant).unwrapped)
        self.pushes = np.linspace(self.env.action_space.low, self.env.action_space.high, count)
        self.action_space = gym.spaces.Discrete(count)

    def action(self, action):
        return self.pushes[action]


gym.register("Levels-v0", lambda plant, count: Levels(plant, count), max_episode_steps=200)
