import gymnasium as gym
import numpy as np
import pytest

from rmworld_gym import WorldModelAgent
from rmworld_gym.agents import handover
from rmworld_gym.agents.actor import Actor
from rmworld_gym.models.torch_model import TorchDynamics
from rmworld_gym.planning.task import Task
from rmworld_gym.threads import one_thread


@pytest.mark.parametrize("wage", [-3, 3])
def test_the_actor_walks_off_an_edge_exactly_when_going_on_costs(wage):
    task = Task(
        TorchDynamics(lambda obs, action: obs + 0.2 * (action - 3), state_scale=[0.5]),
        1,
        np.array([[2], [4]], np.float32),
        reward=lambda obs, action, after: wage - obs**2,
        terminated=lambda obs, action, after: np.abs(after) > 1,
    )
    rng = np.random.default_rng(0)
    seen = rng.uniform(-1, 1, (500, 1)).astype(np.float32)
    actor = Actor({"obs": seen, "next_obs": 0 * seen, "reward": wage - seen**2}, task, seed=0)
    with one_thread():
        actor.practise(task, seen, np.zeros((1, 1)), 400, rng)
    pushes = actor(np.array([[-0.85], [0.85]], np.float32))[:, 0] - 3
    np.testing.assert_array_equal(np.sign(pushes), np.sign(wage) * np.array([1, -1]))


class Knocked(gym.Env):
    """A point that earns most at the origin, if it is not knocked away."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (1,)), gym.spaces.Box(-1, 1, (1,))

    def __init__(self, knock):
        self.knock = knock

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = np.ones(1, np.float32)
        return self.x, {}

    def step(self, action):
        reward = -abs(float(self.x[0]))
        self.x = (0.9 * self.x + action + self.knock * self.np_random.normal()).astype(np.float32)
        return self.x, reward, False, False, {}


def test_the_actor_takes_over_on_a_gait_and_not_for_noise(monkeypatch):
    monkeypatch.setattr(handover, "UPDATES", 1)
    agent = WorldModelAgent("HalfCheetah-v5")
    assert agent.learn(2000, callback=lambda *_: not agent.diagnostics()["actor"]).diagnostics()["actor"]
    assert not WorldModelAgent(Knocked(1.0), horizon=5).learn(600).diagnostics()["actor"]


def test_the_actor_learns_and_survives_a_checkpoint(tmp_path, monkeypatch):
    monkeypatch.setattr(handover, "UPDATES", 400)
    agent = WorldModelAgent(Knocked(0.2), actor="always").learn(400)
    states = np.array([[-0.5], [0.5]], np.float32)
    np.testing.assert_allclose(agent.predict(states)[0], -0.9 * states, atol=0.25)
    agent.save(tmp_path / "agent")
    loaded = WorldModelAgent.load(tmp_path / "agent", Knocked(0.2))
    np.testing.assert_array_equal(*(each.learn(101).predict(states)[0] for each in (agent, loaded)))
    for changes in (
        {"limits": (-5, 5), "actor": "auto"},
        {"actor": "never"},
        {"reward": lambda obs, action, after: obs[:, 0]},
    ):
        assert not WorldModelAgent.load(tmp_path / "agent", **changes).diagnostics()["actor"]


def test_an_actor_is_refused_where_it_could_not_keep_the_limits():
    with pytest.raises(ValueError, match="no limits"):
        WorldModelAgent("rmworld/NoisyPendulum-v0", actor="always")
