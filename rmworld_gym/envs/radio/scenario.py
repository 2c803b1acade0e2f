"""What is known of a flight beforehand, and the physics that follows from it.

The env and the radio model both run on these functions, which take any leading batch axes. With N UAVs and
U users, positions are (N, 2) in metres, backlogs (U,) in Mbit, gains (N, U) in dB and rates (N, U) in Mbit/s.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Literal

import numpy as np

from rmworld_gym.envs.radio import kernels
from rmworld_gym.envs.radio.channel import HEIGHTS, Channel, Losses, TerrainName, losses
from rmworld_gym.envs.radio.gain_map import Grid
from rmworld_gym.settings import check_settings, within

USER_HEIGHT = 1.5
MAX_UAVS, MAX_USERS, MAX_ZONES = 64, 1000, 100
PER_DB = float(np.log(10) / 10)  # ln of a power ratio


def flight_power(speed: np.ndarray) -> np.ndarray:
    """The watts that a rotary-wing UAV draws at `speed` in m/s (Zeng, Xu and Zhang, 2019)."""
    induced = speed**2 / (2 * 4.03**2)
    blades, drag = 79.86 * (1 + 3 * speed**2 / 120**2), 0.6 * 1.225 * 0.05 * 0.503 / 2 * speed**3
    return blades + 88.63 / np.sqrt(np.hypot(1, induced) + induced) + drag


@dataclass(frozen=True, eq=False, kw_only=True)
class Scenario:
    """An env exposes this as `env.unwrapped.scenario`. It says nothing of any building."""

    fence: np.ndarray
    """[[west, south], [east, north]] in metres."""
    user_positions: np.ndarray
    """(U, 2)"""
    no_fly_zones: np.ndarray
    """Discs, as rows of (x, y, radius)."""
    weights: np.ndarray
    """Of each user's backlog, in the reward and in the scheduler."""
    uavs: int = within(3, 1, MAX_UAVS)
    height: float = within(60.0, 10, 3000)
    max_speed: float = within(15.0, 0, 100, open_low=True)
    separation: float = within(20.0, 0, 1000)
    step_seconds: float = within(1.0, 0, 60, open_low=True)
    channel: Channel = "umi"
    terrain: TerrainName = "urban"
    frequency: float = within(2.6, 0.1, 100)
    bandwidth: float = within(10.0, 0, 10_000, open_low=True)
    power: float = within(10.0, -50, 80)
    noise_power: float = within(-97.0, -150, 0)
    decorrelation: float = within(40.0, 1, 500)
    interference: bool = False
    scheduler: Literal["max-weight", "action"] = "max-weight"
    energy_weight: float = within(0.0, 0, 1000)
    probe_noise: float = within(2.0, 0, 50)
    probe_budget: float = within(300.0, 0, 1_000_000)

    def __post_init__(self) -> None:
        check_settings(self)
        for name in ("fence", "user_positions", "no_fly_zones", "weights"):
            object.__setattr__(self, name, np.array(getattr(self, name), float))
        zones, weights, (low, high) = self.no_fly_zones, self.weights, HEIGHTS[self.channel]
        if not low <= self.height <= high:
            raise ValueError(f"channel {self.channel!r} holds for a height from {low} to {high} m")
        if self.users > MAX_USERS:
            raise ValueError(f"{self.users:,} users are over the limit of {MAX_USERS:,}")
        if zones.size and not (
            zones.shape[1:] == (3,) and np.isfinite(zones).all() and zones[:, 2].min() > 0
        ):
            raise ValueError("no_fly_zones must be a list of (x, y, radius), with each radius above 0")
        if len(zones) > MAX_ZONES:
            raise ValueError(f"{len(zones):,} no-fly zones are over the limit of {MAX_ZONES}")
        if weights.shape != (self.users,) or not np.all((weights > 0) & (weights < np.inf)):
            raise ValueError(f"weights must be {self.users} positive numbers, one for each user")
        object.__setattr__(self, "no_fly_zones", zones.reshape(-1, 3))

    @property
    def users(self) -> int:
        return len(self.user_positions)

    def plain(self) -> dict[str, Any]:
        """The fields as JSON can hold them."""
        return {spec.name: np.asarray(getattr(self, spec.name)).tolist() for spec in fields(self)}

    def shares_map(self, other: dict[str, Any]) -> bool:
        """Whether gains learned in the `plain` scenario `other` mean anything here."""
        own, names = self.plain(), ("fence", "user_positions", "height", "channel", "terrain", "frequency")
        return all(own[name] == other[name] for name in names)

    def split(self, obs: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Positions, backlogs and mean demands in Mbit/s."""
        first, last = 2 * self.uavs, 2 * self.uavs + self.users
        return obs[..., :first].reshape(*obs.shape[:-1], -1, 2), obs[..., first:last], obs[..., last:]

    def velocities(self, actions: np.ndarray) -> np.ndarray:
        return self.max_speed * actions[..., : 2 * self.uavs].reshape(*actions.shape[:-1], -1, 2)

    def energy(self, velocities: np.ndarray) -> np.ndarray:
        """Each UAV's joules in a step."""
        return self.step_seconds * flight_power(np.hypot(velocities[..., 0], velocities[..., 1]))

    def losses(self, points: np.ndarray, user: np.ndarray | int) -> Losses:
        """The statistical formula, from UAVs at `points` to one user, or to one each."""
        ground = np.linalg.norm(points - self.user_positions[user], axis=-1)
        direct = np.hypot(ground, self.height - USER_HEIGHT)
        return losses(self.channel, self.terrain, self.frequency, self.height, ground, direct)

    def snr(self, gains: np.ndarray) -> np.ndarray:
        return np.exp((gains + (self.power - self.noise_power)) * PER_DB)

    def sinr(self, gains: np.ndarray) -> np.ndarray:
        """With `interference`, all UAVs send on one band all the time."""
        snr = self.snr(gains)
        return snr / (snr.sum(axis=-2, keepdims=True) - snr + 1) if self.interference else snr

    def rate(self, sinr: np.ndarray) -> np.ndarray:
        return np.log1p(sinr) * (self.bandwidth / float(np.log(2)))

    def gain_behind(self, rates: np.ndarray) -> np.ndarray:
        """The gain of links that would have these rates without interference."""
        return 10 * np.log10(np.expm1(rates * np.log(2) / self.bandwidth)) - self.power + self.noise_power

    def schedule(self, backlogs: np.ndarray, rates: np.ndarray) -> np.ndarray:
        """The max-weight scheduler's time shares."""
        queues = np.ascontiguousarray(backlogs, rates.dtype).reshape(-1, self.users)
        capacities = self.step_seconds * rates.reshape(-1, self.uavs, self.users)
        return kernels.max_weight(queues, self.weights, capacities).reshape(rates.shape)

    def service(self, shares: np.ndarray, rates: np.ndarray) -> np.ndarray:
        """The Mbit offered to each user in a step."""
        return self.step_seconds * np.einsum("...iu,...iu->...u", shares, rates)

    def reward(self, backlogs: np.ndarray, velocities: np.ndarray) -> np.ndarray:
        reward = backlogs @ self.weights / -self.weights.sum()
        return reward - self.energy_weight * self.energy(velocities).sum(-1) if self.energy_weight else reward

    def intrusions(self, obs: np.ndarray) -> np.ndarray:
        """The metres by which each UAV is inside each no-fly zone, and each pair is too close."""
        places, zones = (
            obs[..., 0 : 2 * self.uavs : 2] + 1j * obs[..., 1 : 2 * self.uavs : 2],
            self.no_fly_zones,
        )
        inside = zones[:, 2] - np.abs(places[..., None] - (zones[:, 0] + 1j * zones[:, 1]))
        close = self.separation - np.abs(places[..., self._pairs[0]] - places[..., self._pairs[1]])
        return np.concatenate([inside.reshape(*obs.shape[:-1], self.uavs * len(zones)), close], axis=-1)

    def probe_cost(self, points: np.ndarray, users: np.ndarray | int) -> np.ndarray:
        """Half is fixed, and half grows with the ground distance. The mean over all links is 1."""
        return (1 + np.linalg.norm(points - self.user_positions[users], axis=-1) / self._mean_distance) / 2

    @cached_property
    def _pairs(self) -> tuple[np.ndarray, ...]:
        return np.triu_indices(self.uavs if self.separation else 1, 1)

    @cached_property
    def _mean_distance(self) -> float:
        half_cell = (self.fence[1] - self.fence[0]) / 64
        points = Grid(self.fence + np.array([half_cell, -half_cell]), 32, 32).nodes
        return float(np.linalg.norm(points[:, None] - self.user_positions, axis=-1).mean())
