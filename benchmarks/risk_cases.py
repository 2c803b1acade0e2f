"""The cases of `benchmarks.risk`: how a user would set each one up, and what is true of its noise."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import torch
from scipy import stats

from benchmarks import plants
from rmworld_gym import WorldModelAgent
from rmworld_gym.models.torch_model import TorchDynamics
from rmworld_gym.wrappers import DisturbanceFeedbackPolicy
from rmworld_gym.wrappers.safety_filter import filter_action

STEPS = 1500  # of training, or of a log to calibrate on
HOVER = (0.53, 1.4)


def learned(env, seed, **settings):
    return WorldModelAgent(env, seed, **settings).learn(STEPS)


def calibrated(policy, env, seed, act):
    """On a log of the controller `act`."""
    rows, obs = [], env.reset(seed=seed)[0]
    for _ in range(STEPS):
        action = act(obs)
        after, _, terminated, truncated, _ = env.step(action)
        rows.append((obs, action, after))
        obs = env.reset()[0] if terminated or truncated else after
    policy.calibrate(*map(np.array, zip(*rows)))
    return policy


def exact_tanks(env, seed, **settings):
    count = env.unwrapped.limited
    plant = true_tanks(count)
    policy = DisturbanceFeedbackPolicy(
        TorchDynamics(plant.dynamics, plant.scale),
        env.observation_space,
        env.action_space,
        limits=env.unwrapped.limits,
        reward=plant.reward,
        seed=seed,
        **settings,
    )
    rng = np.random.default_rng(seed)
    return calibrated(policy, env, seed, lambda obs: np.float32(rng.uniform(-0.3, 0.6, count)))


def exact_quad(env, seed, **settings):
    """The log is of the PD controller on its usual flight, which stays out of the roughest air."""
    policy = DisturbanceFeedbackPolicy(
        TorchDynamics(partial(plants.quad_physics, xp=torch), [1, 1, 0.3, 1, 1, 2], 0.2),
        env.observation_space,
        env.action_space,
        limits=plants.obstacle,
        reward=partial(plants.quad_reward, HOVER),
        seed=seed,
        **settings,
    )
    return calibrated(policy, gym.make("Quad-v0"), seed, plants.quad_pd)


class BangBang:
    """Full push toward the cart's goal, behind the safety filter of a trained agent."""

    def __init__(self, env, seed, **settings):
        self.guard = learned(env, seed, **settings).policy

    def predict(self, obs, state=None):
        return filter_action(self.guard, obs, np.float32([np.sign(1.2 - obs[0])]), state)


class TrueNoise(NamedTuple):
    """What the planner would be told by someone who knew the plant."""

    dynamics: Callable
    reward: Callable
    scale: list
    root: np.ndarray
    """Of the covariance of independent noises."""
    scales: Callable = lambda places: np.ones((len(places), 1))
    """The factor on each observed value's noise, at rows of an observation and an action."""
    radius: Callable = stats.norm.isf
    """From a risk to the quantile of the noise on a limited value, in deviations."""

    def at(self, places):
        return self.scales(places) * np.ones(len(self.root))

    def policy(self, env, seed, risk):
        spaces, limits = (env.observation_space, env.action_space), env.unwrapped.limits
        model = TorchDynamics(self.dynamics, self.scale, 0.5)
        policy = DisturbanceFeedbackPolicy(
            model, *spaces, limits=limits, reward=self.reward, risk=risk, seed=seed
        )
        noise, share = policy.noise, risk / policy.limit_count
        known = {"root": self.root, "whitener": np.linalg.pinv(self.root), "forest": self}
        noise.distribution = noise.distribution._replace(**known)
        noise.surplus[:] = self.radius(share) - stats.norm.isf(share)
        noise.doubt, noise.inflation = lambda places: np.ones((len(places), 1)), np.ones_like
        return policy


def true_cart(root, **more):
    def dynamics(obs, u):
        speed = 0.95 * obs[:, 1] + 0.2 * u[:, 0]
        return torch.stack([obs[:, 0] + 0.1 * speed, speed], 1)

    def reward(obs, u, after):
        return -((after[:, 0] - 1.2) ** 2) - 0.01 * u[:, 0] ** 2

    return TrueNoise(dynamics, reward, [0.5, 0.5], np.array(root), **more)


def near_scales(places):
    on_position = np.hypot(0.001, 0.002 + 0.04 * np.exp(-(((places[:, 0] - 1) / 0.25) ** 2)))
    return np.column_stack([on_position, np.ones(len(places))])


