"""Which transitions of a live stream become labels."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from rmworld_gym.acquisition.focus import Focus, Importance
from rmworld_gym.acquisition.rollouts import followed
from rmworld_gym.acquisition.selection import Batch, Offer, acquire
from rmworld_gym.acquisition.settings import AdmissionSettings
from rmworld_gym.acquisition.transitions import TransitionLearner
from rmworld_gym.models.buffer import Buffer, Transition
from rmworld_gym.models.protocol import Bootstrap, Sampling, WorldModel
from rmworld_gym.planning.task import ArrayFunction, Task, Trajectory

WINDOW = 16  # steps among which the best are chosen
BLOCK = 8  # consecutive steps in a calibration block
MEMORY_BLOCK = 32  # likewise for a model with memory, which learns from such blocks alone
FOCUS_STRIDE = 6  # every so many steps of each plan join the focus
LOGGED = 10_000  # most recent batches


def in_block(seen: int, share: float, block: int = BLOCK) -> bool:
    """Whether a step is in one of the blocks of consecutive steps that make up `share` of the stream."""
    # Blocks close their period, so the labels never run ahead of the share.
    return bool(share) and -seen % math.ceil(block / share) < block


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


class Admission:
    """Offers each transition to the buffer, and has the model learn from those admitted.

    Selected transitions are unusual by design, so they cannot calibrate anything. If `calibrate` is
    given, half of the budget goes to blocks of consecutive steps fixed in advance, and it sees each of
    them before the model does.
    """

    def __init__(
        self,
        model: WorldModel,
        buffer: Buffer,
        settings: AdmissionSettings,
        seed: int,
        ensemble: Bootstrap,
        calibrate: Callable[[Transition], None] | None = None,
        importance: Importance | None = None,
    ):
        self.model, self.settings, self._seed, self._calibrate = model, settings, seed, calibrate
        self.seen = self._selected = self._last_selected = 0
        self.query_cost, self.lanes = 0.0, 1
        self.log: deque[Batch] = deque(maxlen=LOGGED)
        self._pending = buffer.emptied()
        focus = Focus(len(model.state_scale), buffer["action"].shape[1], importance, buffer["obs"].dtype)
        self.learner = TransitionLearner(model, buffer, focus, settings, seed, ensemble)
        fraction, unselected = settings.admit_fraction, self.learner.has_memory
        self._block = MEMORY_BLOCK if unselected else BLOCK
        self._block_share = fraction if fraction == 1 or unselected else fraction / 2 if calibrate else 0

    @property
    def labels(self) -> int:
        return self.learner.labels

    def use_reward(self, reward: ArrayFunction | None) -> bool:
        """Learn scales and havens from `reward`, not the env's. Says whether the model had to be refitted."""
        learner = self.learner
        learner.reward, stored = reward, learner.buffer["reward"].copy()
        if learner.relabel(np.arange(len(stored))) and isinstance(self.model, Sampling):
            self.model.fit(learner.buffer)
            return True
        learner.buffer["reward"][:] = stored
        return False

    def note_plan(self, task: Task, path: Trajectory) -> None:
        """Show a plan of the current policy: what it predicts is what labels should sharpen."""
        if self.settings.sensitivity == "prediction":
            steps = slice(self.seen % FOCUS_STRIDE, len(path.actions), FOCUS_STRIDE)
            self.learner.focus.add(path.states[steps], path.actions[steps])
        elif self.seen % FOCUS_STRIDE == 0:
            task = self.learner.drawn(task, self.rng(1))
            self.learner.note_rollout(task, followed(task, path))

    def offer(self, transition: Transition, info: Mapping[str, Any]) -> None:
        if not self.learner.has_memory:
            self.learner.focus.add(transition.obs[None], transition.action[None])
        self.seen += 1
        if in_block(math.ceil(self.seen / self.lanes), self._block_share, self._block):
            if self._calibrate:
                self._calibrate(transition)
            self.learner.learn([transition])
            if self._block_share < 1:
                alone = Offer.of(transition.obs[None], transition.action[None], ids=transition.step)
                self.log.append(Batch.unscored(self.seen, "block", alone, 1))
        elif not self.learner.has_memory:
            self._pending.add(transition)
        if self.seen % WINDOW == 0 and len(self._pending):
            self._close_window()

    def _close_window(self) -> None:
        pending, self._pending, settings = self._pending, self._pending.emptied(), self.settings
        count = int((settings.admit_fraction - self._block_share) * self.seen) - self._selected
        # The score knows nothing of endings, which are rare and are all that teaches termination.
        ends = Window(pending, np.flatnonzero(pending["terminated"])[:count])
        if ended := len(ends.offer().ids):
            self.learner.learn(ends.label(ends.offer()))
            self.log.append(Batch.unscored(self.seen, "ending", ends.offer(), len(pending)))
        self._selected += ended
        apart = np.abs(pending["step"] - self._last_selected) >= settings.spacing_steps * (
            self._last_selected > 0
        )
        if count > ended and len(rows := np.flatnonzero(~pending["terminated"] & apart)):
            batch = acquire(
                Window(pending, rows), self.learner, settings, count - ended, self.rng(0), self.seen
            )
            self._selected, self._last_selected = (
                self._selected + len(batch.scores),
                int(batch.chosen.ids.max()),
            )
            self.log.append(batch)

    def rng(self, purpose: int) -> np.random.Generator:
        return np.random.default_rng([self._seed, self.seen, purpose])

    def state_dict(self) -> dict[str, np.ndarray]:
        counts = np.array([self.seen, self.labels, self._selected, self.learner.focus.count])
        pending = {f"pending.{name}": value for name, value in self._pending.state_dict().items()}
        marks = np.array([self.query_cost, self._last_selected], float)
        return pending | self.learner.focus.state_dict() | {"counts": counts, "marks": marks}

    def load_state_dict(self, arrays: dict[str, np.ndarray]) -> None:
        self.seen, self.learner.labels, self._selected, focused = arrays["counts"].tolist()
        self.query_cost, last = arrays.get("marks", np.zeros(2)).tolist()
        self._last_selected = int(last)
        self.learner.focus.load_state_dict(arrays, focused)
        self._pending.load_state_dict({name: arrays[f"pending.{name}"] for name in Transition._fields})
