"""Your own learning model: a Bayesian head on features that you know to be right for a pendulum."""

import gymnasium as gym
import numpy as np

from rmworld_gym import WorldModelAgent
from rmworld_gym.experiments.evaluation import evaluate
from rmworld_gym.models.head import BayesianHead


class Rod:
    """Meets `rmworld_gym.models.protocol.WorldModel`. It learns the change of speed, and the reward."""

    state_scale, reward_scale = np.array([0.7, 0.7, 3.0]), 3.0

    def __init__(self):
        self.head, self.fits = BayesianHead(features=4, outputs=2, prior_precision=1e-3), 0

    def features(self, states, actions):
        cos, sin, speed = states.T
        return np.column_stack([sin, actions[:, 0], np.arctan2(sin, cos) ** 2, speed**2])

    def step(self, states, actions):
        change, reward = (self.features(states, actions) @ self.head.mean).T
        speed = (states[:, 2] + change).clip(-8, 8)
        angle = np.arctan2(states[:, 1], states[:, 0]) + 0.05 * speed
        return np.column_stack([np.cos(angle), np.sin(angle), speed, reward, 0 * speed]).astype(np.float32)

    def learn(self, buffer, rows):
        targets = np.column_stack([buffer["next_obs"][:, 2] - buffer["obs"][:, 2], buffer["reward"]])
        self.head.fit(self.features(buffer["obs"], buffer["action"]).astype(float), targets)
        self.fits += 1

    def state_dict(self):
        return self.head.state_dict() | {"fits": np.array([self.fits])}

    def load_state_dict(self, arrays):
        self.head.load_state_dict(arrays)
        self.fits = int(arrays["fits"][0])


agent = WorldModelAgent("Pendulum-v1", model=Rod()).learn(20)
mean_return = evaluate(agent, lambda: gym.make("Pendulum-v1"), episodes=3, seed=0).mean_return
print(f"return after 20 steps: {mean_return:.0f}")
