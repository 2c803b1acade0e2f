"""Stock Gymnasium envs with one set of defaults and learned rewards, on 5 seeds.

python -m benchmarks.stock_envs [ENV ...] [--workers 2] [--rivals ppo]

The agent is scored at each env's budget, and again at five times that. In a second study it races SB3's
agents, which have RL Zoo's settings, to the threshold. Rivals that are left out keep their published rows.
"""

from dataclasses import replace

import pandas as pd
import tyro

from rmworld_gym.experiments import Contestant, Study, compare

TARGETS = {  # return, within steps, and episodes in an evaluation
    "Pendulum-v1": (-200, 200, 10),
    "CartPole-v1": (475, 500, 3),
    "InvertedPendulum-v5": (950, 400, 2),
    "Reacher-v5": (-5, 2000, 20),
    "MountainCarContinuous-v0": (90, 3000, 3),
}
UNTUNED = {"Acrobot-v1": (-100, 3000, 3)}
PPO, SAC = Contestant("ppo", steps=150_000, eval_every=4096), Contestant("sac", steps=30_000, eval_every=500)
PLAIN_PPO = replace(PPO, name="ppo, defaults", settings={"zoo": "default"})
DQN = Contestant("dqn", steps=50_000, eval_every=2000)
# A rival that is cut short gives a lower bound on its CPU time.
RIVALS = {
    "Pendulum-v1": [PPO, SAC],
    "CartPole-v1": [PPO, DQN],
    "InvertedPendulum-v5": [replace(PPO, eval_every=1024), replace(SAC, steps=1000)],
    "Reacher-v5": [PPO, PLAIN_PPO, replace(SAC, steps=8000)],
    "MountainCarContinuous-v0": [SAC, replace(PPO, steps=16_384)],
}


def run(env, contestants, workers, stop):
    threshold, _, episodes = (TARGETS | UNTUNED)[env]
    study = Study(
        env,
        contestants,
        episodes=episodes,
        seeds=5,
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
    workers: int = 2,
    rivals: tuple[str, ...] = ("ppo", "ppo, defaults", "sac", "dqn"),
):
    for env in envs:
        budget = (TARGETS | UNTUNED)[env][1]
        ours = Contestant(
            "world-model",
            steps=budget * (5 if env in TARGETS else 1),
            eval_every=budget,
        )
        frames = [run(env, [ours], workers, stop=False)]
        print(
            env,
            frames[0].groupby("steps")[["mean_return", "cpu_seconds"]].agg(["median", "min"]).round(1),
            sep="\n",
            flush=True,
        )
        path = f"benchmarks/results/stock-{env}.csv"
        if env in RIVALS:
            raced = [each for each in RIVALS[env] if each.name in rivals]
            racing = Contestant("world-model, racing", "world-model", steps=budget, eval_every=budget // 8)
            frames.append(
                run(env, [racing, *raced], workers, stop=True).groupby(["contestant", "seed"]).tail(1)
            )
            ends = (
                frames[-1].assign(reached=frames[-1]["mean_return"] >= TARGETS[env][0]).groupby("contestant")
            )
            print(
                ends.agg({"reached": "sum", "steps": "median", "cpu_seconds": "median"}).round(2), flush=True
            )
            if kept := [each.name for each in RIVALS[env] if each not in raced]:
                frames.append((earlier := pd.read_csv(path))[earlier["contestant"].isin(kept)])
        pd.concat(frames).to_csv(path, index=False, float_format="%.5g")


if __name__ == "__main__":
    tyro.cli(main)
