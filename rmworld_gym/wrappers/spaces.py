"""The spaces that can be served, and checks on what an env returns."""

from typing import Any

import gymnasium as gym
import numpy as np

MAX_OBSERVATION, MAX_ACTION = 128, 32  # entries


def observation_size(space: gym.Space, structured: bool = False) -> int:
    """Only a structured model plans over part of the observation, and so can take one of any size."""
    if not isinstance(space, gym.spaces.Box):
        raise ValueError(f"observations must be a Box; wrap {space} in gymnasium.wrappers.FlattenObservation")
    size = int(np.prod(space.shape))
    if size > MAX_OBSERVATION and not structured:
        raise ValueError(
            f"observations of shape {space.shape} are over the limit of {MAX_OBSERVATION} values: "
            "the world model learns from state vectors, not images"
        )
    return size


def action_bounds(space: gym.Space) -> np.ndarray:
    """The flat bounds (2, m), in float32."""
    if not isinstance(space, gym.spaces.Box) or not np.issubdtype(space.dtype, np.floating):
        raise ValueError(f"actions must be a Box of floats; got {space}")
    bounds = np.array([space.low.ravel(), space.high.ravel()], np.float32)
    if not np.isfinite(bounds).all() or not (bounds[0] < bounds[1]).all():
        raise ValueError(
            f"the planner samples between the action bounds, so each needs a finite low < high; got {space}. "
            "Give the env finite bounds; RescaleAction can then map them to any range"
        )
    if bounds.shape[1] > MAX_ACTION:
        raise ValueError(f"actions of shape {space.shape} are over the limit of {MAX_ACTION} values")
    return bounds


def finite_vector(value: Any, size: int, name: str) -> np.ndarray:
    """A flat float32 copy of `value`, since an env may change its arrays in place."""
    vector = np.array(value, np.float32).reshape(-1)
    if len(vector) != size:
        raise ValueError(f"{name} must hold {size} values; got shape {np.shape(value)}")
    if not np.isfinite(vector).all():
        raise ValueError(f"{name} is not finite: {value}")
    return vector
