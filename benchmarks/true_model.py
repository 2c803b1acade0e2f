"""Our planner on the true equations of the bundled envs: the zero of regret, and so their thresholds.

Run `python -m benchmarks.true_model` to print the return at a regret of 0.05 for each env, on the
starts that `benchmarks.peers` uses.
"""

import gymnasium as gym
import numpy as np

from rmworld_gym.envs.cartpole import FALLEN, MAX_FORCE, NoisyCartPole, cartpole_reward
from rmworld_gym.envs.pendulum import swing, swing_reward
from rmworld_gym.experiments import Contestant, Study, compare
from rmworld_gym.wrappers import DisturbanceFeedbackPolicy


class TruePendulum:
    state_scale, reward_scale = np.array([0.7, 0.6, 3.0]), 3.5

    def step(self, states, actions):
        angle, speed, torque = np.arctan2(states[:, 1], states[:, 0]), states[:, 2], actions[:, 0]
        reward = swing_reward(angle, speed, torque)
        angle, speed = swing(angle, speed, torque)
        return np.stack([np.cos(angle), np.sin(angle), speed, reward, 0 * speed], 1).astype(np.float32)


class TrueCartPole:
    state_scale, reward_scale = np.array([0.4, 0.05, 0.15, 0.6, 0.8]), 0.15

    def __init__(self, env):
        self.goal, self.ends = env.goal, env.task == "balance"
        if not self.ends:
            self.state_scale, self.reward_scale = np.array([0.6, 0.7, 0.5, 1.5, 4.0]), 0.3

    def step(self, states, actions):
        x, cos, sin, velocity, spin = states.T
        state, force, dt = (
            np.array([x, np.arctan2(sin, cos), velocity, spin]),
            MAX_FORCE * actions[:, 0],
            0.05,
        )
        x, angle, velocity, spin = state + dt * self.rates(state + dt / 2 * self.rates(state, force), force)
        reward = cartpole_reward(x - self.goal, angle, spin, actions[:, 0])
        ended = self.ends * np.clip((np.abs(angle) - FALLEN) * 10 + 0.5, 0, 1)
        return np.stack([x, np.cos(angle), np.sin(angle), velocity, spin, reward, ended], 1).astype(
            np.float32
        )

    @staticmethod
    def rates(state, force):
        _, angle, velocity, spin = state
        sin, coupling, mass, inertia = np.sin(angle), 0.05 * np.cos(angle), 1.1, 0.1 / 3
        push, torque = force - 0.1 * velocity + 0.05 * spin**2 * sin, 0.05 * 9.81 * sin - 0.002 * spin
        determinant = mass * inertia - coupling**2
        accelerations = inertia * push - coupling * torque, mass * torque - coupling * push
        return np.array([velocity, spin, *(each / determinant for each in accelerations)])


def true_model_policy(env, seed, **settings):
    """The planner on the true model, calibrated on 1,000 of its own steps."""
    plant = env.unwrapped
    model = TrueCartPole(plant) if isinstance(plant, NoisyCartPole) else TruePendulum()
    spaces = env.observation_space, env.action_space
    policy = DisturbanceFeedbackPolicy(
        model, *spaces, limits=getattr(plant, "limits", None), seed=seed, **settings
    )
    (obs, _), state = env.reset(seed=seed), None
    for _ in range(10):
        steps = []
        for _ in range(100):
            action, state = policy.predict(obs, state)
            next_obs, _, terminated, truncated, _ = env.step(action)
            steps.append((obs, action, next_obs))
            obs, state = (env.reset()[0], None) if terminated or truncated else (next_obs, state)
        policy.calibrate(*map(np.array, zip(*steps)))
    return policy


class RandomPolicy:
    def __init__(self, env: gym.Env, seed: int):
        self.actions = env.action_space
        self.actions.seed(seed)

    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        return self.actions.sample(), None


if __name__ == "__main__":
    pair = [
        Contestant("true", "benchmarks.true_model:true_model_policy"),
        Contestant("random", "benchmarks.true_model:RandomPolicy"),
    ]
    for env, episodes in {
        "Pendulum-v1": 5,
        "rmworld/NoisyPendulum-v0": 10,
        "rmworld/NoisyCartPole-v0": 5,
    }.items():
        study = Study(env, pair, steps=0, seeds=4, first_seed=200, episodes=episodes, evaluation_seed=0)
        results = compare(study, "runs/benchmarks/true-model")
        best, worst = results.measures.groupby("contestant")["return"].mean()[["true", "random"]]
        print(
            f"{env}: true model {best:.1f}, random {worst:.1f}, threshold {best - 0.05 * (best - worst):.1f}"
        )
        print(results.violations("true"))
