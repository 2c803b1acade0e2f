"""From the env's arguments to its scenario, city and true gains."""

import os
from dataclasses import dataclass, fields, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from rmworld_gym.envs.radio.city import City
from rmworld_gym.envs.radio.gain_map import GainMap
from rmworld_gym.envs.radio.scenario import MAX_USERS, Scenario
from rmworld_gym.settings import check_settings, within

Preset = Literal["small", "default", "large"]
# Each asks 40 Mbit/s of a UAV.
PRESETS: dict[str, dict[str, Any]] = {
    "small": {"uavs": 2, "users": 8, "size": 400},
    "default": {},
    "large": {"uavs": 10, "users": 100, "size": 1000, "demand": 4, "first_backlog": 40},
}
ZONES, ZONE_RADIUS = 2, 1 / 15  # unless they are given; the radius is a share of the area's shorter side


@dataclass(frozen=True)
class WorldSettings:
    """The arguments that are not fields of `Scenario`."""

    map_seed: int = within(0, 0, 2**32)
    users: int = within(12, 1, MAX_USERS)
    size: float = within(600.0, 100, 10_000)
    demand: float = within(10.0, 0, 100_000)
    burst: float = within(5.0, 0.001, 100_000)
    first_backlog: float = within(100.0, 0, 10_000_000)
    served_labels: bool = True

    def __post_init__(self) -> None:
        check_settings(self)


class World(NamedTuple):
    settings: WorldSettings
    scenario: Scenario
    gains: GainMap
    city: City | None


def build_world(preset: Preset, gain_map: str | os.PathLike[str] | None, given: dict[str, Any]) -> World:
    if preset not in PRESETS:
        raise ValueError(f"preset must be one of {', '.join(PRESETS)}; got {preset!r}")
    own = {spec.name for spec in fields(WorldSettings)}
    names = own | {spec.name for spec in fields(Scenario)} - {"fence", "user_positions"}
    if unknown := sorted(set(given) - names):
        raise ValueError(f"unknown argument {unknown[0]!r}; there are {', '.join(sorted(names))}")
    if gain_map is not None and (clash := {"users", "size"} & set(given)):
        raise ValueError(f"{min(clash)} comes from the gain map, so leave that argument out")
    known = PRESETS[preset] | given
    settings = WorldSettings(**{name: known.pop(name) for name in own & set(known)})
    for_city, for_users, for_zones, for_shadows = np.random.default_rng(settings.map_seed).spawn(4)

    def scenario(fence: np.ndarray, users: np.ndarray) -> Scenario:
        centres = fence[0] + for_zones.uniform(0.2, 0.8, (ZONES, 2)) * (fence[1] - fence[0])
        zones = np.column_stack([centres, np.full(ZONES, ZONE_RADIUS * np.min(fence[1] - fence[0]))])
        defaults: dict[str, Any] = {"no_fly_zones": zones, "weights": np.ones(len(users))}
        return Scenario(fence=fence, user_positions=users, **defaults | known)

    if gain_map is not None:
        gains = GainMap.load(gain_map)
        return World(settings, scenario(gains.grid.area, gains.users), gains, None)
    fence = np.array([[0, 0], [settings.size, settings.size]])
    layout = scenario(fence, np.zeros((settings.users, 2)))  # checks the arguments that the city needs
    city = City.drawn(settings.size, layout.terrain, layout.height, for_city)
    placed = replace(layout, user_positions=city.street_points(settings.users, for_users))
    return World(settings, placed, city.gain_map(placed, for_shadows), city)
