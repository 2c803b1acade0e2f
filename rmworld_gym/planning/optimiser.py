"""The steps of trajectory optimisation: shoot, and refine by the convex problem. `schedule` orders them.

Each step ends in the model's own rollout, which has the last word. It works for B envs at once, so that they
share each call of the model.
"""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from rmworld_gym.control import FeedbackProblem, Plan, solve
from rmworld_gym.control.riccati import Feedback
from rmworld_gym.models.protocol import END
from rmworld_gym.planning.choices import rounded
from rmworld_gym.planning.course import TOLERANCE, Course, Situation, shifted, taken
from rmworld_gym.planning.deadline import Deadline
from rmworld_gym.planning.linearise import expand, linearise, linearise_limits
from rmworld_gym.planning.objective import Objective, ReferenceAction, nearness
from rmworld_gym.planning.settings import PolicySettings
from rmworld_gym.planning.shooting import sample_plans
from rmworld_gym.planning.task import Trajectory
from rmworld_gym.planning.tube import Tube

GAINS: dict[str, Feedback] = {"lqr-tube": "lqr", "open-tube": "none"}

STEP_LENGTHS = np.array([1, 0.6, 0.3, 0.1, 0.03, 0], np.float32)[:, None]
# Costs of leaving a wanted action, tried in turn. The first pins it. If the limits then have a price that
# the task cannot bear, the later ones let it give way.
INSISTENCES = (1e4, 3.0, 0.3)
MAX_ITERATIONS = 12  # of the solver; the next round starts from where it stopped
FEW_ACTIONS = 4  # or choices, past which the convex step keeps the last round's margins
HUGE = 1e30  # stands in for an infinite loss, in differences


class Judged(NamedTuple):
    states: np.ndarray
    outcomes: np.ndarray
    losses: np.ndarray
    clearances: np.ndarray
    more_margins: np.ndarray | None
    """What each rollout needs beyond its course's, where the noise depends on the path."""


