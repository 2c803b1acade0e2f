"""Stable-Baselines3 agents with RL Zoo's settings."""

import copy
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.noise import NormalActionNoise, OrnsteinUhlenbeckActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize

from rmworld_gym.adapters.sub_envs import MAX_ENVS
from rmworld_gym.agents import zoo
from rmworld_gym.settings import checked_count

NOISES = {"normal": NormalActionNoise, "ornstein-uhlenbeck": OrnsteinUhlenbeckActionNoise}
ZOO_ONLY_SETTINGS = {"zoo", "n_envs", "normalize", "noise_type", "noise_std"}
WARM_UP_PARTS, SHORTEST_WARM_UP = 10, 100  # random steps take at most a tenth of a budget, or SB3's default


@dataclass(frozen=True)
class Baseline:
    """An SB3 algorithm, and where we depart from RL Zoo's settings for it."""

    package: str
    algorithm: str
    overrides: Mapping[str, Any] = field(default_factory=dict)

    def load_class(self) -> type[BaseAlgorithm]:
        if find_spec(self.package) is None:
            raise ImportError(f'{self.algorithm} needs sb3-contrib: pip install "rmworld_gym[contrib]"')
        return getattr(import_module(self.package), self.algorithm)


BASELINES = {
    "sac": Baseline("stable_baselines3", "SAC"),
    # Zoo's TD3 waits 10,000 steps before it learns, which loses any race for samples. 100 is SB3's default.
    "td3": Baseline("stable_baselines3", "TD3", {"learning_starts": 100}),
    "ppo": Baseline("stable_baselines3", "PPO"),
    "dqn": Baseline("stable_baselines3", "DQN"),
    "sac-utd10": Baseline("stable_baselines3", "SAC", {"train_freq": 1, "gradient_steps": 10}),
    "tqc": Baseline("sb3_contrib", "TQC"),
    "crossq": Baseline("sb3_contrib", "CrossQ"),
}


def zoo_entry(name: str, env_id: str | None, settings: Mapping[str, Any]) -> str:
    """The id of the Zoo entry that a baseline starts from: the setting `zoo`, or else the env's nearest."""
    if name not in BASELINES:
        raise ValueError(f"unknown baseline {name!r}; choose from {', '.join(BASELINES)}")
    algorithm = BASELINES[name].algorithm
    entry = settings.get("zoo") or zoo.nearest_entry(algorithm, env_id)
    if entry not in (known := zoo.entries(algorithm)):
        raise ValueError(f"RL Zoo has no {name} entry {entry!r}; choose from {', '.join(known)}")
    return entry


def fitted_to_budget(
    name: str, env_id: str | None, steps: int, settings: Mapping[str, Any]
) -> dict[str, Any]:
    """`settings` with the Zoo entry named. Its warm-up, meant for a million steps, is cut to `steps`."""
    wait = baseline_settings(name, env_id, **settings).get("learning_starts", 0)
    most = max(steps // WARM_UP_PARTS, SHORTEST_WARM_UP)
    shorter = {"learning_starts": most} if wait > most else {}
    return {**shorter, **settings, "zoo": zoo_entry(name, env_id, settings)}


def provenance(settings: Mapping[str, Any]) -> str:
    """Where the settings that `fitted_to_budget` returned come from, in words."""
    source = "RL Zoo's defaults" if settings["zoo"] == zoo.DEFAULT else f"RL Zoo's {settings['zoo']}"
    return source + (
        f", learning_starts={settings['learning_starts']}" if "learning_starts" in settings else ""
    )


def baseline_settings(name: str, env_id: str | None, **settings: Any) -> dict[str, Any]:
    """The `zoo_entry`, with `settings` laid over it."""
    chosen, baseline = zoo_entry(name, env_id, settings), BASELINES[name]
    known = set(inspect.signature(baseline.load_class()).parameters) - {"env", "seed"} | ZOO_ONLY_SETTINGS
    if unknown := sorted(set(settings) - known):
        raise ValueError(f"{name} has no setting {unknown[0]!r}; it has {', '.join(sorted(known))}")
    settings.pop("zoo", None)
    entry = zoo.entries(baseline.algorithm)[chosen]
    merged = copy.deepcopy({**entry, **baseline.overrides, **settings})  # SB3 writes into policy_kwargs.
    # A new rate keeps Zoo's schedule, so that a sweep varies one thing.
    if _is_schedule(entry.get("learning_rate")) and isinstance(merged["learning_rate"], float):
        merged["learning_rate"] = f"lin_{merged['learning_rate']}"
    return merged


def make_baseline(
    name: str, env: gym.Env | VecEnv | Callable[[], gym.Env], seed: int, **settings: Any
) -> BaseAlgorithm:
    """Build the baseline `name` on an env, a `VecEnv` or a function that makes envs.

    `settings` are the algorithm's own, or Zoo's `n_envs`, `normalize`, `noise_type` and `noise_std`;
    `zoo="Pendulum-v1"` borrows another env's entry. Where `n_envs` asks for more, a single env is copied.
    """
    first = env() if callable(env) else env
    spec = first.get_attr("spec")[0] if isinstance(first, VecEnv) else first.unwrapped.spec
    settings = baseline_settings(name, spec.id if spec else None, **settings)
    count = checked_count("n_envs", settings.pop("n_envs", 1), 1, MAX_ENVS)
    if isinstance(first, VecEnv):
        vec_env = first
    else:
        envs = [first] + [env() if callable(env) else copy.deepcopy(first) for _ in range(count - 1)]
        vec_env = DummyVecEnv([_monitored(each) for each in envs])
    if normalize := settings.pop("normalize", False):
        options = normalize if isinstance(normalize, dict) else {}
        vec_env = VecNormalize(vec_env, **{"gamma": settings.get("gamma", 0.99), **options})

    noise, spread = settings.pop("noise_type", None), settings.pop("noise_std", 0.1)
    if noise:
        if noise not in NOISES:
            raise ValueError(f"noise_type must be one of {', '.join(NOISES)}, not {noise!r}")
        zeros = np.zeros(vec_env.action_space.shape or ())
        settings.setdefault("action_noise", NOISES[noise](zeros, zeros + spread))
    settings = {key: _linear(value) if _is_schedule(value) else value for key, value in settings.items()}
    is_dict = isinstance(vec_env.observation_space, gym.spaces.Dict)
    settings = {"policy": "MultiInputPolicy" if is_dict else "MlpPolicy", "device": "cpu", **settings}
    try:
        return BASELINES[name].load_class()(env=vec_env, seed=seed, **settings)
    except (AssertionError, NotImplementedError) as error:  # How SB3 refuses a space or a setting.
        raise ValueError(f"{name} cannot be built here: {error}") from error


def _monitored(env: gym.Env) -> Callable[[], gym.Env]:
    return lambda: env if isinstance(env, Monitor) else Monitor(env)


def _is_schedule(value: object) -> bool:
    return isinstance(value, str) and value.startswith("lin_")


def _linear(text: str) -> Callable[[float], float]:
    start = float(text.removeprefix("lin_"))
    # PPO finishes its last rollout, so the remaining share can fall under zero.
    return lambda remaining: start * max(remaining, 0.0)
