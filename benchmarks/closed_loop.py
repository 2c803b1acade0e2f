"""Disturbance-feedback MPC in closed loop, with learned models, on 8 paired seeds.

python -m benchmarks.closed_loop [verdict penalty risk replan alpha filter memory choices]
"""

from dataclasses import asdict, replace
from functools import cache
from itertools import product

import pandas as pd
import tyro
from matplotlib.figure import Figure

from benchmarks import peers
from rmworld_gym.experiments import Contestant, Study, compare

ENVS = {"pendulum": "rmworld/NoisyPendulum-v0", "cartpole": "rmworld/NoisyCartPole-v0"}
NOISES, RISKS, SEEDS, STEPS, EPISODES = ("white", "gust", "heavy"), (0.01, 0.1), 8, 1500, 5
VERDICT_EPISODES = 40  # for each agent
MARGINS = (0.015, 0.04)
SENSOR = {"sensor_noise": [0.005, 0.005, 0.005, 0.15, 0.25]}
WORKERS = 2


def run(env, env_args, contestants, episodes=EPISODES, folder="closed-loop"):
    return finished(Study(ENVS[env], contestants, env_args, steps=0, seeds=SEEDS, episodes=episodes), folder)


def finished(study, folder):
    results = compare(study, f"runs/benchmarks/{folder}", workers=WORKERS)
    if len(results.failures):
        raise RuntimeError(results.failures.to_string())
    return results


def saved(results, name):
    return [str(results.policy_paths(name, seed)[0]) for seed in range(SEEDS)]


def train(env, env_args, **settings):
    """Checkpoints of agents trained with the default risk of 0.01."""
    agent = Contestant("world-model", settings=settings, steps=STEPS, eval_every=STEPS, save_policy=True)
    return saved(run(env, env_args, [agent], episodes=1), agent.name)


def variants(checkpoints, table, factory="reloaded"):
    return [
        Contestant(name, f"benchmarks.controllers:{factory}", {"checkpoints": checkpoints} | changes)
        for name, changes in table.items()
    ]


def tabulate(results, **labels):
    rows = []
    for name, runs in results.measures.groupby("contestant", sort=False):
        found = results.violations(name)
        extras = runs.filter(["coverage", "intervened", "plans", "infeasible"]).dropna(axis=1).mean()
        numbers = {"return": runs["return"].mean(), "rate": found.rate}
        rows.append(labels | {"contestant": name} | numbers | {"episodes": found.episode_share, **extras})
    return pd.DataFrame(rows)


def publish(name, frames):
    frame = pd.concat(frames, ignore_index=True)
    frame.to_csv(f"benchmarks/results/{name}.csv", index=False, float_format="%.5g")
    print(frame.to_string(index=False, float_format="{:.4g}".format), flush=True)
    return frame


@cache
def controllers(env, noise):
    table = {
        f"{kind} {level}": {"controller": kind, "risk": level}
        for kind in ("feedback", "lqr-tube", "open-tube")
        for level in RISKS
    }
    table |= {f"nominal {margin}": {"controller": "nominal", "margin": margin} for margin in (0, *MARGINS)}
    table["shooting 0"] = {"controller": "shooting"}
    for name in table:  # following a settled plan was tuned for our controller, and can strand the others
        table[name] |= {} if name.startswith("feedback") else {"replan_every": 1}
    if noise == "gust":
        table["no-forecast 0.01"] = {"anticipate": False}
    return run(env, {"noise": noise}, variants(train(env, {"noise": noise}), table))


def verdict():
    """Enough episodes of our controller for the bound to show a risk of 0.01."""
    rows = []
    for env, noise in product(ENVS, NOISES):
        agent = Contestant("world-model", steps=STEPS, eval_every=STEPS)
        results = run(env, {"noise": noise}, [agent], episodes=VERDICT_EPISODES, folder="verdict")
        found, runs = results.violations(agent.name), results.measures
        rows.append(
            {"env": env, "noise": noise, "return": runs["return"].mean(), **asdict(found)}
            | {"worst agent": runs["violation_rate"].max(), "verdict": found.verdict(0.01)}
            | {
                "terminated": runs["termination_rate"].mean(),
                "in training": runs["train_terminations"].mean(),
            }
        )
    publish("verdict", [pd.DataFrame(rows)])


