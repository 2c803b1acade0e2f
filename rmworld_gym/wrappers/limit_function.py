"""Every kind of limit that a user can give, as the one function that the planner takes."""

import numpy as np

from rmworld_gym.envs.limits import Limits
from rmworld_gym.models.torch_model import TorchFunction, on_arrays
from rmworld_gym.planning.task import ArrayFunction

TRIAL_SIZES = (0, 1, 1e3, 1e6)  # values tried in the entries that limits must not refer to


def limit_function(
    limits: Limits | TorchFunction | None,
    keep_out: ArrayFunction | None,
    planned: int,
    size: int,
    action_bounds: np.ndarray,
) -> ArrayFunction | None:
    """g(obs, action), where `obs` may hold only the first `planned` of its `size` entries."""
    given = (
        _of_box(limits, planned)
        if isinstance(limits, Limits)
        else limits and on_arrays(limits, "limits", None)
    )
    if given and planned < size and not isinstance(limits, Limits):
        given = _padded(given, planned, size, action_bounds)
    if keep_out is None:
        return given
    parts = [given] if given else []
    return lambda obs, action: np.hstack(
        [*(part(obs, action) for part in parts), keep_out(obs)], dtype=np.float32
    )


def _of_box(limits: Limits, planned: int) -> ArrayFunction | None:
    if np.isfinite([side[planned:] for side in limits]).any():
        raise _beyond(planned)
    bounds = np.concatenate([-limits.low[:planned], limits.high[:planned]])
    finite, axes = np.isfinite(bounds), np.eye(planned, dtype=np.float32)
    normals, offsets = np.hstack([-axes, axes])[:, finite], bounds[finite].astype(np.float32)
    return (lambda obs, action: obs[:, :planned] @ normals - offsets) if finite.any() else None


def _padded(function: ArrayFunction, planned: int, size: int, action_bounds: np.ndarray) -> ArrayFunction:
    trial = np.ones((len(TRIAL_SIZES), size), np.float32)
    trial[:, planned:] = np.outer(TRIAL_SIZES, np.linspace(1, 2, size - planned))
    if np.ptp(function(trial, action_bounds[[1] * len(trial)]), axis=0).any():
        raise _beyond(planned)
    return lambda obs, action: function(np.pad(obs[:, :planned], [(0, 0), (0, size - planned)]), action)


def _beyond(planned: int) -> ValueError:
    return ValueError(f"with this model, limits may refer only to the action and to obs[:{planned}]")
