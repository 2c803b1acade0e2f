"""One round of planning: shoot, linearise, solve, and let the model's own rollout have the last word."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from rmworld_gym.control import Plan, solve
from rmworld_gym.control.riccati import Feedback
from rmworld_gym.planning import kernels
from rmworld_gym.planning.linearise import LinearLimits, linearise, linearise_limits
from rmworld_gym.planning.settings import Controller
from rmworld_gym.planning.shooting import sample_plans
from rmworld_gym.planning.task import Task, Trajectory

GAINS: dict[str, Feedback] = {"lqr-tube": "lqr", "open-tube": "none"}

TAIL = 5.0  # the last reward counts for this many steps, in place of what lies past the horizon
PRICE = 100.0  # of passing a margin by the state's usual spread for a step, in spreads of the reward
PENALTY = 1000.0  # likewise for the squared excess, when the convex problem has no solution
STEP_LENGTHS = np.array([1, 0.6, 0.3, 0.1, 0.03, 0], np.float32)[:, None]
REST = 5  # rounds between two of shooting, while it finds nothing better
WORTHWHILE = 0.5  # a gain from shooting that keeps it going, in spreads of the reward
MAX_ITERATIONS = 12  # of the solver; the next round goes on from where it stopped
TOLERANCE = 2e-3  # excess over a margin that rounding and curvature explain, in the limit's usual spread
INSISTENCE = 1000.0  # cost of moving a wanted first action by its half range, in spreads of the reward


class Course(NamedTuple):
    """A finished round, which is also the start of the next."""

    path: Trajectory
    margins: np.ndarray
    """(N + 1, p): how far inside each limit the path must keep."""
    units: np.ndarray
    plan: Plan | None
    """The convex solution, in deviations from the path on which it was linearised."""
    feasible: bool
    """Whether the model's rollout of the path keeps every margin."""
    rest: int
    """Rounds until shooting is due."""


class Outlook(NamedTuple):
    """The residuals to expect: e = forecast + factor xi, with limits kept at `radius` in xi."""

    forecast: np.ndarray
    factor: np.ndarray | None
    radius: float


