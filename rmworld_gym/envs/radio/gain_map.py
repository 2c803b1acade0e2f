"""The gain of every link as a table over the plane of flight, and its file."""

import os
import zipfile
import zlib
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from rmworld_gym.envs.radio import kernels
from rmworld_gym.files import atomic_path

MAX_CELLS = 2**27  # nodes times users
NO_PATH = -200.0  # dB
KEYS = ("x", "y", "users", "gain_db")


@dataclass(frozen=True, eq=False)
class Grid:
    """Evenly spaced nodes over a rectangle, numbered row by row."""

    area: np.ndarray
    """[[west, south], [east, north]]"""
    columns: int
    rows: int

    @classmethod
    def over(cls, area: np.ndarray, spacing: float) -> "Grid":
        return cls(area, *(np.round((area[1] - area[0]) / spacing).astype(int).clip(1) + 1).tolist())

    @cached_property
    def spacing(self) -> np.ndarray:
        return (self.area[1] - self.area[0]) / (self.columns - 1, self.rows - 1)

    @property
    def axes(self) -> list[np.ndarray]:
        return [np.linspace(low, high, n) for low, high, n in zip(*self.area, (self.columns, self.rows))]

    @cached_property
    def nodes(self) -> np.ndarray:
        return np.stack(np.meshgrid(*self.axes), axis=-1).reshape(-1, 2)

    def corners(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nodes (K, 4) around each of K points, and their bilinear weights."""
        flat = np.ascontiguousarray(points, float).reshape(-1, 2)
        return kernels.corners(flat, self.area[0], self.spacing, self.columns, self.rows)


@dataclass(frozen=True, eq=False)
class GainMap:
    grid: Grid
    users: np.ndarray
    """(U, 2), in metres."""
    table: np.ndarray
    """(nodes, U), in dB and float32."""

    def at(self, points: np.ndarray) -> np.ndarray:
        """Gains (..., U) from points (..., 2)."""
        return kernels.blend(self.table, *self.grid.corners(points)).reshape(*points.shape[:-1], -1)

    def save(self, path: str | os.PathLike[str]) -> None:
        (x, y), gains = self.grid.axes, self.table.T.reshape(-1, self.grid.rows, self.grid.columns)
        with atomic_path(path) as scratch, scratch.open("wb") as file:
            np.savez_compressed(file, x=x, y=y, users=self.users, gain_db=gains)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "GainMap":
        """Read `x` (X,), `y` (Y,), `users` (U, 2) and `gain_db` (U, Y, X) from an .npz file."""
        try:
            return cls._checked(*_read(Path(path)))
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise ValueError(f"{path} is damaged, or is not an .npz file: {error}") from error
        except ValueError as error:
            raise ValueError(f"gain map {path}: {error}") from error

    @classmethod
    def _checked(cls, x: np.ndarray, y: np.ndarray, users: np.ndarray, gains: np.ndarray) -> "GainMap":
        x, y = _axis("x", x), _axis("y", y)
        if users.ndim != 2 or users.shape[1] != 2 or not len(users) or not np.isfinite(users).all():
            raise ValueError(f"users must be finite, in shape (U, 2); got shape {users.shape}")
        if gains.shape != (shape := (len(users), len(y), len(x))):
            raise ValueError(f"gain_db must have shape (users, y, x) = {shape}; got {gains.shape}")
        if np.isnan(gains).any():
            raise ValueError("gain_db holds NaN; write -inf where no path was found")
        if gains.max() >= 0:
            raise ValueError(f"gain_db must be negative dB, not a loss or a ratio; it holds {gains.max():g}")
        gains = np.maximum(gains, NO_PATH)[:, np.argsort(y)][:, :, np.argsort(x)]
        grid = Grid(np.array([[x.min(), y.min()], [x.max(), y.max()]]), len(x), len(y))
        return cls(
            grid, users.astype(float), np.array(gains.reshape(len(users), -1).T, np.float32, order="C")
        )


def _read(path: Path) -> list[np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > 9 * MAX_CELLS:
            raise ValueError(f"it unpacks to more than the limit of {MAX_CELLS:,} values")
    with np.load(path, allow_pickle=False) as file:
        names = {name.strip().lower(): name for name in file.files}
        if missing := [key for key in KEYS if key not in names]:
            raise ValueError(f"it has no array {missing[0]!r}; it has {', '.join(file.files)}")
        arrays = [np.asarray(file[names[key]]) for key in KEYS]
    for key, array in zip(KEYS, arrays):
        if array.dtype.kind not in "iuf":
            raise ValueError(f"{key} must hold real numbers, not {array.dtype}")
    return arrays


def _axis(name: str, values: np.ndarray) -> np.ndarray:
    values = values.squeeze().astype(float)
    steps = np.diff(values) if values.ndim == 1 else np.empty(0)
    if not len(steps) or not np.all(np.abs(steps - steps.mean()) < 0.01 * abs(steps.mean())):
        raise ValueError(f"{name} must be one row of two or more evenly spaced coordinates")
    return values
