"""From a measured log and a flight path to the places that are most worth measuring next."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from rmworld_gym.acquisition.next_readings import along, next_readings
from rmworld_gym.experiments.signal_log import read_log
from rmworld_gym.models.signal_map import SignalMap

EARTH_RADIUS = 6_371_000.0
MAX_EXTENT = 100_000  # metres
MAX_COUNT = 500

PathLike = str | os.PathLike[str]


@dataclass(frozen=True)
class Frame:
    """Metres east and north of `origin`, a longitude and a latitude; without one, positions are in metres."""

    origin: np.ndarray | None

    def to_metres(self, positions: np.ndarray) -> np.ndarray:
        return (
            positions
            if self.origin is None
            else _wrapped(positions - self.origin) * self._per_degree(self.origin)
        )

    def from_metres(self, points: np.ndarray) -> np.ndarray:
        return (
            points if self.origin is None else _wrapped(self.origin + points / self._per_degree(self.origin))
        )

    @staticmethod
    def _per_degree(origin: np.ndarray) -> np.ndarray:
        return np.radians(EARTH_RADIUS) * np.array([np.cos(np.radians(origin[1])), 1])


def _wrapped(degrees: np.ndarray) -> np.ndarray:
    return (degrees + 180) % 360 - 180


class SurveyedLog:
    """A `SignalMap` of the column `signal`, over the columns `east` and `north`.

    With `degrees` those are longitude and latitude. `path` is a CSV of waypoints with the same two columns.
    """

    def __init__(
        self,
        log: PathLike,
        east: str,
        north: str,
        signal: str,
        degrees: bool = False,
        path: PathLike | None = None,
        where: Mapping[str, Any] | None = None,
    ):
        if len({name.casefold() for name in (east, north, signal)}) < 3:
            raise ValueError(
                f"the positions and the signal must be three columns; got {east}, {north}, {signal}"
            )
        values, self.dropped = read_log(log, [east, north, signal], where)
        if degrees and (unfixed := ~values[:, :2].any(axis=1)).any() and not unfixed.all():
            values, self.dropped["no fix (0, 0)"] = values[~unfixed], int(unfixed.sum())
        waypoints = np.empty((0, 2))
        if path is not None:
            waypoints, faults = read_log(path, [east, north])
            if faults:  # a path without one of its turns is another path
                raise ValueError(f"{path} has an unusable waypoint: {'; '.join(faults)}")
        positions = np.vstack([values[:, :2], waypoints])
        if degrees and np.any(np.abs(positions) > (360, 90)):
            raise ValueError(f"{east!r} and {north!r} are not a longitude and a latitude in degrees")
        if np.abs(values[:, 2]).max() > 300:
            raise ValueError(f"{signal!r} must be in dB or dBm; it holds {max(values[:, 2], key=abs):g}")
        self.frame = Frame(values[0, :2] if degrees else None)
        points = self.frame.to_metres(positions)
        if (extent := np.ptp(points, axis=0).max()) > MAX_EXTENT:
            raise ValueError(
                f"the positions span {extent / 1000:,.0f} km, over the limit of {MAX_EXTENT // 1000} km; "
                "look for a stray row or swapped columns"
            )
        self.points, self.levels, self.route = points[: len(values)], values[:, 2], points[len(values) :]
        self.map = SignalMap(self.points, self.levels, self.route)

    def next_points(self, count: int) -> np.ndarray:
        """In metres, best first."""
        if not 1 <= count <= MAX_COUNT:
            raise ValueError(f"count must be from 1 to {MAX_COUNT}; got {count}")
        if not len(self.route):
            raise ValueError("ranking needs a flight path")
        field = self.map.field
        nodes = field.grid.nodes
        return nodes[next_readings(field, nodes, along(self.route), self.map.statistics.noise, count)]

    def table(self, points: np.ndarray) -> pd.DataFrame:
        """The log's kind of position, the predicted level and its deviation, at `points` in metres."""
        names = ["x", "y"] if self.frame.origin is None else ["longitude", "latitude"]
        table = pd.DataFrame(self.frame.from_metres(points), columns=names).round(7)
        table["level"], table["deviation"] = np.round(self.map.predict(points), 2)
        return table

    def __str__(self) -> str:
        level, shadowing, decorrelation, noise = self.map.statistics
        lines = [
            f"kept {len(self.levels):,} rows, at {len(self.map.points):,} places",
            *(f"dropped {count:,}: {cause}" for cause, count in self.dropped.items()),
            f"level {level:.1f} dB, shadowing {shadowing:.1f} dB over {decorrelation:.0f} m, "
            f"noise {noise:.1f} dB; cells of {self.map.field.grid.spacing.max():.0f} m",
        ]
        return "\n".join(lines)
