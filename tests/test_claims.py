"""What the commands print was measured: violations, terminations, probes and baselines' settings."""

import json
import re

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest
from contestants import LINE, Constant
from stable_baselines3 import PPO

from rmworld_gym import WorldModelAgent
from rmworld_gym.agents.baselines import baseline_settings
from rmworld_gym.cli import main
from rmworld_gym.envs.limits import Limits
from rmworld_gym.experiments import Contestant, Study, compare
from rmworld_gym.experiments.evaluation import evaluate

INF = np.inf
RAMP = "test_claims:Ramp-v0"


class Ramp(gym.Env):
    """Observes its step, 1 to 10, whatever the action. If fragile, a full push ends it at step 4."""

    observation_space, action_space = gym.spaces.Box(-INF, INF, (1,)), gym.spaces.Box(-1, 1, (1,))

    def __init__(self, declares=None, reports=False, bias=0, fragile=False):
        self.reports, self.bias, self.fragile = reports, bias, fragile
        if declares:
            self.limits = Limits(np.array([-INF]), np.array([declares]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.t = 0
        return np.float32([self.bias]), {}

    def step(self, action):
        self.t += 1
        info = {"cost": self.limits.cost(np.array([self.t]))} if self.reports else {}
        return (
            np.float32([self.t + self.bias]),
            0.0,
            bool(self.fragile and action[0] == 1 and self.t == 4),
            False,
            info,
        )


gym.register("Ramp-v0", Ramp, max_episode_steps=10)


def past_seven(obs, action):
    return obs - 7.5


def own_limits(env, seed):
    return WorldModelAgent(env, seed, limits=past_seven)


@pytest.mark.parametrize(
    ("arguments", "limits", "expected"),
    [
        ({}, (-INF, 7.5), 3),
        ({}, past_seven, 3),  # the episode's last state counts
        ({}, lambda obs, action: obs + 0.01 * action - 7.5, 2),  # the state in which each action is taken
        ({"declares": 8.5}, None, 2),
        ({"declares": 8.5, "reports": True}, (-INF, 5.5), 5),
        ({"declares": 8.5, "reports": True}, (2.5, INF), 4),
        ({"declares": 8.5, "reports": True, "bias": 3}, None, 2),  # the env knows better than its sensor
    ],
)
def test_evaluation_and_training_count_the_envs_cost_and_the_agents_limits(arguments, limits, expected):
    agent = WorldModelAgent(gym.make(RAMP, **arguments), limits=limits, exploration=0.1)
    assert evaluate(agent, lambda: gym.make(RAMP, **arguments), 2, 0).violations.tolist() == [expected] * 2
    logged = {}
    agent.logger.dump = lambda step: logged.update(agent.logger.name_to_value)
    assert agent.learn(10) and logged["rollout/violations"] == expected


def test_train_evaluate_and_diagnose_count_the_limits_given(tmp_path, capsys):
    main([*f"train --env {RAMP} --steps 30 --agent-args limits=-inf,7.5 --out".split(), str(tmp_path)])
    main(["evaluate", str(tmp_path)])
    main(["diagnose", str(tmp_path), "--episodes", "20"])
    printed, episodes = capsys.readouterr().out, pd.read_csv(tmp_path / "episodes.csv")
    assert len(re.findall(r"violations +30.00% of steps", printed)) == printed.count("1.00%: broken") == 3
    assert episodes["violations"].tolist() == [3, 3, 3]
    assert json.loads((tmp_path / "result.json").read_text())["verdict"] == "broken"


def test_a_few_clean_episodes_do_not_show_a_risk_and_the_command_given_settles_it(tmp_path, capsys):
    main(
        [
            *f"train --env {RAMP} --steps 10 --risk 0.1 --episodes 2".split(),
            *["--agent-args", "limits=-inf,99", "--out"],
            str(tmp_path),
        ]
    )
    printed = capsys.readouterr().out
    assert "not shown" in printed and "holds" not in printed
    main(printed.partition("To settle the risk: rmworld ")[2].split())
    assert "10.00%: holds" in capsys.readouterr().out


def ramp(*contestants, **fields):
    return Study(RAMP, contestants, **{"steps": 20, "eval_every": 20, "episodes": 2, "seeds": 1} | fields)


def test_all_contestants_are_judged_on_the_limits_that_one_is_given(tmp_path):
    limited = Contestant("world-model", settings={"limits": [-INF, 7.5], "exploration": 0.1})
    results = compare(
        ramp(limited, Contestant("sac"), Contestant("still", Constant(0.0))), tmp_path, workers=0
    )
    assert results.measures["violation_rate"].tolist() == [0.3] * 3
    assert results.measures["train_violations"].tolist() == [6, 6, 0]
    assert "1.00%: broken" in (tmp_path / "report.html").read_text()


def test_leaving_out_the_limited_contestant_does_not_change_how_the_others_are_judged(tmp_path):
    (tmp_path / "study.toml").write_text(
        f'env = "{RAMP}"\nsteps = 10\nseeds = 1\n[[contestants]]\nname = "sac"\n'
        '[[contestants]]\nname = "world-model"\nsettings.limits = [-inf, 7.5]\n'
    )
    main(
        [
            "compare",
            "--study",
            str(tmp_path / "study.toml"),
            "--out",
            str(tmp_path),
            *["--agents", "sac", "--workers", "0"],
        ]
    )
    assert pd.read_csv(tmp_path / "results.csv").set_index("measure").loc["violation_rate", "value"] == 0.3


def test_limits_inside_a_factory_are_reported_apart_until_the_study_names_them(tmp_path):
    pair = Contestant("ours", "test_claims:own_limits"), Contestant("still", Constant(0.0))
    apart = compare(ramp(*pair), tmp_path, workers=0).measures
    assert apart["violation_rate"].tolist() == [0, 0] and apart["own_violation_rate"][0] == 0.3
    shared = compare(ramp(*pair, limits="test_claims:past_seven"), tmp_path, workers=0).measures
    assert shared["violation_rate"].tolist() == [0.3, 0.3] and "own_violation_rate" not in shared


def test_seeds_that_share_their_starts_count_as_one_set_of_episodes(tmp_path):
    study = Study(LINE, [Contestant("still", Constant(0.0))], episodes=10, seeds=8, evaluation_seed=0)
    assert compare(study, tmp_path, workers=0).violations("still").upper == pytest.approx(
        1 - 0.05**0.1, rel=0.02
    )


class Crasher(Constant):
    def __init__(self, env, seed, probes=0, queries=0):
        super().__init__(1.0)
        self.env, self.probes, self.queries = env, probes, queries

    def predict(self, obs, **_):
        return np.ones(self.env.action_space.shape), None

    def learn(self, steps):
        obs, _ = self.env.reset()
        for _ in range(self.queries):
            self.env.unwrapped.simulator(0).step(obs, np.ones(1))
        while True:
            if self.probes:
                self.env.unwrapped.probe(np.full((self.probes, 2), 100), 0)
            if any(self.env.step(self.predict(obs)[0])[2:4]):
                self.env.reset()


def test_compare_counts_terminations_in_training_and_evaluation(tmp_path):
    results = compare(
        ramp(
            Contestant("test_claims:Crasher"), Contestant("still", Constant(0.0)), env_args={"fragile": True}
        ),
        tmp_path,
        workers=0,
    )
    assert results.measures[["train_terminations", "termination_rate"]].to_numpy().tolist() == [
        [5, 1],
        [0, 0],
    ]


@pytest.mark.parametrize("agent", ["world-model", "ppo"])
def test_train_counts_terminations_and_not_time_limits(tmp_path, capsys, agent):
    own = ["--agent-args", "n_envs=1"] * (agent == "ppo")
    main(
        [
            *[
                "train",
                "--env",
                "CartPole-v1",
                "--env-args",
                "max_episode_steps=15",
                "--steps",
                "200",
                "--agent",
            ],
            agent,
            *own,
            "--out",
            str(tmp_path),
        ]
    )
    episodes = pd.read_csv(tmp_path / "episodes.csv")
    ended, short = episodes["terminated"] == 1, episodes["return"] < 15
    assert ended[short].all() and short.any() and not ended.all()
    assert f"{ended.sum()} of {len(episodes)} in training" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("env", "settings", "queries"),
    [("rmworld/MultiUAV-v0", {"probes": 1000}, 11_000), ("rmworld/NoisyPendulum-v0", {"queries": 7}, 7)],
)
def test_a_rivals_probes_and_simulator_queries_are_labels(tmp_path, env, settings, queries):
    study = Study(
        env,
        [Contestant("test_claims:Crasher", settings=settings)],
        steps=10,
        eval_every=10,
        seeds=1,
        episodes=1,
    )
    found = compare(study, tmp_path, workers=0).measures.iloc[0]
    assert (found["steps"], found["labels"], found["queries"]) == (10, 10 + queries, queries)


def test_zoos_nearest_version_serves_and_is_named(tmp_path, capsys):
    assert baseline_settings("ppo", "InvertedPendulum-v5")["n_steps"] == 32
    assert baseline_settings("ppo", "Hopper-v5")["learning_rate"] == 9.80828e-05
    assert baseline_settings("ppo", "mine/Hopper-v5") == {}
    options = "--env InvertedPendulum-v5 --steps 32 --episodes 1 --out"
    main(["train", "--agent", "ppo", *options.split(), str(tmp_path / "run")])
    assert "RL Zoo's InvertedPendulum-v2" in capsys.readouterr().out
    assert PPO.load(tmp_path / "run/checkpoint.zip").n_steps == 32
    main(
        [
            "compare",
            *["--agents", "ppo", "--seeds", "1", "--workers", "0"],
            *options.split(),
            str(tmp_path / "study"),
        ]
    )
    assert "InvertedPendulum-v2" in (tmp_path / "study/report.html").read_text()


def test_zoos_warm_up_does_not_use_up_a_short_budget(tmp_path):
    study = Study("Hopper-v5", [Contestant("sac")], steps=110, eval_every=110, seeds=1, episodes=1)
    results = compare(study, tmp_path, workers=0)
    assert results.versions["settings"].tolist() == ["RL Zoo's Hopper-v4, learning_starts=100"]
    assert results.curves["mean_return"].nunique() == 2  # it has learned something


def test_train_keeps_every_transition_by_default(tmp_path):
    main([*f"train --env {RAMP} --steps 48 --episodes 1 --out".split(), str(tmp_path)])
    assert len(WorldModelAgent.load(tmp_path / "checkpoint.zip").admission.buffer) == 48
