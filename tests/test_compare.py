import time
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from contestants import LINE, Climber, Constant
from filelock import FileLock

from rmworld_gym.agents.baselines import make_baseline
from rmworld_gym.experiments import Contestant, Study, compare, load_policy
from rmworld_gym.experiments.episodes import episode_seed
from rmworld_gym.experiments.evaluation import evaluate
from rmworld_gym.experiments.studies import comparison

SMALL = {"policy_kwargs": {"net_arch": [8]}, "batch_size": 16}


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.setattr(comparison, "write_report", lambda results: None)
    return lambda study, **options: compare(study, tmp_path, workers=0, **options)


def climber(name="climber", settings=(), **fields):
    return Contestant(name, "contestants:Climber", dict(settings), **fields)


def line(*contestants, **fields):
    return Study(LINE, contestants, **{"steps": 16, "eval_every": 4, "episodes": 2, "seeds": 1, **fields})


def started(log):
    return [int(entry.split()[0]) for entry in log.read_text().splitlines()]


def test_measures_match_a_learner_worked_out_by_hand(run):
    # After n steps the action is n / 16, and the return 5 n / 16. Steps 9 to 15 are violations.
    results = run(line(climber(violation_penalty=3), threshold=2.4))
    expected = {"return": 5, "auc": 2.5, "steps_to_threshold": 8, "steps": 16, "labels": 16}
    expected |= {"train_violations": 7, "violation_rate": 1, "earned": 7.5 - 3 * 2 * 7}
    assert results.measures.iloc[0][list(expected)].to_dict() == pytest.approx(expected)
    assert results.curves["steps"].tolist() == [0, 4, 8, 12, 16]


def test_a_short_budget_keeps_its_last_return_in_the_area(run):
    results = run(line(climber(), climber("short", steps=8)))
    assert results.measures["auc"].tolist() == pytest.approx([2.5, (1.25 + 2.5) / 2])


def test_runs_that_never_reach_the_threshold_count_as_losses(run):
    slow = climber("slow", {"learning_rate": 0.001})
    study = line(climber(), slow, threshold=1, stop_at_threshold=True, seeds=6, tests=["steps_to_threshold"])
    results = run(study)
    assert results.measures["steps"].tolist() == [4] * 6 + [16] * 6
    assert "auc" not in results.measures
    assert results.tests.loc[0, ["wins", "p", "verdict"]].tolist() == [6, 2 / 64, "better"]
    # 4 steps against more than 16 shows a factor of 3, and cannot show one of 5.
    claims = results.test([("steps_to_threshold", "slow", 3), ("steps_to_threshold", "slow", 5)])
    assert claims["wins"].tolist() == [6, 0]


def test_contestants_share_the_noise_of_a_seed_and_seeds_differ(run):
    pair = Contestant("a", Constant(0.0)), Contestant("b", Constant(0.25))
    returns = run(line(*pair, env_args={"noise": 1.0}, seeds=2)).episodes["return"].to_numpy()
    assert returns[4:] - returns[:4] == pytest.approx(1.25)
    assert len(set(returns[:4])) == 4


def test_an_evaluation_seed_gives_every_seed_the_same_starts(run):
    still = Contestant("still", Constant(0.0))
    own, shared = (
        run(Study("Pendulum-v1", [still], seeds=3, episodes=1, evaluation_seed=seed)) for seed in (None, 0)
    )
    assert own.measures["return"].nunique() == 3
    assert (shared.measures["return"] == own.measures["return"][0]).all()


def test_evaluation_is_off_the_clock(run, monkeypatch):
    now = [0.0]

    def costing(method, seconds):
        def slow(*args, **kwargs):
            now[0] += seconds
            return method(*args, **kwargs)

        return slow

    monkeypatch.setattr(time, "process_time", lambda: now[0])
    monkeypatch.setattr(Climber, "predict", costing(Climber.predict, 100))
    monkeypatch.setattr(Climber, "__init__", costing(Climber.__init__, 2))
    monkeypatch.setattr(Climber, "learn", costing(Climber.learn, 1))
    study = line(Contestant("slow", "test_compare:make_climber"))
    assert run(study).curves["cpu_seconds"].tolist() == [3] * 5


def make_climber(env, its_seed):
    return Climber(env, its_seed)


def test_only_new_or_changed_runs_are_done(run, tmp_path):
    log = tmp_path / "log"
    study = line(climber(settings={"log": str(log)}))
    run(study)
    renamed = replace(study.contestants[0], name="renamed")
    run(replace(study, contestants=[renamed, climber("other")], seeds=2, threshold=1))
    assert started(log) == [0, 1]
    changes = [{"steps": 12}, {"episodes": 3}, {"eval_every": 8}, {"env_args": {"noise": 1}}]
    changes += [{"contestants": [replace(renamed, violation_penalty=1)]}]
    for change in changes:
        run(replace(study, **change))
    run(study)
    assert started(log) == [0, 1] + [0] * len(changes)


