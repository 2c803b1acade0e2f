"""What the planner and the acquisition rule need from a model."""

from typing import Protocol, runtime_checkable

import numpy as np

from rmworld_gym.models.buffer import Buffer
from rmworld_gym.models.head import BayesianHead

REWARD, END = -2, -1  # columns of an outcome, after the next state


@runtime_checkable
class Dynamics(Protocol):
    """A model to plan with. Its state is the observation, followed by any memory of its own."""

    state_scale: np.ndarray
    """The usual spread of each of the n entries of the state."""
    reward_scale: float
    """The usual spread of the reward."""

    def step(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """From (B, n) and (B, m) to (B, n + 2), all float32: next state, reward, chance of ending."""
        ...


@runtime_checkable
class WorldModel(Dynamics, Protocol):
    """A model that learns."""

    head: BayesianHead
    fits: int
    """How often the whole model has been fitted; it cannot predict while this is 0."""

    def features(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The inputs (B, f) of the head."""
        ...

    def learn(self, buffer: Buffer, rows: np.ndarray) -> None:
        """Take in the newly admitted `rows` of `buffer`."""
        ...

    def state_dict(self) -> dict[str, np.ndarray]: ...

    def load_state_dict(self, arrays: dict[str, np.ndarray]) -> None: ...
