from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, stats

from benchmarks.problems import cartpole_at_wall, random_problem
from rmworld_gym.control import FeedbackProblem, HalfPlanes, ellipsoid_radius, solve, step_radius

pytestmark = pytest.mark.filterwarnings("ignore:.*(inaccurate|subexpressions)")
seeds = given(st.integers(0, 2**31))


def covariance_of(problem):
    return problem.covariance if problem.covariance.ndim == 2 else linalg.block_diag(*problem.covariance)


def simulate(problem, v, K, residuals):
    """States, actions and costs under u = v + K e, straight from the problem's definition."""
    N, _, m = problem.B.shape
    u = (v.ravel() + residuals @ K.T).reshape(-1, N, m)
    x, cost = [np.tile(problem.x0, (len(u), 1))], 0
    for t, e in enumerate(np.split(residuals, N, axis=1)):
        x.append(x[t] @ problem.A[t].T + u[:, t] @ problem.B[t].T + problem.offset[t] + e)
        cost += np.sum((x[-1] @ problem.Q[t] + problem.q[t]) * x[-1], axis=1)
        cost += np.sum((u[:, t] @ problem.R[t] + 2 * x[t] @ problem.S[t].T + problem.r[t]) * u[:, t], axis=1)
    return np.stack(x, 1), u, cost


def sigma_points(problem):
    """Residuals with exactly the problem's mean and covariance."""
    values, vectors = np.linalg.eigh(covariance_of(problem))
    root = (vectors * np.sqrt(np.where(values > 1e-12 * values[-1], values, 0) * len(values))).T
    return np.vstack([root, -root])


@pytest.mark.parametrize("seed", range(24))
def test_riccati_finds_cvxpys_optimum(seed):
    problem = random_problem(seed)
    fast, reference = solve(problem), solve(problem, solver="cvxpy")
    assert fast.feasible and reference.feasible
    assert fast.cost == pytest.approx(reference.cost, rel=1e-3)
    assert fast.cost > solve(replace(problem, radius=0)).cost


@seeds
@settings(max_examples=200, deadline=None, derandomize=True)
def test_a_feasible_problem_gets_causal_gains_that_meet_every_limit_at_the_stated_cost(seed):
    problem = random_problem(seed)
    plan, (N, n, m) = solve(problem), problem.B.shape
    assert plan.feasible
    assert not plan.gains[np.kron(np.triu(np.ones((N, N))), np.ones((m, n))) > 0].any()
    x, u, cost = simulate(problem, plan.actions, plan.gains, sigma_points(problem))
    assert cost.mean() == pytest.approx(plan.cost, rel=1e-4, abs=1e-4)
    planes = problem.half_planes
    mixed = np.sum(x[:, planes.step] * planes.state, axis=2) + np.sum(
        u[:, planes.step] * planes.action, axis=2
    )
    for values, (low, high) in [
        (x[:, 1:], problem.state_bounds),
        (u, problem.action_bounds),
        (mixed, (-np.inf, planes.bound)),
    ]:
        mean, margin = values.mean(axis=0), problem.radius * values.std(axis=0)
        assert np.all(mean + margin <= high + 1e-5) and np.all(mean - margin >= low - 1e-5)


@pytest.mark.parametrize("solver", ["riccati", "cvxpy"])
@pytest.mark.parametrize("seed", [2, 3])
def test_monte_carlo_agrees_with_the_expected_cost_and_the_risk(seed, solver):
    problem = replace(random_problem(seed), radius=1.0)
    plan, covariance = solve(problem, solver), covariance_of(problem)
    residuals = np.random.default_rng(0).multivariate_normal(0 * covariance[0], covariance, 100_000)
    x, u, cost = simulate(problem, plan.actions, plan.gains, residuals)
    assert cost.mean() == pytest.approx(plan.cost, abs=4 * stats.sem(cost))
    (low, high), (least, most) = problem.state_bounds, problem.action_bounds
    broken = [x[:, 1:] < low, x[:, 1:] > high, u < least - 1e-6, u > most + 1e-6]
    assert max(each.mean(axis=0).max() for each in broken) == pytest.approx(stats.norm.sf(1), abs=0.005)


