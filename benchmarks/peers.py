"""The world-model agent against its peers, on 12 paired seeds. It goes on where it was stopped.

    python -m benchmarks.peers [pendulum noisy-pendulum noisy-cartpole] [--only SAC PPO] [--workers 2]

PETS needs `mbrl`; see `benchmarks/pets.py`. The noisy envs' thresholds come from `benchmarks.true_model`.
"""

from dataclasses import replace
from pathlib import Path

import tyro

from rmworld_gym.experiments import Contestant, Study, compare, plot_curves, print_results

OURS = Contestant("world-model", steps=1000, eval_every=50)
SAC = Contestant("SAC", "sac", steps=8000, eval_every=200, learning_rates=(3e-4, 1e-3, 3e-3))
FAST_SAC = Contestant("SAC, 10 updates", "sac-utd10", steps=1500, eval_every=100, learning_rates=(1e-3, 3e-3))
PPO = Contestant("PPO", "ppo", steps=100_000, eval_every=4096, learning_rates=(1e-3, 3e-3))
# On Pendulum-v1 the sweep's two seeds never reach the threshold, so its choice of rate says little.
ZOO_PPO = replace(PPO, name="PPO, Zoo's rate", learning_rates=())
PETS = Contestant("PETS", "benchmarks.pets:Pets", steps=500, eval_every=100, learning_rates=(1e-3, 3e-3))
# The same updates, sooner. The studies here time SAC as users run it, and so leave this out.
FUSED_ADAM = {"policy_kwargs": {"optimizer_kwargs": {"fused": True}}}


def like_pendulum(contestant):
    """With RL Zoo's settings for Pendulum-v1."""
    return replace(contestant, settings={"zoo": "Pendulum-v1"})


def study(env, threshold, contestants, episodes=5):
    return Study(
        env,
        contestants,
        episodes=episodes,
        evaluation_seed=0,
        seeds=12,
        sweep_seeds=2,
        threshold=threshold,
        stop_at_threshold=True,
    )


STUDIES = {
    "pendulum": study("Pendulum-v1", -200, [OURS, SAC, FAST_SAC, PPO, ZOO_PPO, PETS]),
    "noisy-pendulum": study(
        "rmworld/NoisyPendulum-v0",
        -199.4,
        [
            OURS,
            like_pendulum(replace(SAC, learning_rates=(1e-3, 3e-3), save_policy=True)),
            like_pendulum(PPO),
        ],
        episodes=10,
    ),
    "noisy-cartpole": study(
        "rmworld/NoisyCartPole-v0",
        184.6,
        [
            replace(OURS, steps=2000),
            replace(SAC, steps=12_000, learning_rates=(1e-3, 3e-3)),
            replace(PPO, eval_every=2048, learning_rates=(3e-4, 1e-3)),
        ],
    ),
}


def main(
    names: tyro.conf.Positional[tuple[str, ...]] = tuple(STUDIES),
    only: tuple[str, ...] = (),
    workers: int = 2,
):
    for name in names:
        chosen = STUDIES[name]
        if only:
            chosen = replace(chosen, contestants=[each for each in chosen.contestants if each.name in only])
        results = compare(chosen, Path("runs/benchmarks", f"peers-{name}"), workers=workers)
        print_results(results)
        if only:
            continue
        plot_curves(results, f"docs/images/peers-{name}.png")
        results.tidy.to_csv(f"benchmarks/results/peers-{name}.csv", index=False, float_format="%.5g")
        peers = chosen.names[1:]
        claims = [("steps_to_threshold", peer, 10 if peer == "SAC" else 2) for peer in peers]
        print(
            results.test(claims + [("cpu_to_threshold", peer, 10) for peer in peers]).to_string(index=False)
        )


if __name__ == "__main__":
    tyro.cli(main)
