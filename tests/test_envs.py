import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats
from stable_baselines3.common.env_checker import check_env as check_env_for_sb3

from rmworld_gym.adapters.declared import declared_limits
from rmworld_gym.envs.noise import Noise
from rmworld_gym.wrappers import AddLimits, AddNoise

PENDULUM, CARTPOLE = "rmworld/NoisyPendulum-v0", "rmworld/NoisyCartPole-v0"
VARIANTS = [
    (PENDULUM, {}),
    (PENDULUM, {"noise": "heavy", "sensor_noise": 0.1}),
    (CARTPOLE, {"noise": "gust"}),
    (CARTPOLE, {"task": "swingup", "sensor_noise": [0.01, 0, 0, 0.1, 0.1]}),
]


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric)")
@pytest.mark.parametrize(("name", "arguments"), VARIANTS)
def test_envs_pass_both_checkers(name, arguments):
    check_env(gym.make(name, **arguments).unwrapped)
    check_env_for_sb3(gym.make(name, **arguments))


def test_envs_render_without_a_display_or_torch():
    program = f"""
import sys, gymnasium as gym, rmworld_gym
for name in {PENDULUM!r}, {CARTPOLE!r}:
    env = gym.make(name, render_mode="rgb_array")
    env.reset(seed=0)
    first = env.render()
    for _ in range(5):
        env.step(env.action_space.high)
    assert first.dtype == "uint8" and (first != env.render()).any()
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True, env={"MUJOCO_GL": "disable"})


@given(st.integers(0, 2**31))
@settings(max_examples=10, deadline=None, derandomize=True)
def test_quiet_pendulum_is_gymnasiums_step_for_step(seed):
    ours, theirs = gym.make(PENDULUM, noise="none"), gym.make("Pendulum-v1")
    for episode_seed in (seed, None):
        np.testing.assert_array_equal(ours.reset(seed=episode_seed)[0], theirs.reset(seed=episode_seed)[0])
        for action in np.random.default_rng(seed).uniform(-3, 3, (200, 1)).astype(np.float32):
            mine, other = ours.step(action), theirs.step(action)
            np.testing.assert_allclose(mine[0], other[0], atol=1e-4)
            assert mine[1] == pytest.approx(other[1], abs=1e-3) and mine[2:4] == other[2:4]


def test_cartpole_follows_its_equations_of_motion():
    def rates(_, state, force):
        _, angle, velocity, spin = state
        cart, pole, half = 1.0, 0.1, 0.5
        coupling = pole * half * np.cos(angle)
        mass = [[cart + pole, coupling], [coupling, 4 / 3 * pole * half**2]]
        push = force - 0.1 * velocity + pole * half * spin**2 * np.sin(angle)
        return [
            velocity,
            spin,
            *np.linalg.solve(mass, [push, pole * 9.81 * half * np.sin(angle) - 0.002 * spin]),
        ]

    env = gym.make(CARTPOLE, task="swingup", noise="none")
    (x, cos, sin, velocity, spin), _ = env.reset(seed=1)
    state = [x, np.arctan2(sin, cos), velocity, spin]
    for push in 0.5 * np.cos(np.arange(40) / 4):
        state = integrate.solve_ivp(rates, (0, 0.05), state, args=(10 * push,), rtol=1e-10).y[:, -1]
        expected = [state[0], np.cos(state[1]), np.sin(state[1]), *state[2:]]
        np.testing.assert_allclose(env.step(np.array([push], np.float32))[0], expected, atol=2e-3)


@pytest.mark.parametrize(
    ("name", "arguments", "index", "limit"),
    [(PENDULUM, {"speed_limit": 0.5}, 2, 0.5), (CARTPOLE, {"task": "swingup"}, 0, 1.5)],
)
def test_a_broken_limit_is_reported_from_the_true_state_and_ends_nothing(name, arguments, index, limit):
    clear, blurred = gym.make(name, **arguments), gym.make(name, sensor_noise=1.0, **arguments)
    clear.reset(seed=3), blurred.reset(seed=3)
    costs = []
    for _ in range(100):
        obs, _, terminated, _, info = clear.step(clear.action_space.high)
        assert info["cost"] == (abs(obs[index]) > limit) == blurred.step(clear.action_space.high)[4]["cost"]
        assert not terminated
        costs.append(info["cost"])
    assert 0 < sum(costs) < len(costs)


@pytest.mark.parametrize(("kind", "correlation"), [("white", 0), ("gust", 0.9), ("heavy", 0)])
def test_noise_has_the_stated_distribution(kind, correlation):
    noise = Noise(kind, 2.0, (20,))
    noise.reset(np.random.default_rng(0))
    samples = np.array([noise.sample() for _ in range(4000)])
    law = stats.t(3, scale=2 / np.sqrt(3)) if kind == "heavy" else stats.norm(scale=2)
    assert stats.kstest(samples[::50].ravel(), law.cdf).pvalue > 0.01
    assert np.corrcoef(samples[1:].ravel(), samples[:-1].ravel())[0, 1] == pytest.approx(
        correlation, abs=0.02
    )


@pytest.mark.filterwarnings("ignore")
def test_noise_and_limits_wrap_any_env():
    high = np.array([np.inf, np.inf, 1.0])
    env = AddNoise(AddLimits(gym.make("Pendulum-v1"), -high, high), "gust", 0.3, sensor_noise=[0, 0, 0.5])
    check_env(env, skip_render_check=True)
    np.testing.assert_array_equal(declared_limits(env).high, high)
    env.reset(seed=0)
    errors = []
    for _ in range(200):
        obs, _, _, _, info = env.step(np.zeros(1, np.float32))
        assert info["cost"] == (abs(env.unwrapped.state[1]) > 1)
        errors.append(obs[2] - env.unwrapped.state[1])
    assert np.std(errors) == pytest.approx(0.5, rel=0.2)


def test_limits_are_not_applied_to_observations_that_a_wrapper_changed():
    with pytest.raises(ValueError, match="NormalizeObservation may change the observation"):
        declared_limits(gym.wrappers.NormalizeObservation(gym.make(PENDULUM)))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"noise": "pink"}, "noise must be one of"),
        ({"noise_scale": -1}, "noise scale"),
        ({"sensor_noise": [1, 2]}, "noise scale"),
        ({"gust_correlation": 1}, "gust_correlation"),
        ({"task": "dance"}, "task must be one of"),
    ],
)
def test_wrong_arguments_are_named(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        gym.make(CARTPOLE, **arguments)
