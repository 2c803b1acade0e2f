"""Improves the value and the policy on imagined rollouts, and measures how far they count. It never acts."""

from dataclasses import astuple, dataclass, replace

import numpy as np

from rmworld_gym.acquisition.selector import LabelSelector
from rmworld_gym.agents import reliance
from rmworld_gym.agents.former_actor import taught_by_former_actor
from rmworld_gym.agents.imagination import Imagination
from rmworld_gym.agents.search import Search
from rmworld_gym.interrupts import uninterrupted
from rmworld_gym.models.ensemble import recent
from rmworld_gym.models.shapes import require_shapes
from rmworld_gym.planning.controller import Controller
from rmworld_gym.planning.state import ControllerState
from rmworld_gym.planning.task import Guidance, Task

SPELL, LONGEST = 128, 2048  # the fewest and the most updates at a time; full effort is one for each step
FITTING = 0.6  # updates of the ensemble for each of those
FIRST_EFFORT = 1 / 3  # while plans do not rely on the policy; their reliance is the effort otherwise
PROBING = 1000  # steps after which that effort has fallen by half
AUDIT_EVERY, AUDITS = 8, 16  # steps between two audits, and audits between two changes of the reliance
TRIAL_EVERY = 64  # steps between two plans that are made only to be audited, while the policy acts alone


@dataclass
class Progress:
    practised: float = 0
    """The step of the last spell."""
    reliance: float = 0
    accuracy: float = 0
    """The share of the variance of imagined returns that the value explains."""