@dataclass(frozen=True)
class Planner:
    task: Task
    horizon: int
    candidates: int
    controller: Controller
    solver: Literal["riccati", "cvxpy"]

    def plan(
        self,
        state: np.ndarray,
        outlook: Outlook,
        last: Course | None,
        elapsed: int,
        rng: np.random.Generator,
        wanted: np.ndarray | None = None,
    ) -> Course:
        """Plan from `state`, `elapsed` steps after `last`, starting as near to `wanted` as is safe."""
        course = self._first_course(state) if last is None else _shifted(last, elapsed)
        judge = _Judge(self.task, state, outlook.forecast, self._weights(), wanted)
        bounds, count = self.task.action_bounds, self.candidates
        if course.rest > 0:
            course, _ = judge.best(course, course.path.actions[:, None].copy(), steered=1)
        else:
            gained = 0.0
            for fresh in [count // 2] + [0] * (2 if last is None or self.controller == "shooting" else 0):
                plans = sample_plans(course.path.actions, bounds, count, fresh, rng)
                course, losses = judge.best(course, plans, steered=count // 4)
                gained += min(losses[0], 1e30) - min(losses.min(), 1e30)
            going = self.controller == "shooting" or gained > WORTHWHILE * self.task.model.reward_scale
            course = course._replace(rest=0 if going else REST)
        for _ in range(0 if self.controller == "shooting" else 3 if last is None else 1):
            course = self._refine(course, outlook, judge)
        return course

    def _refine(self, course: Course, outlook: Outlook, judge: "_Judge") -> Course:
        path, scale = course.path, self.task.model.reward_scale
        limits = linearise_limits(self.task, path)
        problem = linearise(
            self.task, path, limits, judge.weights, outlook.factor, outlook.radius, PENALTY * scale
        )
        if problem is None:
            return course._replace(plan=None, feasible=False, rest=0)
        if judge.wanted is not None:
            R, r = np.array(problem.R), np.array(problem.r)
            R[0] += np.diag(judge.insistence)
            r[0] += 2 * judge.insistence * (path.actions[0] - judge.wanted)
            problem = replace(problem, R=R, r=r)
        feedback = GAINS.get(self.controller, "optimised")
        plan = solve(problem, warm_start=course.plan, feedback=feedback, max_iterations=MAX_ITERATIONS)
        gains = plan.lqr_gains
        assert gains is not None
        if self.solver == "cvxpy":
            plan = solve(problem, "cvxpy")
        push = plan.actions - (gains @ plan.states[:-1, :, None])[:, :, 0]
        plans = (path.actions[:, None] + STEP_LENGTHS * push[:, None]).astype(np.float32)
        margins = _margins(limits, plan, outlook.radius)
        course = Course(path._replace(gains=gains), margins, limits.units, plan, False, course.rest)
        return judge.best(course, plans, steered=len(STEP_LENGTHS))[0]

    def _first_course(self, state: np.ndarray) -> Course:
        N, middle = self.horizon, self.task.action_bounds.mean(axis=0)
        gains = np.zeros((N, len(middle), len(state)))
        path = Trajectory(np.tile(state, (N + 1, 1)), np.tile(middle, (N, 1)), gains)
        limits = linearise_limits(self.task, path)
        return Course(path, np.where(limits.movable, 0, -np.inf), limits.units, None, False, 0)

    def _weights(self) -> np.ndarray:
        weights = np.ones(self.horizon)
        weights[-1] = TAIL
        return weights


class _Judge:
    """Rolls plans out from one state, and keeps the best."""

    def __init__(
        self,
        task: Task,
        state: np.ndarray,
        forecast: np.ndarray,
        weights: np.ndarray,
        wanted: np.ndarray | None,
    ):
        self.task, self.state, self.forecast, self.weights, self.wanted = (
            task,
            state,
            forecast,
            weights,
            wanted,
        )

    @property
    def insistence(self) -> np.ndarray:
        low, high = self.task.action_bounds
        return INSISTENCE * self.task.model.reward_scale / ((high - low) / 2) ** 2

    def best(self, course: Course, plans: np.ndarray, steered: int) -> tuple[Course, np.ndarray]:
        states, outcomes = self.task.roll_out(self.state, plans, self.forecast, course.path, steered)
        excess = self.task.excess(states, np.concatenate([plans, plans[-1:]]))
        price = PRICE * self.task.model.reward_scale
        if self.wanted is not None:
            price *= INSISTENCE
        losses = kernels.losses(outcomes, self.weights, excess, course.margins, course.units, price)
        if self.wanted is not None:
            losses += (plans[0] - self.wanted) ** 2 @ self.insistence
        winner = int(losses.argmin())
        # Gains belong to the path that they were found on.
        gains = course.path.gains if winner < steered else np.zeros_like(course.path.gains)
        feasible = (
            losses[winner] < np.inf and (excess[:, winner] + course.margins <= TOLERANCE * course.units).all()
        )
        path = Trajectory(states[:, winner].copy(), plans[:, winner].copy(), gains)
        return course._replace(path=path, feasible=bool(feasible)), losses


def _margins(limits: LinearLimits, plan: Plan, radius: float) -> np.ndarray:
    variances = np.sum(limits.slopes @ plan.covariances * limits.slopes, axis=2)
    return np.where(limits.movable, radius * np.sqrt(np.maximum(variances, 0)), -np.inf)


def _shifted(course: Course, steps: int) -> Course:
    """The course `steps` later. Margins stay in place: they grow with the time ahead, not with the clock."""
    path = Trajectory(
        *(np.concatenate([part[steps:], part[-1:].repeat(steps, axis=0)]) for part in course.path)
    )
    return course._replace(path=path, rest=course.rest - steps)
