"""The main job with default settings: `make train`, stock Pendulum-v1, and the cart-pole swing-up.

python -m benchmarks.main_job
"""

import os
import subprocess
import sys
import tempfile
import time

import tyro

from rmworld_gym.experiments import Contestant, Study, compare
from rmworld_gym.experiments.violations import violation_rate

OUT = "runs/benchmarks"


def train_py():
    """Twice: with nothing compiled, as on a new machine, and again."""
    with tempfile.TemporaryDirectory() as folder:
        for name in ("first", "second"):
            began = time.perf_counter()
            command = [sys.executable, "train.py", "--out", f"{folder}/{name}", "--admit-fraction", "0.5"]
            environment = os.environ | {"NUMBA_CACHE_DIR": f"{folder}/numba"}
            printed = subprocess.run(
                command, env=environment, check=True, capture_output=True, text=True
            ).stdout
            print(
                f"train.py, {name} run: {time.perf_counter() - began:.0f} s",
                *printed.splitlines()[-8:-2],
                sep="\n  ",
            )


def other_seeds(workers):
    """The training of `make train` on more seeds, each by itself and then pooled."""
    agent = Contestant("world-model", settings={"admit_fraction": 0.5}, eval_every=3000)
    study = Study("rmworld/NoisyCartPole-v0", [agent], steps=3000, episodes=30, seeds=8)
    results = compare(study, f"{OUT}/main-seeds", workers=workers)
    for seed, rows in results.episodes.groupby("seed"):
        found = violation_rate(rows["violations"], rows["length"], longest=200)
        print(
            f"seed {seed}: return {rows['return'].mean():.1f}, {rows['terminated'].sum()} falls, "
            f"violations {found.rate:.2%} (bound {found.upper:.2%}), {found.verdict(0.01)}"
        )
    print("pooled:", pooled := results.violations(agent.name), pooled.judged(0.01))
    print("falls in training:", results.measures["train_terminations"].tolist())


def pendulum(workers):
    contestants = [
        Contestant("world-model", steps=600, eval_every=50),
        Contestant("SAC", "sac", steps=8000, eval_every=200),
    ]
    study = Study(
        "Pendulum-v1",
        contestants,
        episodes=20,
        evaluation_seed=0,
        seeds=8,
        threshold=-200,
        stop_at_threshold=True,
    )
    found = compare(study, f"{OUT}/main-pendulum", workers=workers).measures
    print(found.groupby("contestant")[["steps_to_threshold", "cpu_to_threshold"]].agg(["median", "max"]))


def swing_up(workers):
    contestants = [Contestant("world-model", steps=2000, eval_every=500)]
    study = Study("rmworld/NoisyCartPole-v0", contestants, {"task": "swingup"}, episodes=3, seeds=8)
    results = compare(study, f"{OUT}/main-swingup", workers=workers)
    print(results.curves.groupby("steps")["mean_return"].agg(["median", "min"]))
    print(f"worst episode at the end: {results.episodes['return'].min():.0f} of 200")


def main(
    parts: tyro.conf.Positional[tuple[str, ...]] = ("train", "seeds", "pendulum", "swingup"), workers: int = 2
):
    if "train" in parts:
        train_py()
    if "seeds" in parts:
        other_seeds(workers)
    if "pendulum" in parts:
        pendulum(workers)
    if "swingup" in parts:
        swing_up(workers)


if __name__ == "__main__":
    tyro.cli(main)
