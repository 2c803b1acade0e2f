"""What describes the world-model agent in a checkpoint, and how its arguments and arrays come back."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
import torch

from rmworld_gym.adapters.declared import usable_limits
from rmworld_gym.adapters.spaces import Spaces
from rmworld_gym.adapters.sub_envs import sub_envs_of
from rmworld_gym.agents import stored_spaces
from rmworld_gym.agents.checkpoint import read_checkpoint, write_checkpoint
from rmworld_gym.envs.limits import Limits
from rmworld_gym.envs.radio.scenario import Scenario

SPACES = ("observation_space", "action_space")
UNFIT = "is damaged, or does not fit the settings given"


class Stored(Protocol):
    def state_dict(self) -> dict[str, np.ndarray]: ...

    def load_state_dict(self, arrays: dict[str, np.ndarray]) -> None: ...


def save(
    path: str | os.PathLike[str],
    env: gym.Env,
    limits: object,
    description: dict[str, Any],
    parts: Mapping[str, Stored],
) -> None:
    groups = {name: part.state_dict() for name, part in parts.items()}
    layouts = {
        name: stored_spaces.describe(getattr(env, name), groups.setdefault(name, {})) for name in SPACES
    }
    if isinstance(limits, Limits):
        groups["limits"] = limits._asdict()
    write_checkpoint(path, layouts | description, groups)


class Saved:
    """A checkpoint that has been read."""

    def __init__(self, path: str | os.PathLike[str]):
        self._path, (self.description, self._groups) = path, read_checkpoint(path)

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        try:
            yield
        except (KeyError, RuntimeError, TypeError) as error:
            raise ValueError(f"{self._path} {UNFIT}: {error}") from error

    def arguments(self, env: Any, changes: dict[str, Any]) -> dict[str, Any]:
        """Those that build the agent again on `env`, which may be None."""
        description, groups = self.description, self._groups
        if missing := [name for name in description["own_parts"] if name not in changes]:
            raise ValueError(
                f"{self._path} was saved with your own {' and '.join(missing)}, and a checkpoint holds no "
                f"code; pass {', '.join(name + '=...' for name in missing)} to load"
            )
        observations, actions = (
            stored_spaces.rebuild(description.get(name, stored_spaces.BOX), groups.get(name, {}))
            for name in SPACES
        )
        given = gym.make(env) if isinstance(env, str) else env
        given = _NoEnv(observations, actions, description) if given is None else given
        single = sub_envs_of(given).single
        layouts = [stored_spaces.describe(space, {}) for space in (single.observation_space, observations)]
        if layouts[0] != layouts[1] or single.action_space != actions:
            raise ValueError(
                f"{self._path} is for observations {observations} and actions {actions}, but the env has "
                f"{single.observation_space} and {single.action_space}"
            )
        saved = description["settings"] | {"env": given, "seed": description["seed"]}
        if not torch.cuda.is_available():
            saved.pop("device", None)
        if "limits" in groups and "limits" not in changes:
            saved["limits"] = Limits.tightest([Limits(**groups["limits"]), usable_limits(single)])
        return saved | changes

    def had_limits(self, limits: object) -> bool:
        """Whether it was saved with `limits`. A function is taken to be the same, if it had one."""
        if callable(limits):
            return "limits" in self.description["own_parts"]
        box = limits._asdict() if isinstance(limits, Limits) else {}
        stored = self._groups.get("limits", {})
        same = box.keys() == stored.keys() and all(np.array_equal(box[side], stored[side]) for side in box)
        return same and "limits" not in self.description["own_parts"]

    def fill(self, parts: Mapping[str, Stored], scenario: Scenario | None) -> None:
        if (learned := self.description.get("scenario")) and not (scenario and scenario.shares_map(learned)):
            raise ValueError(f"{self._path} was learned for other users, or another area, height or channel")
        for name, part in parts.items():
            try:
                part.load_state_dict(self._groups.get(name, {}))
            except (ValueError, IndexError) as error:
                raise ValueError(f"{self._path} {UNFIT}: in its {name}, {error}") from error


class _NoEnv(Spaces):
    """Stands in for the env of an agent that was loaded without one."""

    def __init__(self, observation_space: gym.Space, action_space: gym.Space, description: dict[str, Any]):
        super().__init__(observation_space, action_space)
        scenario, self.time_limit = description.get("scenario"), description.get("time_limit")
        self.scenario, self.probe = scenario and Scenario(**scenario), None

    def reset(self, **_: Any) -> Any:
        raise ValueError(
            "this agent was loaded without an env; to learn, use WorldModelAgent.load(path, env)"
        )
