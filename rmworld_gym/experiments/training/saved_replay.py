"""The filled rows of an SB3 replay buffer, as a file. SB3's own pickles the whole capacity."""

from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from stable_baselines3.common.buffers import ReplayBuffer

from rmworld_gym.files import atomic_path

COLUMNS = "observations", "next_observations", "actions", "rewards", "dones", "timeouts"


def save_replay(buffer: ReplayBuffer, path: Path) -> None:
    # With `optimize_memory_usage`, the row after the last holds its next observation.
    arrays = {name: column[: buffer.size() + 1] for name, column in _columns(buffer).items()}
    with atomic_path(path) as scratch:
        scratch.write_bytes(safetensors.numpy.save(arrays | {"place": np.array([buffer.pos, buffer.full])}))


def load_replay(buffer: ReplayBuffer, path: Path) -> None:
    """Fill `buffer`, which has the settings of the saved one."""
    try:
        arrays = safetensors.numpy.load_file(path)
        for name, column in _columns(buffer).items():
            column[: len(arrays[name])] = arrays[name]
        buffer.pos, buffer.full = int(arrays["place"][0]), bool(arrays["place"][1])
    except (safetensors.SafetensorError, KeyError, ValueError) as error:
        raise ValueError(f"{path} is damaged, or is from another run: {error}") from error


def _columns(buffer: ReplayBuffer) -> dict[str, np.ndarray]:
    columns: dict[str, Any] = {}
    for name in COLUMNS:
        held = getattr(buffer, name, {})
        columns |= (
            {f"{name}.{key}": part for key, part in held.items()} if isinstance(held, dict) else {name: held}
        )
    return columns
