"""Throughput of two workers against one, and whether their results are identical.

Run it on an idle machine with two or more cores: python benchmarks/workers.py
"""

import tempfile
import time

import tyro

from rmworld_gym.experiments import Contestant, Study, compare


def main(agent: str = "sac", env: str = "Pendulum-v1", steps: int = 1500, seeds: int = 6) -> None:
    """Time the same study on one worker and on two, starting the workers and writing the report included."""
    study = Study(env, [Contestant(agent)], steps=steps, eval_every=steps, episodes=2, seeds=seeds)
    seconds, results = [], []
    for workers in (1, 2):
        with tempfile.TemporaryDirectory() as folder:
            began = time.perf_counter()
            results.append(compare(study, folder, workers=workers))
            seconds.append(time.perf_counter() - began)
        if len(results[-1].failures):
            raise SystemExit(results[-1].failures["error"][0])
        print(f"workers: {workers}, {seconds[-1]:.1f} s, {60 * seeds / seconds[-1]:.2f} runs a minute")
    one, two = results
    same_curves = one.curves.drop(columns="cpu_seconds").equals(two.curves.drop(columns="cpu_seconds"))
    identical = same_curves and one.episodes.equals(two.episodes)
    print(f"throughput ratio: {seconds[0] / seconds[1]:.2f}, identical results: {identical}")
    if not identical:
        raise SystemExit(1)


if __name__ == "__main__":
    tyro.cli(main)
