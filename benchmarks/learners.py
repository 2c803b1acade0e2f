"""Contestants for `benchmarks.acquisition`: agents that also report their model's error, and their failures
where the right decision is about to change. Those measures use the truth, which the agents never see.
"""

from dataclasses import replace
from functools import cache

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import SAC

from rmworld_gym import WorldModelAgent
from rmworld_gym.envs.pendulum import NoisyPendulum, swing
from rmworld_gym.planning.task import Trajectory
from rmworld_gym.wrappers import AdmissionReplayBuffer, Pool

LOGGED, CHECKED = 8000, 1000  # steps in the pool; points at which the global error is measured
TIPPING = np.arcsin(0.4)  # the angle that full torque can just hold


def pendulum_reward(obs, action, next_obs):
    return -(torch.atan2(obs[:, 1], obs[:, 0]) ** 2 + 0.1 * obs[:, 2] ** 2 + 0.001 * action[:, 0] ** 2)


def random_log(env, seed):
    """A log of random pushes, each held for a few steps so that the pole gets around."""
    env, rng, rows = gym.make(env.spec), np.random.default_rng(seed), []
    obs, action = env.reset(seed=seed)[0], None
    for _ in range(LOGGED):
        if action is None or rng.random() < 0.2:
            action = rng.uniform(env.action_space.low, env.action_space.high)
        next_obs, reward, terminated, truncated, _ = env.step(action)
        rows.append((obs, action, reward, next_obs, terminated))
        obs = env.reset()[0] if terminated or truncated else next_obs
    return Pool(*zip(*rows))


@cache
def noiseless_steps(env_id, arguments):
    env, rng = gym.make(env_id, **dict(arguments) | {"noise": "none"}), np.random.default_rng(0)
    simulator = env.unwrapped.simulator(0)
    obs = simulator.states(CHECKED, rng).astype(np.float32)
    actions = rng.uniform(env.action_space.low, env.action_space.high, (CHECKED, 1)).astype(np.float32)
    return obs, actions, np.array([simulator.step(*pair)[0] for pair in zip(obs, actions)])


def missed_catches(policy):
    """The share of falls from starts at 80% of the highest speed from which the pendulum can be caught."""
    falls = []
    for start in np.linspace(-0.2, 0.3, 5):
        room = 15 * (np.cos(TIPPING) - np.cos(start)) + 6 * (TIPPING - start)
        for side in (1, -1):
            angle, speed, state = side * start, side * 0.8 * np.sqrt(2 * room), None
            for _ in range(25):
                action, state = policy.predict(np.array([np.cos(angle), np.sin(angle), speed]), state)
                angle, speed = swing(angle, speed, action[0])
            falls.append(abs(angle) > 1)
    return np.mean(falls)


class OnPlant(WorldModelAgent):
    def __init__(self, env, seed, pool=False, given_reward=False, catches=False, **settings):
        plant = env.unwrapped
        source, reward = random_log(plant, seed) if pool else None, pendulum_reward if given_reward else None
        super().__init__(env, seed, source=source, reward=reward, query_budget=0, **settings)
        self.spec, self.catches = plant.spec, catches and isinstance(plant, NoisyPendulum)

    def diagnostics(self):
        obs, actions, truth = noiseless_steps(self.spec.id, tuple(self.spec.kwargs.items()))
        errors = (self.model.step(obs, actions)[:, :-2] - truth) / (truth - obs).std(axis=0)
        return {"rmse": np.sqrt(np.mean(errors**2))} | (
            {"boundary": missed_catches(self)} if self.catches else {}
        )


def sac(env, seed, admission=False, **settings):
    """With RL Zoo's rate for Pendulum-v1."""
    if admission:
        settings |= {"replay_buffer_class": AdmissionReplayBuffer, "replay_buffer_kwargs": {"seed": seed}}
    return SAC("MlpPolicy", env, learning_rate=1e-3, seed=seed, **settings)


class OnRadio(WorldModelAgent):
    def diagnostics(self):
        env = self.admission.env
        truth, nodes = env.unwrapped.world.gains, self.model.fields[0].grid.nodes
        rmse = np.sqrt(np.mean((self.model.gains.at(nodes) - truth.at(nodes)) ** 2))
        return {
            "rmse": rmse,
            "boundary": self.wrong_users(gym.make(env.unwrapped.spec)),
            "query_cost": self.query_cost,
        }

    def wrong_users(self, env):
        """From 100 starts, the nearest UAV may fly to any one user. Over the half of them where the best two
        choices are closest, this is the share in which the learned map picks another than the true map.
        """
        known, task, horizon = self.scenario, self.policy.task, self.settings.horizon
        true_model = self.model.sampled(np.random.default_rng(0))
        true_model.gains = env.unwrapped.world.gains
        unguided, gaps, wrong = (
            Trajectory(*[np.zeros((horizon, 0), np.float32)] * 2, np.zeros((horizon, 1, 0))),
            [],
            [],
        )
        for seed in range(100):
            start, users = env.reset(seed=seed)[0], np.arange(known.users)
            ways = (known.user_positions[:, None] - known.split(start)[0]) / (
                known.max_speed * known.step_seconds
            )
            nearest = np.linalg.norm(ways, axis=2).argmin(axis=1)
            way = ways[users, nearest]
            steps = np.abs(way).max(axis=1, keepdims=True).clip(1)
            plans = np.zeros((horizon, known.users, known.uavs, 2), np.float32)
            plans[:, users, nearest] = way / steps * (steps - np.arange(horizon)[:, None, None]).clip(0, 1)
            plans, calm = plans.reshape(horizon, known.users, -1), np.zeros((horizon, task.planned))
            true, believed = (
                replace(task, model=model).roll_out(start, plans, calm, unguided, 0)[1][..., -2].sum(axis=0)
                for model in (true_model, self.model)
            )
            gaps.append(np.ptp(np.sort(true)[-2:]))
            wrong.append(true.argmax() != believed.argmax())
        return np.mean(np.array(wrong)[gaps <= np.median(gaps)])
