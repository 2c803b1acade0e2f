"""Train an SB3 agent behind the safety filter, and count the limits that it breaks with and without."""

import gymnasium as gym
from stable_baselines3 import PPO

from rmworld_gym import WorldModelAgent
from rmworld_gym.experiments.evaluation import evaluate
from rmworld_gym.wrappers import SafetyFilter


def make_env():
    return gym.make("rmworld/NoisyPendulum-v0")


guard = WorldModelAgent(make_env()).learn(600).policy
policy = PPO("MlpPolicy", SafetyFilter(make_env(), guard), n_steps=256, seed=0).learn(512)  # train for longer

free, filtered = (
    evaluate(policy, make, episodes=5, seed=0).violations.sum()
    for make in (make_env, lambda: SafetyFilter(make_env(), guard))
)
print(f"steps past the speed limit: {free} without the filter, {filtered} with it")
