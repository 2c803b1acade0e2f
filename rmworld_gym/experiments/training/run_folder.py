"""The folder of one training run."""

import json
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from rmworld_gym.files import leftovers, write_bytes
from rmworld_gym.settings import MAX_EPISODES, check_settings, within

FORMAT = 1
SETTINGS, CHECKPOINT, STATISTICS, RESULT = (
    "settings.json",
    "checkpoint.zip",
    "vecnormalize.pkl",
    "result.json",
)
CURVE, ANIMATION, PLAN, MAPS = "learning_curve.png", "result.gif", "plan.png", "maps.png"
ADMISSION_TABLE, ADMISSION, DIAGNOSIS = "admission.csv", "admission.png", "diagnosis.png"
PROGRESS, EPISODES, REPLAY, LOCK = "progress.csv", "episodes.csv", "replay_buffer.safetensors", ".lock"
PICKLED_REPLAY = "replay_buffer.pkl"  # as SB3 writes it; read if there is no other
LIBRARIES = ("rmworld_gym", "gymnasium", "mujoco", "numba", "numpy", "scipy", "stable_baselines3", "torch")


@dataclass(frozen=True)
class RunSettings:
    env: str
    env_args: dict[str, Any]
    agent: str
    agent_args: dict[str, Any]
    steps: int = within(1, 1, 10**10)
    seed: int = within(0, 0, 2**31 - 1)
    episodes: int = within(1, 1, MAX_EPISODES)

    def __post_init__(self) -> None:
        check_settings(self)
        try:
            json.dumps([self.env_args, self.agent_args])
        except TypeError as error:
            raise ValueError(f"arguments must be numbers, text, lists or dicts: {error}") from error


def holds_run(folder: Path) -> bool:
    return (folder / SETTINGS).is_file()


def require_free(folder: Path, resume: bool) -> None:
    if not folder.exists() or (resume and holds_run(folder)):
        return
    if not folder.is_dir() or set(folder.iterdir()) - {folder / LOCK, *leftovers(folder / SETTINGS)}:
        cure = "add --resume to go on with its run, or " if holds_run(folder) else ""
        raise FileExistsError(f"{folder} is already in use; {cure}choose another --out")


@contextmanager
def claimed(folder: Path, resume: bool) -> Iterator[None]:
    """Keep other runs out of `folder`, and clear away what a killed one left half written."""
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / LOCK).acquire(timeout=0)
    except Timeout:
        raise FileExistsError(f"another run is writing to {folder}") from None
    with lock:
        require_free(folder, resume)
        for path in leftovers(folder / "*.*"):
            path.unlink()
        yield


def write_settings(folder: Path, settings: RunSettings, step: int) -> None:
    """`versions` stay those that began the run. Later ones are listed with their first `step`."""
    versions = {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}
    stored: dict[str, Any] = json.loads((folder / SETTINGS).read_bytes()) if step else {"versions": versions}
    resumed = stored.get("resumed", [])
    if versions != [stored, *resumed][-1].get("versions"):
        stored["resumed"] = [*resumed, {"step": step, "versions": versions}]
    write_text(
        folder / SETTINGS, json.dumps({"format": FORMAT, **stored, "settings": asdict(settings)}, indent=1)
    )


def read_settings(folder: Path) -> RunSettings:
    if not holds_run(folder):
        raise FileNotFoundError(f"{folder} is not a run folder: it has no {SETTINGS}")
    try:
        stored = json.loads((folder / SETTINGS).read_bytes())
        if stored["format"] != FORMAT:
            raise ValueError(f"it has format {stored['format']}, and this version reads {FORMAT}")
        return RunSettings(**stored["settings"])
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"cannot read {folder / SETTINGS}: {error}") from error


def write_text(path: Path, text: str) -> None:
    write_bytes(path, f"{text}\n".encode())
