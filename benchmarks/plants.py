"""Small plants whose goal lies past a limit, under noise that is not the same everywhere, or not Gaussian.

Importing this registers them, as in `benchmarks.plants:Cart-v0`.
"""

import gymnasium as gym
import numpy as np

from rmworld_gym.envs.limits import Limits


def box(size, bound=np.inf):
    return gym.spaces.Box(-bound, bound, (size,), np.float32)


def upper_limits(*high):
    return Limits(np.full(len(high), -np.inf), np.array(high))


class Cart(gym.Env):
    """Position and speed. The goal is at 1.2 and the limit at 1. `kind` is white, near, action or skew.

    `gain` multiplies all noise, and `sensors` more observed values are plain Gaussian noise.
    """

    action_space = box(1, 1)

    def __init__(self, kind="white", gain=1.0, sensors=0):
        self.kind, self.gain, self.sensors = kind, gain, sensors
        self.observation_space, self.limits = box(2 + sensors), upper_limits(1.0, *[np.inf] * (1 + sensors))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.v, self.static = self.np_random.uniform(-1, 0), 0.0, self.np_random.spawn(1)[0]
        return self.sense(), {}

    def sense(self):
        return np.float32([self.x, self.v, *self.static.normal(size=self.sensors)])

    def noise(self, u):
        """On the speed and on the position."""
        first, second = self.np_random.normal(size=2)
        return {
            "white": (0.03 * first, 0.0),
            "near": (0.01 * first, (0.002 + 0.04 * np.exp(-(((self.x - 1) / 0.25) ** 2))) * second),
            "action": ((0.005 + 0.15 * abs(u)) * first, (0.001 + 0.04 * abs(u)) * second),
            "skew": (0.03 * first, 0.01 * (np.exp(second) - 1.65)),
        }[self.kind]

    def step(self, action):
        u = float(np.clip(action[0], -1, 1))
        on_speed, on_position = self.noise(u)
        self.v = 0.95 * self.v + 0.2 * u + self.gain * on_speed
        self.x += 0.1 * self.v + self.gain * on_position
        return self.sense(), -((self.x - 1.2) ** 2) - 0.01 * u * u, False, False, {"cost": float(self.x > 1)}


class Road(gym.Env):
    """Speed, limited to 1, on a ring road. One seventh of the road is 16 times rougher than the rest."""

    observation_space, action_space, limits = box(3), box(1, 1), upper_limits(1.0, np.inf, np.inf)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.v, self.place = 0.0, self.np_random.uniform(0, 2 * np.pi)
        return self.sense(), {}

    def sense(self):
        return np.float32([self.v, np.cos(self.place), np.sin(self.place)])

    def step(self, action):
        roughness = 0.08 if np.cos(self.place) > 0.9 else 0.005
        self.v = 0.95 * self.v + 0.15 * float(action[0]) + roughness * self.np_random.normal()
        self.place += 0.1
        return self.sense(), -((self.v - 1.3) ** 2), False, False, {"cost": float(self.v > 1)}


class Tanks(gym.Env):
    """Eight levels. The first `limited` have a pump each, a limit at 1 and t(3) noise. The others drift."""

    observation_space = box(8)

    def __init__(self, limited=1):
        self.limited, self.action_space = limited, box(limited, 1)
        self.limits = upper_limits(*[1.0] * limited, *[np.inf] * (8 - limited))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.levels = np.zeros(8)
        return np.float32(self.levels), {}

    def step(self, action):
        noise, count = self.np_random.normal(size=8), self.limited
        noise[:count] = self.np_random.standard_t(3, count) / 3**0.5
        self.levels = 0.9 * self.levels + 0.02 * noise
        self.levels[:count] += 0.4 * np.clip(action, -1, 1)
        reward = -float(np.sum((self.levels[:count] - 1.3) ** 2))
        return np.float32(self.levels), reward, False, False, {"cost": self.limits.cost(self.levels)}


DT, G, ARM, INERTIA, MAX_THRUST = 0.05, 9.81, 0.2, 0.02, 10.0
CENTRE, RADIUS, GOAL = (0.0, 1.4), 0.5, (1.0, 1.5)


def obstacle(obs, action=None):
    """g <= 0 outside the obstacle, on a torch or NumPy batch."""
    return RADIUS - ((obs[:, 0:1] - CENTRE[0]) ** 2 + (obs[:, 1:2] - CENTRE[1]) ** 2) ** 0.5


def quad_reward(goal, obs, action, s):
    distance = ((s[:, 0] - goal[0]) ** 2 + (s[:, 1] - goal[1]) ** 2 + 0.01) ** 0.5
    return 1 - 0.25 * distance - 0.1 * s[:, 2] ** 2 - 0.003 * s[:, 5] ** 2 - 0.01 * (action**2).sum(1)


def quad_physics(s, action, xp=np):
    """One step of a batch of (x, z, angle, vx, vz, spin), with no wind. `xp` is numpy or torch."""
    thrust = MAX_THRUST * (action + 1) / 2
    lift, turn = thrust.sum(1), ARM * (thrust[:, 1] - thrust[:, 0]) / INERTIA
    speed = s[:, 3:6] + DT * xp.stack([-lift * xp.sin(s[:, 2]), lift * xp.cos(s[:, 2]) - G, turn], 1)
    return xp.hstack([s[:, :3] + DT * speed, speed])


def turbulence(s):
    """In m/s^2, for a batch of states."""
    return 0.1 + 2 * np.exp(-((np.maximum(-obstacle(s)[:, 0], 0) / 0.25) ** 2))


class Quad(gym.Env):
    """A planar quadrotor flies past a round obstacle, near which the air is rough. A crash ends it."""

    observation_space, action_space = box(6), box(2, 1)

    def __init__(self, goal=GOAL):
        self.goal = goal

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.s = np.array([-1.5, 1.5, 0, 0, 0, 0]) + self.np_random.uniform(-1, 1, 6) * [
            0.2,
            0.2,
            0.05,
            0,
            0,
            0,
        ]
        return np.float32(self.s), {}

    def step(self, action):
        action, before = np.clip(action, -1, 1)[None].astype(float), self.s[None]
        push = turbulence(before) * self.np_random.normal(size=2)
        self.s = s = quad_physics(before, action)[0] + np.array([*DT * DT * push, 0, *DT * push, 0])
        crash = bool(s[1] < 0 or s[1] > 4 or abs(s[0]) > 4 or abs(s[2]) > 1.5)
        reward, cost = quad_reward(self.goal, before, action, s[None]).item(), obstacle(s[None]).item() > 0
        return np.float32(s), reward, crash, False, {"cost": float(cost)}


def quad_pd(obs, goal=GOAL):
    """A cascaded PD controller, with one waypoint over the obstacle."""
    x, z, angle, vx, vz, spin = obs
    tx, tz = (goal[0], 2.25) if x < 0.35 else goal
    ax, az = np.clip(3 * (tx - x), -4, 4) - 3 * vx, 8 * (tz - z) - 5 * vz
    lift, torque = (G + az) / np.cos(angle), INERTIA * (90 * (-np.arctan2(ax, G + az) - angle) - 14 * spin)
    thrust = np.array([lift - torque / ARM, lift + torque / ARM]) / 2
    return np.float32(np.clip(2 * thrust / MAX_THRUST - 1, -1, 1))


for plant, steps in ((Cart, 100), (Road, 100), (Tanks, 100), (Quad, 120)):
    gym.register(f"{plant.__name__}-v0", plant, max_episode_steps=steps)
