"""The folder of one training run."""

import json
import platform
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from rmworld_gym.files import atomic_path
from rmworld_gym.settings import check_settings, within

FORMAT = 1
SETTINGS, CHECKPOINT, STATISTICS, RESULT = (
    "settings.json",
    "checkpoint.zip",
    "vecnormalize.pkl",
    "result.json",
)
CURVE, ANIMATION, PLAN, MAPS = "learning_curve.png", "result.gif", "plan.png", "maps.png"
ADMISSION_TABLE, ADMISSION, DIAGNOSIS = "admission.csv", "admission.png", "diagnosis.png"
LIBRARIES = ("rmworld_gym", "gymnasium", "mujoco", "numba", "numpy", "scipy", "stable_baselines3", "torch")


@dataclass(frozen=True)
class RunSettings:
    env: str
    env_args: dict[str, Any]
    agent: str
    agent_args: dict[str, Any]
    steps: int = within(1, 1, 10**10)
    seed: int = within(0, 0, 2**31 - 1)
    episodes: int = within(1, 1, 100_000)

    def __post_init__(self) -> None:
        check_settings(self)


def require_free(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"{folder} is already in use; choose another --out")


def claim(folder: Path, settings: RunSettings) -> None:
    """Start a run in `folder` by writing its settings. Of two runs that race for it, one is refused."""
    require_free(folder)
    versions = {"python": platform.python_version()} | {name: version(name) for name in LIBRARIES}
    try:
        text = json.dumps({"format": FORMAT, "settings": asdict(settings), "versions": versions}, indent=1)
    except TypeError as error:
        raise ValueError(f"arguments must be numbers, text, lists or dicts: {error}") from error
    folder.mkdir(parents=True, exist_ok=True)
    (folder / SETTINGS).touch(exist_ok=False)
    write_text(folder / SETTINGS, text)


def read_settings(folder: Path) -> RunSettings:
    if not (folder / SETTINGS).is_file():
        raise FileNotFoundError(f"{folder} is not a run folder: it has no {SETTINGS}")
    try:
        stored = json.loads((folder / SETTINGS).read_bytes())
        if stored["format"] != FORMAT:
            raise ValueError(f"it has format {stored['format']}, and this version reads {FORMAT}")
        return RunSettings(**stored["settings"])
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"cannot read {folder / SETTINGS}: {error}") from error


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as scratch:
        scratch.write_text(text + "\n", "utf-8")
