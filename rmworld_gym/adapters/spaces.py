"""The spaces that can be served, and how their members become the flat vectors that the model sees."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space, iterate

from rmworld_gym.models.protocol import Dynamics, structure_of
from rmworld_gym.planning.choices import one_hot, picks_of, rounded

MAX_OBSERVATION, MAX_ACTION = 128, 32  # entries
LARGEST_BOUND = 1e19  # of an action; past it a square overflows float32, and the bound stands for infinity
ROUNDING, LEAST_SCALE = 0.01, 1e-4  # the share of a value's scale that float32 may lose; a floor on the scale
CHOICES = spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary


class Spaces(gym.Env):
    """Stands in for an env, where there are only its spaces."""

    time_limit: int | None = None

    def __init__(self, observation_space: gym.Space, action_space: gym.Space):
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, **_: Any) -> Any:
        raise ValueError("queries start from resets of a single env, and cannot use a vector env")


def observation_size(space: gym.Space, structured: bool = False) -> int:
    """Only a structured model plans over part of the observation, and so can take one of any size."""
    for leaf in _leaves(space):
        if not isinstance(leaf, spaces.Box | CHOICES):
            raise ValueError(
                f"observations must be Box, Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of "
                f"them, so that they have a fixed size; got {leaf}"
            )
    size = spaces.flatdim(space)
    if size > MAX_OBSERVATION and not structured:
        raise ValueError(
            f"observations of {size:,} values are over the limit of {MAX_OBSERVATION}: "
            "the world model learns from state vectors, not images"
        )
    return size


def precision(space: gym.Space) -> Any:
    """float32, or float64 if the space holds more digits: a map coordinate needs them."""
    boxes: list[Any] = [leaf for leaf in _leaves(space) if isinstance(leaf, spaces.Box)]
    return np.float32 if all(np.can_cast(box.dtype, np.float32) for box in boxes) else np.float64


class Observations:
    """An observation space as the vectors that `model` sees, in the order of `gymnasium.spaces.flatten`."""

    def __init__(self, space: gym.Space, model: Dynamics):
        self.space, self.size = space, observation_size(space, structure_of(model) is not None)
        self._model, self._given = model, precision(space)
        self.dtype = self._given if getattr(model, "dtype", None) == np.float64 else np.float32

    def flat(self, value: Any, name: str) -> np.ndarray:
        if not isinstance(self.space, spaces.Box):
            try:
                value = spaces.flatten(self.space, value)
            except (KeyError, IndexError, TypeError, ValueError) as error:
                raise ValueError(f"{name} does not fit {self.space}: {error!r}") from error
        return self.narrowed(finite_vector(value, self.size, name, self._given), name)

    def rows(self, values: list[Any], name: str) -> np.ndarray:
        """`flat` of each member of a batch."""
        if not isinstance(self.space, spaces.Box):
            return np.array([self.flat(value, name) for value in values])
        rows = finite_vector(values, len(values) * self.size, name, self._given).reshape(-1, self.size)
        return self.narrowed(rows, name)

    def narrowed(self, flat: np.ndarray, name: str) -> np.ndarray:
        """In the model's precision. It is refused if that rounds away what the model needs."""
        narrow = flat.astype(self.dtype, copy=False)
        if self.dtype != self._given:
            allowed = ROUNDING * np.maximum(self._model.state_scale[: self.size], LEAST_SCALE)
            if len(lost := np.nonzero(np.abs(narrow - flat) > allowed)[-1]):
                raise ValueError(
                    f"entry {lost[0]} of {name} is too far from 0 for a model in float32; give the model "
                    "the attribute dtype = np.float64 if it can take that, or subtract an origin"
                )
        return narrow


def as_batch(observation: Any, space: gym.Space) -> tuple[list[Any], bool]:
    """The observations one by one, and whether they came as a batch."""
    leaf, part = space, observation
    try:
        while isinstance(leaf, spaces.Dict | spaces.Tuple):
            key: Any = next(iter(leaf)) if isinstance(leaf, spaces.Dict) else 0
            leaf, part = leaf[key], part[key]
        shape = np.shape(part)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        hint = "; reset returns the pair (obs, info)" * isinstance(observation, tuple)
        raise ValueError(f"the observation does not fit {space}: {error!r}{hint}") from error
    if shape == leaf.shape:
        return [observation], False
    if shape[1:] != leaf.shape or not shape[0]:
        raise ValueError(f"the observation must have shape {leaf.shape}, or be a batch of them; got {shape}")
    return list(observation if leaf is space else iterate(batch_space(space, len(part)), observation)), True


