"""Your own limit on a stock env: keep the pendulum's speed under 6 rad/s, on all but 1% of steps."""

import gymnasium as gym
import numpy as np

from rmworld_gym import WorldModelAgent
from rmworld_gym.experiments.evaluation import evaluate
from rmworld_gym.wrappers import AddLimits, AddNoise


def make_env():
    high = np.array([np.inf, np.inf, 6.0])
    return AddNoise(AddLimits(gym.make("Pendulum-v1"), -high, high), "white", 0.3)


agent = WorldModelAgent(make_env(), risk=0.01).learn(600)
found = evaluate(agent, make_env, episodes=5, seed=0)
violation_rate = found.violations.sum() / found.lengths.sum()
print(f"return {found.mean_return:.0f}, limit broken on {violation_rate:.1%} of steps")
