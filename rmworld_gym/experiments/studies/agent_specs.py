"""The kinds of contestant. An agent's spec travels to a worker and builds its policy there."""

import copy
import hashlib
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import cloudpickle
import gymnasium as gym
from stable_baselines3.common.base_class import BaseAlgorithm

from rmworld_gym.agents import zoo
from rmworld_gym.agents.baselines import BASELINES, fitted_to_budget, make_baseline, provenance
from rmworld_gym.experiments import saved_policy
from rmworld_gym.experiments.environments import import_function
from rmworld_gym.experiments.studies import fingerprint
from rmworld_gym.experiments.studies.study import WORLD_MODEL, Contestant

Builder = Callable[[Callable[[], gym.Env], int], Any]
"""Takes a function that makes training envs, and a seed; returns the policy."""


class AgentSpec(Protocol):
    @property
    def trains(self) -> bool:
        """Files and live objects compete as they are."""

    @property
    def provenance(self) -> str:
        """Where its settings come from, if it is a baseline."""

    def identity(self) -> Any:
        """All that decides its behaviour, for the cache key."""

    def prepare(self) -> Builder:
        """Import whatever the policy needs, before the clock starts."""


@dataclass(frozen=True)
class BaselineSpec:
    name: str
    settings: Mapping[str, Any]
    """As the user gave them."""
    fitted: Mapping[str, Any]
    """With the Zoo entry named, and fitted to the budget."""
    trains = True

    @property
    def provenance(self) -> str:
        return provenance(self.fitted)

    def identity(self) -> Any:
        package = fingerprint.of_library(BASELINES[self.name].package)
        return [self.name, self.settings, package, fingerprint.Software("zoo", zoo.TEXT)]

    def prepare(self) -> Builder:
        BASELINES[self.name].load_class()
        return lambda make_env, seed: make_baseline(self.name, make_env, seed, **self.fitted)


@dataclass(frozen=True)
class FactorySpec:
    target: str
    settings: Mapping[str, Any]
    trains, provenance = True, ""

    def identity(self) -> Any:
        return [self.target, self.settings, fingerprint.of_module(self.target.partition(":")[0])]

    def prepare(self) -> Builder:
        factory = import_function(self.target, "(env, seed)")
        settings = copy.deepcopy(self.settings)  # What one run does to them must not reach the next.
        if "seed" in inspect.signature(factory).parameters:  # It may be keyword-only, as our agent's is.
            return lambda make_env, seed: factory(make_env(), seed=seed, **settings)
        return lambda make_env, seed: factory(make_env(), seed, **settings)


@dataclass(frozen=True)
class FileSpec:
    files: dict[str, bytes]
    trains, provenance = False, ""

    def identity(self) -> Any:
        return {name: hashlib.sha256(content).hexdigest() for name, content in self.files.items()}

    def prepare(self) -> Builder:
        policy = saved_policy.policy_from_files(self.files)
        return lambda make_env, seed: policy


@dataclass(frozen=True)
class ObjectSpec:
    pickled: bytes
    source: list[Any]
    trains, provenance = False, ""

    def identity(self) -> Any:
        return [hashlib.sha256(self.pickled).hexdigest(), self.source]

    def prepare(self) -> Builder:
        policy = cloudpickle.loads(self.pickled)
        return lambda make_env, seed: policy


def make_spec(
    contestant: Contestant, env_id: str, steps: int, learning_rate: float | None = None
) -> AgentSpec:
    """Work out which kind `contestant` is, and refuse what could never run."""
    agent, settings = contestant.agent, dict(contestant.settings)
    if learning_rate is not None:
        settings["learning_rate"] = float(learning_rate)
    if not isinstance(agent, str):
        return _object_spec(agent, settings)
    if agent in BASELINES:
        return BaselineSpec(agent, settings, fitted_to_budget(agent, env_id, steps, settings))
    if agent.endswith(".zip"):
        return _file_spec(Path(agent), settings)
    if agent == WORLD_MODEL or ":" in agent:
        agent_spec = FactorySpec("rmworld_gym:WorldModelAgent" if agent == WORLD_MODEL else agent, settings)
        agent_spec.prepare()
        return agent_spec
    choices = ", ".join([WORLD_MODEL, *BASELINES])
    raise ValueError(f"unknown agent {agent!r}; choose {choices}, an SB3 .zip file or module:function")


def _file_spec(path: Path, settings: dict[str, Any]) -> FileSpec:
    statistics = settings.pop("vec_normalize", None)
    if settings:
        raise ValueError(f"a saved policy takes only the setting vec_normalize, not {min(settings)}")
    saved_policy.algorithm_of(path).load_class()
    files = {saved_policy.POLICY_FILE: path.read_bytes()}
    if statistics is not None:
        files[saved_policy.STATISTICS_FILE] = Path(statistics).read_bytes()
    return FileSpec(files)


def _object_spec(agent: Any, settings: dict[str, Any]) -> ObjectSpec:
    if settings:
        raise ValueError(f"a live object takes no settings, but has {min(settings)}")
    if isinstance(agent, BaseAlgorithm):  # Leave behind its env, its replay buffer and its open log files.
        agent = saved_policy.FrozenPolicy(agent.policy, agent.get_vec_normalize_env())
    try:
        return ObjectSpec(cloudpickle.dumps(agent), fingerprint.of_module(type(agent).__module__))
    except Exception as error:
        raise ValueError(f"cannot send it to a worker ({error}); use a module:function factory") from error