def test_editing_a_factory_discards_its_results(run, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    source = tmp_path / "edited_factory.py"
    source.write_text("from contestants import Climber\n")
    study = line(Contestant("edited_factory:Climber"))
    run(study)
    assert len(run(study, run_missing=False).runs) == 1
    source.write_text("from contestants import Climber  # changed\n")
    assert run(study, run_missing=False).failures["error"].tolist() == ["not run yet"]


def test_editing_a_module_that_a_factory_imports_discards_its_results_too(run, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "outer_factory.py").write_text("from inner_helper import Climber\n")
    (helper := tmp_path / "inner_helper.py").write_text("from contestants import Climber\n")
    study = line(Contestant("outer_factory:Climber"))
    run(study)
    helper.write_text("from contestants import Climber  # changed\n")
    assert not run(study, run_missing=False).runs


def test_a_sweep_picks_the_fastest_rate_on_other_seeds(run, tmp_path):
    swept = climber(settings={"log": str(tmp_path / "log")}, learning_rates=[0.001, 0.25, 0.0625])
    results = run(line(swept, threshold=4, sweep_seeds=1))
    assert results.sweeps.query("chosen")["learning_rate"].tolist() == [0.25]
    assert results.measures["steps_to_threshold"].tolist() == [4]
    assert started(tmp_path / "log") == [1_000_000] * 3 + [0]


@pytest.mark.parametrize(
    ("agent", "settings"),
    [
        ("sac", SMALL | {"learning_starts": 100}),
        ("ppo", SMALL | {"n_steps": 16, "n_epochs": 2, "learning_rate": "lin_0.01", "normalize": True}),
    ],
)
def test_evaluated_training_equals_plain_training_and_survives_saving(run, agent, settings):
    model = make_baseline(agent, lambda: gym.make("Pendulum-v1"), 0, **settings).learn(128)
    env, normalizer, expected = gym.make("Pendulum-v1"), model.get_vec_normalize_env(), 0.0
    obs, _ = env.reset(seed=episode_seed(0, 0))
    for _ in range(200):
        seen = normalizer.normalize_obs(obs) if normalizer else obs
        obs, reward, *_ = env.step(model.predict(seen, deterministic=True)[0])
        expected += reward

    trained = Contestant(agent, settings=settings, save_policy=True)
    study = Study("Pendulum-v1", [trained], steps=128, eval_every=55, episodes=1, seeds=1)
    path, statistics = run(study).policy_paths(agent, 0)
    from_file = Contestant("file", str(path), {"vec_normalize": statistics})
    results = run(replace(study, contestants=[trained, from_file, Contestant("live", model)]))
    assert results.measures["return"].tolist() == pytest.approx([expected] * 3, rel=1e-5)
    assert results.measures["steps"].tolist() == [128, 0, 0]
    loaded = evaluate(load_policy(path, statistics), lambda: env, 1, 0)
    assert loaded.mean_return == pytest.approx(expected, rel=1e-5)


def test_a_failed_run_is_reported_and_the_rest_go_on(run):
    results = run(line(climber(settings={"fail": 1}), climber("whole"), seeds=3))
    assert results.failures[["contestant", "seed"]].to_numpy().tolist() == [["climber", 1]]
    assert "this seed [fails]" in results.failures["error"][0]
    assert results.tests["pairs"].tolist() == [2, 2]


def test_a_nan_reward_fails_the_run_by_name(run):
    assert "reward is nan" in run(line(Contestant("nan", Constant(np.nan)))).failures["error"][0]


def test_two_comparisons_cannot_share_a_folder(run, tmp_path):
    with FileLock(tmp_path / ".lock"), pytest.raises(OSError, match="another comparison"):
        run(line(climber()))


@pytest.mark.parametrize(
    ("study", "message"),
    [
        (line(Contestant("sacc")), "unknown agent 'sacc'"),
        (line(Contestant("sac", settings={"gama": 1})), "no setting 'gama'"),
        (line(Contestant("contestants:Missing")), "cannot import"),
        (line(climber(settings={"f": lambda: 0})), "plain data"),
        (line(climber(), tests=["speed"]), "cannot test 'speed'"),
        (line(climber(), env_args={"nois": 1}), "nois"),
        (Study("Nowhere-v0", [climber()]), "cannot make env"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(run, tmp_path, study, message):
    with pytest.raises(ValueError, match=message):
        run(study)
    assert not list(tmp_path.iterdir())
