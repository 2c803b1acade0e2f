"""One env, a Gymnasium vector env or an SB3 `VecEnv`, as lanes whose steps never cross a reset."""

from collections.abc import Iterator, Sequence
from copy import copy, deepcopy
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import concatenate, create_empty_array, iterate
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

from rmworld_gym.agents.stand_in import stand_in
from rmworld_gym.wrappers.spaces import as_batch

MAX_LANES = 1024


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
    env: Any
    """As it was given."""
    latest: tuple[list[Any], list[Any]]
    """Every lane's observation and action of the last step, as the env gave and took them."""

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
        self.env = self.single = env

    def start(self, waiting: Sequence[int], seed: int) -> dict[int, Any]:
        return {0: self.single.reset(seed=seed)[0]}

    def step(self, actions: Sequence[Any]) -> Iterator[Step]:
        step = Step(0, *self.single.step(deepcopy(actions[0])))  # an env may change its action in place
        self.latest = [step.next_obs], list(actions)
        yield step

    def forget(self) -> None:
        pass


class _InfosAsList(gym.wrappers.vector.DictInfoToList):
    def close(self, **_: Any) -> None:
        """The env is the user's. In Gymnasium 1.1, collecting a wrapper would close it."""


class GymnasiumLanes:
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
        return {lane: firsts[lane] for lane in waiting if lane in firsts}

    def step(self, actions: Sequence[Any]) -> Iterator[Step]:
        space = self.single.action_space
        filled = [space.sample() if action is None else action for action in actions]  # the env ignores those
        batch, *rest = self._env.step(np.array(filled, space.dtype))
        self._firsts = firsts = {}
        self.latest = self._split(batch), filled
        for lane, (obs, reward, terminated, truncated, info) in enumerate(zip(self.latest[0], *rest)):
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
        self.count, self.env = env.num_envs, env
        self.single = stand_in(env, env.env_method, env.observation_space, env.action_space)
        self._firsts: dict[int, Any] | None = None

    def start(self, waiting: Sequence[int], seed: int) -> dict[int, Any]:
        if self._firsts is None:
            self.env.seed(seed)
            self._firsts = dict(enumerate(self._split(self.env.reset())))
        return {lane: self._firsts[lane] for lane in waiting}

    def step(self, actions: Sequence[Any]) -> Iterator[Step]:
        batch, *rest = self.env.step(np.array(actions))
        self.latest = self._split(batch), list(actions)
        self._firsts = dict(enumerate(self.latest[0]))
        for lane, (reward, done, info) in enumerate(zip(*rest)):
            cut = bool(done and info.get("TimeLimit.truncated", False))
            obs = info["terminal_observation"] if done else self._firsts[lane]
            yield Step(lane, obs, reward, done and not cut, cut, info)

    def forget(self) -> None:
        self._firsts = None

    def _split(self, batch: Any) -> list[Any]:
        return as_batch(batch, self.single.observation_space)[0]


def as_locals(lanes: Lanes, steps: Sequence[Step]) -> dict[str, Any]:
    """The last step under the names of SB3's own loop, with a row for each env, resetting ones too."""
    (seen, actions), space = lanes.latest, lanes.single.observation_space
    rewards, dones = np.zeros(lanes.count, np.float32), np.zeros(lanes.count, bool)
    infos: list[dict[str, Any]] = [{} for _ in range(lanes.count)]
    for lane, next_obs, reward, terminated, truncated, info in steps:
        rewards[lane], dones[lane] = np.asarray(reward).item(), terminated or truncated
        infos[lane] = info | {"TimeLimit.truncated": bool(truncated and not terminated)}
        if dones[lane]:
            infos[lane]["terminal_observation"] = next_obs
    empty: Any = create_empty_array(space, lanes.count)
    new_obs = concatenate(space, seen, empty)
    return {
        "new_obs": new_obs,
        "actions": np.array(actions),
        "rewards": rewards,
        "dones": dones,
        "infos": infos,
    }


def as_vec_env(lanes: Lanes) -> VecEnv:
    if isinstance(lanes, Sb3Lanes):
        return lanes.env
    return DummyVecEnv([lambda: lanes.single] + [lambda: copy(lanes.single)] * (lanes.count - 1))
