import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from gymnasium.wrappers import TimeLimit, TransformAction, TransformObservation, TransformReward
from hypothesis import given, settings
from hypothesis import strategies as st
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from rmworld_gym import WorldModelAgent
from rmworld_gym.adapters.spaces import Actions
from rmworld_gym.experiments.evaluation import evaluate
from rmworld_gym.experiments.training.diagnosis import diagnose
from rmworld_gym.models import relations

PENDULUM, NOISY = "Pendulum-v1", "rmworld/NoisyPendulum-v0"
LINE = spaces.Box(-np.inf, np.inf, (1,))


def score(agent, make, episodes=3):
    return evaluate(agent, make, episodes, 0).mean_return


class Counter(gym.Env):
    """Observes its own step and a tag of its episode, and ends at `ends_at`."""

    observation_space, action_space = spaces.Box(0, 99, (2,)), spaces.Box(-1, 1)

    def __init__(self, ends_at=None):
        self.ends_at = ends_at

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.obs = np.array([0, self.np_random.random()], np.float32)
        return self.obs, {}

    def step(self, action):
        self.obs = self.obs + np.array([1, 0], np.float32)
        return self.obs, 1.0, bool(self.obs[0] == self.ends_at), False, {}


class Walk(gym.Env):
    """Walks on a line, is paid `wage` a step, and ends past 1."""

    observation_space, action_space = LINE, spaces.Box(-1, 1)

    def __init__(self, wage):
        self.wage = wage

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(0, 0.8, 1).astype(np.float32)
        return self.x, {}

    def step(self, action):
        self.x = np.maximum(self.x + 0.1 * action + 0.03, -1).astype(np.float32)
        return self.x, self.wage, bool(self.x[0] > 1), False, {}


class Chase(gym.Env):
    """Two discrete choices move a point. The reward is its gain on a goal that circles."""

    observation_space = spaces.Box(-9, 9, (4,))
    action_space = spaces.MultiDiscrete([3, 3], start=[-1, -1])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.point, self.phase = self.np_random.uniform(-2, 2, 2), self.np_random.uniform(0, 7)
        return self.sense(), {}

    def step(self, action):
        assert action in self.action_space
        before = self.gap()
        self.point, self.phase = (self.point + 0.15 * action).clip(-3, 3), self.phase + 0.05
        return self.sense(), before - 1.2 * self.gap(), False, False, {}

    def gap(self):
        return np.linalg.norm(self.point - self.sense()[2:])

    def sense(self):
        return np.array([*self.point, np.cos(self.phase), np.sin(self.phase)], np.float32)


COUNTERS = [lambda: Counter(3), lambda: TimeLimit(Counter(), 5), lambda: Counter(3)]


@pytest.mark.parametrize("mode", [*AutoresetMode, "sb3"])
def test_no_transition_of_a_vector_env_crosses_a_reset_and_time_limits_are_no_ending(mode):
    env = DummyVecEnv(COUNTERS) if mode == "sb3" else gym.vector.SyncVectorEnv(COUNTERS, autoreset_mode=mode)
    agent = WorldModelAgent(env).learn(40).learn(40, new_episode=False).learn(20)
    buffer = agent.admission.buffer
    assert 100 <= len(buffer) == agent.num_timesteps <= 106
    np.testing.assert_array_equal(buffer["next_obs"] - buffer["obs"], np.tile([1, 0], (len(buffer), 1)))
    ended, steps = buffer["terminated"], buffer["next_obs"][:, 0]
    assert ended.sum() > 15 and (steps[ended] == 3).all() and (steps == 5).sum() > 3
    before = buffer.previous(np.arange(len(buffer)))
    np.testing.assert_array_equal(before >= 0, steps > 1)
    np.testing.assert_array_equal(buffer["next_obs"][before[before >= 0]], buffer["obs"][before >= 0])


