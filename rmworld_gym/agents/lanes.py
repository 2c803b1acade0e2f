"""One env, a Gymnasium vector env or an SB3 `VecEnv`, as lanes whose steps never cross a reset."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate
from stable_baselines3.common.vec_env import (
    DummyVecEnv,
    VecCheckNan,
    VecEnv,
    VecMonitor,
    unwrap_vec_normalize,
)

from rmworld_gym.envs.limits import Limits
from rmworld_gym.envs.radio.scenario import Scenario
from rmworld_gym.wrappers.declared import declared_limits
from rmworld_gym.wrappers.spaces import Spaces, as_batch

MAX_LANES = 1024
ONLOOKERS = VecMonitor, VecCheckNan, gym.wrappers.vector.RecordEpisodeStatistics


class Step(NamedTuple):
    lane: int
    next_obs: Any
    reward: Any
    terminated: bool
    truncated: bool
    info: dict[str, Any]


class Lanes(Protocol):
    single: gym.Env
    """An env with one lane's spaces and declarations."""
    count: int

    def start(self, waiting: Sequence[int], seed: int) -> dict[int, Any]:
        """First observations for lanes that are `waiting`. One left out gives its own after the next step."""
        ...

    def step(self, actions: Sequence[Any]) -> Iterator[Step]:
        """Take each lane's action; None for a lane that is still waiting."""
        ...

    def forget(self) -> None:
        """The env may have been used by others, so the next start resets it all."""
        ...


def lanes_of(env: Any) -> Lanes:
    env = gym.make(env) if isinstance(env, str) else env
    if isinstance(env, gym.Env):
        return OneLane(env)
    if not isinstance(env, VectorEnv | VecEnv):
        raise ValueError(
            f"env must be an id, a gymnasium Env or VectorEnv, or a VecEnv; got a {type(env).__name__}"
        )
    if env.num_envs > MAX_LANES:
        raise ValueError(f"{env.num_envs:,} envs are over the limit of {MAX_LANES:,}")
    return GymnasiumLanes(env) if isinstance(env, VectorEnv) else Sb3Lanes(env)


class OneLane:
    count = 1

    def __init__(self, env: gym.Env):
        self.single = env

    def start(self, waiting: Sequence[int], seed: int) -> dict[int, Any]:
        return {0: self.single.reset(seed=seed)[0]}

    def step(self, actions: Sequence[Any]) -> Iterator[Step]:
        yield Step(0, *self.single.step(actions[0]))

    def forget(self) -> None:
        pass


class GymnasiumLanes:
    def __init__(self, env: VectorEnv):
        self.count, self._env = env.num_envs, gym.wrappers.vector.DictInfoToList(env)
        base: Any = env.unwrapped
        self.single = _stand_in(
            env,
            "env",
            base,
            getattr(base, "call", None),
            env.single_observation_space,
            env.single_action_space,
        )
        self._mode = AutoresetMode(
            getattr(base, "autoreset_mode", env.metadata.get("autoreset_mode", "NextStep"))
        )
        self._firsts: dict[int, Any] | None = None

    def start(self, waiting: Sequence[int], seed: int) -> dict[int, Any]:
        if self._firsts is None:
            self._firsts = dict(enumerate(self._split(self._env.reset(seed=seed)[0])))
        elif self._mode is AutoresetMode.DISABLED:
            mask = np.isin(np.arange(self.count), waiting)
            self._firsts = dict(enumerate(self._split(self._env.reset(options={"reset_mask": mask})[0])))
        firsts, self._firsts = self._firsts, {}
        return {lane: firsts[lane] for lane in waiting if lane in firsts}

    def step(self, actions: Sequence[Any]) -> Iterator[Step]:
        space = self.single.action_space
        filled = [space.sample() if action is None else action for action in actions]  # the env ignores those
        batch, *rest = self._env.step(np.array(filled, space.dtype))
        self._firsts = firsts = {}
        for lane, (obs, reward, terminated, truncated, info) in enumerate(zip(self._split(batch), *rest)):
            if actions[lane] is None:
                firsts[lane] = obs
                continue
            if self._mode is AutoresetMode.SAME_STEP and (terminated or truncated):
                firsts[lane], obs, info = obs, info["final_obs"], info.get("final_info", {})
            yield Step(lane, obs, reward, terminated, truncated, info)

    def forget(self) -> None:
        self._firsts = None

    def _split(self, batch: Any) -> list[Any]:
        return list(iterate(self._env.observation_space, batch))


class Sb3Lanes:
    def __init__(self, env: VecEnv):
        if unwrap_vec_normalize(env) is not None:
            raise ValueError(
                "VecNormalize keeps changing the units, and the world model scales its own; take it off"
            )
        self.count, self.env = env.num_envs, env
        self.single = _stand_in(
            env, "venv", env.unwrapped, env.env_method, env.observation_space, env.action_space
        )
        self._firsts: dict[int, Any] | None = None

    def start(self, waiting: Sequence[int], seed: int) -> dict[int, Any]:
        if self._firsts is None:
            self.env.seed(seed)
            self._firsts = dict(enumerate(self._split(self.env.reset())))
        return {lane: self._firsts[lane] for lane in waiting}

    def step(self, actions: Sequence[Any]) -> Iterator[Step]:
        batch, *rest = self.env.step(np.array(actions))
        self._firsts = dict(enumerate(self._split(batch)))
        for lane, (reward, done, info) in enumerate(zip(*rest)):
            cut = bool(done and info.get("TimeLimit.truncated", False))
            obs = info["terminal_observation"] if done else self._firsts[lane]
            yield Step(lane, obs, reward, done and not cut, cut, info)

    def forget(self) -> None:
        self._firsts = None

    def _split(self, batch: Any) -> list[Any]:
        return as_batch(batch, self.single.observation_space)[0]


def as_vec_env(lanes: Lanes) -> VecEnv:
    if isinstance(lanes, Sb3Lanes):
        return lanes.env
    return DummyVecEnv([lambda: lanes.single] + [lambda: copy(lanes.single)] * (lanes.count - 1))


def _stand_in(env: Any, inner: str, base: Any, call: Any, *spaces: gym.Space) -> gym.Env:
    """The spaces of a vector env's lanes, with the limits that they declare."""

    def declared(name: str) -> list[Any]:
        return list(call("get_wrapper_attr", name)) if call and all(call("has_wrapper_attr", name)) else []

    if any(isinstance(each, Scenario) for each in declared("scenario")):
        raise ValueError("the agent learns one radio map at a time; pass a single env")
    found = map(declared_limits, base.envs) if hasattr(base, "envs") else declared("limits")
    stand_in: Any = Spaces(*spaces)
    if limits := [each for each in found if isinstance(each, Limits)]:
        while env is not base:
            if not isinstance(env, ONLOOKERS):
                raise ValueError(
                    f"{type(env).__name__} may change what the envs' limits refer to; take it off"
                )
            env = getattr(env, inner)
        lows, highs = zip(*limits)
        stand_in.limits = Limits(np.max(lows, axis=0), np.min(highs, axis=0))
    return stand_in
