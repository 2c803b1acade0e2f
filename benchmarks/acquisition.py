"""Decision-weighted acquisition against its baselines, at equal cost, on 8 paired seeds.

python -m benchmarks.acquisition [queries given probes stream sac figure] [--workers 2]

Regret is (true - return) / (true - random), by the same planner on the same starts. For UAVs the planner on
the formula takes the place of the random policy, so 1 minus regret is the share of that gap closed.
"""

from dataclasses import replace

import numpy as np
import pandas as pd
import tyro
from matplotlib.figure import Figure

from benchmarks.peers import FUSED_ADAM
from rmworld_gym.experiments import Contestant, Study, compare
from rmworld_gym.experiments.studies import statistics

SEEDS, WORKERS, NEAR_OPTIMAL, BETAS = 8, 2, 0.05, (0.5, 2, 8)
PENDULUM = "rmworld/NoisyPendulum-v0", {"noise": "none", "speed_limit": np.inf}  # that is Pendulum-v1
SWING_UP = "rmworld/NoisyCartPole-v0", {"task": "swingup"}
TASKS = {  # env, episodes, the costs at which it is evaluated, and whether labels come from a pool
    "pendulum, simulator": (PENDULUM, 4, (16, 24, 36, 54), False),
    "pendulum, pool": (PENDULUM, 4, (16, 24, 36, 54), True),
    "cart-pole, simulator": (SWING_UP, 2, (50, 100, 200, 400), False),
    "cart-pole, pool": (SWING_UP, 2, (50, 100, 200, 400), True),
}
RIVALS = ("random", "entropy", "ensemble-ucb")
METHODS = {name: {"acquisition": name} for name in ("decision", *RIVALS, "on-task", "variance")}
ABLATIONS = {"top-K": {"one_by_one": False}, "mean plans": {"sampled_plans": False}}
PLANT, RADIO = "benchmarks.learners:OnPlant", "benchmarks.learners:OnRadio"
REFERENCES = [
    Contestant("best", "benchmarks.true_model:true_model_policy", steps=0),
    Contestant("worst", "benchmarks.true_model:RandomPolicy", steps=0),
]


def run(study):
    results = compare(study, "runs/benchmarks/acquisition", workers=WORKERS)
    if len(results.failures):
        raise RuntimeError(results.failures.to_string())
    return results


def swept(study, agent_spec):
    """The beta of ensemble-UCB with the best mean return on two other seeds."""
    tried = [agent_spec(str(beta), {"acquisition": "ensemble-ucb", "beta": beta}) for beta in BETAS]
    curves = run(replace(study, contestants=tried, seeds=2, first_seed=100)).curves
    return float(curves.groupby("contestant")["mean_return"].mean().idxmax())


def regrets(task, study, references, x):
    """Run the study, publish its curves of regret, and test the first contestant against the rivals."""
    bounds = run(replace(study, contestants=references)).measures.pivot(index="seed", columns="contestant")
    best, worst = (bounds["return"][name] for name in ("best", "worst"))
    results = run(study)
    curves = results.curves[results.curves[x] > 0].dropna(axis=1, how="all").assign(task=task)
    curves["regret"] = (curves["seed"].map(best) - curves["mean_return"]) / (best - worst).mean()
    curves["point"] = curves.groupby(["contestant", "seed"]).cumcount()
    columns = ["task", "contestant", "seed", "point", x, "mean_return", "regret", "rmse", "boundary"]
    name = task.replace(", ", "-").replace(" ", "-")
    curves = curves.filter(columns).rename(columns={x: "spent"})
    curves.to_csv(f"benchmarks/results/labels-{name}.csv", index=False, float_format="%.4g")
    table = curves.drop(columns=["task", "seed", "mean_return"]).groupby(["contestant", "point"], sort=False)
    print(f"\n{task}: true model {best.mean():.1f}, against {worst.mean():.1f}")
    print(table.mean().unstack().to_string(float_format="{:.3g}".format), flush=True)
    means = curves.groupby("contestant", sort=False)[list(curves.filter(["regret", "boundary"]))].mean()
    print("means over the curve", means.T.round(3).to_string(), sep="\n", flush=True)
    return curves


def significance(curves, rivals, factor=1, points=None):
    """Whether `factor` times our regret, as a mean over the curve or its `points`, is under each rival's."""
    kept = curves if points is None else curves[curves["point"].isin(points)]
    mean = kept.pivot_table("regret", "seed", "contestant")
    gains = [mean[rival] - factor * mean["decision"] for rival in rivals]
    p = statistics.holm([statistics.paired_p_value(gain) for gain in gains])
    for rival, gain, each in zip(rivals, gains, p):
        print(
            f"  {factor} x ours against {rival}: {(gain > 0).sum()} of {len(gain)} seeds, Holm's p {each:.3f}"
        )


