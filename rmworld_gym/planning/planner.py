"""One round of planning: shoot, linearise, solve, and let the model's own rollout have the last word."""

from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rmworld_gym.control import Plan, solve
from rmworld_gym.control.riccati import Feedback
from rmworld_gym.models.protocol import END
from rmworld_gym.planning.linearise import LinearLimits, linearise, linearise_limits
from rmworld_gym.planning.objective import Objective, Wish
from rmworld_gym.planning.settings import PolicySettings
from rmworld_gym.planning.shooting import sample_plans
from rmworld_gym.planning.task import Task, Trajectory

GAINS: dict[str, Feedback] = {"lqr-tube": "lqr", "open-tube": "none"}

STEP_LENGTHS = np.array([1, 0.6, 0.3, 0.1, 0.03, 0], np.float32)[:, None]
FIRST_ROUNDS = 3  # of shooting and of refining, when there is no earlier plan
REST = 5  # steps between two rounds of shooting, while it finds nothing better
WORTHWHILE = 0.5  # a gain from shooting that keeps it going, in spreads of the reward
# Costs of leaving a wanted action, tried in turn. The first pins it. If the limits then have a price that
# the task cannot bear, the later ones let it give way.
INSISTENCES = (1e4, 3.0, 0.3)
MAX_ITERATIONS = 12  # of the solver; the next round starts from where it stopped
TOLERANCE = 2e-3  # excess over a margin that rounding and curvature explain, in the limit's usual spread


class Course(NamedTuple):
    """A finished round, which is also the start of the next."""

    path: Trajectory
    margins: np.ndarray
    """(N + 1, p): how far inside each limit the path must keep."""
    units: np.ndarray
    """(p,): the usual spread of each limit's value."""
    plan: Plan | None
    """The convex solution, in deviations from the path on which it was linearised."""
    clearance: float
    """The least room that the model's rollout of the path leaves to a margin, in `units`."""
    rest: int
    """Steps until shooting is due."""
    loss: float = np.inf
    ends: bool = False
    """Whether the episode ends on the path."""

    @property
    def feasible(self) -> bool:
        return self.clearance >= -TOLERANCE


class Outlook(NamedTuple):
    """The residuals to expect: e = forecast + factor xi, with limits kept at `radius` in xi."""

    forecast: np.ndarray
    factor: np.ndarray | None
    radius: float
    berth: float = 0.0
    """Room to keep beyond that, in each limit's usual spread."""


