"""The one definition of a violation.

A step is a violation if the env reports `info["cost"] > 0`, or if it breaks a limit that the env declares
or that is given beside those. An env that reports a cost has the last word on the limits that it declares,
since it knows the true state behind a noisy observation.
"""

from collections.abc import Mapping
from typing import Any

import gymnasium as gym
import numpy as np

from rmworld_gym.adapters.declared import usable_limits
from rmworld_gym.adapters.limit_function import LimitsLike, checked_limits
from rmworld_gym.adapters.spaces import Actions, precision
from rmworld_gym.envs.limits import Limits
from rmworld_gym.models.torch_model import OnArrays
from rmworld_gym.planning.task import broken_by


class Referee:
    """Judges the steps of `env`, on its own limits and on `limits`."""

    def __init__(self, env: gym.Env, limits: LimitsLike = None):
        self._space, self._function = env.observation_space, None
        given = None if limits is None else checked_limits(limits, gym.spaces.flatdim(self._space))
        if given is not None and not isinstance(given, Limits):
            self._function, self._actions = OnArrays(given, "limits", None), Actions(env.action_space)
        self._given_function = given if self._function else None
        declared, box = usable_limits(env), given if isinstance(given, Limits) else None
        self._boxes = [each for each in (declared, box) if each is not None]
        if declared and box:
            box = Limits(
                np.where(box.low > declared.low, box.low, -np.inf),
                np.where(box.high < declared.high, box.high, np.inf),
            )
        self._unreported = [box] if box else []

    @property
    def has_limits(self) -> bool:
        return bool(self._function or self._boxes)

    def agrees_with(self, other: "Referee") -> bool:
        """Whether both have the same limits."""
        ours, theirs = (np.array(Limits.tightest(each._boxes)) for each in (self, other))
        return np.array_equal(ours, theirs) and self._given_function == other._given_function

    def judge(self, obs: Any, action: Any, next_obs: Any, info: Mapping[str, Any]) -> bool:
        """Whether a step was a violation, from flat observations and a flat action."""
        if np.any(np.asarray(info.get("cost", 0.0)) > 0):
            return True
        boxes = self._unreported if "cost" in info else self._boxes
        if any(box.cost(next_obs) for box in boxes):
            return True
        if self._function is None:
            return False
        bounds = self._actions.bounds
        return bool(
            broken_by(self._function, obs[None], action.clip(*bounds)[None], next_obs[None], bounds)[0]
        )

    def flat_observation(self, obs: Any) -> np.ndarray | None:
        """A copy for `judge`, if it needs one."""
        return (
            np.array(gym.spaces.flatten(self._space, obs), precision(self._space))
            if self.has_limits
            else None
        )

    def flat_action(self, action: Any) -> np.ndarray | None:
        return self._actions.flat(action, "the action") if self._function else None
