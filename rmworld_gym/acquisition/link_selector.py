"""When links become labels: as they report while served, and as a budget is spent on probes."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rmworld_gym.acquisition.link_learner import LinkLearner, Probe, Probes, ServedLinks
from rmworld_gym.acquisition.selection import Labels
from rmworld_gym.acquisition.selector import WINDOW, LabelSelector
from rmworld_gym.acquisition.settings import AdmissionSettings
from rmworld_gym.models.buffer import Buffer, Transition
from rmworld_gym.models.links import Readings
from rmworld_gym.planning.task import Task, Trajectory

PACE = 18 * WINDOW  # steps over which the budget for probes is spent


class LinkSelector(LabelSelector):
    """Admits `admit_fraction` of the served links' reports, and spends `query_budget` on probes.

    If it `calibrates`, the same fraction of the steps is held out, and each of those is a label too. The
    model keeps the readings, so `buffer` stays empty.
    """

    learner: LinkLearner

    def __init__(
        self,
        learner: LinkLearner,
        probe: Probe | None,
        buffer: Buffer,
        settings: AdmissionSettings,
        seed: int,
        calibrates: bool,
    ):
        super().__init__(buffer, settings, seed, envs=1)
        self.learner, self._known = learner, learner.model.scenario
        self._probes = None if probe is None else Probes(learner.model, probe)
        self._budget = self._known.probe_budget if settings.query_budget is None else settings.query_budget
        self._held_out_share, self._credit = settings.admit_fraction * calibrates, 0.0
        self._pending: list[Readings] = []
        self._steps: list[int] = []

    def note_plan(self, task: Task, path: Trajectory) -> None:
        settings = self.settings
        choosing = settings.admit_fraction < 1 or self._budget - self.query_cost > 1
        if choosing and settings.acquisition in ("decision", "on-task"):
            self.learner.note_plan(task, path, self.rng(0) if settings.sampled_plans else None)

    def _receive(self, outcome: Readings, held_out: bool) -> Iterator[Labels]:
        self.learner.labels += held_out
        if self.settings.admit_fraction == 1:
            yield from self.learner.store([outcome])
        else:
            self._pending.append(outcome)
            self._steps += [self.seen] * len(outcome.users)

    def _outcome(self, transition: Transition, info: Mapping[str, Any]) -> Readings:
        known = self._known
        shape = known.uavs, known.users
        rates = np.asarray(info.get("served_rates", np.zeros(shape)), float)
        if rates.shape != shape or not np.isfinite(rates).all():
            raise ValueError(f"served_rates at step {self.seen + 1} must be finite, in shape {shape}")
        uavs, users = np.nonzero(rates > 0)
        points = known.split(transition.next_obs)[0][uavs].astype(float)
        return Readings(points, users, known.gain_behind(rates[uavs, users]), np.zeros(len(users), bool))

    def _close_window(self) -> Iterator[Labels]:
        window = ServedLinks(Readings.joined(self._pending), np.array(self._steps))
        self._credit += self.settings.admit_fraction * len(self._steps)
        if count := int(self._credit):
            yield from self.choose(window, count, self.rng(1))
        self._pending, self._steps, self._credit = [], [], self._credit % 1
        allowance = self._budget * min(self.seen / PACE, 1) - self.query_cost
        if self._probes and allowance >= self._probes.costs.min():
            batch = yield from self.choose(self._probes, allowance, self.rng(2))
            self.query_cost += float(batch.chosen.costs.sum())

    def state_dict(self) -> dict[str, np.ndarray]:
        counts = np.array([self.seen, self.labels, self.query_cost, self._credit], float)
        pending = Readings.joined(self._pending)._asdict() | {"steps": np.array(self._steps, np.int64)}
        slopes = np.array(self.learner.slopes, np.float32)
        return {f"pending.{name}": value for name, value in pending.items()} | {
            "counts": counts,
            "sensitivities": slopes,
        }

    def load_state_dict(self, arrays: dict[str, np.ndarray]) -> None:
        seen, labels, self.query_cost, self._credit = arrays["counts"].tolist()
        self.seen, self.learner.labels = int(seen), int(labels)
        self._pending = [Readings._make(arrays[f"pending.{name}"] for name in Readings._fields)]
        self._steps = arrays.get("pending.steps", np.full(len(self._pending[0].users), self.seen)).tolist()
        self.learner.slopes.extend(arrays["sensitivities"])