class Actions:
    """An action space as a box of float32 vectors. Each discrete choice is a one-hot stretch of them."""

    def __init__(self, space: Any):
        self.space: Any = space
        if issubclass(type(space), CHOICES):
            each = 2 if isinstance(space, spaces.MultiBinary) else getattr(space, "nvec", None)
            counts = np.ravel(np.full(space.shape, space.n if each is None else each))
            self._first = np.ravel(getattr(space, "start", 0))
        elif isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating):
            counts = np.empty(0, np.int64)
        else:
            raise ValueError(
                f"actions must be a Box of floats, Discrete, MultiDiscrete or MultiBinary; got {space}"
            )
        self.edges = np.append(0, counts.cumsum()).astype(np.int64)
        """Choice i takes the entries from edges[i] to edges[i + 1]."""
        self.discrete = len(counts) > 0
        if (size := self.edges[-1] or spaces.flatdim(space)) > MAX_ACTION:
            raise ValueError(f"actions of {size:,} values or choices are over the limit of {MAX_ACTION}")
        sides = ([0] * size, [1] * size) if self.discrete else (self.space.low, self.space.high)
        low, high = exact = np.array(sides, float).reshape(2, size)
        if not ((np.abs(exact) < LARGEST_BOUND).all() and (low < high).all()):
            raise ValueError(
                f"the planner samples between the action bounds, so each needs a finite low < high; got "
                f"{space}. Give the env finite bounds; RescaleAction can then map them to any range"
            )
        self.bounds = exact.astype(np.float32)
        if (np.spacing(np.abs(self.bounds)) > ROUNDING * (high - low)).any():
            raise ValueError(
                f"actions are planned in float32, and {space} is too narrow for its distance from 0; "
                "wrap the env in RescaleAction"
            )

    def flat(self, action: Any, name: str) -> np.ndarray:
        if not self.discrete:
            return finite_vector(action, self.bounds.shape[1], name)
        picks = finite_vector(action, len(self.edges) - 1, name) - self._first
        if ((picks % 1 != 0) | (picks < 0) | (picks >= np.diff(self.edges))).any():
            raise ValueError(f"{name} is not in {self.space}: {action}")
        return one_hot(picks.astype(int), self.edges)

    def in_space(self, vector: np.ndarray) -> np.ndarray:
        """From one flat action, or a batch of them."""
        space, shape = self.space, vector.shape[:-1] + self.space.shape
        if not self.discrete:
            return np.minimum(np.maximum(vector.astype(space.dtype).reshape(shape), space.low), space.high)
        return (picks_of(vector, self.edges) + self._first).astype(space.dtype).reshape(shape)[()]

    def first_try(self, share: float, rng: np.random.Generator) -> np.ndarray:
        """A random action from `share` of the range around the middle; if discrete, any choice."""
        drawn, middle = self.drawn(rng), self.bounds.mean(axis=0)
        return drawn if self.discrete or share >= 1 else middle + np.float32(share) * (drawn - middle)

    def jolted(self, vector: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
        """With noise of `share` of the half range; or, if discrete, replaced with the chance `share`."""
        low, high = self.bounds
        if self.discrete:
            return self.drawn(rng) if rng.random() < share else vector
        noisy = vector + share * (high - low) / 2 * rng.standard_normal(len(vector))
        return np.minimum(np.maximum(noisy, low), high).astype(np.float32)

    def drawn(self, rng: np.random.Generator, *count: int) -> np.ndarray:
        """Uniformly random actions, flat."""
        values = rng.uniform(self.bounds[0], self.bounds[1], (*count, self.bounds.shape[1]))
        return rounded(values, self.edges).astype(np.float32)


def finite_vector(value: Any, size: int, name: str, dtype: Any = np.float32) -> np.ndarray:
    """A flat copy of `value`, since an env may change its arrays in place."""
    vector = np.array(value, dtype).reshape(-1)
    if len(vector) != size:
        raise ValueError(f"{name} must hold {size} values; got shape {np.shape(value)}")
    if not np.isfinite(vector).all():
        raise ValueError(f"{name} is not finite: {value}")
    return vector


def _leaves(space: gym.Space) -> list[gym.Space]:
    if not isinstance(space, spaces.Dict | spaces.Tuple):
        return [space]
    parts = space.values() if isinstance(space, spaces.Dict) else space
    return [leaf for part in parts for leaf in _leaves(part)]
