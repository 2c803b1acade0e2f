"""Which transitions of a live stream become labels."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from rmworld_gym.acquisition.rollouts import followed
from rmworld_gym.acquisition.selection import Batch, Labels, Offer
from rmworld_gym.acquisition.selector import LabelSelector
from rmworld_gym.acquisition.transition_learner import TransitionLearner
from rmworld_gym.models.buffer import Buffer, Transition
from rmworld_gym.planning.task import ArrayFunction, Task, Trajectory

MEMORY_BLOCK = 32  # steps in a block for a model with memory, which learns from such blocks alone
TARGET_STRIDE = 6  # every so many steps of each plan join the target set


class Window:
    """Some of the transitions that have just passed."""

    name = "stream"

    def __init__(self, pending: Buffer, rows: np.ndarray):
        self._transitions = {int(pending["step"][row]): pending.row(row) for row in rows}
        self._offer = Offer.of(pending["obs"][rows], pending["action"][rows], ids=pending["step"][rows])

    def offer(self, rng: np.random.Generator | None = None) -> Offer:
        return self._offer

    def label(self, chosen: Offer) -> Iterator[Transition]:
        return (self._transitions[step] for step in sorted(chosen.ids.tolist()))


class TransitionSelector(LabelSelector):
    """Keeps `admit_fraction` of the transitions. If it `calibrates`, half of those are held-out blocks."""

    learner: TransitionLearner
    takes_queries = True

    def __init__(self, learner: TransitionLearner, seed: int, envs: int, calibrates: bool):
        super().__init__(learner.buffer, learner.settings, seed, envs)
        self.learner, self._pending = learner, learner.buffer.emptied()
        self._selected = self._last_selected = 0
        fraction, unselected = self.settings.admit_fraction, learner.has_memory
        self._block = MEMORY_BLOCK if unselected else self._block
        self._held_out_share = fraction if fraction == 1 or unselected else fraction / 2 if calibrates else 0

    def use_reward(self, reward: ArrayFunction | None) -> bool:
        learner = self.learner
        learner.reward, stored = reward, self.buffer["reward"].copy()
        if learner.relabel(np.arange(len(stored))) and learner.sampled_model:
            return True
        self.buffer["reward"][:] = stored
        return False

    def leverages(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        model = self.learner.model
        return np.sum(model.head.whiten(model.features(states, actions)) ** 2, axis=1)

    def note_plan(self, task: Task, path: Trajectory) -> None:
        if self.settings.sensitivity == "prediction":
            steps = slice(self.seen % TARGET_STRIDE, len(path.actions), TARGET_STRIDE)
            self.learner.targets.add(path.states[steps], path.actions[steps])
        elif self.seen % TARGET_STRIDE == 0:
            task = self.learner.drawn(task, self.rng(1))
            self.learner.note_rollout(task, followed(task, path))

    def state_dict(self) -> dict[str, np.ndarray]:
        counts = np.array([self.seen, self.labels, self._selected, self.learner.targets.count])
        pending = {f"pending.{name}": value for name, value in self._pending.state_dict().items()}
        marks = np.array([self.query_cost, self._last_selected], float)
        return pending | self.learner.targets.state_dict() | {"counts": counts, "marks": marks}

    def load_state_dict(self, arrays: dict[str, np.ndarray]) -> None:
        self.seen, self.learner.labels, self._selected, targets = arrays["counts"].tolist()
        self.query_cost, last = arrays.get("marks", np.zeros(2)).tolist()
        self._last_selected = int(last)
        self.learner.targets.load_state_dict(arrays, targets)
        self._pending.load_state_dict(
            {name: arrays[f"pending.{name}"] for name in self._pending.state_dict()}
        )

    def _outcome(self, transition: Transition, info: Mapping[str, Any]) -> Transition:
        return transition

    def _receive(self, outcome: Transition, held_out: bool) -> Iterator[Labels]:
        if not self.learner.has_memory:
            self.learner.targets.add(outcome.obs[None], outcome.action[None])
        if held_out:
            yield from self.learner.store([outcome])
            if self._held_out_share < 1:
                alone = Offer.of(outcome.obs[None], outcome.action[None], ids=outcome.step)
                self.log.append(Batch.unscored(self.seen, "block", alone, 1))
        elif not self.learner.has_memory:
            self._pending.add(outcome)

    def _close_window(self) -> Iterator[Labels]:
        if not len(pending := self._pending):
            return
        self._pending, settings = pending.emptied(), self.settings
        count = int((settings.admit_fraction - self._held_out_share) * self.seen) - self._selected
        # The score knows nothing of endings, which are rare and are all that teaches termination.
        ends = Window(pending, np.flatnonzero(pending["terminated"])[:count])
        if ended := len(ends.offer().ids):
            yield from self.learner.store(ends.label(ends.offer()))
            self.log.append(Batch.unscored(self.seen, "ending", ends.offer(), len(pending)))
        self._selected += ended
        apart = np.abs(pending["step"] - self._last_selected) >= settings.spacing_steps * (
            self._last_selected > 0
        )
        if count > ended and len(rows := np.flatnonzero(~pending["terminated"] & apart)):
            batch = yield from self.choose(Window(pending, rows), count - ended, self.rng(0))
            self._selected += len(batch.scores)
            self._last_selected = int(batch.chosen.ids.max())
