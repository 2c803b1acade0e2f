"""The checkpoint file: a zip of `agent.json` and `arrays.safetensors`. Reading one runs no code."""

import json
import os
import zipfile
import zlib
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from rmworld_gym.files import atomic_path

FORMAT = 2
MAX_BYTES, MAX_DESCRIPTION = 8 * 2**30, 16 * 2**20  # unpacked
DESCRIPTION, ARRAYS = "agent.json", "arrays.safetensors"
# zipfile raises RuntimeError for a password or an unknown packing, and json for endless nesting.
UNREADABLE = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    RuntimeError,
    UnicodeDecodeError,
    json.JSONDecodeError,
    SafetensorError,
    KeyError,
    TypeError,
)

# How the names of arrays began in format 1, and how they begin now. The first match counts.
RENAMED = {
    "policy/counts": "controller/counts",
    "policy/value.": "search/",
    "policy/law.": "noise/basis.",
    "policy/": "noise/",
    "handover/": "value/",
    "explorer/": "search/",
    "admission/focus": "admission/targets",
}

Groups = dict[str, dict[str, np.ndarray]]


def zip_path(path: str | os.PathLike[str]) -> Path:
    """`path` with ".zip" added if it lacks it, as SB3's callbacks expect."""
    path = Path(path)
    return path if path.suffix.lower() == ".zip" else path.with_name(path.name + ".zip")


def write_checkpoint(path: str | os.PathLike[str], description: dict[str, Any], groups: Groups) -> None:
    arrays = {
        f"{group}/{name}": np.ascontiguousarray(value)
        for group, members in groups.items()
        for name, value in members.items()
    }
    with (
        atomic_path(zip_path(path)) as scratch,
        zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        header = {"format": FORMAT, "rmworld_gym": version("rmworld_gym")}
        archive.writestr(DESCRIPTION, json.dumps(header | description, indent=1))
        archive.writestr(ARRAYS, safetensors.numpy.save(arrays))


def read_checkpoint(path: str | os.PathLike[str]) -> tuple[dict[str, Any], Groups]:
    if Path(path).is_dir() and not (Path(path).name and zip_path(path).is_file()):
        raise ValueError(f"{path} is a folder; the agent of a run is its checkpoint.zip")
    path = Path(path) if Path(path).is_file() else zip_path(path)
    try:
        with zipfile.ZipFile(path) as archive:
            if {DESCRIPTION, ARRAYS} - set(archive.namelist()):
                raise ValueError(
                    f"{path} is not a WorldModelAgent checkpoint: it lacks {DESCRIPTION} or {ARRAYS}"
                )
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"{path} unpacks to more than the limit of {MAX_BYTES // 2**30} GiB")
            if archive.getinfo(DESCRIPTION).file_size > MAX_DESCRIPTION:
                raise ValueError(
                    f"{path} has a {DESCRIPTION} over the limit of {MAX_DESCRIPTION // 2**20} MiB"
                )
            description = json.loads(archive.read(DESCRIPTION))
            if description["format"] not in range(1, FORMAT + 1):
                raise ValueError(
                    f"{path} has checkpoint format {description['format']}, and this version reads up to "
                    f"{FORMAT}; upgrade rmworld_gym"
                )
            arrays = safetensors.numpy.load(archive.read(ARRAYS))
    except UNREADABLE as error:
        raise ValueError(f"{path} is damaged, or is not a checkpoint: {error}") from error
    groups: Groups = {}
    arrays = _from_format_1(arrays) if description["format"] == 1 else arrays
    for key, value in arrays.items():
        group, _, name = key.partition("/")
        groups.setdefault(group, {})[name] = value
    return description, groups


def _from_format_1(stored: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    arrays = {}
    for name, value in stored.items():
        old = next((start for start in RENAMED if name.startswith(start)), "")
        arrays[RENAMED.get(old, "") + name.removeprefix(old)] = value
    for rows in ("buffer/", "admission/pending."):  # their order is the best guess at that of arrival
        if rows + "step" in arrays:
            arrays[rows + "arrival"] = 1 + np.arange(arrays[rows + "step"].size)
    return arrays
