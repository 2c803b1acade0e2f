"""When links become labels: as they report while served, and as a budget is spent on probes."""

from collections import deque
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from rmworld_gym.acquisition.admission import LOGGED, WINDOW, in_block
from rmworld_gym.acquisition.focus import Importance
from rmworld_gym.acquisition.link_learner import LinkLearner, Probe, Probes, ServedLinks
from rmworld_gym.acquisition.selection import Batch, Source, acquire
from rmworld_gym.acquisition.settings import AdmissionSettings
from rmworld_gym.models.buffer import Transition
from rmworld_gym.models.protocol import Bootstrap, LinkModel, Readings
from rmworld_gym.planning.task import Task, Trajectory

PACE = 18 * WINDOW  # steps over which the budget for probes is spent


class LinkAdmission:
    """Admits `admit_fraction` of the served links' reports, and spends `query_budget` on probes.

    The same fraction of the steps, in blocks, goes to `calibrate`. Each of those is a label too.
    """

    def __init__(
        self,
        model: LinkModel,
        probe: Probe | None,
        settings: AdmissionSettings,
        seed: int,
        ensemble: Bootstrap,
        calibrate: Callable[[Transition], None] | None = None,
        importance: Importance | None = None,
    ):
        self.model, self.settings, self._seed, self._calibrate = model, settings, seed, calibrate
        self._learner, self._probes = LinkLearner(model, ensemble, importance), probe and Probes(model, probe)
        self._budget = model.scenario.probe_budget if settings.query_budget is None else settings.query_budget
        self.seen, self.query_cost, self._credit = 0, 0.0, 0.0
        self.log: deque[Batch] = deque(maxlen=LOGGED)
        self._pending: list[Readings] = []
        self._steps: list[int] = []

    @property
    def labels(self) -> int:
        return self._learner.labels

    def note_plan(self, task: Task, path: Trajectory) -> None:
        settings = self.settings
        choosing = settings.admit_fraction < 1 or self._budget - self.query_cost > 1
        if choosing and settings.acquisition in ("decision", "on-task"):
            self._learner.note_plan(task, path, self._rng(0) if settings.sampled_plans else None)

    def offer(self, transition: Transition, info: Mapping[str, Any]) -> None:
        served = self._served(transition, info)
        self.seen += 1
        if self._calibrate and in_block(self.seen, self.settings.admit_fraction):
            self._calibrate(transition)
            self._learner.labels += 1
        if self.settings.admit_fraction == 1:
            self._learner.learn([served])
        else:
            self._pending.append(served)
            self._steps += [self.seen] * len(served.users)
        if self.seen % WINDOW == 0:
            self._close_window()
            allowance = self._budget * min(self.seen / PACE, 1) - self.query_cost
            if self._probes and allowance >= self._probes.costs.min():
                self.query_cost += self._spend(self._probes, allowance, 2)

    def _served(self, transition: Transition, info: Mapping[str, Any]) -> Readings:
        known = self.model.scenario
        shape = known.uavs, known.users
        rates = np.asarray(info.get("served_rates", np.zeros(shape)), float)
        if rates.shape != shape or not np.isfinite(rates).all():
            raise ValueError(f"served_rates at step {self.seen + 1} must be finite, in shape {shape}")
        uavs, users = np.nonzero(rates > 0)
        points = known.split(transition.next_obs)[0][uavs].astype(float)
        return Readings(points, users, known.gain_behind(rates[uavs, users]), np.zeros(len(users), bool))

    def _close_window(self) -> None:
        window = ServedLinks(Readings.joined(self._pending), np.array(self._steps))
        self._credit += self.settings.admit_fraction * len(self._steps)
        if count := int(self._credit):
            self._spend(window, count, 1)
        self._pending, self._steps, self._credit = [], [], self._credit % 1

    def _spend(self, source: Source, budget: float, purpose: int) -> float:
        self.log.append(acquire(source, self._learner, self.settings, budget, self._rng(purpose), self.seen))
        return float(self.log[-1].chosen.costs.sum())

    def _rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, self.seen, purpose])

    def state_dict(self) -> dict[str, np.ndarray]:
        counts = np.array([self.seen, self.labels, self.query_cost, self._credit], float)
        pending = Readings.joined(self._pending)._asdict() | {"steps": np.array(self._steps, np.int64)}
        slopes = np.array(self._learner.slopes, np.float32)
        return {f"pending.{name}": value for name, value in pending.items()} | {
            "counts": counts,
            "sensitivities": slopes,
        }

    def load_state_dict(self, arrays: dict[str, np.ndarray]) -> None:
        seen, labels, self.query_cost, self._credit = arrays["counts"].tolist()
        self.seen, self._learner.labels = int(seen), int(labels)
        self._pending = [Readings._make(arrays[f"pending.{name}"] for name in Readings._fields)]
        self._steps = arrays.get("pending.steps", np.full(len(self._pending[0].users), self.seen)).tolist()
        self._learner.slopes.extend(arrays["sensitivities"])
