"""A generated city, and the true gains in it."""

from typing import NamedTuple

import numpy as np
from scipy import fft

from rmworld_gym.envs.radio import kernels
from rmworld_gym.envs.radio.channel import TERRAINS, TerrainName
from rmworld_gym.envs.radio.gain_map import MAX_CELLS, GainMap, Grid
from rmworld_gym.envs.radio.scenario import USER_HEIGHT, Scenario

SPACING = 4.0  # of the true map, in metres
HEADROOM = 5.0  # between the highest roof and the UAVs
PADDING = 6  # decorrelation lengths that keep the FFT from tying opposite edges together


class City(NamedTuple):
    """Square buildings in the middle of the cells of a grid that starts at the origin."""

    size: float
    pitch: float
    width: float
    heights: np.ndarray
    """[i, j] is the i-th building from the west and the j-th from the south."""

    @classmethod
    def drawn(
        cls, size: float, terrain: TerrainName, flight_level: float, rng: np.random.Generator
    ) -> "City":
        share, density, scale = TERRAINS[terrain][4:]
        pitch = 1000 / density**0.5
        count = int(size / pitch)
        heights = np.minimum(rng.rayleigh(scale, (count, count)), flight_level - HEADROOM)
        return cls(size, pitch, pitch * share**0.5, heights)

    def street_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        points = rng.uniform(0, self.size, (4 * count + 64, 2))
        on_block = np.abs(points % self.pitch - self.pitch / 2) <= self.width / 2
        return points[~(on_block & (points < len(self.heights) * self.pitch)).all(axis=1)][:count]

    def in_sight(self, user: np.ndarray, points: np.ndarray, flight_level: float) -> np.ndarray:
        roofs = self.heights - USER_HEIGHT
        return kernels.in_sight(user, points, flight_level - USER_HEIGHT, roofs, self.pitch, self.width)

    def gain_map(self, scenario: Scenario, rng: np.random.Generator) -> GainMap:
        grid = Grid.over(scenario.fence, SPACING)
        if (cells := grid.rows * grid.columns * scenario.users) > MAX_CELLS:
            raise ValueError(
                f"this size and these users need {cells:,} gains, over the limit of {MAX_CELLS:,}"
            )
        table = np.empty((len(grid.nodes), scenario.users), np.float32)
        for user, place in enumerate(scenario.user_positions):
            loss = scenario.losses(grid.nodes, user)
            shadow = shadowing(grid, scenario.decorrelation, rng)
            table[:, user] = -np.where(
                self.in_sight(place, grid.nodes, scenario.height),
                loss.los + loss.los_shadowing * shadow,
                loss.nlos + loss.nlos_shadowing * shadow,
            )
        return GainMap(grid, scenario.user_positions, table)


def shadowing(grid: Grid, decorrelation: float, rng: np.random.Generator) -> np.ndarray:
    """A standard normal field on the nodes, with the correlation exp(-distance / decorrelation)."""
    lags = []
    for count, spacing in zip((grid.columns, grid.rows), grid.spacing):
        padded = fft.next_fast_len(count + int(PADDING * decorrelation / spacing), real=True)
        lags.append(fft.fftfreq(padded) * padded * spacing)
    correlation = np.exp(-np.sqrt(lags[0] ** 2 + lags[1][:, None] ** 2) / decorrelation)
    spectrum = np.sqrt(fft.rfft2(correlation).real.clip(0)) * fft.rfft2(
        rng.standard_normal(correlation.shape)
    )
    return fft.irfft2(spectrum, correlation.shape)[: grid.rows, : grid.columns].ravel()
