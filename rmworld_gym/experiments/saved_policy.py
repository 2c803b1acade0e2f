"""Trained policies as files. SB3's files are pickles: loading one can run code."""

import json
import os
import pickle
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stable_baselines3.common.vec_env import VecNormalize

from rmworld_gym.agents.baselines import Baseline
from rmworld_gym.experiments.episodes import normalizer_of

POLICY_FILE = "policy.zip"
STATISTICS_FILE = "policy.vecnormalize.pkl"

# An SB3 file names its policy's module but not its algorithm. Algorithms that share a module act alike.
ALGORITHMS = {
    "stable_baselines3.common.policies": Baseline("stable_baselines3", "PPO"),
    "stable_baselines3.sac.policies": Baseline("stable_baselines3", "SAC"),
    "stable_baselines3.td3.policies": Baseline("stable_baselines3", "TD3"),
    "stable_baselines3.dqn.policies": Baseline("stable_baselines3", "DQN"),
    "sb3_contrib.tqc.policies": Baseline("sb3_contrib", "TQC"),
    "sb3_contrib.crossq.policies": Baseline("sb3_contrib", "CrossQ"),
    "sb3_contrib.qrdqn.policies": Baseline("sb3_contrib", "QRDQN"),
    "sb3_contrib.common.recurrent.policies": Baseline("sb3_contrib", "RecurrentPPO"),
}


@dataclass(frozen=True)
class FrozenPolicy:
    """A trained policy with the observation statistics that it was trained under."""

    policy: Any
    normalizer: VecNormalize | None = None

    def predict(
        self, observation: Any, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Any, Any]:
        if self.normalizer is not None:
            observation = self.normalizer.normalize_obs(observation)
        return self.policy.predict(observation, state, episode_start, deterministic)


def load_policy(
    path: str | os.PathLike[str], vec_normalize: str | os.PathLike[str] | None = None
) -> FrozenPolicy:
    """Load an SB3 .zip, and its `VecNormalize` statistics if named. Loading either can run code."""
    model = algorithm_of(path).load_class().load(Path(path), device="cpu", custom_objects={"seed": None})
    normalizer = None if vec_normalize is None else pickle.loads(Path(vec_normalize).read_bytes())
    if vec_normalize is not None and not isinstance(normalizer, VecNormalize):
        raise ValueError(f"{vec_normalize} was not written by VecNormalize.save")
    return FrozenPolicy(model.policy, normalizer)


def algorithm_of(path: str | os.PathLike[str]) -> Baseline:
    """Which algorithm loads an SB3 file, read without unpickling anything."""
    try:
        with zipfile.ZipFile(path) as archive:
            data = json.loads(archive.read("data"))
        module = data["policy_class"]["__module__"]
    except (zipfile.BadZipFile, KeyError, ValueError) as error:
        raise ValueError(f"{path} is not a saved SB3 model") from error
    if module not in ALGORITHMS:
        raise ValueError(f"{path} holds a policy from {module}; load it in a module:function factory")
    if ALGORITHMS[module].algorithm == "PPO" and "clip_range" not in data:
        return Baseline("stable_baselines3", "A2C")
    return ALGORITHMS[module]


def policy_to_files(policy: Any) -> dict[str, bytes]:
    """What the policy's own `save` writes, by file name, so that it can travel without a shared disk."""
    with tempfile.TemporaryDirectory() as folder:
        policy.save(str(Path(folder, POLICY_FILE)))
        if (normalizer := normalizer_of(policy)) is not None:
            normalizer.save(str(Path(folder, STATISTICS_FILE)))
        return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def policy_from_files(files: dict[str, bytes]) -> FrozenPolicy:
    with tempfile.TemporaryDirectory() as folder:
        for name, content in files.items():
            Path(folder, name).write_bytes(content)
        statistics = Path(folder, STATISTICS_FILE) if STATISTICS_FILE in files else None
        return load_policy(Path(folder, POLICY_FILE), statistics)
