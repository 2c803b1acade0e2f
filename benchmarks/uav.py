"""The multi-UAV env: backlog against baselines on unseen cities, the risk under wind, and speed.

python -m benchmarks.uav [backlog wind speed train] [--only SAC PPO]
"""

import resource
import subprocess
import sys
import tempfile
import time
from dataclasses import asdict
from functools import partial

import gymnasium as gym
import pandas as pd
import tyro

from benchmarks.peers import FUSED_ADAM
from rmworld_gym import WorldModelAgent
from rmworld_gym.experiments import Contestant, Study, compare
from rmworld_gym.experiments.evaluation import evaluate

ENV, STEPS, EPISODE = "rmworld/MultiUAV-v0", 200, 100
OURS = Contestant("world-model", steps=STEPS, eval_every=STEPS)
LEARNER = {"steps": 50 * STEPS, "eval_every": 50 * STEPS, "learning_rates": (3e-4, 1e-3)}
CONTESTANTS = [
    OURS,
    Contestant("SAC", "sac", {"normalize": True} | FUSED_ADAM, **LEARNER),
    Contestant("PPO", "ppo", {"normalize": True}, **LEARNER),
    Contestant("hover", "benchmarks.uav_baselines:Hover"),
    Contestant("centroid", "benchmarks.uav_baselines:Centroid"),
    Contestant("formula", "benchmarks.uav_baselines:planner"),
    Contestant("true map", "benchmarks.uav_baselines:planner", {"true_map": True}),
]


def run(contestants, workers, **env_args):
    study = Study(ENV, contestants, env_args, steps=0, episodes=5, sweep_seeds=1, seed_arg="map_seed")
    results = compare(study, "runs/benchmarks/uav", workers=workers)
    if len(results.failures):
        raise RuntimeError(results.failures.to_string())
    return results


def tabulate(results):
    table = results.measures.groupby("contestant", sort=False)[
        ["return", "steps", "labels", "cpu_seconds"]
    ].mean()
    table.insert(0, "backlog", -table.pop("return") / EPISODE)
    return table.join(pd.DataFrame([asdict(results.violations(name)) for name in table.index], table.index))


def backlog(workers, only):
    results = run([each for each in CONTESTANTS if not only or each.name in only], workers)
    print(tabulate(results).to_string(float_format="{:.4g}".format))
    if only:
        return
    results.tidy.to_csv("benchmarks/results/uav.csv", index=False, float_format="%.5g")
    claims = [("return", name, 1) for name in ("SAC", "PPO", "hover", "centroid", "formula")]
    print(results.test(claims).to_string(index=False))
    returns = results.measures.pivot(index="seed", columns="contestant", values="return")
    print(
        "worst ratio of our backlog to theirs:", (1 / returns.div(returns[OURS.name], axis=0)).max().round(2)
    )


def wind(workers):
    for noise in ("gust", "heavy"):
        print(noise, tabulate(run([OURS], workers, noise=noise)).to_string(float_format="{:.4g}".format))


def speed():
    """CPU time of an env step and of an action, at the default size and with 28 times the links."""
    for preset in ("default", "large"):
        make = partial(gym.make, ENV, preset=preset)
        env = make()
        agent = WorldModelAgent(env).learn(50)
        actions = [env.action_space.sample() for _ in range(EPISODE)]
        began = time.process_time()
        for episode in range(50):
            env.reset(seed=episode)
            for action in actions:
                env.step(action)
        rate = 50 * EPISODE / (time.process_time() - began)
        found = evaluate(agent, make, episodes=1, seed=0)
        megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"{preset}: {rate:,.0f} steps a second, {1e3 * found.action_seconds.mean():.1f} ms an action, "
            f"peak memory {megabytes:,.0f} MB"
        )


def train_py():
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        subprocess.run([sys.executable, "train.py", "--env", ENV, "--out", folder], check=True)
        print(f"train.py: {time.perf_counter() - began:.0f} s")


def main(
    parts: tyro.conf.Positional[tuple[str, ...]] = ("backlog", "wind", "speed", "train"),
    only: tuple[str, ...] = (),
    workers: int = 2,
):
    jobs = {
        "backlog": partial(backlog, workers, only),
        "wind": partial(wind, workers),
        "speed": speed,
        "train": train_py,
    }
    for part in parts:
        jobs[part]()


if __name__ == "__main__":
    tyro.cli(main)
