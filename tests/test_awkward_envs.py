"""Envs and models as users bring them give the clean result, or a refusal that names the cause."""

import os
import pickle
import shutil
import subprocess
import sys
import warnings
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import wrappers
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv
from torch import nn

import rmworld_gym
from rmworld_gym import WorldModelAgent
from rmworld_gym.experiments.evaluation import evaluate
from rmworld_gym.models.torch_model import TorchDynamics
from rmworld_gym.wrappers import (
    AddLimits,
    DecisionWeightedAdmission,
    DisturbanceFeedbackPolicy,
    Pool,
    SafetyFilter,
)

NOISY, INF = "rmworld/NoisyPendulum-v0", np.inf
VECTORS = {
    "sync": gym.vector.SyncVectorEnv,
    "async": gym.vector.AsyncVectorEnv,
    "dummy": DummyVecEnv,
    "subproc": partial(SubprocVecEnv, start_method="fork"),
}


class Puck(gym.Env):
    """A position, measured from `origin`, and a speed. The best place is 0."""

    observation_space = gym.spaces.Box(-INF, INF, (2,), np.float64)

    def __init__(self, origin=0.0, unit=1.0, scribbles=False, wage=None, bound=1.0):
        self.origin, self.unit, self.scribbles, self.wage = origin, unit, scribbles, wage
        self.action_space = gym.spaces.Box(-bound, bound, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.v = self.np_random.uniform(-1, 1), 0.0
        return np.array([self.origin + self.unit * self.x, self.v]), {}

    def step(self, action):
        self.v = 0.9 * self.v + 0.1 * float(action[0])
        self.x += 0.2 * self.v
        if self.scribbles:
            action *= -3
        reward = -(self.x**2) if self.wage is None else self.wage
        return np.array([self.origin + self.unit * self.x, self.v]), reward, False, False, {}


def puck(**arguments):
    return wrappers.TimeLimit(Puck(**arguments), 50)


def score(agent, **arguments):
    return evaluate(agent, partial(puck, **arguments), 4, 0).mean_return


def actions_of(agent, env, steps=50):
    (obs, _), state, taken = env.reset(seed=5), None, []
    for _ in range(steps):
        action, state = agent.predict(obs, state)
        taken.append(action[0])
        obs = env.step(action)[0]
    return np.array(taken)


@pytest.fixture(scope="module")
def clean():
    return WorldModelAgent(puck()).learn(300)


def test_an_env_that_changes_its_action_in_place_gives_the_clean_result(clean):
    agent = WorldModelAgent(puck(scribbles=True)).learn(300)
    np.testing.assert_equal(agent.admission.buffer.state_dict(), clean.admission.buffer.state_dict())


@pytest.mark.parametrize(
    "far", [{"origin": 5e6}, {"origin": 48.137, "unit": 1e-5}], ids=["metres", "degrees"]
)
def test_a_map_coordinate_in_float64_gives_the_clean_result_after_a_checkpoint(clean, far, tmp_path):
    WorldModelAgent(puck(**far)).learn(300).save(tmp_path / "agent")
    assert score(WorldModelAgent.load(tmp_path / "agent"), **far) == pytest.approx(score(clean), rel=0.1)


def test_limits_functions_and_pools_keep_a_map_coordinates_digits(clean):
    log, shift = clean.admission.buffer, np.array([5e6, 0])
    agent = WorldModelAgent(
        puck(origin=5e6),
        source=Pool(log["obs"] + shift, log["action"], log["reward"], log["next_obs"] + shift),
        reward=lambda obs, action, after: -((after[:, 0] - 5e6 - 0.4) ** 2),
        limits=([-INF, -INF], [5e6 + 0.2, INF]),
    ).learn(100)
    env = puck(origin=5e6)
    actions_of(agent, env)
    assert 0.1 < env.unwrapped.x <= 0.2


def test_a_model_in_float32_is_refused_a_coordinate_that_it_would_round_away():
    class Still:
        state_scale, reward_scale = np.ones(2), 1.0

        def step(self, states, actions):
            return np.pad(states, [(0, 0), (0, 2)])

    policy = DisturbanceFeedbackPolicy(Still(), Puck.observation_space, Puck().action_space)
    with pytest.raises(ValueError, match=r"entry 0 .* float32"):
        policy.predict(np.array([5e6 + 0.2, 0]))


@pytest.mark.parametrize("bound", [float(np.finfo(np.float32).max), 1e30])
def test_bounds_that_stand_for_infinity_are_refused(bound):
    with pytest.raises(ValueError, match="finite bounds"):
        WorldModelAgent(Puck(bound=bound))


@pytest.mark.parametrize("limits", [None, ([-1.2, -INF], [1.2, INF])])
def test_a_flat_reward_gives_a_neutral_action(limits, tmp_path):
    agent = WorldModelAgent(puck(wage=1.5), limits=limits).learn(400)
    agent.save(tmp_path / "agent")
    for each in (agent, WorldModelAgent.load(tmp_path / "agent")):
        assert np.abs(actions_of(each, puck(wage=1.5))).max() < 0.02


@pytest.mark.parametrize(
    "make",
    [
        lambda: WorldModelAgent(wrappers.NormalizeObservation(puck())),
        lambda: WorldModelAgent(wrappers.NormalizeReward(puck())),
        lambda: WorldModelAgent(wrappers.vector.NormalizeObservation(gym.vector.SyncVectorEnv([puck]))),
        lambda: WorldModelAgent(DummyVecEnv([lambda: wrappers.NormalizeObservation(puck())])),
        lambda: WorldModelAgent(gym.vector.AsyncVectorEnv([lambda: wrappers.NormalizeObservation(puck())])),
        lambda: DecisionWeightedAdmission(wrappers.NormalizeObservation(puck())),
    ],
)
def test_statistics_that_drift_are_refused(make):
    with pytest.raises(ValueError, match="keeps changing the units"):
        make()


def test_frozen_statistics_are_served():
    env = wrappers.NormalizeObservation(puck())
    env.update_running_mean = False
    assert WorldModelAgent(env).learn(10).num_labels == 10


def doubled(env):
    return wrappers.TransformObservation(env, lambda obs: 2 * obs, gym.spaces.Box(-16, 16, (3,)))


@pytest.mark.parametrize("kind", VECTORS)
def test_limits_under_an_observation_wrapper_are_as_for_a_single_env(kind, tmp_path):
    env, given = VECTORS[kind]([lambda: doubled(gym.make(NOISY))] * 2), ([-INF, -INF, -12], [INF, INF, 12])
    try:
        with pytest.raises(ValueError, match=r"TransformObservation .* pass limits="):
            WorldModelAgent(env)
        WorldModelAgent(env, limits=given).learn(10).save(tmp_path / "agent")
        assert WorldModelAgent.load(tmp_path / "agent", env).policy.limits.high[2] == 12
    finally:
        env.close()
    env = VECTORS[kind]([lambda: AddLimits(doubled(gym.make("Pendulum-v1")), *given)])
    assert WorldModelAgent(env).policy.limits.high[2] == 12
    env.close()


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.5), nn.Linear(8, 2))

    def forward(self, obs, action):
        return self.layers(torch.cat([obs, action], dim=1))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("give", [lambda net: net, lambda net: net.forward, lambda net: lambda *x: net(*x)])