def test_it_learns_from_a_vector_env_with_its_limits_and_gusts_and_goes_on_after_loading(tmp_path):
    env = make_vec_env(NOISY, 3, env_kwargs={"noise": "gust"})
    WorldModelAgent(env).learn(600).save(tmp_path / "agent")
    agent = WorldModelAgent.load(tmp_path / "agent", env).learn(150)
    assert len(agent.admission.buffer) == 750 and agent.policy.limits.high[2] == 6
    assert (
        agent.policy.noise.distribution.forecast[0, 2] @ np.tile([0, 0, 1], 2) > 0.4
    )  # the gusts' correlation is 0.9
    assert score(agent, lambda: gym.make(NOISY, noise="gust")) > -450


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: VecNormalize(make_vec_env(PENDULUM)), "VecNormalize"),
        (lambda: VecFrameStack(make_vec_env(NOISY), 2), "VecFrameStack may change"),
        (lambda: gym.make_vec("rmworld/MultiUAV-v0", 2), "one radio map"),
        (lambda: [gym.make(PENDULUM)], "got a list"),
    ],
)
def test_a_vector_env_that_cannot_be_served_is_refused(make, cause):
    with pytest.raises(ValueError, match=cause):
        WorldModelAgent(make())


def test_nested_observations_learn_exactly_as_flat_ones_and_load_without_the_env(tmp_path):
    def nested(obs):
        return {"b": (obs[1:2], {"speed": obs[2:]}), "a": obs[:1]}

    space = spaces.Dict(a=LINE, b=spaces.Tuple([LINE, spaces.Dict(speed=LINE)]))
    agent = WorldModelAgent(TransformObservation(gym.make(PENDULUM), nested, space)).learn(60)
    flat, obs = WorldModelAgent(PENDULUM).learn(60), np.array([0.6, 0.8, 1], np.float32)
    agent.save(tmp_path / "agent")
    loaded = WorldModelAgent.load(tmp_path / "agent")
    assert loaded.observation_space == space
    assert loaded.predict(nested(obs))[0] == flat.predict(obs)[0]
    pair = {
        "a": np.tile(obs[:1], (2, 1)),
        "b": (np.tile(obs[1:2], (2, 1)), {"speed": np.tile(obs[2:], (2, 1))}),
    }
    np.testing.assert_array_equal(loaded.predict(pair)[0], flat.predict(np.array([obs, obs]))[0])
    with pytest.raises(ValueError, match="does not fit"):
        loaded.predict({"a": obs[:1]})


@pytest.mark.parametrize(
    "space",
    [spaces.Discrete(3, start=-1), spaces.MultiDiscrete([[2, 3], [4, 2]]), spaces.MultiBinary(3)],
    ids=str,
)
def test_discrete_actions_survive_flattening_and_a_checkpoint(space, tmp_path):
    env, actions = Counter(), Actions(space)
    env.action_space = space
    space.seed(0)
    for action in (space.sample() for _ in range(20)):
        np.testing.assert_array_equal(actions.in_space(actions.flat(action, "it")), action)
    WorldModelAgent(env).learn(12).save(tmp_path / "agent")
    assert WorldModelAgent.load(tmp_path / "agent").predict(np.zeros(2))[0] in space
    with pytest.raises(ValueError, match="is not in"):
        actions.flat(space.sample() + 7, "it")


def test_it_follows_a_moving_goal_with_discrete_choices():
    env = TimeLimit(Chase(), 40)
    agent = WorldModelAgent(env).learn(600)
    (obs, _), state = env.reset(seed=1), None
    for _ in range(40):
        action, state = agent.predict(obs, state)
        obs = env.step(action)[0]
    assert env.unwrapped.gap() < 0.4


@pytest.mark.parametrize(
    ("env_id", "steps", "least"),
    [("CartPole-v1", 500, 400), ("InvertedPendulum-v5", 400, 950), ("MountainCarContinuous-v0", 1200, 90)],
)
def test_it_learns_stock_envs_from_endings_and_sparse_rewards(env_id, steps, least, tmp_path):
    WorldModelAgent(env_id).learn(steps).save(tmp_path / "agent")
    assert score(WorldModelAgent.load(tmp_path / "agent"), lambda: gym.make(env_id), 1) >= least


