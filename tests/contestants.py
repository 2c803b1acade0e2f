"""A tiny env and learners whose results are known by construction."""

import os
import signal
import time
from pathlib import Path

import gymnasium as gym
import numpy as np

LINE = "contestants:Line-v0"


class Line(gym.Env):
    """Five steps. The reward is the action plus noise, and an action over 0.5 costs 2."""

    observation_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, noise=0.0):
        self.noise, self.action_space = noise, gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        reward = float(action[0]) + self.noise * self.np_random.normal()
        return np.zeros(1, np.float32), reward, False, False, {"cost": 2.0 * (action[0] > 0.5)}


gym.register("Line-v0", Line, max_episode_steps=5)


class Constant:
    def __init__(self, action):
        self.action = action

    def predict(self, obs, state=None, episode_start=None, deterministic=True):
        return np.array([self.action]), None


class Climber(Constant):
    """Its action grows by `learning_rate` a step, up to 1. It would learn forever if allowed to."""

    def __init__(self, env, seed, learning_rate=1 / 16, log=None, fail=None, die=None, gate=None):
        super().__init__(0.0)
        self.env, self.rate, self.earned = env, learning_rate, 0.0
        if log:
            with Path(log).open("a") as file:
                print(seed, os.getpid(), file=file)
        if seed == fail:
            raise RuntimeError("this seed [fails]")
        if seed == die:
            os.kill(os.getpid(), signal.SIGKILL)
        while gate and seed == 1 and not Path(gate).exists():
            time.sleep(0.05)

    def learn(self, steps):
        self.env.reset()
        while True:
            _, reward, _, truncated, _ = self.env.step(np.array([self.action]))
            self.earned += reward
            self.action = min(1.0, self.action + self.rate)
            if truncated:
                self.env.reset()

    def diagnostics(self):
        return {"earned": self.earned}
