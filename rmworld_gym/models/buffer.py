"""The store of admitted transitions."""

from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from rmworld_gym.models.shapes import require_shapes

ENV_STRIDE = 2**48  # between the step numbers of two envs that run side by side


class Transition(NamedTuple):
    obs: np.ndarray
    action: np.ndarray
    reward: float
    next_obs: np.ndarray
    terminated: bool
    step: int
    """Its place in the stream. Numbers of different episodes are never consecutive."""

    @property
    def env_index(self) -> int:
        return self.step // ENV_STRIDE


class Buffer:
    """Transitions as columns, `buffer["obs"]` and so on, in memory that grows with use."""

    def __init__(self, obs_size: int, action_size: int, dtype: DTypeLike = np.float32):
        self._columns = {
            "obs": np.empty((0, obs_size), dtype),
            "action": np.empty((0, action_size), np.float32),
            "reward": np.empty(0, np.float32),
            "next_obs": np.empty((0, obs_size), dtype),
            "terminated": np.empty(0, bool),
            "step": np.empty(0, np.int64),
            "arrival": np.empty(0, np.int64),
        }
        self._arrivals = 0
        self._row_of: dict[int, int] = {}

    def __len__(self) -> int:
        return len(self._row_of)

    def __getitem__(self, name: str) -> np.ndarray:
        return self._columns[name][: len(self)]

    def emptied(self) -> "Buffer":
        """A new buffer for the same shapes."""
        return Buffer(self["obs"].shape[1], self["action"].shape[1], self["obs"].dtype)

    def row(self, row: int) -> Transition:
        return Transition._make(self[name][row] for name in Transition._fields)

    def oldest_first(self) -> np.ndarray:
        """The rows in order of arrival, which they lose once any is removed."""
        return np.argsort(self["arrival"], kind="stable")

    def add(self, transition: Transition) -> int:
        row = len(self)
        self._arrivals += 1
        for (name, column), value in zip(self._columns.items(), (*transition, self._arrivals)):
            if row == len(column):
                self._columns[name] = column = np.resize(column, (2 * row + 64, *column.shape[1:]))
            column[row] = value
        self._row_of[int(transition.step)] = row
        return row

    def remove(self, rows: np.ndarray) -> None:
        """Drop `rows`. The last rows move into their places."""
        for row in sorted(rows, reverse=True):
            last, gone = len(self) - 1, int(self["step"][row])
            for column in self._columns.values():
                column[row] = column[last]
            self._row_of[int(self["step"][row])] = row
            del self._row_of[gone]

    def previous(self, rows: np.ndarray) -> np.ndarray:
        """The row of the step just before each of `rows` in its episode, or -1 if that is not stored."""
        return np.array([self._row_of.get(step - 1, -1) for step in self["step"][rows].tolist()], np.int64)

    def state_dict(self) -> dict[str, np.ndarray]:
        return {name: self[name] for name in self._columns}

    def load_state_dict(self, arrays: dict[str, np.ndarray]) -> None:
        require_shapes(arrays, self._columns, free=self._columns)
        if len({len(arrays[name]) for name in self._columns}) > 1:
            raise ValueError("the columns differ in length")
        self._columns = {name: arrays[name].astype(own.dtype) for name, own in self._columns.items()}
        self._arrivals = int(arrays["arrival"].max(initial=0))
        self._row_of = {step: row for row, step in enumerate(arrays["step"].tolist())}
