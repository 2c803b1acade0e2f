"""What choosing labels from a live stream is like, for transitions and for radio links alike.

Some steps are held out in blocks that are fixed in advance. Selected steps are unusual by design, so only
those can calibrate the risk. The others wait until their window closes, and the best of them are chosen.
"""

import math
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Generator, Iterator, Mapping
from typing import Any

import numpy as np

from rmworld_gym.acquisition.selection import Batch, Labels, Learner, Source, acquire
from rmworld_gym.acquisition.settings import AdmissionSettings
from rmworld_gym.models.buffer import Buffer, Transition
from rmworld_gym.planning.task import ArrayFunction, Task, Trajectory

WINDOW = 16  # steps among which the best are chosen
BLOCK = 8  # consecutive steps that are held out
LOGGED = 10_000  # most recent batches


class LabelSelector(ABC):
    """Takes each step of `envs` envs, and spends its budget on labels. It never fits the model."""

    learner: Learner
    takes_queries = False
    """Whether it can also choose among the transitions of a simulator or a pool."""

    def __init__(self, buffer: Buffer, settings: AdmissionSettings, seed: int, envs: int):
        self.buffer, self.settings, self._seed, self._envs = buffer, settings, seed, envs
        self.seen, self.query_cost = 0, 0.0
        self.log: deque[Batch] = deque(maxlen=LOGGED)
        self._block, self._held_out_share = BLOCK, 0.0

    @property
    def labels(self) -> int:
        return self.learner.labels

    def holds_out(self) -> bool:
        """Whether the next step is in a block. Calibrate on it before it is admitted."""
        share, step = self._held_out_share, math.ceil((self.seen + 1) / self._envs)
        # Blocks close their period, so the labels never run ahead of the share.
        return bool(share) and -step % math.ceil(self._block / share) < self._block

    def admit(self, transition: Transition, info: Mapping[str, Any]) -> Iterator[Labels]:
        """Take a step, and yield any new labels. Let the model learn each before asking for the next."""
        outcome, held_out = self._outcome(transition, info), self.holds_out()
        self.seen += 1
        yield from self._receive(outcome, held_out)
        if self.seen % WINDOW == 0:
            yield from self._close_window()

    def choose(
        self, source: Source, budget: float, rng: np.random.Generator
    ) -> Generator[Labels, None, Batch]:
        batch = yield from acquire(source, self.learner, self.settings, budget, rng, self.seen)
        if len(batch.chosen.ids):
            self.log.append(batch)
        return batch

    def rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, self.seen, purpose])

    def use_reward(self, reward: ArrayFunction | None) -> bool:
        """Store `reward` in place of the env's. Says whether that changed any label, so that a fit is due."""
        return False

    def leverages(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The posterior's variance at each of these steps, over the noise's; empty if labels are no steps."""
        return np.empty(0)

    @abstractmethod
    def note_plan(self, task: Task, path: Trajectory) -> None:
        """Show a plan of the current policy: what it predicts is what labels should sharpen."""

    @abstractmethod
    def state_dict(self) -> dict[str, np.ndarray]: ...

    @abstractmethod
    def load_state_dict(self, arrays: dict[str, np.ndarray]) -> None: ...

    @abstractmethod
    def _outcome(self, transition: Transition, info: Mapping[str, Any]) -> Any:
        """What the model could learn from a step."""

    @abstractmethod
    def _receive(self, outcome: Any, held_out: bool) -> Iterator[Labels]:
        """Admit it at once, or keep it until the window closes."""

    @abstractmethod
    def _close_window(self) -> Iterator[Labels]: ...
