"""Hashes of the code and settings that a run's result depends on."""

import hashlib
import json
import os
import sys
from collections.abc import Iterable
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

PACKAGE = Path(__file__).parent.parent
LIBRARIES = ("gymnasium", "mujoco", "numpy", "stable_baselines3", "torch")
AGENT_LIBRARIES = ("clarabel", "cvxpy", "numba", "scipy")


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=_plain).encode()).hexdigest()[:24]


def version_of(library: str) -> str:
    """The release, without a build tag such as +cpu."""
    return version(library).partition("+")[0]


def of_libraries() -> dict[str, str]:
    return {library: version_of(library) for library in LIBRARIES}


def of_env(env_id: str, spec: gym.envs.registration.EnvSpec, arguments: Iterable[Any]) -> list[Any]:
    """An env's registration, its source, and each file that an argument names, such as a gain map."""
    entry = spec.entry_point
    module = entry.partition(":")[0] if isinstance(entry, str) else getattr(entry, "__module__", "builtins")
    if module.startswith("rmworld_gym.envs"):
        # The env's own folder and the shared parts, so that work on another env keeps its results.
        folders = {PACKAGE / "envs", (PACKAGE.parent / module.replace(".", "/")).parent}
        code = [_of_files(path for each in folders for path in each.glob("[!_]*"))]
    else:
        modules = {module, env_id.partition(":")[0]} if ":" in env_id else {module}
        code = [hashlib.sha256(_source(name)).hexdigest() for name in sorted(modules)]
    paths = (each for each in arguments if isinstance(each, str | os.PathLike) and os.path.isfile(each))  # noqa: PTH113
    files = [hashlib.sha256(Path(path).read_bytes()).hexdigest() for path in paths]
    return [spec.id, spec.max_episode_steps, code, *files]


def of_module(name: str) -> list[Any]:
    """A module's source; with ours too if it mentions us, since it may build on our agent."""
    source = _source(name)
    parts: list[Any] = [hashlib.sha256(source).hexdigest()]
    if name.partition(".")[0] == PACKAGE.name or PACKAGE.name.encode() in source:
        ours = (path for path in PACKAGE.rglob("*") if path.parent.name not in ("cli", "experiments"))
        parts += [_of_files(ours), *map(version_of, AGENT_LIBRARIES)]
    return parts


def _source(name: str) -> bytes:
    path = getattr(sys.modules.get(name) or import_module(name), "__file__", None)
    return Path(path).read_bytes() if path and Path(path).is_file() else b""


def _of_files(paths: Iterable[Path]) -> str:
    code = (path for path in paths if path.suffix in (".py", ".xml"))
    return digest({path.relative_to(PACKAGE).as_posix(): path.read_text("utf-8") for path in code})


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, type):
        return [value.__module__, value.__qualname__, of_module(value.__module__)]
    raise ValueError(f"settings must be plain data, not {value!r}; build it in a module:function factory")
