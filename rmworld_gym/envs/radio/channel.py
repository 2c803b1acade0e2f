"""Statistical air-to-ground path loss: 3GPP TR 36.777, and Al-Hourani, Kandeepan and Lardner (2014).

f is the frequency in GHz, h the UAV's height, r the ground distance and d the distance in space, in metres.
"""

from typing import Literal, NamedTuple

import numpy as np
from numpy import log10 as lg

Channel = Literal["umi", "uma", "rma", "al-hourani"]
TerrainName = Literal["suburban", "urban", "dense-urban", "high-rise"]

HEIGHTS = {"umi": (22.5, 300), "uma": (22.5, 300), "rma": (10, 300), "al-hourani": (10, 3000)}


class Terrain(NamedTuple):
    """Al-Hourani's curve and extra losses (dB), and ITU-R P.1410's statistics of the buildings."""

    a: float
    b: float
    extra_los: float
    extra_nlos: float
    built_share: float
    buildings_per_km2: float
    height_scale: float


TERRAINS = {
    "suburban": Terrain(4.88, 0.43, 0.1, 21, 0.1, 750, 8),
    "urban": Terrain(9.61, 0.16, 1, 20, 0.3, 500, 15),
    "dense-urban": Terrain(12.08, 0.11, 1.6, 23, 0.5, 300, 20),
    "high-rise": Terrain(27.23, 0.08, 2.3, 34, 0.5, 300, 50),
}


class Losses(NamedTuple):
    """The chance of line of sight; and in dB, the loss and the shadowing's deviation with and without it."""

    chance: np.ndarray
    los: np.ndarray
    nlos: np.ndarray
    los_shadowing: float
    nlos_shadowing: float

    @property
    def mean(self) -> np.ndarray:
        return self.chance * self.los + (1 - self.chance) * self.nlos


def losses(
    channel: Channel, terrain: TerrainName, f: float, h: float, r: np.ndarray, d: np.ndarray
) -> Losses:
    free_space, K = 32.45 + 20 * lg(d) + 20 * lg(f), 20 * lg(40 * np.pi * f / 3)
    if channel == "uma":
        chance = _chance(r, np.inf if h > 100 else 460 * lg(h) - 700, 4300 * lg(h) - 3800)
        los, nlos = 28 + 22 * lg(d) + 20 * lg(f), -17.5 + (46 - 7 * lg(h)) * lg(d) + K
        return Losses(chance, los, nlos, 4.64 * np.exp(-0.0066 * h), 6.0)
    if channel == "rma":
        chance = _chance(r, np.inf if h > 40 else 1350.8 * lg(h) - 1602, max(15021 * lg(h) - 16053, 1000))
        los = max(23.9 - 1.8 * lg(h), 20) * lg(d) + K
        nlos = np.maximum(los, -12 + (35 - 5.3 * lg(h)) * lg(d) + K)
        return Losses(chance, los, nlos, 4.2 * np.exp(-0.0046 * h), 6.0)
    if channel == "umi":
        chance = _chance(r, 294.05 * lg(h) - 432.94, 233.98 * lg(h) - 0.95)
        los = np.maximum(free_space, 30.9 + (22.25 - 0.5 * lg(h)) * lg(d) + 20 * lg(f))
        nlos = np.maximum(los, 32.4 + (43.2 - 7.6 * lg(h)) * lg(d) + 20 * lg(f))
    else:  # Al-Hourani's model has no shadowing, so it borrows UMi's.
        a, b, extra_los, extra_nlos = TERRAINS[terrain][:4]
        chance = 1 / (1 + a * np.exp(-b * (np.degrees(np.arccos(r / d)) - a)))
        los, nlos = free_space + extra_los, free_space + extra_nlos
    return Losses(chance, los, nlos, max(5 * np.exp(-0.01 * h), 2), 8.0)


def _chance(r: np.ndarray, d1: float, p1: float) -> np.ndarray:
    near = np.minimum(max(d1, 18) / np.maximum(r, 1e-9), 1)
    return near + np.exp(-r / p1) * (1 - near)
