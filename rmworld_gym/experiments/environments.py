"""Envs and functions, from the names that a user typed."""

import pkgutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium as gym


def allow_local_imports() -> None:
    """Let `module:name` find the user's files, since a console script does not search the working folder."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def import_function(target: str, arguments: str) -> Callable[..., Any]:
    allow_local_imports()
    try:
        function = pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise ValueError(f"cannot import {target}: {error}") from error
    if not callable(function):
        raise ValueError(f"{target} must be a function of {arguments}")
    return function


def make_env(env_id: str, args: Mapping[str, Any] | None = None) -> gym.Env:
    """`gym.make`, raising a one-line `ValueError` for a wrong id or argument. `my_module:MyEnv-v0` works."""
    if ":" in env_id:
        allow_local_imports()
    try:
        return gym.make(env_id, **(args or {}))
    except (gym.error.Error, ImportError, TypeError, ValueError, AssertionError) as error:
        cause = " ".join(str(error).split()).split(" was raised from the environment creator")[0]
        raise ValueError(f"cannot make env {env_id!r}: {cause}") from error