@dataclass(frozen=True)
class Round:
    """Planning from one state."""

    task: Task
    settings: PolicySettings
    state: np.ndarray
    outlook: Outlook

    def plan(
        self, last: Course | None, elapsed: int, rng: np.random.Generator, wanted: np.ndarray | None
    ) -> Course:
        """Plan `elapsed` steps after `last`, with a first action as near to `wanted` as is safe."""
        course = self._resting_at(self.state) if last is None else _shifted(last, elapsed)
        objective = Objective(self.task, self.settings.horizon, course.clearance, None)
        only_shooting = self.settings.controller == "shooting"
        rounds = FIRST_ROUNDS if last is None or only_shooting else 1
        if course.rest > 0 and not only_shooting:
            course = self._best(objective, course, course.path.actions[:, None].copy(), steered=1)[0]
        else:
            course = self._shoot(objective, course, rounds, rng)
        for _ in range(0 if only_shooting else rounds):
            course = self._refine(objective, course)
        haven = self.task.ending.haven
        if haven is not None and (course.ends or last is None) and not only_shooting:
            course = min(course, self._retreat(objective, haven, rounds), key=lambda each: each.loss)
        return course if wanted is None else self._bend(course, wanted)

    def _retreat(self, objective: Objective, haven: np.ndarray, rounds: int) -> Course:
        """A course begun by the regulator of the haven. On an unstable plant every random plan falls."""
        course = self._resting_at(np.concatenate([haven, self.state[len(haven) :]]))
        for _ in range(1 + rounds):
            course = self._refine(objective, course)
        return course

    def _bend(self, course: Course, wanted: np.ndarray) -> Course:
        """Move the first action of our own plan toward `wanted`, as far as the limits allow."""
        price = 0.0 if course.plan is None else course.plan.plane_price
        for insistence in INSISTENCES:
            objective = Objective(
                self.task, self.settings.horizon, course.clearance, Wish(wanted, insistence, price)
            )
            bent = self._refine(objective, course)
            if not bent.feasible and bent.plan is not None and bent.plan.feasible:  # curvature spoiled it
                bent = self._refine(objective, bent)
            if bent.feasible and bent.plan is not None and bent.plan.feasible:
                return bent
        return course

    def _shoot(self, objective: Objective, course: Course, rounds: int, rng: np.random.Generator) -> Course:
        count, gained = self.settings.candidates, 0.0
        for done in range(rounds):
            plans = sample_plans(
                course.path.actions, self.task.action_bounds, count, count // (2 + 4 * done), rng
            )
            if structure := self.task.structure:
                plans[:, count // 4 :] = structure.propose(
                    self.state, course.path.actions, count - count // 4, rng
                )
            course, losses = self._best(objective, course, plans, steered=count // 4)
            gained += min(losses[0], 1e30) - min(losses.min(), 1e30)
        return course._replace(rest=0 if gained > WORTHWHILE * self.task.model.reward_scale else REST)

    def _refine(self, objective: Objective, course: Course) -> Course:
        path, (_, factor, radius, berth) = course.path, self.outlook
        limits = linearise_limits(self.task, path)
        wider = limits._replace(values=limits.values + berth * limits.units)
        problem = linearise(objective, path, wider, factor, radius)
        if problem is None:
            return course._replace(plan=None, clearance=-np.inf, rest=0)
        feedback = GAINS.get(self.settings.controller, "optimised")
        plan = solve(problem, warm_start=course.plan, feedback=feedback, max_iterations=MAX_ITERATIONS)
        gains = plan.lqr_gains
        assert gains is not None
        if self.settings.solver == "cvxpy":
            with suppress(ArithmeticError):  # an episode must go on, so the Riccati plan stands in
                plan = solve(problem, "cvxpy")
        push = plan.actions - (gains @ plan.states[:-1, :, None])[:, :, 0]
        plans = (path.actions[:, None] + STEP_LENGTHS * push[:, None]).astype(np.float32)
        course = course._replace(
            path=path._replace(gains=gains),
            margins=_margins(limits, plan, radius) + berth * limits.units,
            units=limits.units,
            plan=plan,
        )
        return self._best(objective, course, plans, steered=len(STEP_LENGTHS))[0]

    def _best(
        self, objective: Objective, course: Course, plans: np.ndarray, steered: int
    ) -> tuple[Course, np.ndarray]:
        """Roll `plans` out, and keep the one of least loss."""
        states, outcomes = self.task.roll_out(self.state, plans, self.outlook.forecast, course.path, steered)
        excess = (
            self.task.excess(states, np.concatenate([plans, plans[-1:]])) + course.margins[:, None]
        ) / course.units
        losses = objective.losses(states, plans, outcomes, excess)
        winner = int(losses.argmin())
        # Gains belong to the path that they were found on.
        gains = course.path.gains if winner < steered else np.zeros_like(course.path.gains)
        clearance = -excess[:, winner].max(initial=-np.inf) if losses[winner] < np.inf else -np.inf
        path = Trajectory(states[:, winner].copy(), plans[:, winner].copy(), gains)
        ends = bool(outcomes[:, winner, END].max() > 0.5)
        return course._replace(path=path, clearance=float(clearance), loss=losses[winner], ends=ends), losses

    def _resting_at(self, state: np.ndarray) -> Course:
        N, middle = self.settings.horizon, self.task.action_bounds.mean(axis=0)
        gains = np.zeros((N, len(middle), self.task.planned))
        path = Trajectory(np.tile(state, (N + 1, 1)), np.tile(middle, (N, 1)), gains)
        limits = linearise_limits(self.task, path)
        clearance = np.min(-limits.values[0] / limits.units, initial=np.inf)
        return Course(path, np.where(limits.movable, 0, -np.inf), limits.units, None, float(clearance), 0)


def _margins(limits: LinearLimits, plan: Plan, radius: float) -> np.ndarray:
    variances = np.sum(limits.slopes @ plan.covariances * limits.slopes, axis=2)
    return np.where(limits.movable, radius * np.sqrt(np.maximum(variances, 0)), -np.inf)


def _shifted(course: Course, steps: int) -> Course:
    """The course `steps` later. Margins stay in place: they grow with the time ahead, not with the clock."""
    path = Trajectory(
        *(np.concatenate([part[steps:], part[-1:].repeat(steps, axis=0)]) for part in course.path)
    )
    return course._replace(path=path, rest=course.rest - steps)
