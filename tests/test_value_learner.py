"""The learned policy and value: what they learn, when plans rely on them, and that they are kept."""

import pickle
from dataclasses import replace
from pathlib import Path
from zipfile import ZipFile

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.wrappers import TimeLimit
from safetensors.numpy import load

from rmworld_gym import WorldModelAgent
from rmworld_gym.agents import reliance
from rmworld_gym.agents.actor_critic import ActorCritic
from rmworld_gym.experiments.evaluation import evaluate
from rmworld_gym.models.buffer import Buffer, Transition
from rmworld_gym.models.ensemble import Ensemble, Labels
from rmworld_gym.threads import one_thread
from rmworld_gym.wrappers.safety_filter import filter_action


@one_thread()
def trained(reward, limit=9.0, edge=1.0, choices=False, updates=600):
    """On a line where x moves by a fifth of the action, and an episode ends past `edge` either way."""
    rng = np.random.default_rng(0)
    x, push = rng.uniform(-1, 1, (2, 1500, 1)).astype(np.float32)
    actions = np.float32(2 * np.eye(3)[rng.integers(3, size=len(x))] - 1) if choices else push
    after = x + 0.2 * ((actions[:, 2:] - actions[:, :1]) / 2 if choices else push)
    labels = Labels(x, actions, after, reward(x[:, 0]), after[:, 0] - limit, np.abs(after[:, 0]) > edge)
    ensemble = Ensemble(1, actions.shape[1], 32, rng)
    ensemble.fit(labels, np.ones(1), 500, rng)
    learner = ActorCritic(ensemble, np.array([0, 3] if choices else [0]), actions.shape[1], rng)
    learner.rescale(labels.rewards, labels.ended)
    learner.improve(ensemble.scaled(x), updates, rng)
    return learner


def act(learner, *places):
    return learner.act(learner.ensemble.scaled(np.array(places)[:, None]))


@pytest.mark.parametrize("wage", [-3, 3])
def test_the_policy_walks_off_an_edge_exactly_when_going_on_costs(wage):
    pushes = act(trained(lambda x: wage - x**2), -0.85, 0.85)[:, 0]
    np.testing.assert_array_equal(np.sign(pushes), np.sign(wage) * np.array([1, -1]))


def test_the_value_is_the_discounted_sum_of_the_rewards():
    learner = trained(lambda x: 1 - x**2, updates=3000)
    assert learner.value(learner.ensemble.scaled(np.zeros((1, 1)))) == pytest.approx(
        1 / (1 - learner.discount), rel=0.15
    )


def test_the_policy_learns_a_limit_that_the_reward_pulls_past():
    free, limited = (act(trained(lambda x: x, limit, edge=9), 0.0, 0.5)[:, 0] for limit in (9, 0.3))
    assert free.min() > 0.5 and limited[0] > 0.3 and limited[1] < -0.5


def test_the_policy_learns_discrete_choices():
    assert act(trained(lambda x: 1 - x**2, choices=True), -0.6, 0.6).argmax(axis=1).tolist() == [2, 0]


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


class Savings(gym.Env):
    """Spending pays at once. Saving pays more, but takes 30 steps to catch up."""

    observation_space, action_space = gym.spaces.Box(-np.inf, np.inf, (1,)), gym.spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = np.float32(self.np_random.uniform(-1, 1, 1))
        return self.x, {}

    def step(self, action):
        reward = float(4 * self.x[0] - action[0])
        self.x = np.float32(0.99 * self.x + 0.01 * action)
        return self.x, reward, False, False, {}


def test_the_value_sees_a_payoff_that_lies_past_the_horizon():
    def make():
        return TimeLimit(Savings(), 200)

    def saved(**settings):
        return WorldModelAgent(make(), horizon=8, **settings).learn(2500).predict(np.zeros(1))[0][0]

    assert saved(actor="never") < -0.9 and saved() > 0.8


def test_plans_that_hold_stay_free_and_the_learner_rests():
    agent = WorldModelAgent(Knocked(0.5), horizon=5).learn(2000)
    updates = agent.value_learner.state_dict()["policy.steps"][0]
    assert agent.diagnostics()["actor"] < 0.1 and 0 < updates < 2000 / 3


@pytest.mark.parametrize(
    ("before", "loss", "earned", "fell", "after"),
    [
        (0, 1, 0, False, 0.25),
        (0, 1, 1, False, 0),
        (0, 1, 1, True, 0.25),
        (1, -1, 0, False, 0.75),
        (0.75, 0, 0, False, 1),
        (0.25, 0, 0, False, 0),
        (0, 2, 1, False, 0.75),
    ],
)
def test_reliance_follows_the_audits_unless_real_steps_earn_what_the_policy_promises(
    before, loss, earned, fell, after
):
    buffer = Buffer(1, 1)
    for step in (0, 2):
        buffer.add(Transition(np.zeros(1), np.zeros(1), earned, np.zeros(1), fell, step))
    assert reliance.adapted(before, np.array([[loss, 1.0]] * 4), buffer, 8, 1.0) == after


