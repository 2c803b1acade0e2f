"""What the trajectory optimiser starts from and leaves behind.

Several envs are planned for at once. Each field then has a leading axis, with one row for each env.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from rmworld_gym.planning.task import Trajectory

TOLERANCE = 2e-3  # excess over a margin that rounding and curvature explain, in the limit's scale


class Situation(NamedTuple):
    state: np.ndarray
    """(n,)"""
    forecast: np.ndarray
    """(N, planned): the mean of the coming residuals."""
    level: np.ndarray
    """(k,): the episode's recent variance of innovations, over that expected."""
    seed: np.ndarray
    """Whole numbers that seed the random plans."""


class Course(NamedTuple):
    """An optimised plan, which is also the start of the next."""

    states: np.ndarray
    actions: np.ndarray
    gains: np.ndarray
    margins: np.ndarray
    """(N + 1, p): how far inside each limit the path must keep."""
    units: np.ndarray
    """(p,): the scale of each limit's value."""
    plan: Any
    """The convex `Plan`, in deviations from the path on which it was linearised; or None."""
    clearance: np.ndarray
    """The least room that the model's rollout of the path leaves to a margin, in `units`."""
    nearness: np.ndarray
    """How near to its margins the optimisation began, from 0 to 1."""
    loss: np.ndarray
    progress: np.ndarray
    """How far the optimisation lowered the loss, for each step since the last, in reward scales."""
    ends: np.ndarray
    """Whether the episode ends on the path."""
    yielded: np.ndarray
    """Whether it breaks a margin that could be kept, since keeping it would end the episode."""
    scales: np.ndarray
    """(N, k): of each step's innovation."""
    spread: np.ndarray
    """(N, planned + m): the deviations of the states and actions under the plan's feedback."""
    exposure: np.ndarray
    """(N, p, k): the margin that a unit of each innovation calls for where its step ends."""
    reserve: np.ndarray
    """(N + 1, p): that part of `margins`, if it depends on the path."""

    @property
    def path(self) -> Trajectory:
        return Trajectory(self.states, self.actions, self.gains)

    @property
    def feasible(self) -> np.ndarray:
        return self.clearance >= -TOLERANCE


Rows = TypeVar("Rows", Course, Situation)


def stacked(courses: Sequence[Course]) -> Course:
    return Course._make(map(np.array, zip(*courses)))


def unstacked(courses: Course) -> list[Course]:
    return list(map(Course._make, zip(*courses)))


def taken(batch: Rows, rows: np.ndarray) -> Rows:
    return type(batch)._make(field[rows] for field in batch)


def merged(courses: Course, rows: np.ndarray, part: Course) -> Course:
    """A copy of `courses` with `part` in `rows`."""
    courses = Course._make(field.astype(np.result_type(field, new)) for field, new in zip(courses, part))
    for field, new in zip(courses, part):
        field[rows] = new
    return courses


def shifted(courses: Course, steps: np.ndarray) -> Course:
    """Each course `steps` later. Margins stay in place: they grow with the time ahead, not with the clock."""
    rows, N = np.arange(len(steps))[:, None], courses.actions.shape[1]
    later = np.minimum(np.arange(N + 1) + steps[:, None], N)
    acting = rows, np.minimum(later[:, :-1], N - 1)
    return courses._replace(
        states=courses.states[rows, later],
        actions=courses.actions[acting],
        gains=courses.gains[acting],
        exposure=courses.exposure[acting],
    )


def resized(course: Course, horizon: int) -> Course:
    """One env's course, cut short or with its last step repeated."""
    if (N := len(course.actions)) == horizon:
        return course
    steps, acting = np.minimum(np.arange(horizon + 1), N), np.minimum(np.arange(horizon), N - 1)
    return course._replace(
        states=course.states[steps],
        actions=course.actions[acting],
        gains=course.gains[acting],
        margins=course.margins[np.append(acting, N)],
        reserve=course.reserve[np.append(acting, N)],
        scales=course.scales[acting],
        spread=course.spread[acting],
        exposure=course.exposure[acting],
    )
