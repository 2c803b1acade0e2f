import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.env_checker import check_env as check_for_sb3

import rmworld_gym  # noqa: F401
from rmworld_gym.envs.radio.channel import losses
from rmworld_gym.envs.radio.city import City, shadowing
from rmworld_gym.envs.radio.gain_map import Grid
from rmworld_gym.envs.radio.kernels import max_weight
from rmworld_gym.envs.radio.scenario import flight_power

ID = "rmworld/MultiUAV-v0"
seeds = given(st.integers(0, 2**31))
quick = settings(max_examples=30, deadline=None, derandomize=True)


@pytest.mark.parametrize(
    ("channel", "h", "r", "chance"),
    [("uma", 50, 500, 0.888749), ("umi", 100, 300, 0.771170), ("rma", 25, 800, 0.9041)],
)
def test_the_chance_of_sight_is_3gpps(channel, h, r, chance):
    assert losses(channel, "urban", 2.6, h, r, np.hypot(h, r)).chance == pytest.approx(chance, abs=1e-6)


@pytest.mark.parametrize(
    ("channel", "h", "d", "expected"),
    [
        ("uma", 100, 520, (96.0515, 110.1533)),
        ("umi", 100, 200, (88.0964, 105.1283)),
        ("rma", 50, 1000, (103.2668, 106.7276)),
    ],
)
def test_losses_are_3gpps(channel, h, d, expected):
    assert losses(channel, "urban", 2.6, h, np.sqrt(d**2 - h**2), d)[1:3] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("terrain", "chance", "mean"),
    [
        ("suburban", 0.999565, 85.57),
        ("urban", 0.610640, 93.86),
        ("dense-urban", 0.289421, 102.26),
        ("high-rise", 0.03365, 118.39),
    ],
)
def test_losses_are_al_houranis(terrain, chance, mean):
    found = losses("al-hourani", terrain, 2, 100, 200, np.hypot(100, 200))
    assert found.chance == pytest.approx(chance, abs=1e-6) and found.mean == pytest.approx(mean, abs=0.01)


def test_flight_power_is_zengs():
    assert flight_power(np.array([0, 10, 20, 30])) == pytest.approx(
        [168.49, 126.0337, 178.3003, 356.2887], abs=1e-4
    )


