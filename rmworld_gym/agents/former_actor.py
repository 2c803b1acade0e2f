"""The actor of a format-1 checkpoint, which teaches today's policy when that checkpoint is loaded."""

import numpy as np

from rmworld_gym.agents.imagination import Imagination
from rmworld_gym.models.buffer import Buffer
from rmworld_gym.planning.task import Task

LESSONS, UPDATES = 50_000, 4000


def taught_by_former_actor(
    arrays: dict[str, np.ndarray], task: Task, buffer: Buffer, seed: int
) -> Imagination:
    """With a policy that copies the actor, in the stored states and around them."""
    imagination, rng = Imagination(task, seed), np.random.default_rng([seed, 6])
    seen, scale = buffer["obs"], task.model.state_scale
    imagination.ensemble.units[:] = seen.mean(axis=0, dtype=float), scale
    states = seen[rng.integers(len(seen), size=LESSONS)]
    states = states + scale * rng.normal(size=states.shape) * rng.random((LESSONS, 1)) ** 3
    imagination.learner.imitate(imagination.ensemble.scaled(states), _actions(arrays, states), UPDATES, rng)
    return imagination


def _actions(arrays: dict[str, np.ndarray], states: np.ndarray) -> np.ndarray:
    """Its likeliest ones, in [-1, 1]. It had three ReLU layers, on the asinh of scaled states."""
    centre, scale = arrays["states"]
    values = np.arcsinh((states - centre) / scale)
    for layer in range(3):
        values = np.maximum(values, 0) if layer else values
        values = values @ arrays[f"weight{2 * layer}"] + arrays[f"weight{2 * layer + 1}"]
    return np.tanh(values[:, : values.shape[1] // 2])
