"""The radio model's field, fitted alone to measured levels from a transmitter whose place is unknown."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, optimize
from scipy.spatial.distance import cdist

from rmworld_gym.envs.radio.gain_map import Grid
from rmworld_gym.models.field import Field

CELLS = 2000  # of the grid, about
THINNEST = 0.05  # the least width of the area, as a share of its length
FITTED = 400  # readings from which the statistics are estimated
LEVEL_DOUBT = 20.0  # dB, on the overall level
TYPICAL = np.log([6.0, 50.0, 2.0])  # statistics toward which a short log is pulled, to within a factor of e


class Statistics(NamedTuple):
    """Levels scatter by `shadowing` dB about `level`, and readings by a further `noise` dB."""

    level: float
    shadowing: float
    decorrelation: float
    noise: float

    def covariance(self, distances: np.ndarray) -> np.ndarray:
        return LEVEL_DOUBT**2 + self.shadowing**2 * np.exp(-distances / self.decorrelation)

    @classmethod
    def fitted(cls, points: np.ndarray, levels: np.ndarray) -> "Statistics":
        """The most probable ones, given a sample of the readings."""
        rows = np.random.default_rng(0).permutation(len(levels))[:FITTED]
        distances, errors = cdist(points[rows], points[rows]), levels[rows] - levels.mean()

        def loss(logs: np.ndarray) -> float:
            trial = cls(0, *np.exp(logs))
            factor = linalg.cho_factor(trial.covariance(distances) + trial.noise**2 * np.eye(len(rows)))
            misfit = errors @ linalg.cho_solve(factor, errors) + np.sum((logs - TYPICAL) ** 2)
            return misfit / 2 + np.log(np.diag(factor[0])).sum()

        found = optimize.minimize(loss, TYPICAL, bounds=np.log([[0.1, 100], [1, 1e5], [0.3, 100]]))
        return cls(float(levels.mean()), *np.exp(found.x).tolist())

    def prior(self, grid: Grid) -> Field:
        return Field(
            grid, np.full(len(grid.nodes), self.level), self.covariance(cdist(grid.nodes, grid.nodes))
        )


def grid_around(points: np.ndarray) -> Grid:
    low, high = points.min(axis=0), points.max(axis=0)
    sides = np.maximum(1.1 * (high - low), max(THINNEST * np.max(high - low), 10))
    return Grid.over((low + high) / 2 + np.outer([-0.5, 0.5], sides), np.sqrt(sides.prod() / CELLS))


def merged(points: np.ndarray, levels: np.ndarray, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """One mean reading for each quarter of a cell. A log's neighbouring rows are near-copies, not news."""
    cells = np.round(2 * (points - grid.area[0]) / grid.spacing)
    means = pd.DataFrame(np.column_stack([points, levels])).groupby(list(cells.T)).mean().to_numpy()
    return means[:, :2], means[:, 2]


class SignalMap:
    """Fits `levels` (K,) in dB at `points` (K, 2) in metres. The map also covers the points `reach`."""

    def __init__(self, points: np.ndarray, levels: np.ndarray, reach: np.ndarray | None = None):
        points, levels = np.asarray(points, float), np.asarray(levels, float)
        if levels.ndim != 1 or not len(levels) or points.shape != (len(levels), 2):
            raise ValueError(f"points must be (K, 2) and levels (K,); got {points.shape} and {levels.shape}")
        covered = points if reach is None else np.vstack([points, reach])
        if not np.isfinite(covered.sum() + levels.sum()):
            raise ValueError("points and levels must be finite")
        grid = grid_around(covered)
        self.points, levels = merged(points, levels, grid)
        self.statistics = Statistics.fitted(self.points, levels)
        self.field = self.statistics.prior(grid)
        self.field.learn(self.points, levels, self.statistics.noise)

    def predict(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The level at `points` (K, 2), and its standard deviation."""
        points, (low, high) = np.asarray(points, float).reshape(-1, 2), self.field.grid.area
        if not np.all((points >= low - 1e-6) & (points <= high + 1e-6)):
            raise ValueError("some points lie outside the map; pass them as reach= when you fit it")
        return self.field.mean(points), self.field.deviation(points)
