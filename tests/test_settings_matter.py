"""Each setting does what it says, by a measure that fails if it is ignored."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit
from scipy import stats
from test_any_env import Walk
from test_awkward_envs import puck
from test_policy import A, B, Mass, make_policy, positions
from test_sources import PENDULUM, observe, step

from rmworld_gym import WorldModelAgent
from rmworld_gym.experiments.evaluation import evaluate
from rmworld_gym.models.buffer import Buffer, Transition
from rmworld_gym.wrappers import Pool


def pool_of(obs, actions, answer):
    after, rewards, _ = zip(*map(answer, obs, actions))
    return Pool(obs, actions, rewards, after)


def test_decision_weighting_beats_random_labels_where_most_of_a_log_is_beside_the_task():
    rng = np.random.default_rng(0)
    angles, speeds = rng.uniform(-np.pi, np.pi, 3000), rng.uniform(-8, 8, 3000)
    angles[300:], speeds[300:] = rng.normal(np.pi, 0.2, 2700), rng.normal(0, 0.4, 2700)  # hanging
    log = pool_of(observe(angles, speeds), rng.uniform(-2, 2, (3000, 1)), step)

    def score(method, seed):
        agent = WorldModelAgent(PENDULUM, seed, source=log, acquisition=method).query(50)
        return evaluate(agent, lambda: gym.make(PENDULUM), 3, 0).mean_return

    chosen, random = ([score(method, seed) for seed in range(3)] for method in ("decision", "random"))
    assert np.mean(chosen) > -300 and np.mean(chosen) > np.mean(random) + 150


def test_sensitivities_of_the_return_buy_labels_where_the_reward_is_at_stake():
    class Cliff(gym.Env):
        """Starts on either side of 0 and stays there. Only on the right does the place change the reward."""

        observation_space, action_space = gym.spaces.Box(-9, 9, (2,)), gym.spaces.Box(-1, 1, (1,))

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return np.float32([self.np_random.choice([-1, 1]), self.np_random.uniform(-1, 1)]), {}

    def answer(obs, action):
        return [obs[0], 0.8 * obs[1] + 0.2 * np.sin(2 * action[0] + obs[0]) + rng.normal(0, 0.02)], 0, False

    def reward(obs, action, after):
        return (obs[:, 0] > 0) * after[:, 1]

    rng, shares = np.random.default_rng(0), {}
    obs = np.column_stack([rng.choice([-1, 1], 2000), rng.uniform(-1, 1, 2000)])
    log = pool_of(obs, rng.uniform(-1, 1, (2000, 1)), answer)
    for kind in ("prediction", "return"):
        agent = WorldModelAgent(Cliff(), source=log, reward=reward, sensitivity=kind).query(100)
        shares[kind] = np.mean(agent.admission.buffer["obs"][30:, 0] > 0)
    assert shares["return"] > 0.8 and shares["prediction"] < 0.7


def margins(controller):
    """Of the wall at each step ahead, in standard deviations of a plan beside it."""
    policy = make_policy(controller=controller, alpha=1, anticipate=False, risk=0.05)
    course = policy.predict(np.array([0.95, 0], np.float32))[1][0].course
    return course.margins[1:, 0] / stats.norm.isf(0.05), course


def deviations(gains):
    """Of the position, when noise of 0.3 joins the input and `gains` act on the state."""
    covariance, found = np.zeros((2, 2)), []
    for gain in gains:
        covariance = (A + B @ gain) @ covariance @ (A + B @ gain).T + 0.3**2 * B @ B.T
        found.append(covariance[0, 0] ** 0.5)
    return np.array(found)


def test_each_tube_has_the_margins_of_its_own_gains():
    (open_loop, _), (lqr, course), (optimised, _) = map(margins, ("open-tube", "lqr-tube", "feedback"))
    measured = open_loop[0] / (0.3 * B[0, 0])  # the noise, as calibration found it
    assert measured == pytest.approx(1, abs=0.1)
    np.testing.assert_allclose(open_loop, measured * deviations(np.zeros((10, 1, 2))), rtol=0.01)
    np.testing.assert_allclose(lqr, measured * deviations(course.gains), rtol=0.01)
    assert optimised[4:].mean() < 0.9 * lqr[4:].mean() < 0.8 * open_loop[4:].mean()


@pytest.mark.parametrize("controller", ["feedback", "lqr-tube", "open-tube", "nominal", "shooting"])
def test_each_controller_reaches_the_wall_and_only_tubes_keep_a_margin(controller):
    policy = make_policy(controller=controller, risk=0.05)
    seen = positions(policy, Mass(), 300)
    assert np.median(seen) > 0.85
    assert (policy.radius > 0) == (controller not in ("nominal", "shooting"))
    assert (np.mean(seen > 1) <= 0.05) == (controller != "nominal")  # shooting is too coarse to hug the wall
    assert (policy.predict(np.zeros(2))[1][0].course.plan is None) == (controller == "shooting")


def test_exploration_scales_the_action_noise_and_the_ground_covered(tmp_path):
    WorldModelAgent(puck()).learn(300).save(tmp_path / "agent")
    for strength in (0, 0.5, 1):
        agent = WorldModelAgent.load(tmp_path / "agent", exploration=strength)
        noise = agent.predict(np.zeros((300, 2)), deterministic=False)[0] - agent.predict(np.zeros(2))[0]
        assert noise.std() == pytest.approx(strength * 0.2 / np.sqrt(1 + 300 / 200), rel=0.15, abs=1e-3)
    calm, bold = (WorldModelAgent(puck(), exploration=each).learn(150).admission.buffer for each in (0.05, 3))
    assert bold["obs"][50:, 1].std() > 1.3 * calm["obs"][50:, 1].std()


def test_a_given_ending_is_heeded_though_the_env_has_none_there():
    def farthest(**given):
        env = TimeLimit(Walk(wage=0), 40)
        agent = WorldModelAgent(env, reward=lambda obs, action, after: 2 + after[:, 0], **given).learn(200)
        obs, state, seen = np.float32([-0.5]), None, []
        env.reset(seed=0)
        env.unwrapped.x = obs
        for _ in range(25):
            action, state = agent.predict(obs, state)
            seen.append(obs := env.step(action)[0])
        return np.max(seen)

    assert -0.3 < farthest(terminated=lambda obs, action, after: after[:, 0] > 0) < 0.05 < 0.4 < farthest()


def test_the_buffer_knows_the_order_of_arrival_after_removals_and_a_checkpoint():
    buffer, loaded = Buffer(1, 1), Buffer(1, 1)
    for number, step_number in enumerate([5, 2**48, 6, -2, 2**48 + 1, 7]):  # two envs and a query
        buffer.add(Transition(np.zeros(1), np.zeros(1), number, np.zeros(1), False, step_number))
    buffer.remove(np.array([0, 2]))
    loaded.load_state_dict(buffer.state_dict())
    loaded.add(Transition(np.zeros(1), np.zeros(1), 6, np.zeros(1), False, -4))
    assert loaded["reward"][loaded.oldest_first()].tolist() == [1, 3, 4, 5, 6] != loaded["reward"].tolist()
