import json
import zipfile

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3.common.callbacks import CheckpointCallback, EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from rmworld_gym import WorldModelAgent
from rmworld_gym.experiments.evaluation import evaluate

PENDULUM, CARTPOLE = "rmworld/NoisyPendulum-v0", "rmworld/NoisyCartPole-v0"
OBS = np.array([[0.6, 0.8, 1.0], [-1, 0, -4]], np.float32)


class Drift(gym.Env):
    """Unregistered, in float64, with lopsided action bounds, and one observation array changed in place."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = gym.spaces.Box(np.array([2.0, -1]), np.array([5.0, 0]), dtype=np.float64)

    def __init__(self, fails_at=None):
        self.x, self.steps, self.fails_at = np.zeros(2), 0, fails_at

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x[:] = self.np_random.uniform(-1, 1, 2)
        return self.x, {}

    def step(self, action):
        assert action in self.action_space and action.dtype == np.float64
        self.steps += 1
        self.x += 0.3 * (action - [3, -0.5])
        return self.x, np.nan if self.steps == self.fails_at else -self.x @ self.x, False, False, {}


@pytest.fixture(scope="module")
def trained():
    return WorldModelAgent("Pendulum-v1", seed=3).learn(400)


def test_it_learns_stock_pendulum_and_sb3_can_evaluate_it(trained):
    assert evaluate_policy(trained, make_vec_env("Pendulum-v1", 3, seed=0), n_eval_episodes=6)[0] > -250


def test_it_balances_at_the_goal_on_half_of_the_labels_within_the_risk():
    agent = WorldModelAgent(CARTPOLE, admit_fraction=0.5).learn(2000)
    found = evaluate(agent, lambda: gym.make(CARTPOLE), 5, 0)
    assert found.mean_return > 184.5 and found.violations.sum() <= 0.01 * found.lengths.sum()
    assert 950 < agent.num_labels <= 1000


def test_it_swings_the_cartpole_up():
    agent = WorldModelAgent(gym.make(CARTPOLE, task="swingup")).learn(1000)
    assert evaluate(agent, lambda: gym.make(CARTPOLE, task="swingup"), 2, 0).mean_return > 150


def test_it_learns_an_awkward_env_and_stores_it_rightly():
    agent = WorldModelAgent(gym.wrappers.TimeLimit(Drift(), 25)).learn(300)
    buffer = agent.admission.buffer
    np.testing.assert_allclose(
        buffer["next_obs"] - buffer["obs"], 0.3 * (buffer["action"] - [3, -0.5]), atol=1e-5
    )
    assert not buffer["terminated"].any() and (buffer.previous(np.arange(300)) < 0).sum() == 12
    assert evaluate(agent, lambda: gym.wrappers.TimeLimit(Drift(), 25), 3, 0).mean_return > -3


def test_evaluating_on_the_training_env_between_calls_corrupts_no_transition():
    env = gym.wrappers.TimeLimit(Drift(), 25)
    agent = WorldModelAgent(env).learn(10)
    evaluate_policy(agent, agent.get_env(), n_eval_episodes=1, warn=False)
    buffer = agent.learn(10).admission.buffer
    moved = buffer["next_obs"] - buffer["obs"]
    np.testing.assert_allclose(moved, 0.3 * (buffer["action"] - [3, -0.5]), atol=1e-5)


def test_sb3_callbacks_work_and_evaluation_leaves_training_unchanged(tmp_path):
    callbacks = [
        EvalCallback(
            Monitor(gym.make(PENDULUM, max_episode_steps=10)),
            n_eval_episodes=1,
            eval_freq=20,
            best_model_save_path=str(tmp_path),
        ),
        CheckpointCallback(30, str(tmp_path), save_replay_buffer=True, save_vecnormalize=True),
    ]
    watched = WorldModelAgent(PENDULUM, seed=1).learn(60, callback=callbacks, progress_bar=True)
    alone = WorldModelAgent(PENDULUM, seed=1).learn(25).learn(35, new_episode=False)
    np.testing.assert_array_equal(watched.admission.buffer["action"], alone.admission.buffer["action"])
    assert WorldModelAgent.load(tmp_path / "best_model").num_timesteps in (20, 40, 60)
    assert WorldModelAgent.load(tmp_path / "rl_model_30_steps.zip").num_timesteps == 30


@pytest.mark.parametrize(
    "settings",
    [{"admit_fraction": np.float32(0.5), "horizon": np.int64(12)}, {"model": "gru", "updates": 10}],
)
def test_a_loaded_agent_acts_and_goes_on_learning_exactly_as_the_saved_one(tmp_path, settings):
    agent = WorldModelAgent(PENDULUM, seed=np.int64(2), **settings).learn(200)
    agent.save(tmp_path / "agent.v1")
    assert sorted(zipfile.ZipFile(tmp_path / "agent.v1.zip").namelist()) == [
        "agent.json",
        "arrays.safetensors",
    ]
    bare, loaded = (
        WorldModelAgent.load(tmp_path / "agent.v1"),
        WorldModelAgent.load(tmp_path / "agent.v1", PENDULUM),
    )
    np.testing.assert_array_equal(bare.predict(OBS)[0], agent.predict(OBS)[0])
    for each in (agent, loaded):
        each.learn(80)
    for name, column in agent.admission.buffer.state_dict().items():
        np.testing.assert_array_equal(loaded.admission.buffer[name], column)
    assert loaded.policy.alpha == agent.policy.alpha
    with pytest.raises(ValueError, match="without an env"):
        bare.learn(1)


def test_a_checkpoint_of_format_1_opens_whole():
    agent = WorldModelAgent.load("tests/data/format-1.zip", PENDULUM)
    assert (agent.num_timesteps, agent.num_labels, len(agent.admission.buffer)) == (400, 196, 196)
    buffer = agent.admission.buffer
    errors = agent.model.step(buffer["obs"], buffer["action"])[:, :3] - buffer["next_obs"]
    assert np.abs(errors).mean() < 0.05 and agent.policy.limits.high[2] == 6
    assert agent.learn(20).num_timesteps == 420


def test_your_own_functions_are_used_and_asked_for_again_on_load(tmp_path):
    def spin(obs, action, next_obs):
        return next_obs[:, 2]

    def limit(obs, action):
        return obs[:, 2] - 3

    agent = WorldModelAgent(gym.make("Pendulum-v1", g=1.0), reward=spin, limits=limit).learn(600)
    assert 2 < agent.admission.buffer["obs"][-100:, 2].mean() < 3
    agent.save(tmp_path / "a")
    with pytest.raises(ValueError, match="your own reward and limits"):
        WorldModelAgent.load(tmp_path / "a")
    loaded = WorldModelAgent.load(tmp_path / "a", reward=spin, limits=limit)
    np.testing.assert_array_equal(loaded.predict(OBS)[0], agent.predict(OBS)[0])


def test_it_learns_in_your_own_loop_from_actions_that_it_did_not_choose():
    env = gym.make("Pendulum-v1", max_episode_steps=10)
    agent = WorldModelAgent(env)
    env.action_space.seed(0)
    obs, _ = env.reset(seed=0)
    for _ in range(500):
        action = env.action_space.sample()
        next_obs, reward, terminated, truncated, _ = env.step(action)
        agent.observe(obs, action, reward, next_obs, terminated, truncated)
        obs = env.reset()[0] if truncated else next_obs
    assert agent.num_labels == 500
    assert np.median(evaluate(agent, lambda: gym.make("Pendulum-v1"), 5, 0).returns) > -300


def test_predict_needs_no_state_and_can_explore(trained):
    single, noisy = trained.predict(OBS[0])[0], trained.predict(OBS, deterministic=False)[0]
    assert single.shape == (1,) and single == pytest.approx(trained.predict(OBS)[0][0], abs=0.01)
    assert noisy.shape == (2, 1) and all(action in trained.action_space for action in noisy)
    with pytest.raises(ValueError, match="must have shape"):
        trained.predict(np.zeros(4))


def test_learning_leaves_global_threads_and_generators_alone():
    before = torch.get_num_threads(), torch.get_rng_state()
    WorldModelAgent(PENDULUM, model="gru", updates=2).learn(20)
    assert torch.get_num_threads() == before[0] and torch.equal(torch.get_rng_state(), before[1])


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda agent: agent.predict(gym.make("Pendulum-v1").reset()), r"\(obs, info\)"),
        (lambda agent: agent.predict(np.zeros((0, 3))), "must have shape"),
        (lambda agent: agent.predict(OBS, True), "state must be"),
        (
            lambda agent: agent.predict(OBS, WorldModelAgent("Pendulum-v1", horizon=7).predict(OBS)[1]),
            "state must",
        ),
        (lambda agent: agent.predict(OBS[0], agent.predict(OBS)[1]), "state is for 2"),
        (lambda agent: agent.predict(OBS, episode_start=[True] * 3), "3 flags for 2"),
        (lambda agent: agent.learn(np.inf), "finite number"),
        (lambda _: WorldModelAgent("MlpPolicy", "Pendulum-v1"), "env comes first"),
        (lambda _: WorldModelAgent("Pendulum-v1", limits=5), "a pair"),
        (lambda _: WorldModelAgent("Pendulum-v1", reward="upright"), "reward must be a function"),
        (lambda _: WorldModelAgent.load("tests"), "is a folder"),
    ],
)
def test_a_slip_in_a_call_is_named(trained, mistake, cause):
    with pytest.raises(ValueError, match=cause):
        mistake(trained)


def test_nan_from_the_env_is_named_and_nothing_is_lost():
    agent = WorldModelAgent(Drift(fails_at=12))
    with pytest.raises(ValueError, match="the reward at step 12 is not finite"):
        agent.learn(20)
    assert agent.num_labels == 11 and agent.learn(5).num_labels == 16


def with_spaces(**spaces):
    env = Drift()
    vars(env).update(spaces)
    return env


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        (with_spaces(action_space=gym.spaces.Box(-np.inf, np.inf, (1,))), {}, "finite bounds"),
        (with_spaces(observation_space=gym.spaces.Box(0, 255, (64, 64, 3), np.uint8)), {}, "not images"),
        (with_spaces(action_space=gym.spaces.Box(0, 9, (1,), np.int64)), {}, "Box of floats"),
        (with_spaces(observation_space=gym.spaces.Dict(name=gym.spaces.Text(5))), {}, "fixed size"),
        (PENDULUM, {"risk": 0}, "risk must be"),
        (PENDULUM, {"horizon": 10**9}, "horizon must be"),
        (PENDULUM, {"admit_fraction": 2}, "admit_fraction must be"),
        (PENDULUM, {"controler": "nominal"}, "unknown setting 'controler'"),
        (PENDULUM, {"model": "lstm"}, "model must be one of"),
        (PENDULUM, {"limits": ([0], [1])}, "one low and one high"),
        (PENDULUM, {"replan_every": 30}, "less than horizon"),
    ],
)
def test_what_cannot_be_served_is_refused_at_construction(env, settings, cause):
    with pytest.raises(ValueError, match=cause):
        WorldModelAgent(env, **settings)


def test_bad_checkpoints_are_refused_with_the_cause(trained, tmp_path):
    trained.save(tmp_path / "good")
    (tmp_path / "cut.zip").write_bytes((tmp_path / "good.zip").read_bytes()[:5000])
    with zipfile.ZipFile(tmp_path / "foreign.zip", "w") as archive:
        archive.writestr("data", "{}")
    with zipfile.ZipFile(tmp_path / "newer.zip", "w") as archive:
        archive.writestr("agent.json", json.dumps({"format": 99}))
        archive.writestr("arrays.safetensors", "")
    for name, cause in [("cut", "damaged"), ("foreign", "not a WorldModelAgent"), ("newer", "format 99")]:
        with pytest.raises(ValueError, match=cause):
            WorldModelAgent.load(tmp_path / name)
    with pytest.raises(ValueError, match="but the env has"):
        WorldModelAgent.load(tmp_path / "good", CARTPOLE)
