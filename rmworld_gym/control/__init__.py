"""Disturbance-feedback MPC as a convex problem: arrays in, arrays out."""

from typing import Literal

from rmworld_gym.control.plan import Plan
from rmworld_gym.control.problem import CausalFactor, FeedbackProblem, HalfPlanes
from rmworld_gym.control.riccati import MAX_ITERATIONS, Feedback, solve_riccati
from rmworld_gym.control.risk import ellipsoid_radius, step_radius

__all__ = [
    "CausalFactor",
    "FeedbackProblem",
    "HalfPlanes",
    "Plan",
    "ellipsoid_radius",
    "solve",
    "step_radius",
]


def solve(
    problem: FeedbackProblem,
    solver: Literal["riccati", "cvxpy"] = "riccati",
    *,
    warm_start: Plan | None = None,
    feedback: Feedback = "optimised",
    max_iterations: int = MAX_ITERATIONS,
) -> Plan:
    """Solve for the nominal actions and the gains.

    The Riccati solver can start from the plan of a similar problem, and returns its best safe plan so far
    after `max_iterations`. It can also hold the gains fixed, at those of the problem without limits
    (`feedback="lqr"`) or at zero (`"none"`), which gives the classical tubes.
    """
    if solver == "riccati":
        return solve_riccati(problem, warm_start, feedback, max_iterations)
    if solver != "cvxpy":
        raise ValueError(f"solver must be 'riccati' or 'cvxpy'; got {solver!r}")
    if feedback != "optimised":
        raise ValueError("fixed gains need solver='riccati'")
    from rmworld_gym.control.reference import solve_cvxpy  # cvxpy takes a second to import

    return solve_cvxpy(problem)
