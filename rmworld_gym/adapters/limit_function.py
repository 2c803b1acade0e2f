"""Every kind of limit that a user can give, as the one function that the planner takes."""

from functools import partial
from typing import Any

import numpy as np

from rmworld_gym.envs.limits import Limits
from rmworld_gym.models.torch_model import OnArrays, TorchFunction
from rmworld_gym.planning.task import ArrayFunction

LimitsLike = tuple[Any, Any] | TorchFunction | None
TRIAL_SIZES = (0, 1, 1e3, 1e6)  # values tried in the entries that limits must not refer to


def checked_limits(limits: Any, size: int) -> Limits | TorchFunction | None:
    if limits is None or callable(limits):
        return limits
    if not isinstance(limits, tuple | list | np.ndarray) or len(limits) != 2:
        raise ValueError(f"limits must be a pair (low, high), or a function g(obs, action); got {limits!r}")
    return Limits.checked(limits[0], limits[1], size)


def limit_function(
    limits: Limits | TorchFunction | None,
    keep_out: ArrayFunction | None,
    planned: int,
    size: int,
    action_bounds: np.ndarray,
) -> ArrayFunction | None:
    """g(obs, action), where `obs` may hold only the first `planned` of its `size` entries."""
    given: ArrayFunction | None = None
    if isinstance(limits, Limits):
        given = _of_box(limits, planned)
    elif limits is not None:
        given = OnArrays(limits, "limits", None)
        if planned < size:
            _require_planned_only(given, planned, size, action_bounds)
            given = partial(_padded, given, planned, size)
    return given if keep_out is None else partial(_joined, given, keep_out)


def _of_box(limits: Limits, planned: int) -> ArrayFunction | None:
    if np.isfinite([side[planned:] for side in limits]).any():
        raise _beyond(planned)
    bounds = np.concatenate([-limits.low[:planned], limits.high[:planned]])
    finite, axes = np.isfinite(bounds), np.eye(planned, dtype=np.float32)
    return partial(_affine, np.hstack([-axes, axes])[:, finite], bounds[finite]) if finite.any() else None


def _affine(normals: np.ndarray, offsets: np.ndarray, obs: np.ndarray, action: np.ndarray) -> np.ndarray:
    return obs[:, : len(normals)] @ normals - offsets.astype(obs.dtype)


def _joined(
    given: ArrayFunction | None, keep_out: ArrayFunction, obs: np.ndarray, action: np.ndarray
) -> np.ndarray:
    return np.hstack([given(obs, action), keep_out(obs)] if given else [keep_out(obs)], dtype=obs.dtype)


def _padded(
    function: ArrayFunction, planned: int, size: int, obs: np.ndarray, action: np.ndarray
) -> np.ndarray:
    return function(np.pad(obs[:, :planned], [(0, 0), (0, size - planned)]), action)


def _require_planned_only(function: ArrayFunction, planned: int, size: int, bounds: np.ndarray) -> None:
    trial = np.ones((len(TRIAL_SIZES), size), np.float32)
    trial[:, planned:] = np.outer(TRIAL_SIZES, np.linspace(1, 2, size - planned))
    if np.ptp(function(trial, bounds[[1] * len(trial)]), axis=0).any():
        raise _beyond(planned)


def _beyond(planned: int) -> ValueError:
    return ValueError(f"with this model, limits may refer only to the action and to obs[:{planned}]")
