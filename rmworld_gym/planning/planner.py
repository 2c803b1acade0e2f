"""One round of planning: shoot, linearise, solve, and let the model's own rollout have the last word.

It plans for B envs at once, so that they share each call of the model.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from rmworld_gym.control import FeedbackProblem, Plan, solve
from rmworld_gym.control.riccati import Feedback
from rmworld_gym.models.protocol import END, REWARD
from rmworld_gym.planning.course import Course, Situation, merged, shifted, taken
from rmworld_gym.planning.deadline import Deadline
from rmworld_gym.planning.linearise import linearise, linearise_limits
from rmworld_gym.planning.objective import Objective, Wish, nearness
from rmworld_gym.planning.settings import PolicySettings
from rmworld_gym.planning.shooting import sample_plans
from rmworld_gym.planning.task import ArrayFunction, Trajectory

GAINS: dict[str, Feedback] = {"lqr-tube": "lqr", "open-tube": "none"}

STEP_LENGTHS = np.array([1, 0.6, 0.3, 0.1, 0.03, 0], np.float32)[:, None]
FIRST_ROUNDS = 3  # of shooting and of refining, when there is no earlier plan
REST = 5  # steps between two rounds of shooting, while it finds nothing better
LONG_REST = 20  # and while refining does not either
WORTHWHILE = 0.5  # a gain from shooting that keeps it going, in spreads of the reward
SETTLED = 0.02  # `Course.progress` under which a new round is not worth its time
# Costs of leaving a wanted action, tried in turn. The first pins it. If the limits then have a price that
# the task cannot bear, the later ones let it give way.
INSISTENCES = (1e4, 3.0, 0.3)
MAX_ITERATIONS = 12  # of the solver; the next round starts from where it stopped
FEW_CHOICES = 4  # past which the convex step keeps the last round's margins
HUGE = 1e30  # stands in for an infinite loss, in differences


@dataclass(frozen=True)
class Round:
    objective: Objective
    settings: PolicySettings
    situation: Situation
    factor: np.ndarray | None = None
    """The residuals are e = forecast + factor xi."""
    radius: float = 0.0
    """Limits are kept for xi up to this size."""
    deadline: Deadline = field(default_factory=Deadline)

    def plan(self, last: Course | None, elapsed: np.ndarray) -> Course:
        """Plan `elapsed` steps after `last`."""
        task = self.objective.task
        if task.actor:
            return self._act_out(task.actor)
        courses = self._resting_at(self.situation.state) if last is None else shifted(last, elapsed)
        courses = courses._replace(nearness=nearness(courses.clearance), progress=np.zeros(len(elapsed)))
        only_shooting = self.settings.controller == "shooting"
        rounds = FIRST_ROUNDS if last is None or only_shooting else 1
        due = (courses.rest <= 0) | only_shooting
        due &= due.any() and self.deadline.allows("shoot", "refine")
        courses = self._among(due, courses, lambda some, part: some._shoot(part, rounds))
        courses = self._among(~due, courses, Round._resume)
        if not only_shooting:
            for _ in range(rounds):
                courses = self._refine(courses) if self.deadline.allows("refine") else courses
            if task.ending.haven is not None:
                falling = courses.ends | (last is None)
                courses = self._among(falling, courses, lambda some, part: some._retreat(part, rounds))
        # Only steady searching finds the broad, low hills of a bonus or a value, or a structure's proposals.
        searching = task.bonus or task.value or task.structure
        progress = courses.progress / elapsed + (np.inf if searching else 0)
        resting = (progress < SETTLED) & (self.settings.replan_every is None)
        rest = np.where(resting, np.where(due, LONG_REST, courses.rest), np.minimum(courses.rest, REST))
        return courses._replace(progress=progress, rest=rest)

    def bend(self, course: Course, wanted: np.ndarray) -> Course:
        """Move the first action of one env's course toward `wanted`, as far as the limits allow."""
        price = 0.0 if course.plan[0] is None else course.plan[0].plane_price
        course = course._replace(nearness=nearness(course.clearance))
        for insistence in INSISTENCES:
            wishing = replace(self, objective=self.objective.wishing(Wish(wanted, insistence, price)))
            bent = course
            for _ in range(2):  # curvature can spoil the first
                if not self.deadline.allows("refine"):
                    return course
                bent = wishing._refine(bent)
                if bent.plan[0] is None or not bent.plan[0].feasible:
                    break
                if bent.feasible[0]:
                    return bent
        return course

    def _among(self, rows: np.ndarray, courses: Course, step: Callable[["Round", Course], Course]) -> Course:
        """Take `step` for the envs that `rows` marks."""
        count = np.count_nonzero(rows)
        if count in (0, len(rows)):
            return step(self, courses) if count else courses
        some = replace(self, situation=taken(self.situation, rows))
        return merged(courses, rows, step(some, taken(courses, rows)))

    def _act_out(self, actor: ArrayFunction) -> Course:
        courses, step = self._resting_at(self.situation.state), self.objective.task.model.step
        for t in range(self.settings.horizon):
            states = np.nan_to_num(courses.states[:, t])
            courses.actions[:, t] = actions = actor(states)
            courses.states[:, t + 1] = step(states, actions)[:, :REWARD]
        return courses

    def _resume(self, courses: Course) -> Course:
        return self._best(courses, courses.actions.swapaxes(0, 1)[:, :, None].copy(), steered=1)

    def _retreat(self, courses: Course, rounds: int) -> Course:
        """Try courses begun by the regulator of the haven. On an unstable plant every random plan falls."""
        task, homes = self.objective.task, self.situation.state.copy()
        homes[:, : task.obs_size] = task.ending.haven
        tried = self._resting_at(homes)._replace(nearness=courses.nearness)
        for _ in range(1 + rounds):
            tried = self._refine(tried) if self.deadline.allows("refine") else tried
        better = tried.loss < courses.loss
        return merged(courses, better, taken(tried, better))

    def _shoot(self, courses: Course, rounds: int) -> Course:
        task, count = self.objective.task, self.settings.candidates
        rngs = [np.random.default_rng(seed) for seed in self.situation.seed.tolist()]
        for done in range(rounds):
            if done and not self.deadline.allows("shoot", "refine"):
                break
            with self.deadline.timing("shoot"):
                plans = sample_plans(
                    courses.actions, task.action_bounds, count, count // (2 + 4 * done), rngs
                )
                if structure := task.structure:
                    for row, rng in enumerate(rngs):
                        plans[:, row, count // 4 :] = structure.propose(
                            self.situation.state[row], courses.actions[row], count - count // 4, rng
                        )
                courses = self._best(courses, plans, steered=count // 4)
        return courses._replace(rest=np.where(courses.progress > WORTHWHILE, 0, REST))

    def _refine(self, courses: Course) -> Course:
        with self.deadline.timing("refine"):
            limits = linearise_limits(self.objective.task, courses.path)
            berths = (self.situation.berth[:, None] * limits.units)[:, None]
            kept, radius = berths, self.radius
            if radius and self.objective.task.edges[-1] > FEW_CHOICES:
                # Every choice sits at a bound, and optimising the gains is cubic in such bounds.
                kept, radius = np.maximum(courses.margins, berths), 0.0
            wider = limits._replace(values=limits.values + kept)
            problems = linearise(self.objective, courses, wider, self.factor, radius)
            plans, gains = np.full(len(problems), None), courses.gains.copy()
            moves, drifts = np.zeros(courses.actions.shape), np.zeros((*gains.shape[:2], gains.shape[3], 1))
            spread = np.zeros_like(limits.slopes)
            for row, problem in enumerate(problems):
                if problem is not None:
                    plan = plans[row] = self._solve(problem, courses.plan[row])
                    gains[row], moves[row], drifts[row, ..., 0] = (
                        plan.lqr_gains,
                        plan.actions,
                        plan.states[:-1],
                    )
                    spread[row] = limits.slopes[row] @ plan.covariances
            deviations = np.sqrt(np.maximum(np.einsum("btpd,btpd->btp", spread, limits.slopes), 0))
            margins = np.where(limits.movable, self.radius * deviations, -np.inf) + berths
            pushes = (moves - (gains @ drifts)[..., 0]).swapaxes(0, 1)[:, :, None]
            tried = np.array(
                courses.actions.swapaxes(0, 1)[:, :, None] + STEP_LENGTHS * pushes, np.float32, order="C"
            )
            courses = courses._replace(gains=gains, margins=margins, units=limits.units, plan=plans)
            courses = self._best(courses, tried, steered=len(STEP_LENGTHS), incumbent=-1)
        if None not in problems:
            return courses
        solved = plans.astype(bool)
        return courses._replace(
            clearance=np.where(solved, courses.clearance, -np.inf), rest=courses.rest * solved
        )

    def _solve(self, problem: FeedbackProblem, earlier: Plan | None) -> Plan:
        feedback = GAINS.get(self.settings.controller, "optimised")
        plan = solve(problem, warm_start=earlier, feedback=feedback, max_iterations=MAX_ITERATIONS)
        if self.settings.solver == "cvxpy":
            with suppress(ArithmeticError):  # an episode must go on, so the Riccati plan stands in
                exact = solve(problem, "cvxpy")
                shared = ("actions", "states", "covariances", "cost", "feasible")
                return replace(plan, **{name: getattr(exact, name) for name in shared})
        return plan

    def _best(self, courses: Course, plans: np.ndarray, steered: int, incumbent: int = 0) -> Course:
        """Roll `plans` (N, B, C, m) out, and keep each env's best. Progress counts from `incumbent`."""
        task, (N, B, C, m) = self.objective.task, plans.shape
        plans, (start, forecast, _, _) = plans.reshape(N, B * C, m), self.situation
        states, outcomes = task.roll_out(start.repeat(C, axis=0), plans, forecast, courses.path, steered)
        excess = task.excess(states, np.concatenate([plans, plans[-1:]]))
        losses, clearances = self.objective.losses(
            states, plans, outcomes, excess, courses.margins, courses.units, courses.nearness
        )
        winners = losses.reshape(B, C).argmin(axis=1)
        picks = winners + np.arange(0, B * C, C)
        before, loss = losses[incumbent % C :: C], losses[picks]
        return Course(
            states.swapaxes(0, 1)[picks],
            plans.swapaxes(0, 1)[picks],
            courses.gains
            * (winners < steered)[:, None, None, None],  # they belong to the path that they were found on
            courses.margins,
            courses.units,
            courses.plan,
            clearances[picks],
            courses.nearness,
            courses.rest,
            loss,
            courses.progress + (np.minimum(before, HUGE) - np.minimum(loss, HUGE)) / task.model.reward_scale,
            outcomes[:, picks, END].max(axis=0) > 0.5,
        )

    def _resting_at(self, states: np.ndarray) -> Course:
        task, N, B = self.objective.task, self.settings.horizon, len(states)
        middle = task.action_bounds.mean(axis=0)
        path = Trajectory(
            states[:, None].repeat(N + 1, axis=1),
            np.tile(middle, (B, N, 1)),
            np.zeros((B, N, len(middle), task.planned)),
        )
        limits, zeros = linearise_limits(task, path), np.zeros(B)
        clearance = np.min(-limits.values[:, 0] / limits.units, axis=1, initial=np.inf)
        margins, unknown = np.where(limits.movable, 0, -np.inf), np.full(B, np.inf)
        return Course(
            *path,
            margins,
            limits.units,
            np.full(B, None),
            clearance,
            zeros,
            zeros.astype(int),
            unknown,
            zeros,
            zeros > 0,
        )
