"""A coarse value of states, from imagined rollouts.

Landmarks are spread over the states seen. From each, the model plays a few random plans, and

    V(landmark) = max over plans of (discounted reward + discount * chance of going on * V(last state)),

where V between landmarks is their kernel-weighted mean. A mean cannot overshoot, so the iteration always
converges, and a planner finds no false peak far from the data (kernel-based RL, Ormoneit and Sen, 2002).
"""

from typing import NamedTuple

import numpy as np

from rmworld_gym.models.protocol import END, REWARD
from rmworld_gym.planning.shooting import sample_plans
from rmworld_gym.planning.task import Task, Trajectory

DISCOUNT = 0.99
LANDMARKS, POOL = 192, 2000  # chosen from at most so many states
PLANS, STEPS = 12, 20  # from each landmark
SWEEPS = 30
FLAT = 0.15  # the state's effect on the reward, in its scales, under which a plan has nothing to climb


class LandmarkValue(NamedTuple):
    landmarks: np.ndarray
    """(L, n), from `origin` and in `units`."""
    origin: np.ndarray
    units: np.ndarray
    """(n,): the kernel's width, which is the gap between landmarks. A narrower one traps plans."""
    values: np.ndarray
    """(L,)"""

    def at(self, states: np.ndarray) -> np.ndarray:
        return self.weights(states) @ self.values

    def weights(self, states: np.ndarray) -> np.ndarray:
        nearness = (states - self.origin) / self.units @ self.landmarks.T - np.sum(
            self.landmarks**2, axis=1
        ) / 2
        weights = np.exp(np.maximum(nearness - nearness.max(axis=1, keepdims=True), -30))
        return weights / weights.sum(axis=1, keepdims=True)


def flatness(task: Task, seen: np.ndarray, taken: np.ndarray) -> tuple[bool, bool]:
    """Whether the reward, endings apart, is the same over most of the states `seen`; and over all.

    It is judged at the most typical action `taken`, since at a rare one the model's error would count.
    """
    action = taken[np.square(taken - np.median(taken, axis=0)).sum(axis=1).argmin()]
    states = seen[:: 1 + len(seen) // POOL]
    states = states[_spread_out(states / task.model.state_scale.astype(np.float32), LANDMARKS // 4)[0]]
    outcomes = task.outcomes(states, np.tile(action, (len(states), 1)))
    rewards = task.usual_reward(outcomes) / task.model.reward_scale
    return bool(np.ptp(np.quantile(rewards, [0.25, 0.75])) < FLAT), bool(rewards.std() < FLAT)


def imagine(task: Task, seen: np.ndarray, rng: np.random.Generator) -> LandmarkValue:
    """The value of the task's reward, bonus included, around the states `seen`."""
    scale = task.model.state_scale.astype(np.float32)
    seen = seen[rng.permutation(len(seen))[:POOL]]
    rows, gap = _spread_out(seen / scale, LANDMARKS)
    starts, origin, units = seen[rows], seen.mean(axis=0), np.float32(gap) * scale
    value = LandmarkValue((starts - origin) / units, origin, units, np.zeros(len(rows), np.float32))

    middle = np.tile(task.action_bounds.mean(axis=0), (STEPS, 1))
    plans = np.tile(sample_plans(middle[None], task.action_bounds, PLANS, 0, [rng])[:, 0], (1, len(rows), 1))
    unguided = Trajectory(seen, middle, np.zeros((STEPS, middle.shape[1], 0)))
    _, outcomes = task.roll_out(starts.repeat(PLANS, axis=0), plans, np.zeros((STEPS, 0)), unguided, 0)
    outcomes = np.nan_to_num(outcomes, nan=0, posinf=0, neginf=0)
    reached = np.cumprod(
        np.vstack([np.ones_like(outcomes[0, :, END]), DISCOUNT * (1 - outcomes[..., END])]), axis=0
    )
    earned = np.sum(reached[:-1] * outcomes[..., REWARD], axis=0)
    onward = reached[-1, :, None] * value.weights(outcomes[-1, :, :REWARD])
    values = value.values
    for _ in range(SWEEPS):
        values = (earned + onward @ values).reshape(-1, PLANS).max(axis=1)
    return value._replace(values=values)


def _spread_out(points: np.ndarray, most: int) -> tuple[list[int], float]:
    """Rows that are each the farthest from those before, and the distance of the last from the others."""
    rows, distances = [], np.full(len(points), np.inf)
    columns = np.ascontiguousarray(points.T)
    for _ in range(min(most, (len(points) + 1) // 2)):
        rows.append(int(distances.argmax()))
        distances = np.minimum(distances, np.sum((columns - columns[:, rows[-1], None]) ** 2, axis=0))
    return rows, max(float(distances.max()) ** 0.5, 1e-2)
