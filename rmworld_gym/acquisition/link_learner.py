"""A model of links as a learner, and the two sources of its readings."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from rmworld_gym.acquisition.selection import Labels, Offer
from rmworld_gym.acquisition.target_set import Importance, weights_of
from rmworld_gym.models.links import LinkModel, Readings
from rmworld_gym.models.protocol import REWARD, Bootstrap
from rmworld_gym.planning.task import Task, Trajectory

ROLLOUTS = 32  # recent plans whose predicted backlog is what labels should sharpen
PROPOSALS = 48  # plans tried under each sampled map

Probe = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


class LinkLearner:
    ready = True

    def __init__(self, model: LinkModel, ensemble: Bootstrap, importance: Importance | None):
        self.model, self._ensemble, self._importance, self.labels = model, ensemble, importance, 0
        self.slopes: deque[np.ndarray] = deque(maxlen=ROLLOUTS)
        self.flown: deque[np.ndarray] = deque(maxlen=ROLLOUTS)

    def note_plan(self, task: Task, path: Trajectory, rng: np.random.Generator | None) -> None:
        """With `rng`, improve the plan under a sampled map: the mean plan never asks about a better route."""
        model, start = self.model if rng is None else self.model.sampled(rng), path.states[0]
        states, actions = path.states, path.actions
        if rng is not None:
            plans = np.hstack([actions[:, None], model.propose(start, actions, PROPOSALS, rng)])
            calm = np.zeros((len(plans), task.planned))
            rolled, outcomes = replace(task, model=model).roll_out(start, plans, calm, path, steered=0)
            best = outcomes[..., REWARD].sum(axis=0).argmax()
            states, actions = rolled[:, best], plans[:, best]
        weight = weights_of(self._importance, states[:-1], actions).mean()
        self.slopes.append((np.sqrt(weight) * model.sensitivities(start, actions)).astype(np.float32))
        self.flown.append(states[:, : task.planned].reshape(-1, 2))

    def whitened(self, offer: Offer, source: str) -> tuple[np.ndarray, float]:
        field = self.model.fields[offer.groups[0]]
        if source == "probe":  # at the nodes themselves
            return field.head.root, float(self.model.noise(True)) ** 2
        return field.whiten(field.features(offer.places, self.model.noise(False))), 1.0

    def sensitivities(self, group: int) -> tuple[np.ndarray, np.ndarray] | None:
        if not self.slopes:
            return None
        G = np.array([each[group] for each in self.slopes], float)
        return G, G @ self.model.fields[group].head.root

    def means(self, group: int) -> Callable[[], np.ndarray]:
        head = self.model.fields[group].head
        before = head.mean.copy()
        return lambda: head.mean - before

    def distances(self, offer: Offer) -> np.ndarray:
        return (
            KDTree(np.vstack(self.flown)).query(offer.places)[0] if self.flown else np.zeros(len(offer.ids))
        )

    def optimism(self, offer: Offer, beta: float) -> np.ndarray:
        """The ensemble learns what the formula gets wrong."""
        known, labels = self.model.scenario, self.model.labels

        def described(points: np.ndarray, users: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            offsets = points - known.user_positions[users]
            inputs = np.column_stack([points, offsets, np.linalg.norm(offsets, axis=1)])
            return inputs, -known.losses(points, users).mean

        (seen, guessed), (asked, guess) = (
            described(labels.points, labels.users),
            described(offer.places, offer.groups),
        )
        rates = known.rate(known.snr(guess + self._ensemble(seen, labels.levels - guessed, asked)))
        return rates.mean(axis=0) + beta * rates.std(axis=0)

    def store(self, outcomes: Iterable[Readings]) -> Iterator[Labels]:
        if count := len((readings := Readings.joined(outcomes)).users):
            self.labels += count
            yield Labels(readings, np.arange(count))


class ServedLinks:
    """The reports of links that have just been served, at `steps`."""

    name = "stream"

    def __init__(self, readings: Readings, steps: np.ndarray):
        self._readings, self._steps = readings, steps

    def offer(self, rng: np.random.Generator) -> Offer:
        rows = np.arange(len(self._steps))[:, None]  # a link has no action, so that column carries its row
        return Offer.of(self._readings.points, rows, groups=self._readings.users, ids=self._steps)

    def label(self, chosen: Offer) -> Iterable[Readings]:
        return [self._readings.only(chosen.actions[:, 0])]


class Probes:
    """Any node of any user's field may be probed."""

    name = "probe"

    def __init__(self, model: LinkModel, probe: Probe):
        self._known, self._probe, self._nodes = model.scenario, probe, model.fields[0].grid.nodes
        self.costs = self._known.probe_cost(self._nodes, np.arange(self._known.users)[:, None]).ravel()

    def offer(self, rng: np.random.Generator) -> Offer:
        users = np.arange(self._known.users).repeat(len(self._nodes))
        return Offer.of(np.tile(self._nodes, (self._known.users, 1)), costs=self.costs, groups=users)

    def label(self, chosen: Offer) -> Iterable[Readings]:
        if not len(users := chosen.groups):
            return []
        levels = self._known.gain_behind(self._probe(chosen.places, users)[0])
        return [Readings(chosen.places.astype(float), users, levels, np.ones(len(users), bool))]
