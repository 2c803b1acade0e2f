"""A world model and its buffer, as a learner of chosen transitions."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from rmworld_gym.acquisition.rollouts import return_slopes
from rmworld_gym.acquisition.scores import Candidates, spend
from rmworld_gym.acquisition.selection import Labels, Offer
from rmworld_gym.acquisition.settings import AdmissionSettings
from rmworld_gym.acquisition.target_set import Importance, TargetSet
from rmworld_gym.models.buffer import ENV_STRIDE, Buffer, Transition
from rmworld_gym.models.protocol import Bootstrap, Sampling, WorldModel
from rmworld_gym.planning.task import ArrayFunction, Task, Trajectory

EVICTED = 16  # labels that leave a large buffer at a time
EVICTION_SAMPLE = 256  # stored labels among which the least valuable are sought


class TransitionLearner:
    """`sampled_model` is the model again, if it meets `Sampling`."""

    def __init__(
        self,
        model: WorldModel,
        sampled_model: Sampling | None,
        buffer: Buffer,
        settings: AdmissionSettings,
        seed: int,
        ensemble: Bootstrap,
        importance: Importance | None,
    ):
        self.model, self.sampled_model, self.buffer, self.labels = model, sampled_model, buffer, 0
        self.settings, self._seed, self._ensemble = settings, seed, ensemble
        self.targets = TargetSet(
            len(model.state_scale), buffer["action"].shape[1], importance, buffer["obs"].dtype
        )
        self.reward: ArrayFunction | None = None
        """The reward that plans are made for, if it is not the env's. It is stored in place of that."""
        self.has_memory = len(model.state_scale) > buffer["obs"].shape[1]
        if settings.sensitivity == "return" and (self.has_memory or not sampled_model):
            raise ValueError(
                "sensitivity 'return' needs a model without memory that can be sampled, such as mlp"
            )

    @property
    def ready(self) -> bool:
        return self.model.fits > 0

    def drawn(self, task: Task, rng: np.random.Generator) -> Task:
        """`task` with a model drawn from the posterior."""
        if not ((model := self.sampled_model) and self.settings.sampled_plans):
            return task
        change = model.head.colour(rng.standard_normal(model.head.mean.shape)) @ model.noise_root.T
        return replace(task, model=model.shifted(change))

    def note_rollout(self, task: Task, path: Trajectory) -> None:
        slopes = return_slopes(task, path) if self.settings.sensitivity == "return" else None
        self.targets.add(path.states[:-1], path.actions, slopes)

    def whitened(self, offer: Offer, source: str) -> tuple[np.ndarray, float]:
        return self.model.head.whiten(self.model.features(offer.places, offer.actions).astype(float)), 1.0

    def sensitivities(self, group: int) -> tuple[np.ndarray, np.ndarray] | None:
        if not self.targets.count:
            return None
        G = self.targets.sensitivities(self.model.features, self._noise_root)
        return G, self.model.head.whiten(G)

    def means(self, group: int) -> Callable[[], np.ndarray]:
        model, before, fits = self.model, self.model.head.mean.copy(), self.model.fits
        noise = np.linalg.norm(self._noise_root(), axis=1) if self.sampled_model else 1.0
        # A refit changes the features, and the two means can then not be compared.
        return lambda: (model.head.mean - before) / (noise if model.fits == fits else np.nan)

    def distances(self, offer: Offer) -> np.ndarray:
        if not self.targets.count:
            return np.zeros(len(offer.ids))
        scale = self.model.state_scale
        return KDTree(self.targets.points[0] / scale).query(offer.places / scale)[0]

    def optimism(self, offer: Offer, beta: float) -> np.ndarray:
        known, asked = (
            np.hstack([self.buffer["obs"], self.buffer["action"]]),
            np.hstack([offer.places, offer.actions]),
        )
        rewards = self._ensemble(known, self.buffer["reward"], asked)
        return rewards.mean(axis=0) + beta * rewards.std(axis=0)

    def store(self, outcomes: Iterable[Transition]) -> Iterator[Labels]:
        obtained: list[Transition] = []
        try:
            obtained.extend(outcomes)
        finally:  # labels that were paid for survive a source that fails halfway
            size = self.settings.buffer_size // 2
            for first in range(0, len(obtained), size):
                yield Labels(self.buffer, self._add(obtained[first : first + size]))

    def _add(self, transitions: list[Transition]) -> np.ndarray:
        size = self.settings.buffer_size
        while (excess := len(self.buffer) + len(transitions) - size) > 0:
            self._evict(min(max(excess, min(EVICTED, size // 32)), EVICTION_SAMPLE // 4))
        self.labels += len(transitions)
        rows = np.array([self.buffer.add(transition) for transition in transitions])
        self.relabel(rows)
        return rows

    def relabel(self, rows: np.ndarray) -> bool:
        """Give `rows` the reward that plans are made for, and say whether that changed any."""
        if self.reward is None or not len(rows):
            return False
        buffer = self.buffer
        before, given = (
            buffer["reward"][rows],
            self.reward(*(buffer[name][rows] for name in ("obs", "action", "next_obs")))[:, 0],
        )
        buffer["reward"][rows] = np.where(np.isfinite(given), given, before)
        return not np.allclose(buffer["reward"][rows], before, atol=1e-4 * self.model.reward_scale)

    def _noise_root(self) -> np.ndarray:
        assert self.sampled_model is not None
        return self.sampled_model.noise_root

    def _evict(self, count: int) -> None:
        buffer, method = self.buffer, self.settings.acquisition
        if self.has_memory:  # a gap would cut the context of the steps after it, so the oldest leave
            buffer.remove(np.argpartition(buffer["step"] % ENV_STRIDE, count)[:count])
            return
        rng = np.random.default_rng([self._seed, self.labels, len(buffer)])
        sample = rng.choice(len(buffer), min(EVICTION_SAMPLE, len(buffer)), replace=False)
        going_on = sample[~buffer["terminated"][sample]]
        rows = going_on if 2 * len(going_on) > len(sample) else sample
        if self.ready and method in ("decision", "entropy", "variance"):
            whitened, _ = self.whitened(Offer.of(buffer["obs"][rows], buffer["action"][rows]), "stream")
            found = self.sensitivities(0) if method == "decision" else None
            G = found[1] if found else None if method == "entropy" else whitened
            rows = rows[[index for _, index in spend([Candidates(whitened, G, stored=True)], count)]]
        buffer.remove(rows[:count])
