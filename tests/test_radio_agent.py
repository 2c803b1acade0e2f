from functools import partial

import gymnasium as gym
import numpy as np
import pytest

from rmworld_gym import WorldModelAgent
from rmworld_gym.acquisition.scores import Candidates, spend
from rmworld_gym.cli import main
from rmworld_gym.envs.radio.gain_map import Grid
from rmworld_gym.experiments import Contestant, Study, compare
from rmworld_gym.experiments.evaluation import evaluate
from rmworld_gym.models.field import Field
from rmworld_gym.models.queues import smooth_backlog
from rmworld_gym.models.radio import RadioModel

ID = "rmworld/MultiUAV-v0"
small = partial(gym.make, ID, preset="small", map_seed=100)


@pytest.fixture(scope="module")
def trained():
    return WorldModelAgent(small(), query_budget=400).learn(150)


@pytest.mark.parametrize("count", [10, 200])
def test_a_field_is_the_gaussian_process_on_its_nodes(count):
    rng, grid = np.random.default_rng(0), Grid(np.array([[0.0, 0], [40, 30]]), 5, 4)
    prior, guess = (
        9 * np.exp(-np.linalg.norm(grid.nodes[:, None] - grid.nodes, axis=2) / 20),
        rng.normal(size=20),
    )
    field, points, levels = Field(grid, guess, prior), rng.uniform(0, 30, (count, 2)), rng.normal(size=count)
    field.learn(points, levels, 2.0)
    hats = np.prod((1 - np.abs(points[:, None] - grid.nodes) / 10).clip(0), axis=2)
    gain = prior @ hats.T @ np.linalg.inv(hats @ prior @ hats.T + 4 * np.eye(count))
    np.testing.assert_allclose(field.levels, guess + gain @ (levels - hats @ guess), atol=2e-3)
    np.testing.assert_allclose(
        field.deviation(points) ** 2, np.diag(hats @ (prior - gain @ hats @ prior) @ hats.T), atol=2e-3
    )


def test_spending_matches_brute_force_over_two_posteriors_with_costs():
    rng = np.random.default_rng(0)
    features, slopes, costs = (
        rng.normal(size=(2, 8, 4)),
        rng.normal(size=(2, 3, 4)),
        rng.uniform(0.5, 2, (2, 8)),
    )

    def variance(picks):
        rows = [features[group, [i for g, i in picks if g == group]] for group in range(2)]
        return sum(np.trace(G @ np.linalg.inv(np.eye(4) + X.T @ X / 3) @ G.T) for G, X in zip(slopes, rows))

    picks, left = [], 6.0
    while offers := [each for each in np.ndindex(2, 8) if each not in picks and costs[each] <= left]:
        picks.append(max(offers, key=lambda each: (variance(picks) - variance([*picks, each])) / costs[each]))
        left -= costs[picks[-1]]
    assert list(spend([Candidates(*group, noise=3) for group in zip(features, slopes, costs)], 6)) == picks


@pytest.mark.parametrize("interference", [False, True])
def test_the_backlogs_slopes_match_finite_differences(interference):
    rng = np.random.default_rng(0)
    scenario = small(
        interference=interference, weights=rng.uniform(1, 2, 8), step_seconds=0.7
    ).unwrapped.scenario
    queues, demands, weights = rng.exponential(20, 8), rng.exponential(10, 8), rng.uniform(1, 2, 6)
    total = partial(smooth_backlog, scenario, queues, demands, weights=weights)
    gains, nudges = rng.normal(-95, 8, (6, 2, 8)), 1e-4 * np.eye(96).reshape(-1, 6, 2, 8)
    expected = [(total(gains + nudge)[0] - total(gains - nudge)[0]) / 2e-4 for nudge in nudges]
    np.testing.assert_allclose(total(gains)[1].ravel(), expected, atol=1e-6)


def test_given_the_true_map_the_model_predicts_a_calm_env():
    env = small(noise="none", demand=0, interference=True, energy_weight=0.01)
    model, (obs, _) = RadioModel(env.unwrapped.scenario), env.reset(seed=0)
    model.gains = env.unwrapped.world.gains
    for action in np.random.default_rng(0).uniform(-1, 1, (15, 4)).astype(np.float32):
        predicted = model.step(obs[None], action[None])[0]
        obs, reward, *_ = env.step(action)
        np.testing.assert_allclose(predicted, [*obs, reward, 0], atol=0.01)


def test_it_learns_the_map_drains_the_queues_and_keeps_the_limits(trained):
    class Hover:
        def predict(self, *_, **__):
            return np.zeros(4), None

    flown, hovered = (evaluate(policy, small, 2, seed=0) for policy in (trained, Hover()))
    assert flown.mean_return > hovered.mean_return / 2 and flown.violations.sum() <= 2
    env = small().unwrapped
    truth, formula = env.world.gains, RadioModel(env.scenario).gains
    learned, guessed = (
        np.std(each.at(truth.grid.nodes) - truth.table) for each in (trained.model.gains, formula)
    )
    assert learned < 0.85 * guessed


