"""What an env declares about itself. It is void once a wrapper has changed the terms that it is in."""

from collections.abc import Iterator
from typing import Any

import gymnasium as gym
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import VecEnvWrapper

from rmworld_gym.adapters.spaces import Spaces
from rmworld_gym.envs.limits import Limits
from rmworld_gym.envs.radio.scenario import Scenario
from rmworld_gym.envs.simulator import Simulator

# Wrappers that leave every step as it is. Others can say so by `keeps_steps = True`.
ONLOOKERS = (
    Monitor,
    gym.wrappers.TimeLimit,
    gym.wrappers.OrderEnforcing,
    gym.wrappers.PassiveEnvChecker,
    gym.wrappers.RecordEpisodeStatistics,
    gym.wrappers.RecordVideo,
    gym.wrappers.HumanRendering,
    gym.wrappers.RenderCollection,
)


class VoidLimits(ValueError):
    """The env's limits are not in the terms of the observation that comes out of its wrappers."""

    def __str__(self) -> str:
        return (
            f"{self.args[0]} may change the observation that the env's limits refer to; "
            "pass limits= in the new terms"
        )


def declared_limits(env: gym.Env) -> Limits | None:
    limits, wrappers = _find(env, "limits")
    if isinstance(limits, VoidLimits):  # as a vector env's stand-in declares them
        raise limits
    if not isinstance(limits, Limits):
        return None
    for wrapper in filter(_changes_observation, wrappers):
        raise VoidLimits(type(wrapper).__name__)
    return limits


def usable_limits(env: gym.Env) -> Limits | None:
    """The declared limits, or None if they are void."""
    try:
        return declared_limits(env)
    except VoidLimits:
        return None


def require_steady_units(env: Any) -> None:
    """Stored steps would be in units that no longer hold, and the model would be fitted to a mixture."""
    for layer in layers(env):
        if hasattr(type(layer), "update_running_mean") and layer.update_running_mean:
            raise drifting(type(layer).__name__)


def drifting(wrapper: str) -> ValueError:
    return ValueError(
        f"{wrapper} keeps changing the units, and the world model scales its own; take it off, "
        "or freeze it with update_running_mean = False"
    )


def layers(env: Any) -> Iterator[Any]:
    """An env or a vector env, and then what it wraps, from the outside in."""
    yield env
    if isinstance(env, gym.Wrapper | gym.vector.VectorWrapper | VecEnvWrapper):
        yield from layers(env.venv if isinstance(env, VecEnvWrapper) else env.env)


def time_limit(env: gym.Env) -> int | None:
    """The steps after which an episode is cut. What stands in for an env has it as an attribute."""
    if isinstance(env, Spaces):
        return env.time_limit
    limits = [each._max_episode_steps for each in layers(env) if isinstance(each, gym.wrappers.TimeLimit)]
    return min(limits, default=None)


def declared_scenario(env: gym.Env, whole: bool) -> Scenario | None:
    """The radio scenario. If it is wanted `whole`, and not for its limits alone, all of it must hold."""
    scenario, wrappers = _find(env, "scenario")
    if not isinstance(scenario, Scenario):
        return None
    for wrapper in wrappers if whole else []:
        other_terms = isinstance(wrapper, gym.ActionWrapper | gym.RewardWrapper)
        if other_terms or _changes_observation(wrapper):
            raise ValueError(
                f"the radio model works in the env's own units, which {type(wrapper).__name__} changes; "
                "take that wrapper off, or pass model='mlp'"
            )
    return None if any(map(_changes_observation, wrappers)) else scenario


def declared_simulator(env: gym.Env, seed: int) -> Simulator:
    make, wrappers = _find(env, "simulator")
    if not callable(make):
        raise ValueError(
            "this env offers no probes and no simulator; pass source=Simulator(...) or Pool(...)"
        )
    for wrapper in wrappers:
        if not (isinstance(wrapper, ONLOOKERS) or getattr(wrapper, "keeps_steps", False)):
            raise ValueError(
                f"the env's simulator knows nothing of {type(wrapper).__name__}; take that wrapper off, "
                "or pass source=Simulator(...)"
            )
    return make(seed)


def _find(env: gym.Env, name: str) -> tuple[Any, list[gym.Wrapper]]:
    """The outermost attribute of that name, and the wrappers around its owner."""
    wrappers: list[gym.Wrapper] = []
    while name not in vars(env) and not hasattr(type(env), name):
        if not isinstance(env, gym.Wrapper):
            return None, wrappers
        wrappers.append(env)
        env = env.env
    return getattr(env, name), wrappers


def _changes_observation(wrapper: gym.Wrapper) -> bool:
    flattens = isinstance(wrapper, gym.wrappers.FlattenObservation)
    sizes = [gym.spaces.flatdim(each.observation_space) for each in (wrapper, wrapper.env)]
    return (isinstance(wrapper, gym.ObservationWrapper) and not flattens) or sizes[0] != sizes[1]