@pytest.mark.parametrize("wage", [-100, -0.01, 0.01, 100])
def test_it_seeks_the_end_exactly_when_going_on_costs(wage):
    def make():
        return TimeLimit(Walk(wage), 40)

    lengths = evaluate(WorldModelAgent(make()).learn(350), make, 4, 0).lengths
    assert (lengths == 40).all() if wage > 0 else (lengths <= 12).all()


def test_units_order_and_redundancy_do_not_matter():
    def make():
        def sensed(obs):
            cos, sin, speed = obs.astype(float)
            return np.array([1e4 * speed, 300 + sin, 7, 1e-4 * cos, speed - 2 * sin, speed])

        env = TransformObservation(gym.make(PENDULUM), sensed, spaces.Box(-np.inf, np.inf, (6,), np.float64))
        env = TransformAction(env, lambda action: (action - 5000) / 500, spaces.Box(4000, 6000))
        return TransformReward(env, lambda reward: 1e-3 * reward + 0.05)

    assert (score(WorldModelAgent(make()).learn(400), make) - 200 * 0.05) * 1e3 > -300


@given(st.integers(0, 2**31))
@settings(max_examples=15, deadline=None, derandomize=True)
def test_identities_are_found_where_they_hold_and_nowhere_else(seed):
    rng = np.random.default_rng(seed)

    def points(count):
        angle, free = rng.uniform(-2, 2, count), rng.normal(size=count)
        return np.column_stack([np.cos(angle), free, 3 * np.sin(angle) + 1, free - np.cos(angle), 0 * free])

    forms = relations.find(points(60).astype(np.float32))
    assert len(forms) == 2 and relations.hold(forms, points(500)).all()
    assert not relations.hold(forms, points(500) + np.eye(5)[2] / 10).all()
    assert not len(relations.find(points(60) + rng.normal(0, 0.01, (60, 5))))


def test_diagnosis_tells_a_hidden_state_from_a_model_that_fits(tmp_path):
    def blind():
        return TransformObservation(gym.make(PENDULUM), lambda obs: obs[:2], spaces.Box(-1, 1, (2,)))

    found = diagnose(WorldModelAgent(blind()).learn(300), blind, 2)
    assert "something unobserved" in str(found) and found.unexplained.min() > 0.5
    found.plot(tmp_path / "diagnosis.png")
    whole = diagnose(WorldModelAgent(PENDULUM).learn(800), lambda: gym.make(PENDULUM), 2)
    assert "unobserved" not in str(whole) and whole.unexplained.max() < 0.2 and whole.reward_error < 0.2


def test_a_given_reward_sets_the_goal_even_where_the_envs_reward_lies_elsewhere(tmp_path):
    def near(goal):
        return lambda obs, action, after: 500 * (2 + after[:, 1] - (after[:, 0] - goal) ** 2)

    def final_position(agent):
        (obs, _), state = env.reset(seed=0), None
        for _ in range(150):
            action, state = agent.predict(obs, state)
            obs = env.step(action)[0]
        return obs[0]

    env = gym.make("rmworld/NoisyCartPole-v0")  # whose own goal is at 1.45
    agent = WorldModelAgent(env, reward=near(0.0)).learn(500)
    agent.save(tmp_path / "agent")
    assert final_position(agent) == pytest.approx(0, abs=0.15)
    assert final_position(WorldModelAgent.load(tmp_path / "agent", reward=near(0.5))) == pytest.approx(
        0.5, abs=0.15
    )


def test_identities_are_still_found_when_nearly_every_step_is_at_rest():
    rng = np.random.default_rng(0)
    for _ in range(10):
        angles = rng.normal(0, 0.003, (30_000, 2))
        angles[rng.integers(len(angles), size=40)] *= 150
        points = np.hstack([np.sin(angles), np.cos(angles)]).astype(np.float32)
        assert len(relations.find((points - points.mean(axis=0)) / points.std(axis=0))) == 2
