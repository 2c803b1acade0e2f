"""Which links become labels: of those that report while they are served, and those that can be probed."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from rmworld_gym.acquisition.admission import WINDOW, AdmissionSettings, in_block
from rmworld_gym.acquisition.scores import Candidates, spend
from rmworld_gym.models.buffer import Transition
from rmworld_gym.models.protocol import REWARD, LinkModel, Readings
from rmworld_gym.planning.task import Task, Trajectory

ROLLOUTS = 32  # recent plans whose predicted backlog is what labels should sharpen
PROPOSALS = 48  # plans tried under each sampled map
PACE = 18 * WINDOW  # steps over which the budget for probes is spent

Probe = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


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
        calibrate: Callable[[Transition], None] | None = None,
    ):
        self.model, self.settings, self._probe = model, settings, probe
        self._seed, self._calibrate = seed, calibrate
        self._budget = model.scenario.probe_budget if settings.query_budget is None else settings.query_budget
        self.seen = self.labels = 0
        self.query_cost = self._credit = 0.0
        self._pending: list[Readings] = []
        self._sensitivities: deque[np.ndarray] = deque(maxlen=ROLLOUTS)

    def note_plan(self, task: Task, path: Trajectory) -> None:
        """Improve the plan under a sampled map, since the mean plan never asks about a better route."""
        choosing = self.settings.admit_fraction < 1 or self._budget - self.query_cost > 1
        if self.settings.acquisition != "decision" or not choosing:
            return
        rng, start = self._rng(0), path.states[0]
        sample = self.model.sampled(rng)
        plans = np.hstack([path.actions[:, None], sample.propose(start, path.actions, PROPOSALS, rng)])
        calm = np.zeros((len(plans), task.planned))
        outcomes = replace(task, model=sample).roll_out(start, plans, calm, path, steered=0)[1]
        best = plans[:, outcomes[..., REWARD].sum(axis=0).argmax()]
        self._sensitivities.append(sample.sensitivities(start, best).astype(np.float32))

    def offer(self, transition: Transition, info: Mapping[str, Any]) -> None:
        served = self._served(transition, info)
        self.seen += 1
        if self._calibrate and in_block(self.seen, self.settings.admit_fraction):
            self._calibrate(transition)
            self.labels += 1
        if self.settings.admit_fraction == 1:
            self._admit(served)
        else:
            self._pending.append(served)
        if self.seen % WINDOW == 0:
            self._close_window()
            self._buy_probes()

    def _served(self, transition: Transition, info: Mapping[str, Any]) -> Readings:
        known = self.model.scenario
        shape = known.uavs, known.users
        rates = np.asarray(info.get("served_rates", np.zeros(shape)), float)
        if rates.shape != shape or not np.isfinite(rates).all():
            raise ValueError(f"served_rates at step {self.seen + 1} must be finite, in shape {shape}")
        uavs, users = np.nonzero(rates > 0)
        return self._readings(known.split(transition.next_obs)[0][uavs], users, rates[uavs, users], False)

    def _close_window(self) -> None:
        offered, self._pending = Readings.joined(self._pending), []
        self._credit += self.settings.admit_fraction * len(offered.users)
        count, self._credit = int(self._credit), self._credit % 1
        if self.settings.acquisition == "random":
            self._admit(offered.only(self._rng(1).permutation(len(offered.users))[:count]))
            return
        rows, groups = [], []
        for user in np.unique(offered.users):
            rows.append(np.flatnonzero(offered.users == user))
            field, own = self.model.fields[user], offered.only(rows[-1])
            groups.append(
                Candidates(
                    field.whiten(field.features(own.points, self.model.noise(False))), self._whitened(user)
                )
            )
        self._admit(
            offered.only(np.array([rows[group][index] for group, index in spend(groups, count)], int))
        )

    def _buy_probes(self) -> None:
        """Any node of any user's field may be probed."""
        known, nodes = self.model.scenario, self.model.fields[0].grid.nodes
        allowance = self._budget * min(self.seen / PACE, 1) - self.query_cost
        costs = known.probe_cost(nodes, np.arange(known.users)[:, None])
        if self._probe is None or allowance < costs.min():
            return
        if self.settings.acquisition == "random":
            order = self._rng(2).permutation(costs.size)
            users, picks = np.divmod(order[costs.ravel()[order].cumsum() <= allowance], len(nodes))
        else:
            variance = float(self.model.noise(True)) ** 2
            groups = [
                Candidates(field.head.root, self._whitened(user), costs[user], variance)
                for user, field in enumerate(self.model.fields)
            ]
            users, picks = np.array(spend(groups, allowance), int).reshape(-1, 2).T
        if len(users):
            rates, paid = self._probe(nodes[picks], users)
            self.query_cost += float(paid.sum())
            self._admit(self._readings(nodes[picks], users, rates, True))

    def _readings(self, points: np.ndarray, users: np.ndarray, rates: np.ndarray, probed: bool) -> Readings:
        levels = self.model.scenario.gain_behind(rates)
        return Readings(points.astype(float), users, levels, np.full(len(users), probed))

    def _whitened(self, user: int) -> np.ndarray | None:
        if self.settings.acquisition != "decision" or not self._sensitivities:
            return None
        return (
            np.array([each[user] for each in self._sensitivities], float) @ self.model.fields[user].head.root
        )

    def _admit(self, readings: Readings) -> None:
        if len(readings.users):
            self.labels += len(readings.users)
            self.model.learn(readings)

    def _rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, self.seen, purpose])

    def state_dict(self) -> dict[str, np.ndarray]:
        counts = np.array([self.seen, self.labels, self.query_cost, self._credit], float)
        pending = {
            f"pending.{name}": value for name, value in Readings.joined(self._pending)._asdict().items()
        }
        return pending | {"counts": counts, "sensitivities": np.array(self._sensitivities, np.float32)}

    def load_state_dict(self, arrays: dict[str, np.ndarray]) -> None:
        seen, labels, self.query_cost, self._credit = arrays["counts"].tolist()
        self.seen, self.labels = int(seen), int(labels)
        self._pending = [Readings._make(arrays[f"pending.{name}"] for name in Readings._fields)]
        self._sensitivities.extend(arrays["sensitivities"])
