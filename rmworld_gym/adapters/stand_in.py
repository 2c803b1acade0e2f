"""A vector env as one env with its spaces, and with the limits that its sub-envs declare."""

import re
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium as gym
from stable_baselines3.common.vec_env import VecCheckNan, VecMonitor, VecNormalize

from rmworld_gym.adapters.declared import VoidLimits, declared_limits, drifting, layers, require_steady_units
from rmworld_gym.adapters.spaces import Spaces
from rmworld_gym.envs.limits import Limits
from rmworld_gym.envs.radio.scenario import Scenario

ONLOOKERS = VecMonitor, VecCheckNan, gym.wrappers.vector.RecordEpisodeStatistics

Call = Callable[..., Any]
"""Calls a method of every sub-env, by its name."""


def stand_in(env: Any, call: Call | None, observation_space: gym.Space, action_space: gym.Space) -> gym.Env:
    *wrappers, base = layers(env)
    if any(isinstance(wrapper, VecNormalize) for wrapper in wrappers):
        raise ValueError(
            "VecNormalize keeps changing the units, and the world model scales its own; take it off"
        )
    for each in (env, *getattr(base, "envs", ())):
        require_steady_units(each)
    if call and any(_declared(call, "update_running_mean")):
        raise drifting("NormalizeObservation or NormalizeReward")
    if call and any(isinstance(each, Scenario) for each in _declared(call, "scenario")):
        raise ValueError("the agent learns one radio map at a time; pass a single env")
    single: Any = Spaces(observation_space, action_space)
    lengths = _declared(call, "_max_episode_steps") if call else []
    single.time_limit = max(lengths, default=None)
    try:
        if hasattr(base, "envs"):
            single.limits = Limits.tightest(map(declared_limits, base.envs))
        else:
            single.limits = call and _remote_limits(call)
        for wrapper in wrappers if single.limits else ():
            if not isinstance(wrapper, ONLOOKERS):
                raise VoidLimits(type(wrapper).__name__)
    except VoidLimits as void:  # that matters only if no limits are given in their place
        single.limits = void
    return single


def _declared(call: Call, name: str) -> list[Any]:
    return list(call("get_wrapper_attr", name)) if all(call("has_wrapper_attr", name)) else []


def _remote_limits(call: Call) -> Limits | None:
    """Wrappers cannot travel between processes, so they are known by the names in their descriptions."""
    limits = Limits.tightest(each for each in _declared(call, "limits") if isinstance(each, Limits))
    if limits is None:
        return None
    known = {kind.__name__: kind for kind in _subclasses(gym.Wrapper)}
    transforms = call("has_wrapper_attr", "observation")  # the method of an ObservationWrapper
    for description, transformed in zip(call("__str__"), transforms):
        for name in re.findall(r"<(\w+)(?=<)", description):
            kind = known.get(name)
            if getattr(kind, "declares_limits", False):
                break
            changes = issubclass(kind, gym.ObservationWrapper) if kind else transformed
            if changes and kind is not gym.wrappers.FlattenObservation:
                raise VoidLimits(name)
    if len(limits.low) != gym.spaces.flatdim(call("get_wrapper_attr", "observation_space")[0]):
        raise VoidLimits("a wrapper")
    return limits


def _subclasses(kind: Any) -> Iterator[type]:
    for child in kind.__subclasses__():
        yield child
        yield from _subclasses(child)
