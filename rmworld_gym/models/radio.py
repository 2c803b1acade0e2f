"""The radio world model: known motion and queues, and gains that are the formula plus a learned residual."""

import copy
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial.distance import cdist

from rmworld_gym.envs.radio.gain_map import GainMap, Grid
from rmworld_gym.envs.radio.scenario import Scenario
from rmworld_gym.models.field import Field
from rmworld_gym.models.links import Readings
from rmworld_gym.models.protocol import END, REWARD
from rmworld_gym.models.queues import smooth_backlog

CELLS = 25  # along the side of a square area
MAX_USERS = 300  # each posterior takes 3.7 MB
UNRESOLVED = 3.5  # dB of a reading that are too local for the grid to hold
# Buildings cast shadows away from the user. Their prior, in shares of the loss that a blocked path adds:
BIAS, BLOCKAGE = 0.5, 0.5  # of the formula as a whole, and of one direction
SHADOW_LENGTH, SHADOW_ANGLE = 180.0, 0.45  # metres and radians over which a direction's error is forgotten
STRIDE = 1.0  # steps' flight by which a refinement aims to move a path
STIFFNESS = 0.5  # of the velocities, against that of the positions
SPOTS = 6  # points tried for each proposed destination


class RadioModel:
    fits = 1  # the formula predicts from the start

    def __init__(self, scenario: Scenario):
        if scenario.scheduler != "max-weight":
            raise ValueError("the radio model plans velocities alone, so it needs scheduler='max-weight'")
        if scenario.users > MAX_USERS:
            raise ValueError(f"{scenario.users} users are over the radio model's limit of {MAX_USERS}")
        self.scenario, self.planned = scenario, 2 * scenario.uavs
        grid = Grid.over(scenario.fence, np.ptp(scenario.fence, axis=0).prod() ** 0.5 / CELLS)
        distances = cdist(grid.nodes, grid.nodes)
        self.fields: Sequence[Field] = [
            _prior(scenario, user, grid, distances) for user in range(scenario.users)
        ]
        table = np.column_stack([field.levels for field in self.fields]).astype(np.float32)
        self.gains = GainMap(grid, scenario.user_positions, table)
        """The map that plans are made on."""
        self._labels: list[Readings] = []
        self._leg = scenario.max_speed * scenario.step_seconds
        load = scenario.step_seconds * scenario.rate(scenario.snr(table.max()))
        self.state_scale = np.repeat([self._leg, load], [self.planned, 2 * scenario.users])
        self.reward_scale = float(
            load / scenario.users + scenario.energy_weight * scenario.energy(np.zeros(2))
        )

    @property
    def labels(self) -> Readings:
        """Every reading learned from."""
        return Readings.joined(self._labels)

    def step(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        known, outcomes = self.scenario, np.empty((len(states), states.shape[1] + 2), np.float32)
        outcomes[:, :REWARD], outcomes[:, END] = states, 0
        positions, backlogs, demands = known.split(outcomes[:, :REWARD])
        velocities = known.velocities(actions)
        positions += known.step_seconds * velocities
        rates = known.rate(known.sinr(self.gains.at(positions)))
        backlogs -= np.minimum(known.service(known.schedule(backlogs, rates), rates), backlogs)
        backlogs += known.step_seconds * demands
        outcomes[:, REWARD] = known.reward(backlogs, velocities)
        return outcomes

    def expand(
        self, start: np.ndarray, actions: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        known, (N, k) = self.scenario, actions.shape
        path, by_gain = self._backlog_slopes(start, actions, weights)
        nudges = np.array([np.eye(2), -np.eye(2)])
        above, below = self.gains.at(path[:, :, None] + nudges[:, None, None] * self._leg / 3)
        by_position = np.einsum("tiau,tiu->tia", above - below, by_gain) / (2 * self._leg / 3)
        more, less = known.energy(known.velocities(actions)[:, :, None] + nudges[:, None, None] * 0.1)
        by_velocity = known.energy_weight * weights[:, None, None] * (more - less) / 0.2
        by_action = self._leg * by_position + known.max_speed * by_velocity
        # The map is too rough for its curvature to mean much, so H only bounds the step.
        steepness = np.linalg.norm(by_action, axis=2).mean(axis=0).repeat(2) + 1e-3 * self.reward_scale
        H = np.diag(np.append(steepness / self._leg**2, STIFFNESS * steepness) / (2 * STRIDE))
        F = np.hstack([np.eye(k), self._leg * np.eye(k)])
        g = np.hstack([by_position.reshape(N, k), by_action.reshape(N, k)])
        return np.tile(F, (N, 1, 1)), np.tile(H, (N + 1, 1, 1)), g

    def propose(
        self, start: np.ndarray, actions: np.ndarray, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """In each plan one UAV turns, now or later, for a spot with a strong link to a user in need."""
        known, N, each = self.scenario, len(actions), np.arange(count)
        positions, backlogs, demands = known.split(start.astype(float))
        need = known.weights * (backlogs + N * known.step_seconds * demands / 2) + 1e-9
        users = rng.choice(known.users, count, p=need / need.sum())
        offsets = known.height * rng.uniform(0.3, 1.5, (count, 1, 1)) * rng.normal(size=(count, SPOTS, 2))
        spots = (known.user_positions[users, None] + offsets).clip(*known.fence)
        carried = known.rate(known.snr(self.gains.at(spots)))
        goals = spots[each, (carried @ need + 2 * need[users, None] * carried[each, :, users]).argmax(axis=1)]

        turns = rng.integers(N, size=count) * (rng.random(count) < 0.5)
        at_turn = np.concatenate([positions[None], self._path(start, actions)])[turns]
        # The nearer UAVs are the likelier to go.
        uavs = (
            np.linalg.norm(at_turn - goals[:, None], axis=2) ** 2 * rng.exponential(size=at_turn.shape[:2])
        ).argmin(1)
        way = (goals - at_turn[each, uavs]) / self._leg
        since = (np.arange(N)[:, None] - turns)[..., None]
        duration = np.maximum(np.abs(way).max(axis=1, keepdims=True), 1)
        plans = np.repeat(actions.reshape(N, 1, -1, 2), count, axis=1)
        plans[:, each, uavs] = np.where(
            since < 0, plans[:, each, uavs], way / duration * (duration - since).clip(0, 1)
        )
        return plans.reshape(N, count, -1)

    def noise(self, probed: np.ndarray | bool) -> np.ndarray:
        return np.hypot(probed * self.scenario.probe_noise, UNRESOLVED)

    def learn(self, readings: Readings, rows: np.ndarray) -> None:
        self._labels.append(readings := readings.only(rows))
        for user in np.unique(readings.users):
            points, _, levels, probed = readings.only(readings.users == user)
            self.fields[user].learn(points, levels, self.noise(probed))
            self.gains.table[:, user] = self.fields[user].levels

    def sampled(self, rng: np.random.Generator) -> "RadioModel":
        draws = [field.head.root @ rng.standard_normal(len(field.guess)) for field in self.fields]
        sample = copy.copy(self)
        sample.gains = replace(self.gains, table=self.gains.table + np.column_stack(draws).astype(np.float32))
        return sample

    def sensitivities(self, start: np.ndarray, actions: np.ndarray) -> np.ndarray:
        path, by_gain = self._backlog_slopes(start, actions, np.ones(len(actions)))
        return (self.fields[0].features(path).T @ by_gain.reshape(-1, self.scenario.users)).T

    def state_dict(self) -> dict[str, np.ndarray]:
        return self.labels._asdict() | {"table": self.gains.table}

    def load_state_dict(self, arrays: dict[str, np.ndarray]) -> None:
        """The posterior is rebuilt from the readings, which take far less room."""
        self.learn(Readings._make(arrays[name] for name in Readings._fields), np.arange(len(arrays["users"])))
        self.gains.table[:] = arrays["table"]

    def _path(self, start: np.ndarray, actions: np.ndarray) -> np.ndarray:
        known = self.scenario
        return known.split(start)[0] + known.step_seconds * known.velocities(actions).cumsum(
            axis=0, dtype=float
        )

    def _backlog_slopes(
        self, start: np.ndarray, actions: np.ndarray, weights: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        path, (_, backlogs, demands) = self._path(start, actions), self.scenario.split(start.astype(float))
        gains = self.gains.at(path).astype(float)
        return path, smooth_backlog(self.scenario, backlogs.clip(0), demands.clip(0), gains, weights)[1]


def _prior(scenario: Scenario, user: int, grid: Grid, distances: np.ndarray) -> Field:
    loss, offsets = scenario.losses(grid.nodes, user), grid.nodes - scenario.user_positions[user]
    ground = np.linalg.norm(offsets, axis=1) + 1e-9
    bearings = offsets / ground[:, None]
    at_stake = (
        (loss.nlos - loss.los) * ground / np.hypot(ground, scenario.height)
    )  # nothing blocks from above
    along = np.exp(-distances / SHADOW_LENGTH - cdist(bearings, bearings) / SHADOW_ANGLE)
    shadowing = (
        (loss.los_shadowing**2 + loss.nlos_shadowing**2) / 2 * np.exp(-distances / scenario.decorrelation)
    )
    return Field(grid, -loss.mean, shadowing + np.outer(at_stake, at_stake) * (BIAS**2 + BLOCKAGE**2 * along))