@seeds
@settings(max_examples=20, deadline=None, derandomize=True)
def test_cost_curves_upward_in_v_and_K_and_is_least_at_the_free_optimum(seed):
    free = (-np.inf, np.inf)
    problem = replace(random_problem(seed), state_bounds=free, action_bounds=free, half_planes=None)
    plan, (N, n, m), rng = solve(problem), problem.B.shape, np.random.default_rng(seed)
    dv, dK = (
        rng.normal(size=(N, m)),
        rng.normal(size=(N * m, N * n)) * np.kron(np.tri(N, k=-1), np.ones((m, n))),
    )
    back, here, forth = (
        simulate(problem, plan.actions + s * dv, plan.gains + s * dK, sigma_points(problem))[2].mean()
        for s in (-1, 0, 1)
    )
    assert back + forth - 2 * here > 0
    assert back - here == pytest.approx(forth - here, rel=1e-4)


def test_a_warm_start_gives_the_same_plan_sooner():
    problem = cartpole_at_wall()
    nearby = replace(problem, x0=problem.x0 * 0.99)
    cold, warm = solve(nearby), solve(nearby, warm_start=solve(problem))
    assert warm.cost == pytest.approx(cold.cost, rel=1e-4) and warm.iterations < cold.iterations
    assert solve(nearby, warm_start=solve(random_problem(0))).cost == cold.cost


@pytest.mark.parametrize("solver", ["riccati", "cvxpy"])
def test_limits_that_cannot_be_met_give_the_least_violating_plan_and_say_so(solver):
    problem = FeedbackProblem(
        A=[[1.0]],
        B=np.ones((5, 1, 1)),
        x0=[3.5],
        Q=[[1.0]],
        R=[[1.0]],
        q=[-20.0],
        covariance=[[1e-4]],
        state_bounds=(-1, 1),
        action_bounds=(-1, 1),
    )
    plan = solve(problem, solver)
    assert not plan.feasible
    np.testing.assert_allclose(plan.states[1:3, 0], [2.5, 1.5], atol=0.03)
    assert np.all(plan.states[3:] < 1) and np.all(plan.actions >= -1 - 1e-6)


@seeds
@settings(max_examples=50, deadline=None, derandomize=True)
def test_an_overwhelmed_or_interrupted_solver_stays_finite_and_truthful(seed):
    problem = random_problem(seed)
    for changed, passes in [(replace(problem, x0=problem.x0 * 5), 60), (problem, 4)]:
        plan = solve(changed, max_iterations=passes)
        assert np.isfinite(plan.actions).all() and np.isfinite(plan.cost)
        if plan.feasible:
            x = simulate(changed, plan.actions, plan.gains, sigma_points(changed))[0][:, 1:]
            assert np.all(x.mean(axis=0) + changed.radius * x.std(axis=0) <= changed.state_bounds[1] + 1e-5)


def test_fixed_tubes_cost_more_than_optimised_feedback():
    problem = cartpole_at_wall(8)
    problem = replace(problem, x0=np.zeros(4), Q=np.eye(4), R=[[1.0]], covariance=problem.covariance / 4)
    best, lqr, none = (solve(problem, feedback=kind) for kind in ("optimised", "lqr", "none"))
    assert best.feasible and lqr.feasible and not none.gains.any()
    assert best.cost < lqr.cost and best.cost < none.cost


def test_radii_are_the_textbook_quantiles():
    assert step_radius(0.01) == pytest.approx(2.326, abs=1e-3)
    assert step_radius(0.05, limits=2) == pytest.approx(1.960, abs=1e-3)
    assert ellipsoid_radius(0.05, 10) ** 2 == pytest.approx(18.307, abs=1e-3)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"A": np.eye(3)}, "A must have shape"),
        ({"B": np.ones((4, 1))}, "B must have shape"),
        ({"B": np.ones((5000, 4, 1))}, "over the limit"),
        ({"x0": [np.nan, 0, 0, 0]}, "NaN"),
        ({"Q": -np.eye(4)}, "not convex"),
        ({"covariance": -np.eye(4)}, "positive semidefinite"),
        ({"covariance": -np.eye(80)}, "positive semidefinite"),
        ({"action_bounds": (1, -1)}, "lower bound"),
        ({"state_bounds": (np.zeros(3), np.ones(3))}, "state_bounds"),
        ({"radius": -1}, "radius"),
        *(
            ({"half_planes": HalfPlanes([step], [1, 0, 0, 0], [action], [1])}, "half_planes.step")
            for step, action in ((21, 0), (-1, 0), (2.5, 0), (np.nan, 0), (20, 1))
        ),
    ],
)
def test_a_malformed_problem_is_refused_with_its_cause(change, cause):
    with pytest.raises(ValueError, match=cause):
        solve(replace(cartpole_at_wall(), **change))
