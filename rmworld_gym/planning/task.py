"""What a planner is asked to do, and the rollouts that it judges by."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from rmworld_gym.models.protocol import END, REWARD, Dynamics, Ending, Structured
from rmworld_gym.planning import kernels

ArrayFunction = Callable[..., np.ndarray]
NO_ENDING = Ending()


class TerminalValue(Protocol):
    def at(self, states: np.ndarray) -> np.ndarray:
        """The discounted reward to come after each of `states`."""
        ...


class Guidance(NamedTuple):
    """What the value learner gives the controller, for the fields of `Task` with the same names."""

    value: TerminalValue | None = None
    actor: ArrayFunction | None = None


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
    value: TerminalValue | None = None
    """The discounted reward to come after a plan's last state."""
    actor: ArrayFunction | None = None
    """A policy from states to actions, whose rollout then stands in for a plan."""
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

    def broken(self, states: np.ndarray, actions: np.ndarray, next_states: np.ndarray) -> np.ndarray:
        """Whether each step, one a row, broke a limit."""
        if self.limits_see_action:
            return broken_by(self.excess, states, actions, next_states, self.action_bounds)
        return self.excess(next_states, actions).max(axis=1, initial=0) > 0

    def roll_out(
        self, start: np.ndarray, actions: np.ndarray, forecast: np.ndarray, guide: Trajectory, steered: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """States (N + 1, C, n) and outcomes (N, C, n + 2) of C plans, under the residuals `forecast`.

        The first `steered` plans also follow the guide's feedback. `actions` becomes what was applied.
        If `forecast` and `guide` have a row for each of several envs, the plans are shared out in order.
        """
        N, candidates, _ = actions.shape
        states = np.empty((N + 1, candidates, start.shape[-1]), start.dtype)
        outcomes = np.empty((N, candidates, start.shape[-1] + 2), start.dtype)
        states[0] = start
        if forecast.ndim == 2:
            forecast, guide = forecast[None], Trajectory._make(part[None] for part in guide)
        outcome, step, advance = outcomes[0], self.model.step, kernels.advance
        rest = (
            outcomes,
            states,
            actions,
            np.ascontiguousarray(forecast),
            np.ascontiguousarray(guide.states),
            np.ascontiguousarray(guide.gains),
            steered,
            self.action_bounds,
            self.edges,
            np.zeros((candidates, self.edges[-1]), np.float32),
        )
        for t in range(N):
            advance(t, outcome, *rest)
            outcome = step(states[t], actions[t])
        advance(N, outcome, *rest)
        self._fill_in_known(_rows(states[:-1]), _rows(actions), _rows(outcomes))
        return states, outcomes

    def _fill_in_known(self, states: np.ndarray, actions: np.ndarray, outcomes: np.ndarray) -> None:
        for column, known in ((REWARD, self.reward), (END, self.terminated)):
            if known is not None:
                outcomes[:, column] = known(
                    states[:, : self.obs_size], actions, outcomes[:, : self.obs_size]
                )[:, 0]
        if self.bonus is not None:
            outcomes[:, REWARD] += self.bonus(states, actions)
        elif self.reward is None and getattr(self.model, "indifferent", False):
            # Every safe plan then earns the same, and the one with the least effort is wanted.
            low, high = self.action_bounds
            effort = np.square((2 * actions - low - high) / (high - low)).sum(axis=1)
            outcomes[:, REWARD] -= self.model.reward_scale * effort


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