def test_a_torch_module_is_evaluated_and_left_as_it_was(give, dtype):
    net, rows = Net().to(dtype), np.random.default_rng(0).normal(size=(5, 3)).astype(np.float32)
    net.layers[0].eval()
    before = [part.training for part in net.modules()], pickle.dumps(net.layers[1].running_mean.tolist())
    found = TorchDynamics(give(net), [1, 1]).step(rows[:, :2], rows[:, 2:])[:, :2]
    assert before == (
        [part.training for part in net.modules()],
        pickle.dumps(net.layers[1].running_mean.tolist()),
    )
    np.testing.assert_allclose(found, net.eval().layers(torch.tensor(rows, dtype=dtype)).detach(), atol=1e-6)


def test_a_reward_network_in_float32_serves_an_env_in_float64():
    layer = nn.Linear(2, 1)
    assert WorldModelAgent(puck(), reward=lambda obs, action, after: layer(after)).learn(12).model.fits


@pytest.mark.parametrize("own", [False, True])
def test_only_the_agents_own_actions_count_against_its_plans(clean, own, tmp_path):
    clean.save(tmp_path / "agent")
    agent, env = WorldModelAgent.load(tmp_path / "agent", limits=(-9, 9)), puck()
    (obs, _), state, before = env.reset(seed=0), None, agent.policy.alpha
    for _ in range(3):  # too few to estimate the residuals again
        action, state = agent.predict(obs, state, deterministic=False)
        action = action if own else action - 0.5 * np.sign(action)
        after, reward, *_ = env.step(action)
        agent.observe(obs, action, reward, after, False, False, {"cost": 1})
        obs = after
    assert (agent.policy.alpha > before) == own