def test_sight_agrees_with_walking_along_the_ray():
    rng = np.random.default_rng(0)
    city = City.drawn(300, "urban", 60, rng)
    padded, shares, differ, clear = (
        np.pad(city.heights, (0, 2)),
        np.linspace(0, 1, 6000)[:, None, None],
        0,
        [],
    )
    for user in city.street_points(6, rng):
        points = np.vstack([rng.uniform(0, 300, (98, 2)), [user[0], 0], [0, user[1]]])
        ray = user + shares * (points - user)
        cell, indoors = (
            (ray // city.pitch).astype(int),
            np.abs(ray % city.pitch - city.pitch / 2) < city.width / 2,
        )
        hit = indoors.all(axis=2) & (1.5 + 58.5 * shares[..., 0] < padded[cell[..., 0], cell[..., 1]])
        assert not hit[0].any()  # users stand in the street
        clear.append(city.in_sight(user, points, 60))
        differ += np.sum(clear[-1] == hit.any(axis=0))
    assert differ <= 1 and 0.2 < np.mean(clear) < 0.8  # a walk can step over a corner


def test_shadowing_has_unit_variance_and_decorrelates_exponentially():
    grid, rng = Grid.over(np.array([[0.0, 0], [600, 400]]), 8), np.random.default_rng(0)
    fields = np.array([shadowing(grid, 40, rng).reshape(grid.rows, grid.columns) for _ in range(60)])
    found = [
        fields.var(),
        np.mean(fields[:, 5:] * fields[:, :-5]),
        np.mean(fields[..., 10:] * fields[..., :-10]),
    ]
    assert found == pytest.approx(np.exp([0, -1, -2]), abs=0.04)


@seeds
@quick
def test_the_scheduler_serves_links_in_order_of_weight(seed):
    rng = np.random.default_rng(seed)
    uavs, users = rng.integers(1, 6, 2)
    backlogs, weights = rng.exponential(20, users) * (rng.random(users) > 0.2), rng.uniform(0.5, 2, users)
    capacities = rng.exponential(30, (uavs, users))
    expected, left = np.zeros_like(capacities), backlogs.copy()
    for i, u in sorted(np.ndindex(uavs, users), key=lambda link: -(weights * backlogs * capacities)[link]):
        expected[i, u] = max(min(1 - expected[i].sum(), left[u] / capacities[i, u]), 0)
        left[u] -= expected[i, u] * capacities[i, u]
    np.testing.assert_allclose(max_weight(backlogs[None], weights, capacities[None])[0], expected, atol=1e-9)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("arguments", [{}, {"preset": "small", "scheduler": "action", "interference": True}])
def test_it_passes_both_checkers(arguments):
    env = gym.make(ID, render_mode="rgb_array", **arguments).unwrapped
    check_env(env)
    check_for_sb3(env)


def test_making_it_does_not_import_torch():
    code = f"import sys, gymnasium, rmworld_gym; gymnasium.make({ID!r}); sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def write_map(path, **changes):
    """Two users, whose gains rise by 0.1 dB a metre to the east and to the north."""
    x, y = np.linspace(-100, 100, 5), np.linspace(0, 300, 4)
    east, north = np.meshgrid(x, y)
    arrays = {
        "x": x,
        "y": y,
        "users": [[0, 50], [50, 200]],
        "gain_db": [-95 + 0.1 * east, -110 + 0.1 * north],
    }
    np.savez(path, **{name: value for name, value in (arrays | changes).items() if value is not None})
    return path


@pytest.mark.parametrize("interference", [False, True])
def test_a_step_on_an_own_map_follows_the_stated_equations(tmp_path, interference):
    quiet = {"noise": "none", "demand": 0, "first_backlog": 1e4, "no_fly_zones": [], "step_seconds": 0.5}
    own = {
        "uavs": 2,
        "scheduler": "action",
        "weights": [1, 3],
        "energy_weight": 0.1,
        "interference": interference,
    }
    env = gym.make(ID, gain_map=write_map(tmp_path / "map.npz"), **quiet, **own)
    before = env.reset(seed=0)[0].astype(float)
    after, reward, _, _, info = env.step(np.array([2 / 3, 0, 0, 0, 1, 1, -1, 0]))
    np.testing.assert_allclose(after[:4], before[:4] + np.array([5, 0, 0, 0]), atol=1e-4)
    snr = 10 ** ((107 + np.array([-95, -110]) + 0.1 * after[:4].reshape(2, 2)) / 10)
    shares = np.array([[0.5, 0.5], [0, 0.5]])
    sent = np.sum(shares * 10 * np.log2(1 + snr / (1 + interference * snr[::-1])), axis=0)
    np.testing.assert_allclose(info["throughput"], sent, rtol=1e-4)
    np.testing.assert_allclose(after[4:6], before[4:6] - 0.5 * sent, rtol=1e-6)
    np.testing.assert_allclose(info["served_rates"], 10 * np.log2(1 + snr) * (shares > 0), rtol=1e-4)
    np.testing.assert_allclose(info["energy"], [126.0337 / 2, 168.49 / 2], rtol=1e-6)
    assert reward == pytest.approx(-after[4:6] @ [0.25, 0.75] - 0.05 * (126.0337 + 168.49))
    assert info["fairness"] == pytest.approx(sent.sum() ** 2 / (2 * sent @ sent), rel=1e-4)


def test_a_saved_map_and_its_mirror_image_load_as_the_same_gains(tmp_path):
    truth = gym.make(ID, preset="small").unwrapped.world.gains
    truth.save(tmp_path / "city.npz")
    saved = np.load(tmp_path / "city.npz")
    np.savez(
        tmp_path / "flip.npz",
        X=saved["x"],
        Y=saved["y"][::-1],
        users=saved["users"],
        gain_dB=saved["gain_db"][:, ::-1],
    )
    for name in ("city", "flip"):
        loaded = gym.make(ID, gain_map=str(tmp_path / f"{name}.npz")).unwrapped.world.gains
        np.testing.assert_array_equal(loaded.table, truth.table)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"users": None}, "no array 'users'; it has x, y, gain_db"),
        ({"gain_db": -np.ones((2, 5, 4))}, r"\(2, 4, 5\); got \(2, 5, 4\)"),
        ({"gain_db": np.full((2, 4, 5), 90.0)}, "not a loss"),
        ({"gain_db": np.full((2, 4, 5), np.nan)}, "NaN"),
        ({"x": [0, 1, 2, 5, 6]}, "evenly spaced"),
        ({"x": np.array([None] * 5)}, "pickle"),
    ],
)
def test_a_bad_map_is_refused_with_its_cause(tmp_path, change, cause):
    with pytest.raises(ValueError, match=cause):
        gym.make(ID, gain_map=write_map(tmp_path / "map.npz", **change))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"uavs": 10**6}, "uavs must be"),
        ({"size": 10_000, "users": 1000}, "over the limit"),
        ({"height": 15}, "from 22.5"),
        ({"drones": 2}, "unknown argument 'drones'"),
        ({"weights": [1, 2]}, "12 positive"),
        ({"no_fly_zones": [(1, 2)]}, "radius"),
        ({"no_fly_zones": [(300, 300, 900)]}, "no room"),
    ],
)
def test_bad_arguments_are_refused(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        gym.make(ID, **arguments).reset()


def test_cost_marks_the_steps_that_break_a_limit():
    env, seen = gym.make(ID, size=200, uavs=4, no_fly_zones=[(100, 100, 30)]), []
    env.action_space.seed(0)
    for episode in range(5):
        assert env.reset(seed=episode)[1]["cost"] == 0
        for _ in range(30):
            obs, _, terminated, _, info = env.step(env.action_space.sample())
            places = obs[:8].reshape(4, 2)
            gaps = np.linalg.norm(places[:, None] - places, axis=2) + 99 * np.eye(4)
            seen.append(
                [np.abs(places - 100).max() > 100, np.hypot(*(places - 100).T).min() < 30, gaps.min() < 20]
            )
            assert info["cost"] == any(seen[-1]) and not terminated
    assert np.any(seen, axis=0).all()


def test_arrivals_are_bursts_at_the_observed_mean_rates():
    env = gym.make(ID, power=-50, max_episode_steps=2000)
    first = env.reset(seed=0)[0]
    backlogs = np.array([first[6:18]] + [env.step(np.zeros(6))[0][6:18] for _ in range(2000)])
    arrivals = np.diff(backlogs, axis=0)
    assert first[18:].mean() == pytest.approx(10)
    np.testing.assert_allclose(arrivals.mean(axis=0), first[18:], atol=0.8)
    assert arrivals.var(axis=0).sum() == pytest.approx(5 * 120, rel=0.05)


def test_probes_are_noisy_costly_and_change_nothing_else():
    env, twin = (gym.make(ID, map_seed=3, served_labels=False) for _ in range(2))
    env.reset(seed=1), twin.reset(seed=1)
    rng, inner = np.random.default_rng(0), env.unwrapped
    points, users = rng.uniform(0, 600, (5000, 2)), rng.integers(12, size=5000)
    rates, costs = inner.probe(points, users)
    errors = 10 * np.log10(2 ** (rates / 10) - 1) - 107 - inner.world.gains.at(points)[range(5000), users]
    assert (errors.mean(), errors.std()) == pytest.approx((0, 2), abs=0.1)
    assert (
        costs.mean() == pytest.approx(1, abs=0.02) and costs.std() > 0.1 and inner.probe_cost == costs.sum()
    )
    obs, *_, info = env.step(np.zeros(6))
    np.testing.assert_array_equal(obs, twin.step(np.zeros(6))[0])
    assert "served_rates" not in info
    with pytest.raises(ValueError, match="from 0 to 11"):
        inner.probe([1, 1], -1)
