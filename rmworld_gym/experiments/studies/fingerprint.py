"""Hashes of the code and settings that a run's result depends on.

What the user asked for is kept apart from the software that did it: our source and the installed libraries,
each marked as a `Software`. A run can thus be found again after an upgrade.
"""

import ast
import hashlib
import json
import os
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from importlib import import_module
from importlib.metadata import version
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

PACKAGE = Path(__file__).parents[2]
STANDARD = Path(sysconfig.get_path("stdlib"))
LIBRARIES = ("gymnasium", "mujoco", "numpy", "stable_baselines3", "torch")
AGENT_LIBRARIES = ("clarabel", "cvxpy", "numba", "scipy")


@dataclass(frozen=True)
class Software:
    name: str
    version: Any


@dataclass(frozen=True)
class OwnSource:
    """The hashes of a user's module, and of the user's modules that it imports."""

    module: str
    imports: list[str]


def key_of(value: Any) -> str:
    """The hash of what was asked, a dash, and the hash of the software."""
    used: dict[str, Any] = {}

    def without_software(part: Any) -> Any:
        return used.update({part.name: part.version}) if isinstance(part, Software) else plain(part)

    asked = digest(value, without_software)
    return f"{asked}-{digest(used)[:12]}"


def digest(value: Any, spell: Callable[[Any], Any] | None = None) -> str:
    """`spell` turns what JSON cannot hold into plain data."""
    text = json.dumps(value, sort_keys=True, default=spell or plain)
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def of_library(name: str) -> Software:
    """Its release, without a build tag such as +cpu."""
    return Software(name, version(name).partition("+")[0])


def of_env(env_id: str, spec: gym.envs.registration.EnvSpec, arguments: Iterable[Any]) -> list[Any]:
    """An env's registration, its source, and each file that an argument names, such as a gain map."""
    entry = spec.entry_point
    module = entry.partition(":")[0] if isinstance(entry, str) else getattr(entry, "__module__", "builtins")
    code: list[Any]
    if module.startswith("rmworld_gym.envs"):
        # The env's own folder and the shared parts, so that work on another env keeps its results.
        own = (PACKAGE.parent / module.replace(".", "/")).parent
        files = (path for each in {PACKAGE / "envs", own} for path in each.glob("[!_]*"))
        code = [Software(f"folder {own.name}", _of_files(files))]
    else:
        modules = {module, env_id.partition(":")[0]} if ":" in env_id else {module}
        code = [_of_source(name) for name in sorted(modules)]
    paths = (each for each in arguments if isinstance(each, str | os.PathLike) and os.path.isfile(each))  # noqa: PTH113
    hashes = [hashlib.sha256(Path(path).read_bytes()).hexdigest() for path in paths]
    return [spec.id, spec.max_episode_steps, code, *hashes]


def of_module(name: str) -> list[Any]:
    """A module's source; with ours too if it mentions us, since it may build on our agent."""
    parts: list[Any] = [_of_source(name)]
    if name.partition(".")[0] == PACKAGE.name or PACKAGE.name.encode() in _source(name):
        apart = {"cli", "experiments"}
        ours = (path for path in PACKAGE.rglob("*") if path.relative_to(PACKAGE).parts[0] not in apart)
        parts += [Software("agent", _of_files(ours)), *map(of_library, AGENT_LIBRARIES)]
    return parts


def _of_source(name: str) -> Software | OwnSource:
    hashed = hashlib.sha256(_source(name)).hexdigest()
    if not _is_users(_path(name)):
        return Software(f"module {name}", hashed)
    found: set[str] = set()
    _add_imports(name, found)
    return OwnSource(hashed, [hashlib.sha256(_source(each)).hexdigest() for each in sorted(found - {name})])


def _add_imports(name: str, found: set[str]) -> None:
    """The user's modules that importing `name` has loaded."""
    for node in _outside_functions(ast.parse(_source(name))):
        names = [alias.name for alias in node.names] if isinstance(node, ast.Import | ast.ImportFrom) else []
        if isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), sys.modules[name].__package__)
            names = [base, *(f"{base}.{each}" for each in names)]
        for each in names:
            if each in sys.modules and each not in found and _is_users(_path(each)):
                found.add(each)
                _add_imports(each, found)


def _outside_functions(node: ast.AST) -> Iterator[ast.AST]:
    """Whether an import inside a function has run would differ from one process to the next."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.FunctionDef):
            yield child
            yield from _outside_functions(child)


def _is_users(path: Path) -> bool:
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return path.suffix == ".py" and not (installed or any(map(path.is_relative_to, (PACKAGE, STANDARD))))


def _path(name: str) -> Path:
    return Path(getattr(sys.modules.get(name) or import_module(name), "__file__", None) or "")


def _source(name: str) -> bytes:
    return path.read_bytes() if (path := _path(name)).is_file() else b""


def _of_files(paths: Iterable[Path]) -> str:
    code = (path for path in paths if path.suffix in (".py", ".xml"))
    return digest({path.relative_to(PACKAGE).as_posix(): path.read_text("utf-8") for path in code})


def plain(value: Any) -> Any:
    if isinstance(value, OwnSource):
        return [value.module, *value.imports]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, type):
        return [value.__module__, value.__qualname__, of_module(value.__module__)]
    raise ValueError(f"settings must be plain data, not {value!r}; build it in a module:function factory")
