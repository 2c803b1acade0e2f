"""Gaits and other tasks whose goal lies past the horizon, with default settings and learned rewards.

python -m benchmarks.far_goals [TASK ...] [--seeds N] [--actor auto always never] [--workers 2]

`--actor always` is the policy alone, and `never` the planner alone. It can be stopped and started again.
"""

from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import pandas as pd
import tyro

from rmworld_gym.experiments import Contestant, Study, compare

RESULTS = Path("benchmarks/results/far-goals.csv")


class Task(NamedTuple):
    env: str
    target: float | None
    steps: int
    seeds: int
    episodes: int
    speed_limit: tuple[int, float] | None = None
    """The entry of the observation that is the forward speed, and its limit."""


TASKS = {
    "double-pendulum": Task("InvertedDoublePendulum-v5", 9100, 3000, 5, 2),
    "lander": Task("LunarLanderContinuous-v3", 200, 10_000, 5, 6),
    "cheetah": Task("HalfCheetah-v5", 5400, 20_000, 3, 2),
    "hopper": Task("Hopper-v5", 3000, 30_000, 3, 2),
    "walker": Task("Walker2d-v5", 4000, 50_000, 3, 2),
    "limited-cheetah": Task("HalfCheetah-v5", 2700, 20_000, 4, 2, (8, 3.2)),
    "limited-hopper": Task("Hopper-v5", 1100, 20_000, 4, 2, (5, 0.74)),
    "bipedal": Task("BipedalWalker-v3", None, 20_000, 3, 2),
    "pusher": Task("Pusher-v5", None, 10_000, 3, 10),
}


def run(task, actor, seeds, workers):
    settings = {"actor": actor}
    if task.speed_limit:
        high = np.full(gym.make(task.env).observation_space.shape, np.inf)
        high[task.speed_limit[0]] = task.speed_limit[1]
        settings["limits"] = [[-np.inf] * len(high), high.tolist()]
    agent = Contestant("world-model", settings=settings)
    study = Study(
        task.env, [agent], steps=task.steps, eval_every=task.steps // 4, episodes=task.episodes, seeds=seeds
    )
    results = compare(study, "runs/benchmarks/far-goals", workers=workers)
    if len(results.failures):
        raise RuntimeError(results.failures.to_string())
    curves = results.curves.query("steps > 0")[["seed", "steps", "cpu_seconds", "mean_return"]]
    last = results.episodes.groupby("seed")[["violations", "length"]].sum()
    rates = curves["seed"].map(last["violations"] / last["length"])
    return curves.assign(violation_rate=rates.where((curves["steps"] == task.steps) & bool(task.speed_limit)))


def summary(curves, target):
    """A run has swung if it passed the target, and later fell under 80% of it."""
    returns, last = (
        curves.pivot(index="steps", columns="seed", values="mean_return"),
        curves.groupby("seed").last(),
    )
    passed = (returns >= (target or np.inf)).cummax()
    return {
        "seeds": len(last),
        "median": last["mean_return"].median(),
        "worst": last["mean_return"].min(),
        "at half the steps": returns.iloc[1].median(),
        "passed": passed.iloc[-1].sum(),
        "swung": (passed & (returns < 0.8 * (target or 0))).any().sum(),
        "ms a step": 1000 * (last["cpu_seconds"] / last["steps"]).median(),
        "worst violations": last["violation_rate"].max(),
    }


def main(
    tasks: tyro.conf.Positional[tuple[str, ...]] = tuple(TASKS),
    seeds: int | None = None,
    actor: tuple[str, ...] = ("auto",),
    workers: int = 2,
):
    for name in tasks:
        for mode in actor:
            task = TASKS[name]
            curves = run(task, mode, seeds or task.seeds, workers).assign(task=name, actor=mode)
            print(name, mode, pd.Series(summary(curves, task.target)).round(4).to_dict(), flush=True)
            others = (
                [pd.read_csv(RESULTS).query("task != @name or actor != @mode")] if RESULTS.exists() else []
            )
            pd.concat([*others, curves]).to_csv(RESULTS, index=False, float_format="%.5g")


if __name__ == "__main__":
    tyro.cli(main)
