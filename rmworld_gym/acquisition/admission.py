"""Which transitions of a live stream become labels."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from rmworld_gym.acquisition.scores import choose, prediction_relevance
from rmworld_gym.models.buffer import Buffer, Transition
from rmworld_gym.models.protocol import WorldModel
from rmworld_gym.planning.task import Task, Trajectory
from rmworld_gym.settings import check_settings, within

WINDOW = 16  # steps among which the best are chosen
BLOCK = 8  # consecutive steps in a calibration block
MEMORY_BLOCK = 32  # likewise for a model with memory, which learns from such blocks alone
FOCUS = 1024  # states and actions from recent rollouts, at which predictions matter
FOCUS_STRIDE = 6  # every so many steps of each plan join them
EVICTION_SAMPLE = 256  # stored labels among which the least valuable are sought


@dataclass(frozen=True)
class AdmissionSettings:
    acquisition: Literal["decision", "entropy", "random"] = "decision"
    """The score that decides which transitions are kept."""
    admit_fraction: float = within(1.0, 0, 1, open_low=True)
    """Share of the stream to keep, calibration steps included."""
    buffer_size: int = within(100_000, 32, 10_000_000)
    """Most transitions stored; past it the least valuable leave."""
    query_budget: float | None = within(None, 0, 1_000_000)
    """Cost to spend on probes, in an env that offers them; by default the env's own budget."""

    def __post_init__(self) -> None:
        check_settings(self)


def in_block(seen: int, share: float, block: int = BLOCK) -> bool:
    """Whether a step is in one of the blocks of consecutive steps that make up `share` of the stream."""
    # Blocks close their period, so the labels never run ahead of the share.
    return bool(share) and -seen % math.ceil(block / share) < block


class Admission:
    """Offers each transition to the buffer, and has the model learn from those admitted.

    Selected transitions are unusual by design, so they cannot calibrate anything. If `calibrate` is
    given, half of the budget goes to blocks of consecutive steps fixed in advance, and it sees each of
    them before the model does.
    """

    query_cost = 0.0

    def __init__(
        self,
        model: WorldModel,
        buffer: Buffer,
        settings: AdmissionSettings,
        seed: int,
        calibrate: Callable[[Transition], None] | None = None,
    ):
        self.model, self.buffer, self.settings, self._seed, self._calibrate = (
            model,
            buffer,
            settings,
            seed,
            calibrate,
        )
        if settings.query_budget:
            raise ValueError("query_budget needs an env that offers probes, and the radio model")
        self.seen = self.labels = self._selected = self._focused = 0
        obs_size, action_size = buffer["obs"].shape[1], buffer["action"].shape[1]
        self._pending = Buffer(obs_size, action_size)
        self._state_size = len(model.state_scale)
        self._focus = np.zeros((FOCUS, self._state_size + action_size), np.float32)
        self._has_memory = self._state_size > obs_size
        self._block = MEMORY_BLOCK if self._has_memory else BLOCK
        fraction = settings.admit_fraction
        self._block_share = (
            fraction if fraction == 1 or self._has_memory else fraction / 2 if calibrate else 0
        )

    def focus_on(self, states: np.ndarray, actions: np.ndarray) -> None:
        """Note part of a rollout of the current policy: predictions there are what labels should sharpen."""
        self._focus[(self._focused + np.arange(len(actions))) % FOCUS] = np.hstack([states, actions])
        self._focused += len(actions)

    def note_plan(self, task: Task, path: Trajectory) -> None:
        steps = slice(self.seen % FOCUS_STRIDE, len(path.actions), FOCUS_STRIDE)
        self.focus_on(path.states[steps], path.actions[steps])

    def offer(self, transition: Transition, info: Mapping[str, Any]) -> None:
        if not self._has_memory:
            self.focus_on(transition.obs[None], transition.action[None])
        self.seen += 1
        if in_block(self.seen, self._block_share, self._block):
            if self._calibrate:
                self._calibrate(transition)
            self._admit([transition])
        elif not self._has_memory:
            self._pending.add(transition)
        if self.seen % WINDOW == 0 and len(self._pending):
            self._close_window()

    def _close_window(self) -> None:
        pending = self._pending
        count = int((self.settings.admit_fraction - self._block_share) * self.seen) - self._selected
        # The score knows nothing of endings, which are rare and are all that teaches termination.
        ends = np.flatnonzero(pending["terminated"])[:count]
        others = np.flatnonzero(~pending["terminated"])
        picks = self._choose(pending, others, count - len(ends), stored=False)
        self._pending = Buffer(pending["obs"].shape[1], pending["action"].shape[1])
        rows = np.sort(np.concatenate([ends, picks]))
        self._selected += len(rows)
        self._admit([pending.row(row) for row in rows])

    def _admit(self, transitions: list[Transition]) -> None:
        if not transitions:
            return
        if (excess := len(self.buffer) + len(transitions) - self.settings.buffer_size) > 0:
            self._evict(max(excess, min(WINDOW, self.settings.buffer_size // 32)))
        self.labels += len(transitions)
        self.model.learn(self.buffer, np.array([self.buffer.add(transition) for transition in transitions]))

    def _evict(self, count: int) -> None:
        if self._has_memory:  # a gap would cut the context of the steps after it, so the oldest leave
            self.buffer.remove(np.argpartition(self.buffer["step"], count)[:count])
            return
        sample = self._rng().choice(len(self.buffer), min(EVICTION_SAMPLE, len(self.buffer)), replace=False)
        going_on = sample[~self.buffer["terminated"][sample]]
        rows = going_on if 2 * len(going_on) > len(sample) else sample
        self.buffer.remove(self._choose(self.buffer, rows, count, stored=True))

    def _choose(self, source: Buffer, rows: np.ndarray, count: int, stored: bool) -> np.ndarray:
        if self.settings.acquisition == "random" or not self.model.fits or not len(rows):
            return self._rng().permutation(rows)[:count]
        features = self.model.features(source["obs"][rows], source["action"][rows]).astype(float)
        M = None
        if self.settings.acquisition == "decision":
            states, actions = (
                part.copy() for part in np.hsplit(self._focus[: self._focused], [self._state_size])
            )
            M = prediction_relevance(self.model.features(states, actions) if self._focused else features)
        return rows[choose(features, self.model.head.root, M, count, stored)]

    def _rng(self) -> np.random.Generator:
        return np.random.default_rng([self._seed, self.seen])

    def state_dict(self) -> dict[str, np.ndarray]:
        counts = np.array([self.seen, self.labels, self._selected, self._focused])
        pending = {f"pending.{name}": value for name, value in self._pending.state_dict().items()}
        return pending | {"counts": counts, "focus": self._focus}

    def load_state_dict(self, arrays: dict[str, np.ndarray]) -> None:
        self.seen, self.labels, self._selected, self._focused = arrays["counts"].tolist()
        self._focus[:] = arrays["focus"]
        self._pending.load_state_dict({name: arrays[f"pending.{name}"] for name in Transition._fields})