@dataclass(frozen=True)
class TrajectoryOptimiser:
    objective: Objective
    settings: PolicySettings
    situation: Situation
    tube: Tube | None = None
    """Without it, the convex problem knows of no residuals."""
    deadline: Deadline = field(default_factory=Deadline)

    def only(self, rows: np.ndarray) -> "TrajectoryOptimiser":
        """For some of the envs."""
        return replace(self, situation=taken(self.situation, rows))

    def strict(self) -> "TrajectoryOptimiser":
        """With the limits ahead of any reward."""
        return replace(
            self, objective=Objective(self.objective.task, len(self.objective.weights), strict=True)
        )

    def start(self, last: Course | None, elapsed: np.ndarray) -> Course:
        """What is left of the `last` courses after `elapsed` steps; or without them, doing nothing."""
        courses = self._resting_at(self.situation.state) if last is None else shifted(last, elapsed)
        zeros = np.zeros(len(elapsed))
        return courses._replace(nearness=nearness(courses.clearance), progress=zeros, yielded=zeros > 0)

    def roll_on(self, courses: Course) -> Course:
        """The same plans under their feedback, from the present states; or the policy's, if it is better."""
        led, last = int(self.objective.task.guidance.reliance > 0), courses.actions.swapaxes(0, 1)
        plans = np.zeros((*last.shape[:2], 1 + led, last.shape[2]), last.dtype)
        plans[:, :, 0] = last
        return self._best(courses, plans, steered=1, led=led)

    def propose(self, courses: Course) -> Course:
        """The policy's own rollouts."""
        plans = np.zeros_like(courses.actions.swapaxes(0, 1)[:, :, None], order="C")
        return self._best(courses._replace(plan=np.full(len(courses.loss), None)), plans, steered=0, led=1)

    def shoot(self, courses: Course, fresh: int, rngs: list[np.random.Generator]) -> Course:
        """The best of random plans: variations of the present ones and the policy's, and `fresh` others."""
        task, count, guidance = self.objective.task, self.settings.candidates, self.objective.task.guidance
        with self.deadline.timing("shoot"):
            plans = sample_plans(courses.actions, task.action_bounds, count, fresh, rngs)
            # Noisy shares would be rounded to ever-changing choices, whose effects cancel.
            plans[:, :, count // 4 :] = rounded(plans[:, :, count // 4 :], task.edges)
            if structure := task.structure:
                for row, rng in enumerate(rngs):
                    plans[:, row, count // 4 :] = structure.propose(
                        self.situation.state[row], courses.actions[row], count - count // 4, rng
                    )
            if led := 1 + int(guidance.reliance * count / 2) if guidance.policy else 0:
                offsets = plans[:, :, :led] - plans[:, :, :1]
                plans[:, :, -led:] = offsets / np.sqrt(1 + guidance.insistence)
            return self._best(courses, plans, steered=count // 4, led=led)

    def at_haven(self, courses: Course) -> Course:
        """Courses that rest at the haven. Refining them gives its regulator."""
        task, homes = self.objective.task, self.situation.state.copy()
        homes[:, : task.obs_size] = task.ending.haven
        return self._resting_at(homes)._replace(nearness=courses.nearness)

    def project(self, course: Course, wanted: np.ndarray) -> Course:
        """Move the first action of one env's course toward `wanted`, as far as the limits allow."""
        price = 0.0 if course.plan[0] is None else course.plan[0].plane_price
        course = course._replace(nearness=nearness(course.clearance))
        for insistence in INSISTENCES:
            reference = ReferenceAction(wanted, insistence, price)
            tracking, moved = replace(self, objective=self.objective.tracking(reference)), course
            for _ in range(2):  # curvature can spoil the first
                if not self.deadline.allows("refine"):
                    return course
                moved = tracking.refine(moved)
                if moved.plan[0] is None or not moved.plan[0].feasible:
                    break
                if moved.feasible[0]:
                    return moved
        return course

    def refine(self, courses: Course) -> Course:
        """Linearise, solve the convex problem, and keep the best step toward its solution."""
        with self.deadline.timing("refine"):
            limits, expansions = (
                linearise_limits(self.objective.task, courses.path),
                expand(self.objective, courses),
            )
            tube, earlier, factors = self.tube, courses.margins, None
            back_offs, radius = np.zeros(earlier.shape), tube.radius if tube else 0.0
            if tube and radius:
                courses = tube.along(courses, self.situation.level, limits.slopes)
                back_offs = tube.back_offs(courses, limits.slopes, expansions)
            if tube:
                factors = list(map(tube.noise.distribution.factor, courses.scales))
            kept, full = back_offs, radius
            if radius and courses.actions.shape[2] > FEW_ACTIONS and not self.objective.task.structure:
                # Many of them sit at a bound, and optimising the gains is cubic in such bounds.
                kept, radius = np.maximum(earlier, 0), 0.0
            wider = limits._replace(values=limits.values + kept)
            problems = linearise(self.objective, courses, expansions, wider, factors, radius)
            plans, gains = np.full(len(problems), None), courses.gains.copy()
            moves, drifts = np.zeros(courses.actions.shape), np.zeros((*gains.shape[:2], gains.shape[3], 1))
            spread, variances = np.zeros_like(limits.slopes), np.zeros(courses.spread.shape)
            for row, problem in enumerate(problems):
                if problem is not None:
                    plan = plans[row] = self._solve(problem, courses.plan[row])
                    gains[row], moves[row], drifts[row, ..., 0] = (
                        plan.lqr_gains,
                        plan.actions,
                        plan.states[:-1],
                    )
                    spread[row] = limits.slopes[row] @ plan.covariances
                    variances[row] = plan.covariances[:-1].diagonal(axis1=1, axis2=2)
            margins = courses.margins
            if margins.size:
                deviations = np.sqrt(np.maximum(np.einsum("btpd,btpd->btp", spread, limits.slopes), 0))
                margins = np.where(limits.movable, full * deviations, -np.inf) + back_offs
            pushes = (moves - (gains @ drifts)[..., 0]).swapaxes(0, 1)[:, :, None]
            tried = np.array(
                courses.actions.swapaxes(0, 1)[:, :, None] + STEP_LENGTHS * pushes, np.float32, order="C"
            )
            courses = courses._replace(
                gains=gains,
                margins=margins,
                units=limits.units,
                plan=plans,
                spread=np.sqrt(variances.clip(0)),
            )
            courses = self._best(courses, tried, steered=len(STEP_LENGTHS), incumbent=-1)
        if None not in problems:
            return courses
        return courses._replace(clearance=np.where(plans.astype(bool), courses.clearance, -np.inf))

    def _solve(self, problem: FeedbackProblem, earlier: Plan | None) -> Plan:
        feedback = GAINS.get(self.settings.controller, "optimised")
        plan = solve(problem, warm_start=earlier, feedback=feedback, max_iterations=MAX_ITERATIONS)
        if self.settings.solver == "cvxpy":
            with suppress(ArithmeticError):  # an episode must go on, so the Riccati plan stands in
                exact = solve(problem, "cvxpy")
                shared = ("actions", "states", "covariances", "cost", "feasible")
                return replace(plan, **{name: getattr(exact, name) for name in shared})
        return plan

    def dare(self, course: Course, wanted: np.ndarray) -> np.ndarray:
        """The first action nearest to `wanted` after which one env's course keeps its margins as well."""
        plans = np.repeat(course.actions.swapaxes(0, 1), len(STEP_LENGTHS), axis=1)
        plans[0] += STEP_LENGTHS * (wanted - plans[0])
        clearances = self._judged(course, plans, len(STEP_LENGTHS), 0).clearances
        return plans[0, np.argmax(clearances >= min(clearances[-1], 0) - TOLERANCE / 10)]

    def _judged(self, courses: Course, plans: np.ndarray, steered: int, led: int) -> Judged:
        """Roll `plans` (N, B C, m) out. They become the actions that were applied."""
        task, (start, forecast, _, _) = self.objective.task, self.situation
        C = plans.shape[1] // len(start)
        states, outcomes = task.roll_out(start.repeat(C, axis=0), plans, forecast, courses.path, steered, led)
        excess, more = task.excess(states, np.concatenate([plans, plans[-1:]])), None
        if self.tube and courses.exposure.any():
            more = self.tube.reserves(courses, states, plans) - courses.reserve.swapaxes(0, 1).repeat(
                C, axis=1
            )
            excess = (excess + more).astype(excess.dtype)
        losses, clearances = self.objective.losses(
            states, plans, outcomes, excess, courses.margins, courses.units, courses.nearness
        )
        return Judged(states, outcomes, losses, clearances, more)

    def _best(
        self, courses: Course, plans: np.ndarray, steered: int, led: int = 0, incumbent: int = 0
    ) -> Course:
        """Roll `plans` (N, B, C, m) out, and keep each env's best. Progress counts from `incumbent`."""
        task, (N, B, C, m) = self.objective.task, plans.shape
        plans = plans.reshape(N, B * C, m)
        states, outcomes, losses, clearances, more = self._judged(courses, plans, steered, led)
        winners = losses.reshape(B, C).argmin(axis=1)
        picks = winners + np.arange(0, B * C, C)
        before, loss = losses[incumbent % C :: C], losses[picks]
        gain = (np.minimum(before, HUGE) - np.minimum(loss, HUGE)) / task.model.reward_scale
        if more is not None:
            more = more.swapaxes(0, 1)[picks]
            courses = courses._replace(margins=courses.margins + more, reserve=courses.reserve + more)
        return courses._replace(
            states=states.swapaxes(0, 1)[picks],
            actions=plans.swapaxes(0, 1)[picks],
            # Gains belong to the path that they were found on.
            gains=courses.gains * (winners < steered)[:, None, None, None],
            clearance=clearances[picks],
            loss=loss,
            progress=courses.progress + gain,
            ends=outcomes[:, picks, END].max(axis=0) > 0.5,
        )

    def _resting_at(self, states: np.ndarray) -> Course:
        task, N, B = self.objective.task, len(self.objective.weights), len(states)
        middle = task.action_bounds.mean(axis=0)
        path = Trajectory(
            states[:, None].repeat(N + 1, axis=1),
            np.tile(middle, (B, N, 1)),
            np.zeros((B, N, len(middle), task.planned)),
        )
        limits, zeros = linearise_limits(task, path), np.zeros(B)
        clearance = np.min(-limits.values[:, 0] / limits.units, axis=1, initial=np.inf)
        return Course(
            **path._asdict(),
            margins=np.where(limits.movable, 0, -np.inf),
            units=limits.units,
            plan=np.full(B, None),
            clearance=clearance,
            nearness=zeros,
            loss=np.full(B, np.inf),
            progress=zeros,
            ends=zeros > 0,
            yielded=zeros > 0,
            scales=np.ones((B, N, self.situation.level.shape[1])),
            spread=np.zeros((B, N, task.planned + len(middle))),
            exposure=np.zeros((B, N, limits.units.shape[1], self.situation.level.shape[1]), np.float32),
            reserve=np.zeros(limits.values.shape),
        )
