"""When a learned actor takes over from the planner.

On rough dynamics, such as a gait's contacts, the planner finds manoeuvres that work only in the model. Its
plans then keep promising more reward than follows, and more data does not cure that.
"""

from dataclasses import dataclass

import numpy as np

from rmworld_gym.agents.actor import Actor
from rmworld_gym.models.buffer import Buffer
from rmworld_gym.models.noise_model import NoiseModel
from rmworld_gym.planning.state import ControllerState
from rmworld_gym.planning.task import Task

PROMISES = 40  # the last plans by which the planner is judged
SHORTFALL = 0.5  # their median excess over what followed, for each step and in reward scales
AIMLESS = 50  # the first labels, whose rewards show what acting without a model earns
NOISY, RECENT = 0.5, 1000  # share of a step's change that is unforeseen in a noisy env, over so many labels
EVERY, UPDATES = 250, 750  # steps between two spells of practice, and updates in each


@dataclass
class Audit:
    """The plan of one episode that is being held against the steps that follow it."""

    steps: int = 0
    promised: float = 0.0
    followed: float = 0.0


class Handover:
    """`when` is the agent's setting `actor`."""

    def __init__(self, task: Task, noise: NoiseModel, buffer: Buffer, when: str, seed: int):
        suits = task.limits is None and len(task.edges) == 1 and task.planned == task.obs_size
        if when == "always" and not suits:
            raise ValueError("actor 'always' needs continuous actions, no limits, and a model without memory")
        self._task, self._noise, self._buffer, self._seed = task, noise, buffer, seed
        self._when = when if suits else "never"
        self._audits, self._failing = np.empty((0, 2)), False  # rewards promised, and those that followed
        self._practised = 0
        self.actor: Actor | None = None

    def audit(self, audit: Audit, state: ControllerState) -> None:
        """Hold one plan at a time against the steps that follow it. Call it with each action taken."""
        course = state.course
        if self._when != "auto" or self.actor:
            return
        if not audit.steps:
            if state.age:
                return
            audit.promised, audit.followed = self._reward(course.states[:-1], course.actions), 0.0
        audit.followed += self._reward(state.state[None], state.action[None])
        audit.steps = (audit.steps + 1) % len(course.actions)
        if not audit.steps:
            latest = np.divide((audit.promised, audit.followed), len(course.actions))
            self._audits = np.vstack([self._audits, latest])[-PROMISES:]
            self._failing = self._is_failing()

    def practise(self, steps: int) -> None:
        """Hand over if it is time, and train the actor when its turn comes."""
        if steps < self._practised + EVERY or not len(self._buffer):
            return
        if self.actor or self._when == "always" or self._failing:
            history, self._practised = self._buffer.in_order(), steps
            self.actor = self.actor or Actor(history, self._task, self._seed)
            distribution, rng = self._noise.distribution, np.random.default_rng([self._seed, steps, 5])
            noise = distribution.factor[0, :, : len(distribution.whitener)]
            self.actor.practise(self._task, history["obs"], noise, UPDATES, rng)

    def dismiss(self) -> None:
        """Let the planner act again, as for a reward that the actor has never practised."""
        self._audits, self._failing, self._practised, self.actor = self._audits[:0], False, 0, None

    def state_dict(self) -> dict[str, np.ndarray]:
        own = {"audits": self._audits, "counts": np.array([self._practised, self._failing], np.int64)}
        return own | (self.actor.state_dict() if self.actor else {})

    def load_state_dict(self, arrays: dict[str, np.ndarray]) -> None:
        if arrays and self._when != "never":
            self._audits, (self._practised, self._failing) = arrays["audits"], arrays["counts"].tolist()
            if self._practised:
                self.actor = Actor(self._buffer.in_order(), self._task, self._seed)
                self.actor.load_state_dict(arrays)

    def _is_failing(self) -> bool:
        """Whether plans fall short, keep under half of the gain that they promise, and cannot blame noise."""
        if len(self._audits) < PROMISES:
            return False
        buffer, rows, (promised, followed) = self._buffer, self._buffer.oldest_first(), self._audits.T
        gain = np.median(followed) - buffer["reward"][rows[:AIMLESS]].mean()
        if np.median(promised - followed) <= max(SHORTFALL * self._task.model.reward_scale, gain):
            return False
        changes = (buffer["next_obs"][rows[-RECENT:]] - buffer["obs"][rows[-RECENT:]]).std(axis=0)
        unforeseen = np.linalg.norm(self._noise.distribution.factor[0], axis=1)
        return bool(np.median(unforeseen / (changes + 1e-12)) < NOISY)

    def _reward(self, states: np.ndarray, actions: np.ndarray) -> float:
        return float(self._task.usual_reward(self._task.outcomes(states, actions)).sum())
