"""Easy tasks at fixed budgets, which show a regression in minutes; and the planner without its stand-ins.

python -m benchmarks.easy [TASK ...] [--seeds 3] [--without nothing tail haven fence clipping]

Run it with another version of the package first on the path, to compare with that.
"""

import time
from contextlib import nullcontext
from functools import partial
from unittest.mock import patch

import gymnasium as gym
import numpy as np
import tyro

from rmworld_gym import WorldModelAgent
from rmworld_gym.experiments.evaluation import evaluate

TASKS = {
    "pendulum": ("Pendulum-v1", 150, 4),
    "cartpole": ("CartPole-v1", 200, 2),
    "inverted": ("InvertedPendulum-v5", 150, 1),
    "reacher": ("Reacher-v5", 2000, 10),
    "car": ("MountainCarContinuous-v0", 1000, 2),
    "noisy-pendulum": ("rmworld/NoisyPendulum-v0", 300, 3),
    "noisy-cartpole": ("rmworld/NoisyCartPole-v0", 300, 3),
    "uavs": ("rmworld/MultiUAV-v0", 200, 1),
}
"""The env, the steps of training, and the episodes of evaluation."""


def no_fence(buffer):
    return np.float32([[np.inf], [-np.inf]]).repeat(buffer["obs"].shape[1], axis=1)


WITHOUT = {
    "nothing": nullcontext,
    "tail": partial(patch, "rmworld_gym.planning.objective.TAIL", 1.0),
    "haven": partial(patch, "rmworld_gym.models.endings.haven", lambda *_: None),
    "fence": partial(patch, "rmworld_gym.models.endings.fence", no_fence),
    "clipping": partial(patch.multiple, "rmworld_gym.models.mlp", REACH=1e3, HOPE=1e3),
}


def main(
    tasks: tyro.conf.Positional[tuple[str, ...]] = tuple(TASKS),
    seeds: int = 3,
    without: tuple[str, ...] = ("nothing",),
):
    for name in tasks:
        env, steps, episodes = TASKS[name]
        WorldModelAgent(env).learn(20)  # loads the compiled code
        for part in without:
            returns, seconds = [], 0.0
            for seed in range(seeds):
                with WITHOUT[part]():
                    began = time.process_time()
                    agent = WorldModelAgent(env, seed).learn(steps)
                    seconds += (time.process_time() - began) / seeds
                    returns.append(evaluate(agent, partial(gym.make, env), episodes, 0).mean_return)
            print(f"{name}, without {part}: returns {np.round(returns, 1)}, {seconds:.2f} CPU s", flush=True)


if __name__ == "__main__":
    tyro.cli(main)
