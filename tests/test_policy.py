"""The policy and the filter alone, on a user's torch model of a damped mass beside a wall."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from scipy import linalg

from rmworld_gym.envs.noise import Noise
from rmworld_gym.models.torch_model import TorchDynamics
from rmworld_gym.planning.objective import Objective
from rmworld_gym.planning.task import Task
from rmworld_gym.wrappers import DisturbanceFeedbackPolicy, SafetyFilter

A, B = np.array([[1, 0.1], [0, 0.9]], np.float32), np.array([[0.02], [0.3]], np.float32)
WALL = ([-np.inf, -np.inf], [1.0, np.inf])


class Mass(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (2,))
    action_space = gym.spaces.Box(-2.0, 2.0, (1,))

    def __init__(self, noise="white", start=0.0):
        self.noise, self.start = Noise(noise, 0.3, (1,)), start

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.noise.reset(self.np_random)
        self.x = np.array([self.start, 0], np.float32)
        return self.x, {}

    def step(self, action):
        self.x = (A @ self.x + B @ (action + self.noise.sample())).astype(np.float32)
        return self.x, 0.0, False, False, {}


def dynamics(obs, action):
    return obs @ torch.from_numpy(A).T + action @ torch.from_numpy(B).T


def reward(obs, action, next_obs):
    return -((next_obs[:, 0] - 1.1) ** 2) - 0.01 * action[:, 0] ** 2


def make_policy(noise="white", model=dynamics, limits=WALL, **settings):
    spaces = Mass.observation_space, Mass.action_space
    policy = DisturbanceFeedbackPolicy(
        TorchDynamics(model, [0.5, 0.5], 0.3), *spaces, limits=limits, reward=reward, horizon=10, **settings
    )
    env, actions = Mass(noise), np.zeros((1000, 1), np.float32)
    states = np.array([env.reset(seed=0)[0]] + [env.step(action)[0] for action in actions])
    policy.calibrate(states[:-1], actions, states[1:])
    return policy


def positions(policy, env, steps):
    (obs, _), state, seen = env.reset(seed=1), None, []
    for _ in range(steps):
        action, state = policy.predict(obs, state)
        assert action in env.action_space
        obs = env.step(action)[0]
        seen.append(obs[0])
    return np.array(seen)


def test_without_limits_the_action_is_that_of_the_lqr():
    def quadratic(obs, action, next_obs):
        return -(obs**2).sum(dim=1) - action[:, 0] ** 2

    spaces = Mass.observation_space, Mass.action_space
    policy = DisturbanceFeedbackPolicy(TorchDynamics(dynamics, [1, 1]), *spaces, reward=quadratic, horizon=60)
    P = linalg.solve_discrete_are(A, B, np.eye(2), np.eye(1))
    x = np.array([1, -0.3], np.float32)
    np.testing.assert_allclose(policy.predict(x)[0], -B.T @ P @ A @ x / (1 + B.T @ P @ B)[0], rtol=0.01)


def test_a_large_plant_with_coupled_costs_gets_the_action_of_the_lqr():
    rng = np.random.default_rng(0)
    moves, pushes, mixing = (rng.normal(0, 0.2, (14, width)).astype(np.float32) for width in (14, 4, 14))
    policy = DisturbanceFeedbackPolicy(
        TorchDynamics(
            lambda obs, action: obs @ torch.tensor(moves.T) + action @ torch.tensor(pushes.T), [1] * 14
        ),
        gym.spaces.Box(-np.inf, np.inf, (14,)),
        gym.spaces.Box(-2.0, 2.0, (4,)),
        reward=lambda obs, action, _: -((obs @ torch.tensor(3 * mixing.T)) ** 2).sum(1) - (action**2).sum(1),
    )
    P = linalg.solve_discrete_are(moves, pushes, 9 * mixing.T @ mixing, np.eye(4))
    x = rng.normal(0, 0.5, 14).astype(np.float32)
    best = -np.linalg.solve(np.eye(4) + pushes.T @ P @ pushes, pushes.T @ P @ moves @ x)
    np.testing.assert_allclose(policy.predict(x)[0], best, atol=0.002)


@pytest.mark.parametrize("noise", ["white", "gust", "heavy"])
def test_the_risk_holds_close_to_a_wall_that_nominal_mpc_keeps_hitting(noise):
    careful = positions(make_policy(noise, risk=0.05), Mass(noise), 800)
    assert np.mean(careful > 1) <= 0.05 and np.median(careful) > 0.9
    assert np.mean(positions(make_policy(noise, controller="nominal"), Mass(noise), 300) > 1) > 0.2


@pytest.mark.parametrize("count", [3, 9])
def test_the_risk_holds_with_discrete_pushes(count):
    pushes = np.linspace(-1, 1, count, dtype=np.float32)[:, None]
    env = gym.wrappers.TransformAction(Mass(), lambda choice: pushes[choice], gym.spaces.Discrete(count))
    model = TorchDynamics(
        lambda obs, action: dynamics(obs, action @ torch.from_numpy(pushes)), [0.5, 0.5], 0.3
    )
    rates = []
    for controller in ("feedback", "nominal"):
        policy = DisturbanceFeedbackPolicy(
            model,
            env.observation_space,
            env.action_space,
            limits=WALL,
            reward=lambda obs, action, next_obs: -((next_obs[:, 0] - 1.1) ** 2),
            horizon=10,
            risk=0.05,
            controller=controller,
        )
        choices = np.full(500, count // 2)
        states = np.array([env.reset(seed=0)[0]] + [env.step(choice)[0] for choice in choices])
        policy.calibrate(states[:-1], choices, states[1:])
        seen = positions(policy, env, 400)
        rates.append(np.mean(seen > 1))
        assert np.median(seen) > 0.8
    assert rates[0] <= 0.05 and rates[0] < rates[1] / 2


def test_the_ellipsoid_keeps_further_away_than_the_per_step_radius():
    near, far = (
        positions(make_policy(radius=kind), Mass(), 100)[40:].mean() for kind in ("step", "ellipsoid")
    )
    assert far < near - 0.01


def test_limits_may_be_a_function_of_observation_and_action():
    def power(obs, action):
        return torch.stack([obs[:, 1] * action[:, 0] - 0.3, obs[:, 1] ** 2 - 0.6**2], dim=1)

    policy, env = make_policy("none", limits=power), Mass("none")
    (obs, _), state, worst = env.reset(seed=0), None, []
    for _ in range(40):
        action, state = policy.predict(obs, state)
        worst.append(power(torch.from_numpy(obs[None]), torch.from_numpy(action[None])).max())
        obs = env.step(action)[0]
    assert -0.02 < max(worst) < 0.005 and obs[0] > 1


def test_between_plans_the_gains_keep_the_risk_and_a_shock_forces_a_plan():
    policy = make_policy(replan_every=5, risk=0.05)
    seen = positions(policy, Mass(), 800)
    assert np.mean(seen > 1) <= 0.05 and np.median(seen) > 0.9 and policy.counts["plans"] < 300
    _, state = policy.predict(np.array([0.9, 0], np.float32))
    early = policy.counts["early"]
    policy.predict(np.array([0.9, -1.5], np.float32), state)
    assert policy.counts["early"] == early + 1


def test_both_solvers_choose_the_same_action():
    obs = np.array([0.9, 0.4], np.float32)
    fast, reference = (make_policy(solver=solver).predict(obs)[0] for solver in ("riccati", "cvxpy"))
    np.testing.assert_allclose(fast, reference, atol=0.02)


def test_past_the_limit_it_backs_off_at_full_force_and_counts_the_plan():
    policy = make_policy()
    action, state = policy.predict(np.array([2, 0], np.float32))
    assert action == pytest.approx(-2, abs=0.01)
    assert not state[0].course.feasible and policy.counts["infeasible"] == 1


def test_a_model_that_returns_nan_still_gives_valid_actions():
    def broken(obs, action):
        return torch.where(obs[:, :1] > 5, torch.nan, dynamics(obs, action))

    policy = make_policy(model=broken)
    assert np.isfinite(positions(policy, Mass(start=8.0), 5)).all()
    assert policy.counts["infeasible"] == 5


def test_the_filter_stops_a_reckless_policy_and_leaves_safe_actions_alone():
    env = SafetyFilter(Mass(start=-3.0), make_policy(risk=0.05))
    env.reset(seed=1)
    steps = [env.step(np.array([0.5], np.float32)) for _ in range(500)]
    seen = np.array([step[0][0] for step in steps])
    assert np.mean(seen > 1) <= 0.05 and np.median(seen) > 0.8
    assert not any(step[4]["intervened"] for step in steps[:10])
    assert all(step[4]["filtered_action"] == 0.5 for step in steps[:10])


def test_functions_of_the_wrong_shape_are_refused_at_once():
    with pytest.raises(ValueError, match=r"dynamics must return shape \(3, 2\)"):
        make_policy(model=lambda obs, action: obs[:, 0])


def test_near_a_limit_a_crash_does_not_pass_for_coming_to_rest():
    model = TorchDynamics(lambda obs, action: obs, state_scale=[1])
    objective = Objective(Task(model, 1, np.array([[-1], [1]], np.float32), limits=np.subtract), 4)
    # One plan drifts gently. The other falls and ends the episode, after which its prediction stands still.
    states = np.array([[0, 0.1, 0.2, 0.3, 0.4], [0, 0.1, 3, 3, 3]], np.float32).T[..., None]
    ends = np.array([[0, 0, 0, 0], [0, 1, 0, 0]], np.float32).T[..., None]
    outcomes = np.concatenate([states[1:], np.ones_like(ends), ends], axis=2)
    no_limits = np.zeros((5, 2, 0)), np.zeros((1, 5, 0)), np.zeros((1, 0))
    (drift, crash), _ = objective.losses(states, np.zeros((4, 2, 1)), outcomes, *no_limits, near=np.ones(1))
    assert drift < crash


def test_violations_widen_the_berth_when_the_model_is_biased_beyond_its_calibration():
    def violation_rate(**settings):
        env = Mass()
        env.noise.scale = 0 * env.noise.scale
        pushed = gym.wrappers.TransformObservation(env, lambda _: np.add(env.x, [0.025, 0], out=env.x), None)
        return np.mean(positions(make_policy(anticipate=False, **settings), pushed, 300) > 1)

    assert violation_rate() < 10 / 300 and violation_rate(alpha=1) > 0.5


def test_a_batch_acts_as_each_of_its_envs_would_alone():
    policy, envs = make_policy(), [Mass("gust", start) for start in np.linspace(-2, 0.9, 5)]
    seen = np.array([env.reset(seed=row)[0] for row, env in enumerate(envs)])
    together = None
    for step in range(30):
        starts = np.arange(5) * 7 == step  # episodes start at different times
        alone = [
            policy.predict(seen[row], together and together[row : row + 1], starts[row : row + 1])
            for row in range(5)
        ]
        actions, together = policy.predict(seen, together, starts)
        np.testing.assert_allclose(actions, [action for action, _ in alone], atol=0.02)
        assert [memory.age for memory in together] == [state[0].age for _, state in alone]
        seen = np.array([env.step(action)[0] for env, action in zip(envs, actions)])


def test_a_plan_that_holds_good_is_followed_at_no_cost_in_control():
    lazy, eager = (make_policy("none", limits=None, replan_every=every) for every in (None, 1))
    np.testing.assert_allclose(*(positions(policy, Mass("none"), 100) for policy in (lazy, eager)), atol=0.01)
    assert lazy.counts["plans"] < 50 and eager.counts["plans"] == 100


def test_between_plans_the_actions_are_the_solvers_feedback_on_the_residuals():
    policy, env = make_policy("gust", replan_every=5, alpha=4), Mass("gust", start=0.8)
    obs = env.reset(seed=3)[0]
    action, state = policy.predict(obs)
    course, residuals = state[0].course, []
    for t in range(1, 5):
        before, obs = obs, env.step(action)[0]
        residuals.extend(obs - A @ before - B @ action)
        action, state = policy.predict(obs, state)
        assert state[0].age == t
        np.testing.assert_allclose(
            action, course.actions[t] + course.plan.gains[t, : 2 * t] @ residuals, atol=2e-3
        )


def test_with_a_deadline_it_keeps_the_time_and_the_limit(monkeypatch):
    clock = [0.0]

    def slow(obs, action):  # the clock moves by the work done
        clock[0] += 1e-6 * (100 + 5 * len(obs))
        return dynamics(obs, action)

    monkeypatch.setattr("rmworld_gym.planning.deadline.perf_counter", lambda: clock[0])
    worst = {}
    for deadline in (None, 0.006):
        policy, env = make_policy(model=slow, risk=0.05, deadline=deadline), Mass()
        (obs, _), state, times, seen = env.reset(seed=1), None, [], []
        for _ in range(200):
            clock[0] = 0.0
            action, state = policy.predict(obs, state)
            obs = env.step(action)[0]
            times.append(clock[0])
            seen.append(obs[0])
        worst[deadline] = max(times[1:])
        assert np.mean(np.array(seen) > 1) <= 0.05 and np.median(seen) > 0.9
    assert worst[0.006] < 0.006 < worst[None] and policy.counts["cut"] > 0