def test_another_controllers_steps_are_not_held_against_the_plans():
    env, rng = puck(), np.random.default_rng(0)
    agent, (obs, _) = WorldModelAgent(env, horizon=8), env.reset(seed=0)
    for step in range(800):
        action = np.float32([rng.uniform(-1, 1) if step < 250 else 0.9 * np.sign(obs[0])])
        after, reward, terminated, truncated, _ = env.step(action)
        agent.observe(obs, action, max(reward, -4), after, terminated, truncated)
        obs = env.reset()[0] if truncated else after
    assert not agent.diagnostics()["actor"] and agent.policy.task.guidance.policy


def test_exploration_scales_the_first_random_actions_and_zero_needs_a_fitted_model(clean, tmp_path):
    assert (
        0.03
        < np.abs(WorldModelAgent(puck(), exploration=0.1).learn(8).admission.buffer["action"]).max()
        <= 0.1
    )
    calm = WorldModelAgent(puck(), exploration=0)
    assert calm.predict(np.zeros(2), deterministic=False)[0] == calm.predict(np.zeros(2))[0]
    with pytest.raises(ValueError, match="first fit its model"):
        calm.learn(8)
    clean.save(tmp_path / "agent")
    assert WorldModelAgent.load(tmp_path / "agent", puck(), exploration=0).learn(8).num_timesteps == 308


def test_each_exploring_call_draws_fresh_noise_and_training_is_unchanged():
    agent, alone = (WorldModelAgent(puck()).learn(100) for _ in range(2))
    assert len({agent.predict(np.zeros(2), deterministic=False)[0].item() for _ in range(5)}) >= 4
    np.testing.assert_equal(*(each.learn(20).admission.buffer["action"] for each in (agent, alone)))


def speed(obs, action):
    return obs[:, 2:] - 5


def haste(obs, action):
    return obs[:, 2:] ** 2


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        (NOISY, {}),
        (NOISY, {"limits": speed, "importance": haste, "model": "gru", "updates": 5}),
        ("rmworld/MultiUAV-v0", {}),
    ],
)
def test_a_pickled_agent_goes_on_exactly_as_the_original(env, settings):
    agent = WorldModelAgent(env, verbose=1, **settings).learn(30)
    twin = pickle.loads(pickle.dumps(agent))
    obs = gym.make(env).reset(seed=0)[0]
    np.testing.assert_array_equal(*(each.learn(20).predict(obs)[0] for each in (agent, twin)))
    assert pickle.loads(pickle.dumps(SafetyFilter(gym.make(env), agent.policy))).guard.limit_count


def test_it_runs_where_no_cache_can_be_written(tmp_path):
    package = shutil.copytree(
        Path(rmworld_gym.__file__).parent, tmp_path / "rmworld_gym", ignore=lambda *_: ["__pycache__"]
    )
    for folder in [package, *package.rglob("*/")]:
        (folder / "__pycache__").touch()  # a file in the folder's place stops root too
    (tmp_path / "home").touch()
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA", "XDG"))}
    script = (
        "import gymnasium, rmworld_gym.control, rmworld_gym.planning.kernels, rmworld_gym.models.network;"
        "env = gymnasium.make('rmworld/MultiUAV-v0', preset='small'); env.reset();"
        "env.step(env.action_space.sample()); print(rmworld_gym.__file__)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script],
        cwd=tmp_path,
        env=environment | {"HOME": str(tmp_path / "home")},
        capture_output=True,
        text=True,
    )
    assert str(package) in done.stdout, done.stderr


def test_a_cost_without_limits_is_pointed_out_once():
    class Costly(gym.Wrapper):
        def step(self, action):
            return *self.env.step(action)[:4], {"cost": 0.0}

    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        WorldModelAgent(Costly(puck())).learn(5).learn(5)
        WorldModelAgent(Costly(puck()), limits=(-9, 9)).learn(5)
    assert ["declares no limits" in str(each.message) for each in said] == [True]


@pytest.mark.parametrize("mode", ["human", "rgb_array_list"])
@pytest.mark.filterwarnings("ignore:.*render_mode")
def test_rendering_does_not_stand_in_the_way_of_queries(mode, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    with gym.make(NOISY, render_mode=mode) as env:
        assert WorldModelAgent(env).query(8).num_labels == 8


def test_reset_options_are_honoured_as_in_pendulum_v1_or_refused():
    options = {"x_init": 0.2, "y_init": 0.1}
    np.testing.assert_allclose(
        *(gym.make(each).reset(seed=3, options=options)[0] for each in (NOISY, "Pendulum-v1"))
    )
    for env in (NOISY, "rmworld/NoisyCartPole-v0", "rmworld/MultiUAV-v0"):
        with pytest.raises(ValueError, match="no option 'start'"):
            gym.make(env).reset(options={"start": 1})
