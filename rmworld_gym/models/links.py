"""What acquisition needs from a model that learns from readings of radio links."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from rmworld_gym.envs.radio.scenario import Scenario
from rmworld_gym.models.field import Field
from rmworld_gym.models.protocol import Structured


class Readings(NamedTuple):
    """Gains in dB from `points` (K, 2) to `users` (K,), each measured by a probe or during service."""

    points: np.ndarray
    users: np.ndarray
    levels: np.ndarray
    probed: np.ndarray

    @classmethod
    def joined(cls, parts: Iterable["Readings"]) -> "Readings":
        none = np.empty((0, 2)), np.empty(0, np.int64), np.empty(0), np.empty(0, bool)
        return cls._make(map(np.concatenate, zip(none, *parts)))

    def only(self, rows: np.ndarray) -> "Readings":
        return Readings._make(column[rows] for column in self)


@runtime_checkable
class LinkModel(Structured, Protocol):
    """A model that learns from readings of links, with one independent field for each user."""

    scenario: Scenario
    fields: Sequence[Field]
    fits: int

    @property
    def labels(self) -> Readings:
        """Every reading learned from."""
        ...

    def noise(self, probed: np.ndarray | bool) -> np.ndarray:
        """The deviation of readings from their field, in dB."""
        ...

    def learn(self, readings: Readings, rows: np.ndarray) -> None:
        """Take in the newly admitted `rows` of `readings`."""
        ...

    def sampled(self, rng: np.random.Generator) -> "LinkModel":
        """A copy to plan with, whose map is drawn from the posterior."""
        ...

    def sensitivities(self, start: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """(users, nodes): the slope of the predicted backlog, summed along a plan, in each head's weights."""
        ...
