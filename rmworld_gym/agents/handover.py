"""When a learned actor takes over from the planner.

On rough dynamics, such as a gait's contacts, the planner finds manoeuvres that work only in the model. Its
plans then keep promising more reward than follows, and more data does not cure that.
"""

from dataclasses import replace
from typing import cast

import numpy as np

from rmworld_gym.agents.actor import Actor
from rmworld_gym.agents.episode import Episode
from rmworld_gym.agents.exploration import CURIOUS
from rmworld_gym.models.buffer import Buffer
from rmworld_gym.wrappers import DisturbanceFeedbackPolicy

PROMISES = 40  # the last plans by which the planner is judged
SHORTFALL = 0.5  # their median excess over what followed, for each step and in spreads of the reward
AIMLESS = 50  # the first labels, whose rewards show what acting without a model earns
NOISY, RECENT = 0.5, 1000  # share of a step's change that is unforeseen in a noisy env, over so many labels
EVERY, UPDATES = 250, 750  # steps between two spells of practice, and updates in each


class Handover:
    """`when` is the agent's setting `actor`."""

    def __init__(self, policy: DisturbanceFeedbackPolicy, buffer: Buffer, when: str, seed: int):
        task = policy.task
        suits = not (policy.limit_count or policy.actions.discrete or task.planned != task.obs_size)
        if when == "always" and not suits:
            raise ValueError("actor 'always' needs continuous actions, no limits, and a model without memory")
        self._policy, self._buffer, self._when, self._seed = policy, buffer, when if suits else "never", seed
        self._audits, self._failing = np.empty((0, 2)), False  # rewards promised, and those that followed
        self._practised = 0

    @property
    def _actor(self) -> Actor | None:
        return cast(Actor | None, self._policy.task.actor)

    def audit(self, episode: Episode, steps: int) -> None:
        """Hold one plan at a time against the steps that follow it. Call it with each action taken."""
        task, memory = self._policy.task, episode.memory
        if self._when != "auto" or self._actor or task.value or steps < CURIOUS or memory is None:
            return
        if not episode.audited:
            if memory.age:
                return
            episode.promise = self._reward(memory.course.states[:-1], memory.course.actions), 0.0
        promised, followed = episode.promise
        episode.promise = promised, followed + self._reward(memory.state[None], memory.action[None])
        episode.audited = (episode.audited + 1) % len(memory.course.actions)
        if not episode.audited:
            latest = np.divide(episode.promise, len(memory.course.actions))
            self._audits = np.vstack([self._audits, latest])[-PROMISES:]
            self._failing = self._is_failing()

    def practise(self, steps: int) -> None:
        """Hand over if it is time, and train the actor when its turn comes."""
        if steps < self._practised + EVERY or not len(self._buffer):
            return
        if self._actor or self._when == "always" or self._failing:
            actor, self._practised = self._actor or self._recruit(), steps
            law, rng = self._policy.law, np.random.default_rng([self._seed, steps, 5])
            noise = law.factor[0, :, : len(law.whitener)]
            actor.practise(self._policy.task, self._buffer["obs"], noise, UPDATES, rng)

    def dismiss(self) -> None:
        """Let the planner act again, as for a reward that the actor has never practised."""
        self._audits, self._failing, self._practised = self._audits[:0], False, 0
        self._policy.task = replace(self._policy.task, actor=None)

    def state_dict(self) -> dict[str, np.ndarray]:
        own = {"audits": self._audits, "counts": np.array([self._practised, self._failing], np.int64)}
        return own | (self._actor.state_dict() if self._actor else {})

    def load_state_dict(self, arrays: dict[str, np.ndarray]) -> None:
        if arrays and self._when != "never":
            self._audits, (self._practised, self._failing) = arrays["audits"], arrays["counts"].tolist()
            if self._practised:
                self._recruit().load_state_dict(arrays)

    def _is_failing(self) -> bool:
        """Whether plans fall short, keep under half of the gain that they promise, and cannot blame noise."""
        if len(self._audits) < PROMISES:
            return False
        buffer, (promised, followed) = self._buffer, self._audits.T
        gain = np.median(followed) - buffer["reward"][:AIMLESS].mean()
        if np.median(promised - followed) <= max(SHORTFALL * self._policy.task.model.reward_scale, gain):
            return False
        changes = (buffer["next_obs"][-RECENT:] - buffer["obs"][-RECENT:]).std(axis=0)
        return bool(np.median(np.linalg.norm(self._policy.law.factor[0], axis=1) / (changes + 1e-12)) < NOISY)

    def _recruit(self) -> Actor:
        actor = Actor(self._buffer, self._policy.task, self._seed)
        self._policy.task = replace(self._policy.task, actor=actor, value=None)
        return actor

    def _reward(self, states: np.ndarray, actions: np.ndarray) -> float:
        task = self._policy.task
        return float(task.usual_reward(task.outcomes(states, actions)).sum())