@pytest.fixture(scope="module")
def relying():
    return WorldModelAgent(Knocked(0.2), actor="always").learn(700)


STATES = np.array([[-0.5], [0.5]], np.float32)


def test_the_policy_alone_learns_and_goes_on_alike_from_a_checkpoint_or_a_pickle(relying, tmp_path):
    np.testing.assert_allclose(relying.predict(STATES)[0], -0.9 * STATES, atol=0.25)
    relying.save(tmp_path / "agent")
    copies = WorldModelAgent.load(tmp_path / "agent", Knocked(0.2)), pickle.loads(pickle.dumps(relying))
    loaded, pickled = (each.learn(150).predict(STATES)[0] for each in copies)
    np.testing.assert_array_equal(loaded, pickled)
    assert (loaded != relying.predict(STATES)[0]).all()


def test_loading_for_another_task_frees_the_plans(relying, tmp_path):
    relying.value_learner._progress.reliance = 0.9
    relying.save(tmp_path / "agent")
    assert WorldModelAgent.load(tmp_path / "agent", actor="auto").diagnostics()["actor"] == 0.9
    for changes in (
        {"limits": (-5, 5)},
        {"actor": "never"},
        {"reward": lambda obs, action, after: obs[:, 0]},
    ):
        assert not WorldModelAgent.load(tmp_path / "agent", **{"actor": "auto"} | changes).diagnostics()[
            "actor"
        ]


def test_plans_leave_the_policy_less_as_they_rely_on_it_and_an_episode_survives_the_change(relying):
    policy, state, gaps = relying.policy, None, []
    for share in (0.0, 0.5, 0.75, 1.0, 0.0):
        guidance = policy.task.guidance._replace(policy=lambda states: 0 * states + 0.8, reliance=share)
        action, state = policy.predict(STATES[1], state, task=replace(policy.task, guidance=guidance))
        gaps.append(0.8 - action[0])
    assert gaps[0] > gaps[1] > gaps[2] >= 0 and gaps[3] == pytest.approx(0, abs=1e-6) and gaps[4] > gaps[1]


def test_a_plan_that_relies_wholly_on_the_policy_still_keeps_the_risk():
    def make():
        return TimeLimit(Knocked(0.1), 100)

    agent = WorldModelAgent(make(), actor="always", limits=(0.2, np.inf), risk=0.05).learn(600)
    reckless = agent.policy.task.guidance._replace(policy=lambda states: -0.9 * states)
    agent.policy.follow(reckless)
    obs, state, seen, env = np.ones(1, np.float32), None, [], Knocked(0.1)
    env.reset(seed=0)
    for _ in range(600):
        action, state = agent.predict(obs, state)
        seen.append(obs := env.step(action)[0])
    assert np.mean(np.array(seen) < 0.2) < 0.05 and np.median(seen) < 0.5


def test_a_model_with_memory_has_a_policy_too():
    agent = WorldModelAgent(TimeLimit(Knocked(0.2), 50), model="gru", actor="always", updates=40).learn(1400)
    assert evaluate(agent, lambda: TimeLimit(Knocked(0.2), 50), 3, 0).mean_return > -16  # about -22 if idle


def test_the_actor_of_a_released_checkpoint_keeps_its_actions():
    path = Path(__file__).parent / "data/effdc75/actor.zip"
    old = {
        name.removeprefix("handover/"): torch.tensor(each)
        for name, each in load(ZipFile(path).read("arrays.safetensors")).items()
    }
    agent = WorldModelAgent.load(path)
    states = agent.admission.buffer["next_obs"]
    values = ((torch.tensor(states) - old["states"][0]) / old["states"][1]).asinh()
    for layer in (0, 2, 4):
        values = (values.relu() if layer else values) @ old[f"weight{layer}"] + old[f"weight{layer + 1}"]
    assert (
        np.abs(agent.predict(states)[0] - 2 * values[:, :1].tanh().numpy()).mean() < 0.04
    )  # of a range of 4


def test_the_safety_filter_looks_over_the_whole_horizon_whatever_the_reliance():
    agent = WorldModelAgent(Knocked(0.1), actor="always", limits=(-2, 2)).learn(140)
    own = agent.predict(np.zeros(1))[1][0]
    filtered = filter_action(agent.policy, np.zeros(1), np.ones(1), own)[1]
    assert (len(own.course.actions), len(filtered.course.actions)) == (3, 20)