def risk():
    cells = [(env, noise) for env in ENVS for noise in NOISES]
    frame = publish("risk", [tabulate(controllers(*cell), env=cell[0], noise=cell[1]) for cell in cells])
    claims = [("return", f"{tube} 0.01", 1) for tube in ("lqr-tube", "open-tube")]
    publish("tubes", [controllers(*cell).test(claims).assign(env=cell[0], noise=cell[1]) for cell in cells])
    penalised = pd.read_csv("benchmarks/results/penalty.csv")
    figure = Figure(figsize=(11, 6.5), layout="constrained")
    for panel, ((env, noise), rows) in zip(
        figure.subplots(2, 3).flat, frame.groupby(["env", "noise"], sort=False)
    ):
        for kind, points in rows.groupby(rows["contestant"].str.split().str[0], sort=False):
            size = 9 if kind == "feedback" else 5
            panel.plot(points["rate"], -points["return"], "o-", markersize=size, label=kind)
        sac = penalised[(penalised["env"] == env) & (noise == "white")]
        panel.plot(sac["rate"], -sac["return"], "k*", markersize=9, label="SAC, penalised")
        panel.axvline(0.01, color="0.5", linestyle=":")
        panel.set_xscale("symlog", linthresh=1e-4, linscale=0.4)
        panel.set(
            title=f"{env}, {noise}", xlabel="Violation rate", ylabel="Cost (minus return)", xlim=(-3e-5, 0.5)
        )
    figure.legend(
        *figure.axes[1].get_legend_handles_labels(), loc="outside lower center", ncols=7, frameon=False
    )
    figure.savefig("docs/images/cost-against-violations.png", dpi=100)


def replan():
    table = {
        "default": {},
        "every step": {"replan_every": 1},
        "every 5": {"replan_every": 5},
        "every 5, no gains": {"replan_every": 5, "gains": False},
    }
    white = {"noise": "white"}
    publish(
        "replan", [tabulate(run(env, white, variants(train(env, white), table)), env=env) for env in ENVS]
    )


def alpha():
    levels, white = (0.05, 0.25, 1, 4), {"noise": "white"}
    frames = []
    for radius in ("step", "ellipsoid"):
        table = {str(level): {"alpha": level, "radius": radius} for level in levels}
        results = run("cartpole", white, variants(train("cartpole", white), table, "Covered"), episodes=4)
        frames.append(tabulate(results, radius=radius))
    frame = publish("alpha", frames)
    figure = Figure(figsize=(10, 3), layout="constrained")
    names = {"coverage": "Coverage", "rate": "Violation rate", "return": "Return"}
    for panel, (column, name) in zip(figure.subplots(1, 3), names.items()):
        for radius, rows in frame.groupby("radius", sort=False):
            panel.semilogx(levels, rows[column], "o-", label=radius)
        panel.set(xlabel="alpha", ylabel=name)
    figure.axes[0].legend(frameon=False)
    figure.savefig("docs/images/alpha.png", dpi=100)


def safety_filter():
    """On the SAC policies that `benchmarks.peers` trained on the noisy pendulum."""
    study = peers.STUDIES["noisy-pendulum"]
    study = replace(study, contestants=[each for each in study.contestants if each.name == "SAC"])
    policies = saved(compare(study, "runs/benchmarks/peers-noisy-pendulum", workers=WORKERS), "SAC")
    table = {"SAC": {"policies": policies, "checkpoints": None}, "SAC, filtered": {"policies": policies}}
    white = {"noise": "white"}
    publish(
        "filter", [tabulate(run("pendulum", white, variants(train("pendulum", white), table, "Filtered")))]
    )


def memory():
    contestants = []
    for model, kinds in (("gru", ("feedback", "nominal", "shooting")), ("mlp", ("feedback",))):
        table = {f"{model} {kind}": {"controller": kind} for kind in kinds}
        contestants += variants(train("cartpole", SENSOR, model=model), table)
    results = run("cartpole", SENSOR, contestants, episodes=4)
    publish("memory", [tabulate(results)])
    print(results.test([("return", "mlp feedback", 1)]).to_string(index=False))


def choices():
    """With discrete actions, at the default risk."""
    frames, agent = [], Contestant("world-model", steps=STEPS, eval_every=STEPS)
    for count in (3, 9):
        for env, plant in ENVS.items():
            arguments = {"plant": plant, "count": count}
            study = Study("benchmarks.levels:Levels-v0", [agent], arguments, seeds=4, episodes=EPISODES)
            frames.append(tabulate(finished(study, "choices"), env=env, choices=count))
    publish("choices", frames)


def penalty():
    """SAC with a price on each violation: about ten steps' worth of a typical reward."""
    settings = {
        "pendulum": (6000, 30, {"zoo": "Pendulum-v1"}),
        "cartpole": (12_000, 10, {"learning_rate": 1e-3}),
    }
    frames = []
    for env, (steps, price, own) in settings.items():
        own |= peers.FUSED_ADAM
        sac = Contestant("SAC, penalised", "sac", own, steps, eval_every=steps, violation_penalty=price)
        frames.append(tabulate(run(env, {"noise": "white"}, [sac], folder="penalty"), env=env, steps=steps))
        publish("penalty", frames)


PARTS = {
    "verdict": verdict,
    "penalty": penalty,
    "risk": risk,
    "replan": replan,
    "alpha": alpha,
    "filter": safety_filter,
    "memory": memory,
    "choices": choices,
}


def main(parts: tyro.conf.Positional[tuple[str, ...]] = tuple(PARTS), workers: int = WORKERS):
    global WORKERS
    WORKERS = workers
    for part in parts:
        PARTS[part]()


if __name__ == "__main__":
    tyro.cli(main)
