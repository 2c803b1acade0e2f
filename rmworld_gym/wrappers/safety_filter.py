"""A wrapper that keeps any policy within an env's limits."""

from copy import deepcopy
from typing import Any, SupportsFloat

import gymnasium as gym
import numpy as np

from rmworld_gym.adapters.declared import require_steady_units
from rmworld_gym.planning.state import ControllerState
from rmworld_gym.threads import one_thread
from rmworld_gym.wrappers.feedback_policy import DisturbanceFeedbackPolicy

UNCHANGED = 0.005  # a smaller correction than this share of the half range is the solver's rounding


class SafetyFilter(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Replaces each action by the nearest one from which `guard` can still keep its limits at its risk.

    `guard` is a calibrated `DisturbanceFeedbackPolicy`, such as `agent.policy` of a trained
    `WorldModelAgent`. `info` gains `filtered_action`, `intervened` and `feasible`.
    """

    def __init__(self, env: gym.Env, guard: DisturbanceFeedbackPolicy):
        gym.utils.RecordConstructorArgs.__init__(self, _disable_deepcopy=True, guard=guard)
        super().__init__(env)
        require_steady_units(env)
        if not isinstance(guard, DisturbanceFeedbackPolicy):
            raise ValueError(
                "guard must be a DisturbanceFeedbackPolicy; for a WorldModelAgent, pass agent.policy"
            )
        if not guard.limit_count or guard.settings.controller == "shooting":
            raise ValueError("the guard needs limits to keep, and a controller other than shooting")
        if (
            env.action_space != guard.action_space
            or env.observation_space.shape != guard.observation_space.shape
        ):
            raise ValueError(
                f"the guard is for observations {guard.observation_space} and actions {guard.action_space}, "
                f"but the env has {env.observation_space} and {env.action_space}"
            )
        self.guard = guard
        self._obs: Any = None
        self._state: ControllerState | None = None

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._obs, self._state = deepcopy(obs), None
        return obs, info

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        if self._obs is None:
            raise gym.error.ResetNeeded("call reset() before step()")
        safe, self._state = filter_action(self.guard, self._obs, action, self._state)
        obs, reward, terminated, truncated, info = self.env.step(deepcopy(safe))
        self._obs = deepcopy(obs)
        intervened = not np.allclose(np.ravel(safe), np.ravel(action), rtol=1e-6, atol=0)
        extra = {"filtered_action": safe, "intervened": intervened, "feasible": self._state.course.feasible}
        return obs, reward, terminated, truncated, info | extra


def filter_action(
    guard: DisturbanceFeedbackPolicy, obs: Any, action: Any, state: ControllerState | None
) -> tuple[np.ndarray, ControllerState]:
    """The safe action nearest to `action`, and the controller state to pass at the episode's next step."""
    low, high = guard.task.action_bounds
    wanted = guard.actions.flat(action, "the action").clip(low, high)
    with one_thread():
        state = guard.controller.project(
            guard.task, guard.observations.flat(obs, "the observation"), state, wanted
        )
    if state.course.feasible and (np.abs(state.action - wanted) <= UNCHANGED * (high - low) / 2).all():
        state = state._replace(action=wanted)
    return guard.actions.in_space(state.action), state