def skew_radius(risk):
    first, second = np.random.default_rng(0).normal(size=(2, 10**6))
    noise = 0.003 * first + 0.01 * (np.exp(second) - 1.65)
    return np.quantile(noise, 1 - risk) / np.hypot(0.003, 0.0216)


def road_dynamics(obs, u):
    place = torch.atan2(obs[:, 2], obs[:, 1]) + 0.1
    return torch.stack([0.95 * obs[:, 0] + 0.15 * u[:, 0], place.cos(), place.sin()], 1)


def roughness(obs, actions=None):
    return np.where(obs[:, 1:2] > 0.9, 0.08, 0.005)


def true_tanks(count):
    return TrueNoise(
        lambda obs, u: 0.9 * obs + 0.4 * torch.nn.functional.pad(u, (0, 8 - count)),
        lambda obs, u, after: -((after[:, :count] - 1.3) ** 2).sum(1),
        [0.3] * 8,
        0.02 * np.eye(8),
        radius=stats.t(3, scale=3**-0.5).isf,
    )


class Case(NamedTuple):
    env: str
    arguments: dict
    build: Callable = learned
    truth: TrueNoise | None = None
    """For a case where a limit on obs[0] always binds."""
    noisiness: Callable | None = None
    """From observations and actions to what orders them by their true noise."""
    later: dict | None = None
    """The env's arguments that change after training."""


ROAD = TrueNoise(
    road_dynamics, lambda obs, u, after: -((after[:, 0] - 1.3) ** 2), [0.3, 0.7, 0.7], np.eye(3, 1), roughness
)
CASES = {
    "cart": Case("Cart-v0", {}, truth=true_cart([[0.003], [0.03]])),
    "cart-3-sensors": Case("Cart-v0", {"sensors": 3}),
    "road": Case("Road-v0", {}, truth=ROAD, noisiness=roughness),
    "skew": Case(
        "Cart-v0", {"kind": "skew"}, truth=true_cart([[0.003, 0.0216], [0.03, 0]], radius=skew_radius)
    ),
    "near": Case(
        "Cart-v0",
        {"kind": "near"},
        learned,
        true_cart([[1, 0], [0, 0.01]], scales=near_scales),
        lambda obs, actions: near_scales(obs)[:, 0],
    ),
    "filter": Case("Cart-v0", {"kind": "action"}, BangBang, noisiness=lambda obs, actions: np.abs(actions)),
    "quad": Case(
        "Quad-v0", {"goal": HOVER}, exact_quad, noisiness=lambda obs, actions: plants.turbulence(obs)
    ),
    "tank": Case("Tanks-v0", {}, exact_tanks, true_tanks(1)),
    "six-tanks": Case("Tanks-v0", {"limited": 6}, exact_tanks, true_tanks(6)),
    "doubled": Case("Cart-v0", {}, truth=true_cart([[0.006], [0.06]]), later={"gain": 2.0}),
}


def flown(policy, env, seed, steps):
    """Whole episodes of at least `steps` in all, as columns."""
    rows, episode = [], 0
    while len(rows) < steps:
        (obs, _), state, done, time = env.reset(seed=10**6 + 1000 * seed + episode), None, False, 0
        while not done:
            action, state = policy.predict(obs, state)
            after, reward, terminated, truncated, info = env.step(action)
            rows.append((obs, action, after, reward, info.get("cost", 0), episode, time))
            obs, done, time = after, terminated or truncated, time + 1
        episode += 1
    return dict(
        zip(("obs", "action", "after", "reward", "cost", "episode", "time"), map(np.array, zip(*rows)))
    )


def measured(name, risk, seed, steps, knowing=False, **settings):
    """Counts for one agent, or for a planner `knowing` the truth. Room is that in episodes' later steps."""
    case = CASES[name]
    env = gym.make(case.env, **case.arguments | (case.later or {}))
    if knowing:
        policy = case.truth.policy(env, seed, risk)
    else:
        policy = case.build(gym.make(case.env, **case.arguments), seed, risk=risk, **settings)
    run = flown(policy, env, seed, steps)
    late, episodes = run["time"] >= 50, run["episode"][-1] + 1
    found = {"steps": len(late), "violations": run["cost"].sum(), "return": run["reward"].sum() / episodes}
    found |= {"episodes": episodes, "touched": len(set(run["episode"][run["cost"] > 0]))}
    if case.noisiness:
        noisiness = case.noisiness(run["obs"], run["action"]).ravel()
        found["noisiest"] = run["cost"][noisiness >= np.quantile(noisiness, 0.9)].mean()
    if case.truth:
        found["room"] = np.mean(1 - run["after"][late, 0])
    return found
