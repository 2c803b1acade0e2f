"""Stock Gymnasium envs with one set of defaults and learned rewards, on 5 seeds.

python -m benchmarks.stock_envs [ENV ...] [--rivals ppo sac] [--workers 2]

The agent is scored at each env's budget, and again at five times that. Rivals have RL Zoo's settings, and
stop at the threshold.
"""

import pandas as pd
import tyro

from rmworld_gym.experiments import Contestant, Study, compare

TARGETS = {  # return, within steps, and episodes in an evaluation
    "Pendulum-v1": (-200, 200, 10),
    "CartPole-v1": (475, 500, 3),
    "InvertedPendulum-v5": (950, 400, 2),
    "InvertedDoublePendulum-v5": (9100, 2500, 3),
    "Reacher-v5": (-5, 2000, 20),
    "MountainCarContinuous-v0": (90, 3000, 3),
}
UNTUNED = {"Acrobot-v1": (-100, 3000, 3), "Hopper-v5": (1000, 3000, 3)}
LARGE = {"HalfCheetah-v5": (4800, 35_000, 1)}
RIVALS = {"ppo": (150_000, 4096), "sac": (30_000, 500)}  # most steps, and steps between evaluations


def run(env, contestants, workers, stop):
    threshold, _, episodes = (TARGETS | UNTUNED | LARGE)[env]
    seeds = 3 if env in LARGE else 5
    study = Study(
        env,
        contestants,
        episodes=episodes,
        seeds=seeds,
        evaluation_seed=0,
        threshold=threshold,
        stop_at_threshold=stop,
    )
    results = compare(study, "runs/benchmarks/stock-envs", workers=workers)
    if len(results.failures):
        raise RuntimeError(results.failures.to_string())
    return results.curves.query("steps > 0")[["contestant", "seed", "steps", "cpu_seconds", "mean_return"]]


def main(
    envs: tyro.conf.Positional[tuple[str, ...]] = (*TARGETS, *UNTUNED),
    rivals: tuple[str, ...] = (),
    workers: int = 2,
):
    for env in envs:
        budget = (TARGETS | UNTUNED | LARGE)[env][1]
        ours = Contestant("world-model", steps=budget * (5 if env in TARGETS else 1), eval_every=budget)
        frames = [run(env, [ours], workers, stop=False)]
        print(
            env,
            frames[0].groupby("steps")[["mean_return", "cpu_seconds"]].agg(["median", "min"]).round(1),
            sep="\n",
            flush=True,
        )
        for name in rivals:
            rival = Contestant(name, steps=RIVALS[name][0], eval_every=RIVALS[name][1])
            frames.append(run(env, [rival], workers, stop=True).groupby("seed").tail(1))
            print(frames[-1].to_string(index=False), flush=True)
        pd.concat(frames).to_csv(f"benchmarks/results/stock-{env}.csv", index=False, float_format="%.5g")


if __name__ == "__main__":
    tyro.cli(main)
