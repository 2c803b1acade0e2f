"""Which steps of the trajectory optimiser a round of planning takes, and when shooting is due again."""

from collections.abc import Callable
from functools import partial

import numpy as np

from rmworld_gym.planning.course import Course, merged, taken
from rmworld_gym.planning.optimiser import TrajectoryOptimiser

FIRST_PASSES = 3  # of shooting and of refining, when there is no earlier plan
WAIT = 5  # steps between two rounds of shooting, while it finds nothing better
LONG_WAIT = 20  # and while refining does not either
WORTHWHILE = 0.5  # a gain from shooting that keeps it going, in reward scales
SETTLED = 0.02  # `Course.progress` under which a new round is not worth its time


def plan(
    optimiser: TrajectoryOptimiser, last: Course | None, elapsed: np.ndarray, waits: np.ndarray
) -> tuple[Course, np.ndarray]:
    """Plan `elapsed` steps after `last`. `waits` are the steps until each env is due to shoot."""
    task, settings = optimiser.objective.task, optimiser.settings
    if task.guidance.reliance == 1 and task.limits is None:
        return optimiser.propose(optimiser.start(last, elapsed)), waits
    only_shooting = settings.controller == "shooting"
    passes = FIRST_PASSES if last is None or only_shooting else 1
    due = (waits <= 0) | only_shooting
    due &= due.any() and optimiser.deadline.allows("shoot", "refine")

    courses = optimiser.start(last, elapsed)
    if due.any():
        courses = _among(due, optimiser, courses, partial(_shoot, passes=passes))
        waits = np.where(due, np.where(courses.progress > WORTHWHILE, 0, WAIT), waits)
    courses = _among(~due, optimiser, courses, TrajectoryOptimiser.roll_on)
    if not only_shooting:
        courses, solved = _refine(optimiser, courses, passes)
        waits = waits * solved
        if task.ending.haven is not None and (falling := courses.ends | (last is None)).any():
            courses, replaced = _retreat(optimiser, courses, falling, passes)
            waits = waits * ~replaced
        courses = _among(solved & ~courses.feasible, optimiser, courses, _insist)

    # Only steady searching finds the broad, low hills of a bonus or of landmarks, or a structure's proposals.
    searching = task.bonus or task.guidance.landmarks or task.structure
    progress = courses.progress / elapsed + (np.inf if searching else 0)
    settled = (progress < SETTLED) & (settings.replan_every is None)
    waits = np.where(settled, np.where(due, LONG_WAIT, waits), np.minimum(waits, WAIT))
    return courses._replace(progress=progress), waits


def _shoot(optimiser: TrajectoryOptimiser, courses: Course, passes: int) -> Course:
    rngs = [np.random.default_rng(seed) for seed in optimiser.situation.seed.tolist()]
    for done in range(passes):
        if done and not optimiser.deadline.allows("shoot", "refine"):
            break
        courses = optimiser.shoot(courses, optimiser.settings.candidates // (2 + 4 * done), rngs)
    return courses


def _refine(optimiser: TrajectoryOptimiser, courses: Course, passes: int) -> tuple[Course, np.ndarray]:
    """Also whether each env had a convex problem to solve at every pass."""
    solved = np.ones(len(courses.loss), bool)
    for _ in range(passes):
        if optimiser.deadline.allows("refine"):
            courses = optimiser.refine(courses)
            solved &= courses.plan.astype(bool)
    return courses, solved


def _retreat(
    optimiser: TrajectoryOptimiser, courses: Course, falling: np.ndarray, passes: int
) -> tuple[Course, np.ndarray]:
    """Try courses begun by the haven's regulator, since on an unstable plant every random plan falls."""
    some = optimiser.only(falling)
    tried, _ = _refine(some, some.at_haven(taken(courses, falling)), 1 + passes)
    better, replaced = tried.loss < courses.loss[falling], falling.copy()
    replaced[falling] = better
    return merged(courses, replaced, taken(tried, better)), replaced


def _insist(optimiser: TrajectoryOptimiser, courses: Course) -> Course:
    """Plans that break a margin are tried again with the limits ahead of any reward.

    A fall can be sealed before any plan shows it, so that is not risked merely for a smaller breach.
    """
    task, strict = optimiser.objective.task, optimiser.strict()
    tried, _ = _refine(strict, courses, 1)
    nearly = ~tried.feasible & np.array([bool(plan and plan.feasible) for plan in tried.plan])
    tried = _among(nearly, strict, tried, lambda some, part: _refine(some, part, 1)[0])
    fatal, falls = tried.ends & ~courses.ends, task.ending.haven is not None or task.terminated is not None
    better = ~fatal & (tried.feasible | ((tried.clearance > courses.clearance) & (not falls)))
    courses = courses._replace(yielded=fatal & tried.feasible)
    return merged(courses, better, taken(tried, better))


def _among(
    rows: np.ndarray,
    optimiser: TrajectoryOptimiser,
    courses: Course,
    step: Callable[[TrajectoryOptimiser, Course], Course],
) -> Course:
    """Take `step` for the envs that `rows` marks."""
    count = np.count_nonzero(rows)
    if count in (0, len(rows)):
        return step(optimiser, courses) if count else courses
    return merged(courses, rows, step(optimiser.only(rows), taken(courses, rows)))
