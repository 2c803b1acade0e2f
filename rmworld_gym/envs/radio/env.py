"""UAVs that fly over a city to drain the queues of ground users."""

import os
from collections import deque
from typing import Any

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from rmworld_gym.envs.limits import Limits
from rmworld_gym.envs.noise import Noise, NoiseKind
from rmworld_gym.envs.options import reset_options
from rmworld_gym.envs.radio.drawing import draw
from rmworld_gym.envs.radio.world import Preset, build_world

START_ROOM = 10.0  # metres between a start and each limit
START_TRIES = 1000
STRAY = 100.0  # metres past the fence at which a UAV is stopped
TRACK, PROBES_DRAWN = 30, 1000


class MultiUAV(gym.Env[np.ndarray, np.ndarray]):
    """N UAVs at one height serve U ground users. `docs/radio.md` lists the arguments.

    Observation: each UAV's x and y (m), each user's backlog (Mbit), and each user's mean demand (Mbit/s).
    Action: each UAV's velocity along x and y, as a share of `max_speed`. With `scheduler="action"`, N x U
    time shares follow, from -1 (none) to 1 (all); a UAV's shares are scaled down if they pass its time.
    Step: the UAVs move and the wind adds to that; they serve from where they arrive; then bursts arrive.
    Reward: minus the weighted mean backlog after the step, less `energy_weight` times the joules spent.
    Limits: the fence, the no-fly zones and the separation, judged at the end of each step.
    Start: random places clear of the limits, exponential backlogs, and a new split of the demand.
    End: never; `gym.make` cuts episodes at 100 steps.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 8}  # noqa: RUF012

    def __init__(
        self,
        preset: Preset = "default",
        gain_map: str | os.PathLike[str] | None = None,
        noise: NoiseKind = "white",
        noise_scale: float = 1.0,
        gust_correlation: float = 0.9,
        render_mode: str | None = None,
        **settings: Any,
    ):
        if render_mode not in (None, "rgb_array"):
            raise ValueError(f"render_mode must be None or 'rgb_array'; got {render_mode!r}")
        self.render_mode = render_mode
        self.world = build_world(preset, gain_map, settings)
        """The truth, for pictures and bounds. An agent may read `scenario` alone."""
        self.scenario = known = self.world.scenario
        self._wind = Noise(noise, noise_scale, (known.uavs, 2), gust_correlation)
        fence, queues = np.tile(known.fence, known.uavs), np.ones(2 * known.users)
        self.limits = Limits(np.append(fence[0], -np.inf * queues), np.append(fence[1], np.inf * queues))
        self._reach = known.fence[0] - STRAY, known.fence[1] + STRAY
        low, high = np.append(fence[0] - STRAY, 0 * queues), np.append(fence[1] + STRAY, 1e30 * queues)
        self.observation_space = gym.spaces.Box(low.astype(np.float32), high.astype(np.float32))
        self._action_size = known.uavs * (2 + known.users * (known.scheduler == "action"))
        self.action_space = gym.spaces.Box(-1, 1, (self._action_size,), np.float32)
        self.probe_cost = 0.0
        """The cost of all probes so far."""
        self.probed: deque[np.ndarray] = deque(maxlen=PROBES_DRAWN)
        """Where the last probes were taken."""
        self._track: deque[np.ndarray] = deque(maxlen=TRACK)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        reset_options(options)
        super().reset(seed=seed)
        rng, settings, users = self.np_random, self.world.settings, self.scenario.users
        self._positions = self._starts()
        self._backlogs = rng.exponential(settings.first_backlog, users)
        self._demands = rng.dirichlet(np.ones(users)) * settings.demand * users
        self._wind.reset(rng)
        self._probe_rng = rng.spawn(1)[0]  # probing changes neither the wind nor the arrivals
        self._delivered, self._shares = np.zeros(users), np.zeros((self.scenario.uavs, users))
        self._track.clear()
        return self._observe()

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        known, settings = self.scenario, self.world.settings
        action = np.asarray(action, float).ravel().clip(-1, 1)
        if len(action) != self._action_size or np.isnan(action.sum()):
            raise ValueError(f"the action must be {self._action_size} numbers; got {action!r}")
        velocities = known.velocities(action)
        moved = self._positions + known.step_seconds * (velocities + self._wind.sample())
        self._positions = moved.clip(*self._reach)
        gains = self.world.gains.at(self._positions).astype(float)
        sinr = known.sinr(gains)
        rates = known.rate(sinr)
        if known.scheduler == "action":
            asked = (action[2 * known.uavs :].reshape(rates.shape) + 1) / 2
            self._shares = asked / np.maximum(asked.sum(axis=1, keepdims=True), 1)
        else:
            self._shares = known.schedule(self._backlogs, rates)
        sent = np.minimum(known.service(self._shares, rates), self._backlogs)
        bursts = self.np_random.poisson(self._demands * (known.step_seconds / settings.burst))
        self._backlogs = self._backlogs - sent + settings.burst * bursts
        self._delivered += sent
        squares = self._delivered @ self._delivered
        obs, info = self._observe()
        info |= {
            "throughput": sent / known.step_seconds,
            "outage": sinr.max(axis=0) < 1,
            "fairness": float(self._delivered.sum() ** 2 / (known.users * squares)) if squares else 1.0,
            "energy": known.energy(velocities),
        }
        if settings.served_labels:
            alone = known.rate(known.snr(gains)) if known.interference else rates
            info["served_rates"] = alone * (self._shares > 0)
        return obs, float(known.reward(self._backlogs, velocities)), False, False, info

    def probe(self, positions: ArrayLike, users: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Noisy rates, without interference, from `positions` (..., 2) to `users` (...); and their costs."""
        known, points, whom = self.scenario, np.asarray(positions, float), np.asarray(users)
        if not self._track:
            raise gym.error.ResetNeeded("call reset() before probe()")
        if points.shape[-1:] != (2,) or not np.all((points >= self._reach[0]) & (points <= self._reach[1])):
            raise ValueError(f"positions must be (x, y) pairs within {STRAY:g} m of {known.fence.tolist()}")
        if whom.dtype.kind not in "iu" or np.any((whom < 0) | (whom >= known.users)):
            raise ValueError(f"users must be whole numbers from 0 to {known.users - 1}; got {users!r}")
        costs = known.probe_cost(points, whom)
        points, whom = np.broadcast_to(points, (*costs.shape, 2)), np.broadcast_to(whom, costs.shape)
        gains = np.take_along_axis(self.world.gains.at(points), whom[..., None], -1)[..., 0]
        self.probe_cost += float(costs.sum())
        self.probed.extend(np.array(points).reshape(-1, 2))
        return known.rate(
            known.snr(gains + known.probe_noise * self._probe_rng.normal(size=costs.shape))
        ), costs

    def render(self) -> np.ndarray | None:
        if self.render_mode is None:
            return None
        track, probed = np.array(self._track), np.reshape(self.probed, (-1, 2))
        return draw(self.world, track, self._backlogs, self._shares, probed, self._broken)

    def _observe(self) -> tuple[np.ndarray, dict[str, Any]]:
        obs = np.concatenate([self._positions.ravel(), self._backlogs, self._demands])
        self._track.append(self._positions)
        self._broken = bool(self.limits.cost(obs) or (self.scenario.intrusions(obs) > 0).any())
        return obs.astype(np.float32), {"cost": float(self._broken)}

    def _starts(self) -> np.ndarray:
        known = self.scenario
        taken = known.no_fly_zones  # each UAV placed becomes one more disc to keep out of
        for _ in range(START_TRIES * known.uavs if np.ptp(known.fence, axis=0).min() > 2 * START_ROOM else 0):
            point = self.np_random.uniform(known.fence[0] + START_ROOM, known.fence[1] - START_ROOM)
            if np.all(np.linalg.norm(point - taken[:, :2], axis=1) > taken[:, 2] + START_ROOM):
                taken = np.vstack([taken, [*point, known.separation]])
            if len(taken) == len(known.no_fly_zones) + known.uavs:
                return taken[-known.uavs :, :2]
        raise ValueError(f"there is no room to start {known.uavs} UAVs {START_ROOM:g} m clear of every limit")
