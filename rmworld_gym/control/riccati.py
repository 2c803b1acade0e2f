"""The fast solver. `kernels` has the method."""

from typing import Literal

import numpy as np

from rmworld_gym.control import kernels
from rmworld_gym.control.plan import Plan
from rmworld_gym.control.problem import FeedbackProblem

Feedback = Literal["optimised", "lqr", "none"]
_MODES = {"optimised": kernels.OPTIMISED, "lqr": kernels.LQR, "none": kernels.OPEN_LOOP}
MAX_ITERATIONS = 200


def solve_riccati(
    problem: FeedbackProblem, warm_start: Plan | None, feedback: Feedback, max_iterations: int
) -> Plan:
    if feedback not in _MODES:
        raise ValueError(f"feedback must be one of {', '.join(_MODES)}; got {feedback!r}")
    stages = problem.stages()
    N, n, d = stages.F.shape
    planes = 0 if problem.half_planes is None else np.size(problem.half_planes.step)
    multipliers = np.zeros((3, 2 * N * d + planes))
    earlier = None if warm_start is None else warm_start.multipliers
    if earlier is not None and earlier.shape == multipliers.shape:
        multipliers[:] = earlier
    (z, K, C, Z, cost, excess), lqr, iterations = kernels.solve_stages(
        *stages,
        float(problem.radius),
        _MODES[feedback],
        float(problem.penalty or 0),
        float(problem.max_price),
        multipliers,
        int(max_iterations),
    )
    responses, state_responses = (Z[:N, n:], Z[:N, :n]) if stages.joint else (None, None)
    feasible = bool(excess <= 0 and cost < np.inf)
    return Plan(
        z[:N, n:],
        z[:, :n],
        C,
        cost,
        feasible,
        iterations,
        stages,
        responses,
        K,
        lqr,
        multipliers,
        state_responses,
    )