def test_every_label_and_probe_is_counted(trained):
    labels = trained.model.labels
    assert (
        trained.num_labels
        == len(labels.users) + 150
        == len(labels.users) + trained.policy.noise.residuals.count
    )
    assert trained.query_cost == pytest.approx(trained.admission.unwrapped.probe_cost)
    assert 199 < trained.query_cost <= 200  # nine windows of eighteen have closed


def test_without_labels_it_learns_nothing_from_the_queues_or_the_true_map():
    env = small(served_labels=False)
    agent = WorldModelAgent(env, query_budget=0).learn(40)
    other_city = small(map_seed=101).unwrapped.world.gains
    np.testing.assert_array_equal(agent.model.gains.table, RadioModel(env.unwrapped.scenario).gains.table)
    obs, advice = env.reset(seed=0)[0], []
    for world in (env.unwrapped.world, env.unwrapped.world._replace(gains=other_city)):
        env.unwrapped.world = world
        advice.append(WorldModelAgent(env).predict(obs)[0])
    np.testing.assert_array_equal(*advice)


@pytest.mark.parametrize("acquisition", ["decision", "entropy", "random"])
def test_it_admits_its_fraction_of_the_reports_from_an_own_loop(acquisition):
    env = small()
    agent, obs, reports = (
        WorldModelAgent(env, admit_fraction=0.25, acquisition=acquisition),
        env.reset(seed=0)[0],
        0,
    )
    for action in np.random.default_rng(0).uniform(-0.3, 0.3, (32, 4)):
        next_obs, reward, terminated, truncated, info = env.step(action)
        agent.observe(obs, action, reward, next_obs, terminated, truncated, info)
        obs, reports = next_obs, reports + np.count_nonzero(info["served_rates"])
    assert np.sum(~agent.model.labels.probed) == reports // 4 and 30 < agent.query_cost < 300 / 9


def test_a_checkpoint_keeps_the_map_and_refuses_another_city(trained, tmp_path):
    trained.save(tmp_path / "uav")
    obs, loaded = small().reset(seed=5)[0], WorldModelAgent.load(tmp_path / "uav")
    np.testing.assert_array_equal(loaded.predict(obs)[0], trained.predict(obs)[0])
    for ours, theirs in zip(trained.model.fields, loaded.model.fields):
        np.testing.assert_allclose(*(each.deviation(ours.grid.nodes) for each in (ours, theirs)), atol=1e-6)
    resumed = WorldModelAgent.load(tmp_path / "uav", small(noise="gust"), replan_every=4).learn(12)
    assert resumed.query_cost > trained.query_cost and resumed.num_timesteps == 162
    with pytest.raises(ValueError, match="other users"):
        WorldModelAgent.load(tmp_path / "uav", small(map_seed=1))


def test_a_limit_of_ones_own_is_kept_beside_the_no_fly_zones():
    agent = WorldModelAgent(small(), limits=lambda obs, action: action[:, :1] - 0.2).learn(20)
    assert agent.policy.limit_count == 1 + 2 * 2 + 1
    assert max(agent.predict(small().reset(seed=seed)[0])[0][0] for seed in range(5)) < 0.21


@pytest.mark.parametrize(
    ("env", "arguments", "cause"),
    [
        (lambda: gym.wrappers.NormalizeObservation(small()), {}, "NormalizeObservation changes"),
        (lambda: gym.wrappers.RescaleAction(small(), 0, 1), {}, "RescaleAction changes"),
        (lambda: small(scheduler="action"), {}, "max-weight"),
        (small, {"limits": lambda obs, action: obs[:, 5:6] - 50}, r"obs\[:4\]"),
        (small, {"limits": (-np.inf, 500)}, r"obs\[:4\]"),
        (small, {"reward": lambda obs, action, next_obs: obs[:, 0]}, "its own reward"),
        (lambda: "Pendulum-v1", {"model": "radio"}, "needs an env with a radio scenario"),
    ],
)
def test_what_the_radio_model_cannot_serve_is_refused(env, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        WorldModelAgent(env(), **arguments)


def test_training_writes_the_animation_and_the_maps(tmp_path, capsys):
    short = ["--env-args", "preset=small", "max_episode_steps=10", "--steps", "40", "--episodes", "2"]
    main(["train", "--env", ID, *short, "--out", str(tmp_path)])
    assert "with queries that cost 33" in capsys.readouterr().out
    assert {"result.gif", "maps.png", "plan.png"} <= {path.name for path in tmp_path.iterdir()}


def test_a_study_gives_each_seed_its_city_and_notices_a_changed_map_file(tmp_path):
    def returns(**options):
        study = Study(ID, [Contestant("ppo")], steps=0, episodes=1, first_seed=4, seeds=1, **options)
        return compare(study, tmp_path / "study", workers=0).measures["return"][0]

    assert returns(seed_arg="map_seed") == returns(env_args={"map_seed": 4}) != returns()
    found = []
    for seed in (1, 2):
        small(map_seed=seed).unwrapped.world.gains.save(tmp_path / "map.npz")
        found.append(returns(env_args={"gain_map": str(tmp_path / "map.npz")}))
    assert found[0] != found[1]
