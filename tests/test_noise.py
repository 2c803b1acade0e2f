"""The residuals' distribution, its calibration, and the risk that follows in each state."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import TimeLimit
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, signal, stats

from rmworld_gym import WorldModelAgent
from rmworld_gym.control.calibration import Boost, conformal_radius
from rmworld_gym.experiments.violations import violation_rate
from rmworld_gym.models import noise_scale, relevance
from rmworld_gym.models.residuals import ResidualLog
from rmworld_gym.models.torch_model import TorchDynamics
from rmworld_gym.wrappers import DisturbanceFeedbackPolicy


def distribution_of(residuals, horizon, correlated=True):
    log, size = ResidualLog(residuals.shape[1], residuals.shape[1]), residuals.shape[1]
    for residual in residuals:
        log.add(residual, np.zeros(size), 1.0, follows=True)
    return log.distribution(horizon, np.ones(size), np.ones(size, bool), log.count, correlated, False)


def test_the_distribution_recovers_a_singular_gust():
    gusts = signal.lfilter([1.0], [1, -0.8], np.random.default_rng(0).normal(size=2000))
    law, _ = distribution_of(np.outer(gusts, direction := np.array([1.0, -2.0])), 5)
    scales = np.array([1, 1, 3, 1, 1.0])
    impulse = np.tril(linalg.toeplitz(0.8 ** np.arange(5))) * scales
    L = law.factor(np.outer(scales, [1, 1])).reshape(10, -1)
    assert L.shape[1] == 5
    np.testing.assert_allclose(
        L @ L.T, np.kron(impulse @ impulse.T, np.outer(direction, direction)), rtol=0.25
    )
    expected = np.outer(0.8 ** np.arange(1, 6), direction)
    np.testing.assert_allclose(law.forecast @ np.tile(direction, 2), expected, atol=0.1)


def test_one_freak_residual_does_not_set_the_covariance():
    residuals = np.random.default_rng(0).normal(size=(2000, 1))
    residuals[-100] = 200
    law, innovations = distribution_of(residuals, 2, correlated=False)
    assert law.deviations == pytest.approx(1, abs=0.1) and innovations.values.max() > 150


@pytest.mark.parametrize("law", [stats.norm(), stats.t(3), stats.lognorm(1)], ids=["normal", "t", "skewed"])
@pytest.mark.parametrize(("count", "risk"), [(200, 0.1), (1000, 0.01), (1000, 0.002)])
def test_the_radius_keeps_the_risk_for_most_logs_and_is_not_far_too_wide(law, count, risk):
    radii = np.array([conformal_radius(log, risk) for log in law.rvs((200, count), random_state=0)])
    assert np.mean(law.sf(radii) <= risk) > 0.75 and np.mean(law.sf(radii)) < risk
    assert np.median(radii) < 1.5 * law.isf(risk)


def test_few_residuals_mean_more_caution():
    scores = np.random.default_rng(0).normal(size=5000)
    assert conformal_radius(scores[:0], 0.01) > 3 > 2.6 > conformal_radius(scores, 0.01)


def test_adaptation_brings_an_underrated_risk_under_the_one_asked():
    boost, broken = Boost(risk=0.05), []
    for noise in 1.5 * np.random.default_rng(0).normal(size=20_000):
        broken.append(noise > stats.norm.isf(0.05) * boost.alpha**0.5)
        boost.adapt(broken[-1])
    assert 0.01 < np.mean(broken) < 0.05


@settings(deadline=None, max_examples=8, derandomize=True)
@given(st.integers(0, 999), st.floats(-0.6, 0.6))
def test_the_forest_finds_a_rough_patch_among_inputs_that_do_not_matter(seed, edge):
    rng = np.random.default_rng(seed)
    places, noise = rng.uniform(-1, 1, (800, 6)), rng.standard_t(3, (800, 2))
    assert noise_scale.grow(places, noise)[0] is None
    forest, _ = noise_scale.grow(places, noise * np.where(places[:, 2:3] > edge, [10, 1], 1))
    calm, rough = forest.at(np.eye(6)[2] * [[edge - 0.2], [edge + 0.2]])
    np.testing.assert_allclose(rough / calm, [10, 1], rtol=0.4)


def test_an_entry_is_mere_noise_only_if_nothing_drives_it_and_it_tells_nothing():
    rng = np.random.default_rng(0)
    u, gust, white, steps = rng.uniform(-1, 1, (4, 301))
    heat, drift = (signal.lfilter([0, 1], [1, -0.95], each) for each in (u**2, steps))
    seen = np.column_stack([heat, gust, white, drift])
    assert relevance.driven(seen[:-1], u[:-1, None], seen[1:]).tolist() == [True, False, False, False]
    errors = np.column_stack([gust * u + 0.2 * rng.normal(size=301), np.cumsum(rng.normal(size=301))])
    assert relevance.telling(np.column_stack([seen, u]), [1, 2, 3], errors) == [1]


class Lane(gym.Env):
    """A speed that pays more past its limit of 1, a place on a ring, and `sensors` of plain noise."""

    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, noise=lambda place, rng: 0.02 * rng.normal(), sensors=0, pace=0.05):
        self.noise, self.sensors, self.pace = noise, sensors, pace
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (2 + sensors,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.speed, self.place = 0.5, 0.0
        return self.sense(), {}

    def sense(self):
        return np.float32([self.speed, self.place, *self.np_random.normal(size=self.sensors)])

    def step(self, action):
        self.speed += 0.5 * float(action[0]) + self.noise(self.place, self.np_random)
        self.place = (self.place + self.pace) % 2
        return self.sense(), -((self.speed - 1.5) ** 2), False, False, {}


def drive(act, env, steps):
    (obs, _), state, rows = env.reset(seed=1), None, []
    for _ in range(steps):
        action, state = act(obs, state)
        rows.append((obs, action, obs := env.step(action)[0]))
    return tuple(map(np.array, zip(*rows)))


def exact(env, pay=1.0, **chosen):
    """With the true model, calibrated on 1,500 steps."""

    def dynamics(obs, action):
        after = obs.clone()
        after[:, 0], after[:, 1] = obs[:, 0] + 0.5 * action[:, 0], (obs[:, 1] + 0.05) % 2
        return after

    policy = DisturbanceFeedbackPolicy(
        TorchDynamics(dynamics, [1, 1]),
        env.observation_space,
        env.action_space,
        limits=(-np.inf, [1, np.inf]),
        reward=lambda obs, action, after: -pay * (after[:, 0] - 1.5) ** 2,
        **{"horizon": 4, "risk": 0.05} | chosen,
    )
    policy.calibrate(*drive(lambda obs, state: (np.float32([0.8 - obs[0]]), None), env, 1500))
    return policy


def test_the_risk_holds_on_a_rough_stretch_and_little_room_is_kept_elsewhere():
    env = Lane(lambda place, rng: (0.1 if 1.02 < place < 1.52 else 0.005) * rng.normal())
    obs, _, after = drive(exact(env).predict, env, 1200)
    rough = (obs[:, 1] > 1.02) & (obs[:, 1] < 1.52)
    assert np.mean(after[rough, 0] > 1) < 0.1
    assert np.median(1 - after[~rough, 0]) < 1.5 * 0.005 * stats.norm.isf(0.05)


@pytest.mark.parametrize("side", [1, -1])
def test_skewed_noise_costs_room_only_on_its_long_side(side):
    env, law = Lane(lambda place, rng: 0.02 * side * (rng.exponential() - 1)), stats.expon(-0.02, 0.02)
    planned = exact(env, anticipate=False).predict(np.float32([0.9, 0.5]))[1][0].course.states[1, 0]
    assert 1 - planned == pytest.approx(law.isf(0.05) if side > 0 else -law.ppf(0.05), rel=0.2)


def test_margins_follow_a_louder_noise_through_the_state_alone():
    policy = exact(Lane())
    before = policy.predict(np.float32([0.9, 0.5]))[0]
    after = drive(policy.predict, Lane(lambda place, rng: 0.06 * rng.normal()), 600)[2]
    assert np.mean(after[:, 0] > 1) < 0.08  # it would be 0.27 with the calibrated margin
    assert policy.predict(np.float32([0.9, 0.5]))[0] == before


def test_no_reward_buys_a_limit():
    after = drive(exact(Lane(), pay=1e4).predict, Lane(), 100)[2]
    assert np.mean(after[:, 0] > 1) < 0.15 and np.median(after[:, 0]) > 0.9


def test_an_episode_shares_its_risk_among_the_steps_of_the_time_limit(tmp_path):
    def radius(**chosen):
        return WorldModelAgent(TimeLimit(Lane(), 50), limits=(-np.inf, [1, np.inf]), **chosen).policy.radius

    assert radius(risk=0.05, risk_per="episode") == pytest.approx(stats.norm.isf(0.001)) == radius(risk=0.001)
    envs = gym.vector.SyncVectorEnv([lambda: TimeLimit(Lane(), 50)] * 2)
    WorldModelAgent(envs, risk=0.05, risk_per="episode").save(tmp_path / "agent")
    assert WorldModelAgent.load(tmp_path / "agent").policy.settings.step_risk == pytest.approx(0.001)
    with pytest.raises(ValueError, match="time limit"):
        WorldModelAgent(Lane(), risk_per="episode")


def test_a_risk_for_each_episode_is_judged_by_the_episodes_that_broke_a_limit():
    found = violation_rate([1, 0] * 100, [100] * 200)
    assert (found.verdict(0.05), found.per("episode").verdict(0.05)) == ("holds", "broken")


def test_noisy_sensors_get_no_gain_and_exploring_stays_within_the_limits(tmp_path):
    high = [1, *[np.inf] * 6]
    agent = WorldModelAgent(
        TimeLimit(Lane(sensors=5, pace=0), 100), limits=(-np.inf, high), exploration=5, horizon=5
    )
    agent.learn(400).save(tmp_path / "agent")
    assert np.mean(agent.admission.buffer["next_obs"][200:, 0] > 1) < 0.03
    loaded = WorldModelAgent.load(tmp_path / "agent")
    assert loaded.model.idle.tolist() == [False] * 2 + [True] * 5
    quiet, loud = (loaded.predict(np.float32([0.8, 0, *[size] * 5]))[0] for size in (0, 3))
    assert quiet == pytest.approx(loud, abs=0.01) and 0.1 < quiet < 0.4
