"""What a planner is asked to do, and the rollouts that it judges by."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rmworld_gym.models.protocol import END, REWARD, Dynamics, Ending, Structured
from rmworld_gym.planning import kernels

ArrayFunction = Callable[..., np.ndarray]
NO_ENDING = Ending()
SHORTEST = 3  # horizon, of plans that rely wholly on the policy


class Guidance(NamedTuple):
    """What the value learner gives the controller. The functions take batches of states."""

    policy: ArrayFunction | None = None
    """Proposes plans."""
    reliance: float = 0.0
    """From 0, where plans are free, to 1, where they leave the policy only to keep a limit."""
    value: ArrayFunction | None = None
    """The discounted reward to come."""
    value_share: float = 0.0
    """How far it replaces the plain guess of what follows a plan, from 0 to 1."""
    discount: float = 1.0
    landmarks: ArrayFunction | None = None
    """A coarse value, for sparse rewards."""

    @property
    def insistence(self) -> float:
        """The cost of leaving the policy's action by its half range, in reward scales."""
        return (10 ** (4 * self.reliance) - 1) / 10

    def horizon(self, longest: int) -> int:
        return min(round(longest ** (1 - self.reliance) * SHORTEST**self.reliance), longest)


class Trajectory(NamedTuple):
    states: np.ndarray
    """(N + 1, n)"""
    actions: np.ndarray
    """(N, m)"""
    gains: np.ndarray
    """(N, m, planned): feedback that keeps a rollout near these states."""


@dataclass(frozen=True)
class Task:
    """A model and what is known beside it. The functions take batches of observations, without memory."""

    model: Dynamics
    obs_size: int
    action_bounds: np.ndarray
    """(2, m), float32."""
    limits: ArrayFunction | None = None
    """(obs, action) -> (B, p), to be kept at or under zero."""
    reward: ArrayFunction | None = None
    """(obs, action, next_obs) -> (B, 1), in place of the model's."""
    terminated: ArrayFunction | None = None
    """Likewise."""
    bonus: ArrayFunction | None = None
    """(states, actions) -> (B,), added to the reward."""
    structure: Structured | None = None
    """The model again, if it is structured."""
    guidance: Guidance = field(default_factory=Guidance)
    edges: np.ndarray = field(default_factory=lambda: np.zeros(1, np.int64))
    """The action's entries from edges[i] to edges[i + 1] are a one-hot choice."""
    limits_see_action: bool = False
    """Whether any limit may depend on the action."""

    @property
    def planned(self) -> int:
        """How many of the state's first entries the convex step plans."""
        return self.structure.planned if self.structure else len(self.model.state_scale)

    @property
    def ending(self) -> Ending:
        return getattr(self.model, "ending", NO_ENDING)

    def usual_reward(self, outcomes: np.ndarray) -> np.ndarray:
        """The reward of `outcomes` (B, n + 2), without the terminal reward."""
        return outcomes[:, REWARD] - self.ending.terminal_reward * outcomes[:, END]

    def outcomes(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        outcomes = self.model.step(states, actions)
        self._fill_in_known(states, actions, outcomes)
        return outcomes

    def excess(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """The limits' values (..., p) at states (..., n) and actions (..., m)."""
        if self.limits is None:
            return np.zeros((*states.shape[:-1], 0), np.float32)
        return self.limits(_rows(states)[:, : self.obs_size], _rows(actions)).reshape(*states.shape[:-1], -1)

    def roll_out(
        self,
        start: np.ndarray,
        actions: np.ndarray,
        forecast: np.ndarray,
        guide: Trajectory,
        steered: int,
        led: int = 0,
    ) -> tuple[np.ndarray, np.ndarray]:
        """States (N + 1, C, n) and outcomes (N, C, n + 2) of C plans, under the residuals `forecast`.

        The first `steered` plans also follow the guide's feedback, and the last `led` are offsets to the
        policy's actions. `actions` becomes what was applied.
        If `forecast` and `guide` have a row for each of several envs, the plans are shared out in order.
        """
        N, candidates, _ = actions.shape
        states = np.empty((N + 1, candidates, start.shape[-1]), start.dtype)
        outcomes = np.empty((N, candidates, start.shape[-1] + 2), start.dtype)
        states[0] = start
        if forecast.ndim == 2:
            forecast, guide = forecast[None], Trajectory._make(part[None] for part in guide)
        step, policy = self.model.step, self.guidance.policy
        forecast, reference, gains = map(np.ascontiguousarray, (forecast, guide.states, guide.gains))
        owed = np.zeros((candidates, self.edges[-1]), np.float32)
        steering = states, actions, reference, gains, steered, self.action_bounds, self.edges, owed
        rows = np.arange(candidates).reshape(len(forecast), -1)[:, -led:].ravel()
        for t in range(N):
            if led and policy:
                actions[t, rows] += policy(states[t, rows])
            kernels.steer(t, *steering)
            kernels.record(t, step(states[t], actions[t]), outcomes, states, forecast)
        self._fill_in_known(_rows(states[:-1]), _rows(actions), _rows(outcomes))
        return states, outcomes

    def _fill_in_known(self, states: np.ndarray, actions: np.ndarray, outcomes: np.ndarray) -> None:
        for column, known in ((REWARD, self.reward), (END, self.terminated)):
            if known is not None:
                outcomes[:, column] = known(
                    states[:, : self.obs_size], actions, outcomes[:, : self.obs_size]
                )[:, 0]
        outcomes[:, REWARD] += self.added_reward(states, actions)

    def added_reward(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray | float:
        """What plans earn beside the env's reward: any bonus, less the cost of leaving the policy."""
        added = self.bonus(states, actions) if self.bonus else 0.0
        if self.guidance.reliance and self.guidance.policy:
            added -= self.guidance.insistence * self._distance(actions, self.guidance.policy(states))
        elif not (self.bonus or self.reward) and getattr(self.model, "indifferent", False):
            # Every safe plan then earns the same, and the one with the least effort is wanted.
            added -= self._distance(actions, self.action_bounds.mean(axis=0))
        return added

    def _distance(self, actions: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Squared, at one reward scale for a half range."""
        low, high = self.action_bounds
        return self.model.reward_scale * np.square(2 * (actions - others) / (high - low)).sum(axis=1)


def broken_by(
    function: ArrayFunction, obs: np.ndarray, actions: np.ndarray, next_obs: np.ndarray, bounds: np.ndarray
) -> np.ndarray:
    """Whether each step, one a row, broke a limit of `function`.

    A limit on the observation alone judges where the step ends, as a box does, so an episode's last state
    counts. One that involves the action judges the observation and the action that went together.
    """
    tried = np.array([actions, *np.broadcast_arrays(*bounds, bounds.mean(axis=0), actions)[:3]], np.float32)
    states = np.array([obs, next_obs]).repeat(len(tried), axis=0).reshape(-1, obs.shape[1])
    values = function(states, np.tile(tried, (2, 1, 1)).reshape(len(states), -1))
    values = values.reshape(2, len(tried), len(obs), -1)
    on_state = np.isclose(values, values[:, :1], atol=0, equal_nan=True).all(axis=(0, 1))
    return (np.where(on_state, values[1, 0], values[0, 0]) > 0).any(axis=1)


def _rows(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1, array.shape[-1])