def queries():
    for task in TASKS:
        (env, env_args), episodes, costs, pool = TASKS[task]

        def agent_spec(name, settings, costs=costs, pool=pool):
            return Contestant(name, PLANT, settings | {"pool": pool, "catches": True}, query_costs=costs)

        study = Study(env, REFERENCES, env_args, steps=0, episodes=episodes, seeds=SEEDS)
        methods = METHODS | {
            "ensemble-ucb": {"acquisition": "ensemble-ucb", "beta": swept(study, agent_spec)}
        }
        methods |= {"summed reward": {"sensitivity": "return"}} | ({} if pool else ABLATIONS)
        study = replace(study, contestants=[agent_spec(*method) for method in methods.items()])
        significance(regrets(task, study, REFERENCES, "labels"), RIVALS)
        print("  beta", methods["ensemble-ucb"]["beta"])


def given():
    """The pendulum with its reward known."""
    entrants = [
        Contestant(name, PLANT, METHODS[name] | {"given_reward": True}, query_costs=(20, 28))
        for name in ("decision", "random")
    ]
    study = Study(PENDULUM[0], entrants, PENDULUM[1], steps=0, episodes=4, seeds=SEEDS)
    regrets("pendulum, given reward", study, REFERENCES, "labels")


def probes():
    """The budget of 100 is spent over 288 steps, and evaluated at half and in full."""

    def agent_spec(name, settings):
        return Contestant(name, RADIO, settings | {"query_budget": 100}, steps=288, eval_every=144)

    references = [
        Contestant(name, "benchmarks.uav_baselines:planner", {"true_map": name == "best"}, steps=0)
        for name in ("best", "worst")
    ]
    # The threshold is never met. It only spares the evaluation before any probe, which is the formula's.
    unmet = {"threshold": 1, "stop_at_threshold": True}
    served = {"served_labels": False}
    study = Study(
        "rmworld/MultiUAV-v0", references, served, episodes=2, seeds=SEEDS, seed_arg="map_seed", **unmet
    )
    methods = METHODS | {"ensemble-ucb": {"acquisition": "ensemble-ucb", "beta": swept(study, agent_spec)}}
    methods |= ABLATIONS | {"costs off": {"per_cost": False}}
    study = replace(study, contestants=[agent_spec(*method) for method in methods.items()])
    significance(regrets("UAV, probes", study, references, "query_cost"), RIVALS, factor=2, points=[1])
    print("  beta", methods["ensemble-ucb"]["beta"])


def stream():
    table = {"decision": {}, "random": METHODS["random"], "all": {"admit_fraction": 1}}
    entrants = [
        Contestant(name, PLANT, {"admit_fraction": 0.1} | settings) for name, settings in table.items()
    ]
    unmet = {"threshold": 1e9, "stop_at_threshold": True}
    for task, env in (("noisy pendulum", PENDULUM[0]), ("noisy cart-pole", SWING_UP[0])):
        study = Study(env, entrants, steps=2000, eval_every=1000, episodes=4, seeds=SEEDS, **unmet)
        significance(regrets(f"{task}, stream", study, REFERENCES, "labels"), ["random"])


def sac():
    """SAC on Pendulum-v1, with room for 500 of its 4,000 steps."""
    table = {
        "admission": {"admission": True, "buffer_size": 500},
        "first in, first out": {"buffer_size": 500},
    }
    entrants = [Contestant(name, "benchmarks.learners:sac", own | FUSED_ADAM) for name, own in table.items()]
    results = run(Study("Pendulum-v1", entrants, steps=4000, eval_every=4000, episodes=5, seeds=SEEDS))
    results.tidy.to_csv("benchmarks/results/sac-buffer.csv", index=False, float_format="%.5g")
    print(
        results.measures.groupby("contestant", sort=False)[["return", "cpu_seconds"]].agg(["mean", "median"])
    )
    print(results.test([("return", name, 1) for name in list(table)[1:]]).to_string(index=False))


def figure():
    tasks = [*TASKS, "UAV, probes"]
    picture = Figure(figsize=(14, 6), layout="constrained")
    for task, panels in zip(tasks, picture.subplots(2, len(tasks), sharex="col").T):
        curves = pd.read_csv(f"benchmarks/results/labels-{task.replace(', ', '-')}.csv")
        for name in METHODS:
            mean = curves[curves["contestant"] == name].groupby("point")[["spent", "regret", "rmse"]].mean()
            for panel, column in zip(panels, ("regret", "rmse")):
                panel.plot(
                    mean["spent"], mean[column], "o-", linewidth=3 if name == "decision" else 1, label=name
                )
        radio = task == tasks[-1]
        panels[0].set(title=task, ylabel="Share of the gap left" if radio else "Regret")
        panels[1].set(xlabel="Cost of probes" if radio else "Labels", ylabel="Global RMSE" + ", dB" * radio)
        if not radio:
            panels[0].axhline(NEAR_OPTIMAL, color="0.5", linestyle=":")
            panels[1].set_xscale("log")
            panels[1].set_xticks(TASKS[task][2], TASKS[task][2])
            panels[1].set_xticks([], minor=True)
    picture.legend(
        *picture.axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=6, frameon=False
    )
    picture.savefig("docs/images/regret-against-labels.png", dpi=90)


PARTS = {part.__name__: part for part in (queries, given, probes, stream, sac, figure)}


def main(parts: tyro.conf.Positional[tuple[str, ...]] = tuple(PARTS), workers: int = WORKERS):
    global WORKERS
    WORKERS = workers
    for part in parts:
        PARTS[part]()


if __name__ == "__main__":
    tyro.cli(main)
