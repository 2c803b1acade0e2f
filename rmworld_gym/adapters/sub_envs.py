"""One env, a Gymnasium vector env or an SB3 `VecEnv`, as sub-envs whose steps never cross a reset."""

from collections.abc import Iterator, Sequence
from copy import copy, deepcopy
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import iterate
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from rmworld_gym.adapters.spaces import as_batch
from rmworld_gym.adapters.stand_in import stand_in

MAX_ENVS = 1024


class RawStep(NamedTuple):
    env_index: int
    next_obs: Any
    reward: Any
    terminated: bool
    truncated: bool
    info: dict[str, Any]


class SubEnvs(Protocol):
    single: gym.Env
    """An env with one sub-env's spaces and declarations."""
    count: int
    env: Any
    """As it was given."""
    latest: tuple[list[Any], list[Any]]
    """Every sub-env's observation and action of the last step, as the env gave and took them."""

    def start(self, waiting: Sequence[int], seed: int) -> dict[int, Any]:
        """First observations of those that are `waiting`. One left out gives its own after the next step."""
        ...

    def step(self, actions: Sequence[Any]) -> Iterator[RawStep]:
        """Take each sub-env's action; None for one that is still waiting."""
        ...

    def forget(self) -> None:
        """The env may have been used by others, so the next start resets it all."""
        ...

    def as_vec_env(self) -> VecEnv: ...


def sub_envs_of(env: Any) -> SubEnvs:
    env = gym.make(env) if isinstance(env, str) else env
    if isinstance(env, gym.Env):
        return OneEnv(env)
    if not isinstance(env, VectorEnv | VecEnv):
        raise ValueError(
            f"env must be an id, a gymnasium Env or VectorEnv, or a VecEnv; got a {type(env).__name__}"
        )
    if env.num_envs > MAX_ENVS:
        raise ValueError(f"{env.num_envs:,} envs are over the limit of {MAX_ENVS:,}")
    return GymnasiumEnvs(env) if isinstance(env, VectorEnv) else Sb3Envs(env)


class OneEnv:
    count = 1

    def __init__(self, env: gym.Env):
        self.env = self.single = env

    def start(self, waiting: Sequence[int], seed: int) -> dict[int, Any]:
        return {0: self.single.reset(seed=seed)[0]}

    def step(self, actions: Sequence[Any]) -> Iterator[RawStep]:
        step = RawStep(0, *self.single.step(deepcopy(actions[0])))  # an env may change its action in place
        self.latest = [step.next_obs], list(actions)
        yield step

    def forget(self) -> None:
        pass

    def as_vec_env(self) -> VecEnv:
        return _as_vec_env(self.single, 1)


class _InfosAsList(gym.wrappers.vector.DictInfoToList):
    def close(self, **_: Any) -> None:
        """The env is the user's. In Gymnasium 1.1, collecting a wrapper would close it."""


class GymnasiumEnvs:
    def __init__(self, env: VectorEnv):
        self.count, self.env, self._env = env.num_envs, env, _InfosAsList(env)
        base: Any = env.unwrapped
        self.single = stand_in(
            env, getattr(base, "call", None), env.single_observation_space, env.single_action_space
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
        return {index: firsts[index] for index in waiting if index in firsts}

    def step(self, actions: Sequence[Any]) -> Iterator[RawStep]:
        space = self.single.action_space
        filled = [space.sample() if action is None else action for action in actions]  # the env ignores those
        batch, *rest = self._env.step(np.array(filled, space.dtype))
        self._firsts = firsts = {}
        self.latest = self._split(batch), filled
        for index, (obs, reward, terminated, truncated, info) in enumerate(zip(self.latest[0], *rest)):
            if actions[index] is None:
                firsts[index] = obs
                continue
            if self._mode is AutoresetMode.SAME_STEP and (terminated or truncated):
                firsts[index], obs, info = obs, info["final_obs"], info.get("final_info", {})
            yield RawStep(index, obs, reward, terminated, truncated, info)

    def forget(self) -> None:
        self._firsts = None

    def as_vec_env(self) -> VecEnv:
        return _as_vec_env(self.single, self.count)

    def _split(self, batch: Any) -> list[Any]:
        return list(iterate(self._env.observation_space, batch))


class Sb3Envs:
    def __init__(self, env: VecEnv):
        self.count, self.env = env.num_envs, env
        self.single = stand_in(env, env.env_method, env.observation_space, env.action_space)
        self._firsts: dict[int, Any] | None = None

    def start(self, waiting: Sequence[int], seed: int) -> dict[int, Any]:
        if self._firsts is None:
            self.env.seed(seed)
            self._firsts = dict(enumerate(self._split(self.env.reset())))
        return {index: self._firsts[index] for index in waiting}

    def step(self, actions: Sequence[Any]) -> Iterator[RawStep]:
        batch, *rest = self.env.step(np.array(actions))
        self.latest = self._split(batch), list(actions)
        self._firsts = dict(enumerate(self.latest[0]))
        for index, (reward, done, info) in enumerate(zip(*rest)):
            cut = bool(done and info.get("TimeLimit.truncated", False))
            obs = info["terminal_observation"] if done else self._firsts[index]
            yield RawStep(index, obs, reward, done and not cut, cut, info)

    def forget(self) -> None:
        self._firsts = None

    def as_vec_env(self) -> VecEnv:
        return self.env

    def _split(self, batch: Any) -> list[Any]:
        return as_batch(batch, self.single.observation_space)[0]


def _as_vec_env(single: gym.Env, count: int) -> VecEnv:
    return DummyVecEnv([lambda: single] + [lambda: copy(single)] * (count - 1))