class ValueLearner:
    """`mode` is the agent's setting `actor`."""

    def __init__(self, task: Task, selector: LabelSelector, search: Search, mode: str, seed: int):
        self._task, self._selector, self._search, self._mode, self._seed = task, selector, search, mode, seed
        self.forget()

    def forget(self) -> None:
        """Start again, as for another reward."""
        self._imagination: Imagination | None = None
        self._progress, self._margins = Progress(), np.empty((2, 0))  # and their units
        self._audits = np.empty((0, 2))
        self._publish()

    def policy_noise(self, state: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        assert self._imagination is not None
        return (self._imagination.policy(state[None], rng) - self._imagination.policy(state[None]))[0]

    def improve(self) -> Guidance:
        """Do whatever the model's last fit and the steps so far have made due."""
        if self._search.revalue():
            self._publish()
        steps = max(self._selector.seen, self._selector.labels)
        # The more actions there are, the less a planner finds by itself. A choice is one action.
        actions = len(self._task.edges) - 1 or self._task.action_bounds.shape[1]
        probing = FIRST_EFFORT * max(actions / 2, 1) / (1 + steps / PROBING)
        effort = min(max(self._reliance, probing, self._falling), 1)
        earned = (steps - self._progress.practised) * effort
        if earned >= SPELL and len(self._selector.buffer) > 1 and self._wanted:
            self._practise(steps, int(min(earned, LONGEST)))
        return self.guidance

    def audit(self, task: Task, state: ControllerState, controller: Controller) -> None:
        """Show a step on which the agent followed its own plan."""
        progress, course = self._progress, state.course
        if self._selector.seen % AUDIT_EVERY or not self._selector.takes_queries:
            return
        if course.plan is not None:
            now = np.array([np.maximum(course.margins[:2].max(axis=0), 0), course.units])
            self._margins = self._margins + (now - self._margins) / 16 if self._margins.size else now
        if not (self.guidance.policy and self._imagination and self._mode == "auto"):
            return
        if progress.reliance == 1:
            if self._selector.seen % TRIAL_EVERY:
                return
            task = replace(task, guidance=task.guidance._replace(reliance=0.5))
            course = controller.trial(task, state)
        found = reliance.audit(task, self._imagination, course, progress.accuracy, self._selector.rng(6))
        self._audits = np.vstack([self._audits, found])
        if len(self._audits) == AUDITS:
            evidence = self._audits, self._selector.buffer, AUDITS * AUDIT_EVERY, task.model.reward_scale
            progress.reliance, self._audits = reliance.adapted(progress.reliance, *evidence), self._audits[:0]
            self._publish()

    def state_dict(self) -> dict[str, np.ndarray]:
        learned = self._imagination.learner.state_dict() if self._imagination else {}
        progress = np.array(astuple(self._progress), float)
        return learned | {"progress": progress, "margins": self._margins, "audits": self._audits}

    def load_state_dict(self, arrays: dict[str, np.ndarray]) -> None:
        if "progress" in arrays:
            self._progress, self._margins = Progress(*arrays["progress"].tolist()), arrays["margins"]
            self._audits = arrays["audits"]
            limits = self._task.excess(self._task.model.state_scale[None], self._task.action_bounds[:1])
            if self._margins.shape[1] not in (0, limits.shape[1]):
                self.free_plans()
        if "averaged" in arrays:
            self._imagination = Imagination(self._task, self._seed)
            require_shapes(arrays, own := self._imagination.learner.state_dict(), free=())
            for name, value in own.items():
                value[:] = arrays[name]
        elif "weight0" in arrays and self._task.limits is None:
            self._imagination = taught_by_former_actor(arrays, self._task, self._selector.buffer, self._seed)
            self._progress.reliance = 1.0
        self._publish()

    def free_plans(self) -> None:
        """Let plans leave the policy again, as for limits that it has not learned."""
        self._progress.reliance, self._margins = 0.0, np.empty((2, 0))
        self._publish()

    @uninterrupted()
    def _practise(self, steps: int, updates: int) -> None:
        task, rng = self._task, np.random.default_rng([self._seed, steps, 5])
        # A policy from format 1 comes without a value, and an untrained value would spoil it.
        valued = bool(self._progress.practised or not self._imagination)
        imagination = self._imagination = self._imagination or Imagination(task, self._seed)
        margins = self._margins if self._margins.size else self._first_margins()
        labels, learner = imagination.labels(task, self._selector.buffer, margins), imagination.learner
        scale = task.model.state_scale.copy()
        scale[np.flatnonzero(getattr(task.model, "idle", ()))] *= 1e6  # which hides them from the networks
        imagination.ensemble.fit(labels, scale, int(FITTING * updates), rng)
        learner.rescale(labels.rewards, labels.ended)
        seen = imagination.ensemble.scaled(labels.states)
        learner.improve(seen, updates, rng, policy_too=valued)
        starts = seen[recent(len(seen), 32, rng)]
        returns = learner.returns(starts)
        unexplained = np.var(returns - learner.value(starts)) / (returns.var() + 1e-30)
        self._progress.practised, self._progress.accuracy = steps, float(np.clip(1 - unexplained, 0, 1))
        self._publish()

    @property
    def _falling(self) -> bool:
        """Whether episodes still end in a loss, though the planner has had time to learn."""
        buffer = self._selector.buffer
        return (
            self._imagination is not None
            and self._task.ending.haven is not None
            and bool(buffer["terminated"][-2 * SPELL :].any())
        )

    @property
    def _wanted(self) -> bool:
        """Where rewards are sparse, the learned value misleads plans that the coarse one would lead well."""
        sparse = self._search.active or self._search.value
        return self._mode == "always" or (self._mode == "auto" and not sparse)

    @property
    def _reliance(self) -> float:
        return 1.0 if self._mode == "always" else self._progress.reliance

    def _first_margins(self) -> np.ndarray:
        buffer = self._selector.buffer
        spread = self._task.excess(buffer["obs"], buffer["action"]).std(axis=0)
        return np.array([0 * spread, np.where(spread > 0, spread, 1)])

    def _publish(self) -> None:
        self.guidance = Guidance(landmarks=self._search.value)
        if (imagination := self._imagination) and self._wanted:
            relied = self._reliance
            share = max(self._progress.accuracy * relied**0.5, relied)
            self.guidance = Guidance(
                imagination.policy, relied, imagination.value, share, imagination.learner.discount
            )
