"""Ways to fly the multi-UAV env that learn no map."""

import numpy as np

from rmworld_gym import WorldModelAgent

CALIBRATION_STEPS = 100


class Hover:
    def __init__(self, env, seed):
        self.action = np.zeros(env.action_space.shape, np.float32)

    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        return self.action, None


class Centroid:
    """Each UAV flies to the backlog-weighted centroid of the users nearest to it, heedless of the limits."""

    def __init__(self, env, seed):
        self.known = env.unwrapped.scenario

    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        known, users = self.known, self.known.user_positions
        positions, backlogs, _ = known.split(observation)
        nearest = np.linalg.norm(positions[:, None] - users, axis=2).argmin(axis=0)
        # A UAV that is nearest to nobody heads for the centroid of all.
        shares = ((nearest == np.arange(known.uavs)[:, None]) + 1e-6) * (backlogs + 1e-3)
        way = (shares @ users / shares.sum(axis=1, keepdims=True) - positions) / known.max_speed
        return (way / np.abs(way).max(axis=1, keepdims=True).clip(1)).ravel(), None


def planner(env, seed, true_map=False):
    """Our planner on the formula alone, or on the true map. It hovers first, to measure the wind."""
    agent = WorldModelAgent(env, seed)
    if true_map:
        agent.model.gains = env.unwrapped.world.gains
    actions = np.zeros((CALIBRATION_STEPS, *env.action_space.shape), np.float32)
    seen = np.array([env.reset(seed=seed)[0]] + [env.step(action)[0] for action in actions])
    agent.policy.calibrate(seen[:-1], actions, seen[1:])
    return agent.policy
