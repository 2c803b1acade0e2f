"""The ensemble, the policy and the value, in the units of the env and behind the planner's interfaces."""

import numpy as np

from rmworld_gym.agents.actor_critic import ActorCritic
from rmworld_gym.models.buffer import Buffer
from rmworld_gym.models.ensemble import GOING_ON, REWARD, Ensemble, Labels
from rmworld_gym.models.protocol import Dynamics
from rmworld_gym.models.settings import default_width
from rmworld_gym.planning.task import Task

CONTEXT = 20  # steps that a model with memory reads before a label
REMEMBERED = 4000  # the newest labels that are used with such a model


class Imagination:
    def __init__(self, task: Task, seed: int):
        rng, (low, high) = np.random.default_rng([seed, 4]), task.action_bounds
        self._middle, self._half = (high + low) / 2, (high - low) / 2
        n, m = len(task.model.state_scale), len(low)
        self.ensemble = Ensemble(n, m, default_width(n + m), rng)
        self.learner = ActorCritic(self.ensemble, task.edges, m, rng)

    def policy(self, states: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        return self._middle + self._half * self.learner.act(self.ensemble.scaled(states), rng)

    def value(self, states: np.ndarray) -> np.ndarray:
        return self.learner.value(self.ensemble.scaled(states))

    def returns(self, states: np.ndarray) -> np.ndarray:
        """As `value`, but by rolling the policy out first."""
        return self.learner.returns(self.ensemble.scaled(states))

    def scaled(self, actions: np.ndarray) -> np.ndarray:
        return (actions - self._middle) / self._half

    def labels(self, task: Task, buffer: Buffer, margins: np.ndarray) -> Labels:
        """The stored steps as `task` sees them. `margins` (2, p) are the plans', and their units."""
        rows = buffer.oldest_first()
        if task.obs_size < len(task.model.state_scale):
            rows = rows[-REMEMBERED:]
            states, after = _remembered(task.model, buffer, rows)
        else:
            states, after = buffer["obs"][rows], buffer["next_obs"][rows]
        actions, rewards, ended = (buffer[name][rows] for name in ("action", "reward", "terminated"))
        if task.terminated:
            ended = (
                task.terminated(states[:, : task.obs_size], actions, after[:, : task.obs_size])[:, 0] > 0.5
            )
        rewards = rewards + task.added_reward(states, actions)
        excess = (task.excess(states if task.limits_see_action else after, actions) + margins[0]) / margins[1]
        excess = np.nan_to_num(excess.max(axis=1, initial=-1), nan=1, posinf=1)
        return Labels(states, self.scaled(actions), after, rewards, excess, ended)


class PairedSteps:
    """The ensemble as a `Dynamics`. Each member steps its part of a batch, and pairs of rows share noise."""

    def __init__(self, imagination: Imagination, model: Dynamics, rng: np.random.Generator):
        self._imagination, self._rng = imagination, rng
        self.state_scale, self.reward_scale = model.state_scale, model.reward_scale

    def step(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        ensemble = self._imagination.ensemble
        z, (centre, scale) = ensemble.scaled(states), ensemble.units
        noise = self._rng.standard_normal(z[::2].shape, np.float32).repeat(2, axis=0)
        after, outcomes, *_ = ensemble.step(None, z, self._imagination.scaled(actions), noise)
        found = np.column_stack([centre + scale * after, outcomes[REWARD], 1 - outcomes[GOING_ON]])
        return found.astype(states.dtype)


def _remembered(model: Dynamics, buffer: Buffer, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The model's states before and after `rows`, with its memory of the steps that led to them."""
    size, place = buffer["obs"].shape[1], np.full(len(buffer) + 1, -1)
    place[rows] = np.arange(len(rows))
    before = place[buffer.previous(rows)]
    states = np.pad(buffer["obs"][rows], [(0, 0), (0, len(model.state_scale) - size)])
    after = states.copy()
    for _ in range(CONTEXT):
        states[:, size:] = after[before, size:] * (before >= 0)[:, None]
        after = model.step(states, buffer["action"][rows])[:, : states.shape[1]]
    after[:, :size] = buffer["next_obs"][rows]
    return states, after
