"""What the planner and the acquisition rule need from a model."""

from collections.abc import Callable
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from rmworld_gym.models.buffer import Buffer
from rmworld_gym.models.head import Head

REWARD, END = -2, -1  # columns of an outcome, after the next state


class Ending(NamedTuple):
    """What a model may say of the end of an episode, as its attribute `ending`."""

    terminal_reward: float = 0.0
    """The part of the reward that comes from ending."""
    haven: np.ndarray | None = None
    """A safe observation to keep near, if ending is a loss."""


@runtime_checkable
class Dynamics(Protocol):
    """A model to plan with. Its state is the observation, followed by any memory of its own.

    With the attribute `dtype = np.float64` it is given float64 states where the env has them, and returns
    the precision that it was given.
    """

    state_scale: np.ndarray
    """The scale of each of the n entries of the state."""
    reward_scale: float
    """The usual scale of the reward."""

    def step(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """From (B, n) and (B, m) to (B, n + 2), all float32: next state, reward, chance of ending."""
        ...


@runtime_checkable
class Structured(Dynamics, Protocol):
    """A model that knows how the first entries of its state move, and whose others matter only for reward.

    The convex step then plans over those entries alone, however large the rest of the state is. Limits
    must refer to them, and they must be able to come to rest in one step.
    """

    planned: int
    """The number k of those entries."""

    def expand(
        self, start: np.ndarray, actions: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Jacobians (N, k, d), and H (N + 1, d, d) and g (N, d) of each stage's z' H z + g' z; d = k + m.

        They describe minus the sum of the rewards, with `weights`, near the rollout of `actions` (N, m).
        """
        ...

    def propose(
        self, start: np.ndarray, actions: np.ndarray, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Plans (N, count, m) that may beat `actions`."""
        ...


def structure_of(model: Dynamics) -> Structured | None:
    return model if isinstance(model, Structured) else None


@runtime_checkable
class WorldModel(Dynamics, Protocol):
    """A model that learns."""

    head: Head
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


@runtime_checkable
class Sampling(WorldModel, Protocol):
    """A learning model whose head predicts the change of state and the reward, and can be drawn from."""

    @property
    def noise_root(self) -> np.ndarray:
        """A square root of the covariance of the head's noise."""
        ...

    def shifted(self, change: np.ndarray) -> Dynamics:
        """A copy to plan with, with `change` added to the head's mean. The last feature is a constant 1."""
        ...

    def fit(self, buffer: Buffer, scarce: bool = False) -> None:
        """Refit the whole model now; with a stronger prior if labels are `scarce`."""
        ...


Bootstrap = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From labelled inputs, their targets and other inputs, to an ensemble's predictions (members, others)."""
