"""What the controller sees at a step, and what it carries to the next."""

from typing import NamedTuple

import numpy as np

from rmworld_gym.models.residuals import ResidualDistribution
from rmworld_gym.planning.course import Course


class Percept(NamedTuple):
    """The present step of several episodes, one a row. The fields are as in `ControllerState`."""

    states: np.ndarray
    history: np.ndarray
    levels: np.ndarray

    def only(self, rows: list[int]) -> "Percept":
        return self if len(rows) == len(self.states) else Percept._make(field[rows] for field in self)


class ControllerState(NamedTuple):
    """What the controller carries from one step of an episode to the next. It is never changed in place."""

    state: np.ndarray
    """The model's state at this step."""
    action: np.ndarray
    """The action advised, or the one taken instead."""
    history: np.ndarray
    """The model's last residuals, newest first."""
    level: np.ndarray
    """The episode's recent variance of each innovation, over that expected. Past 1 it widens the margins."""
    steps: int
    """Since the episode began."""
    course: Course
    noise: ResidualDistribution
    """That of the residuals, when the course was planned."""
    shooting_wait: int
    """Steps from then until shooting is due."""
    age: int = 0
    """Steps since then."""
    surprises: np.ndarray = np.empty(0)
    """The whitened innovations of those steps."""

    @property
    def percept(self) -> Percept:
        return Percept(self.state[None], self.history[None], self.level[None])
