"""The Riccati solver beside an already compiled cvxpy + Clarabel problem, on one thread.

    python -m benchmarks.solver

Our times include checking the problem; cvxpy's are those of solving again with a new first state.
"""

import time
import tracemalloc
import warnings
from dataclasses import replace
from itertools import product
from statistics import median

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.problems import cartpole_at_wall, chain_of_masses, random_problem
from rmworld_gym.control import solve
from rmworld_gym.control.reference import ConeProgram


def timed(function, *arguments, repeats=1, **keywords):
    seconds = []
    for _ in range(repeats):
        began = time.perf_counter()
        result = function(*arguments, **keywords)
        seconds.append(time.perf_counter() - began)
    return result, median(seconds)


def binding(plan):
    return int((plan.multipliers.sum(axis=0) > 0).sum())


def compiled(problem):
    program = ConeProgram(problem.stages(), problem.radius)
    program.solve(problem.x0)
    return program


def accuracy(seeds=range(5000, 5200)):
    gaps, passes, infeasible, active = [], [], 0, []
    for seed in seeds:
        problem = random_problem(seed)
        fast, reference = solve(problem), solve(problem, "cvxpy")
        gaps.append(abs(fast.cost / reference.cost - 1))
        passes.append(fast.iterations)
        active.append(binding(fast))
        infeasible += not fast.feasible
    print(
        f"{len(gaps)} random problems: worst cost gap {max(gaps):.1e}, {infeasible} called infeasible, "
        f"passes median {median(passes):.0f} and most {max(passes)}, "
        f"active limits least {min(active)} and median {median(active):.0f}"
    )


def report(name, rows):
    ours, theirs, gaps, active = np.array(rows).T
    print(
        f"{name}: {len(rows)} solves, {np.median(active):.0f} active limits, "
        f"{1e3 * ours.mean():.3f} ms against {1e3 * theirs.mean():.1f} ms: "
        f"{theirs.mean() / ours.mean():.0f} times, worst cost gap {gaps.max():.1e}"
    )


def race(problem, program, **options):
    plan, ours = timed(solve, problem, repeats=5, **options)
    if not (plan.feasible and binding(plan)):
        return plan, []
    program.x0.value = problem.x0
    cost, theirs = timed(program.program.solve, solver="CLARABEL")
    return plan, [(ours, theirs, abs(plan.cost / cost - 1), binding(plan))]


def closed_loop(steps=150):
    """The cart drives to the wall and stays there, under noise. Steps with no active limit are left out."""
    problem = cartpole_at_wall()
    program, rng, plan, cold, warm = compiled(problem), np.random.default_rng(0), None, [], []
    for _ in range(steps):
        cold += race(problem, program)[1]
        plan, row = race(problem, program, warm_start=plan)
        warm += row
        noise = rng.multivariate_normal(np.zeros(4), problem.covariance)
        problem = replace(problem, x0=plan.states[1] + noise)
    report("4 states, horizon 20, cold", cold)
    report("4 states, horizon 20, warm", warm)


def chain(instances=5):
    problems = (chain_of_masses(11, 10, seed) for seed in range(1000))
    program, rows = compiled(chain_of_masses(11, 10)), []
    while len(rows) < instances:
        rows += race(next(problems), program)[1]
    report("chain, 22 states, horizon 10, cold", rows)


def scaling(masses, horizon):
    """Time and peak memory on the first instance whose limits bind. tracemalloc sees numba's arrays too."""
    problems = (chain_of_masses(masses, horizon, seed) for seed in range(1000))
    problem = next(each for each in problems if (plan := solve(each)).feasible and binding(plan))
    plan, seconds = timed(solve, problem, repeats=5)
    tracemalloc.start()
    solve(problem)
    megabytes = tracemalloc.get_traced_memory()[1] / 2**20
    tracemalloc.stop()
    print(
        f"{2 * masses} states, horizon {horizon}: "
        f"{1e3 * seconds:.2f} ms, {binding(plan)} active, {megabytes:.2f} MB"
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with threadpool_limits(1):
        closed_loop()
        chain()
        accuracy()
        for size in product((2, 11, 30), (10, 50, 200)):
            scaling(*size)
