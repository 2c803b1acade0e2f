"""A pool of logged transitions, from which labels can be chosen without steps in the env."""

from typing import Any, Self

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike


class Pool:
    """Logged transitions, one a row, with flat observations and the env's own actions.

    `terminated` is true where the task ended, not where a time limit cut it. `costs` are 1 by default.
    """

    def __init__(
        self,
        obs: ArrayLike,
        actions: ArrayLike,
        rewards: ArrayLike,
        next_obs: ArrayLike,
        terminated: ArrayLike | None = None,
        costs: ArrayLike | None = None,
    ):
        count = len(np.atleast_1d(obs))
        if not count:
            raise ValueError("the pool is empty")

        def column(name: str, values: Any, width: int | None = None) -> np.ndarray:
            precise = name.endswith("obs") and getattr(values, "dtype", None) != np.float32
            array = np.array(values, float if precise else np.float32, ndmin=1)
            if len(array) != count or (width and array.size != count * width):
                raise ValueError(f"the pool has {count} observations, but {name} has shape {array.shape}")
            array = array.reshape(count, -1)
            if len(bad := np.flatnonzero(~np.isfinite(array).all(axis=1))):
                raise ValueError(f"row {bad[0]} of the pool's {name} is not finite")
            return array

        self.obs, self.actions = column("obs", obs), column("actions", actions)
        self.rewards, self.next_obs = (
            column("rewards", rewards, 1)[:, 0],
            column("next_obs", next_obs, self.obs.shape[1]),
        )
        self.terminated = (
            column("terminated", np.zeros(count) if terminated is None else terminated, 1)[:, 0] != 0
        )
        self.costs = checked_costs(column("costs", np.ones(count) if costs is None else costs, 1), count)

    @classmethod
    def from_replay_buffer(cls, buffer: Any) -> Self:
        """The transitions in an SB3 `ReplayBuffer`, which holds Box actions scaled to [-1, 1]."""
        if isinstance(buffer.observations, dict):
            raise ValueError("a DictReplayBuffer cannot be a pool; pass its arrays, flattened, to Pool")
        rows = np.arange(buffer.size())
        if buffer.optimize_memory_usage:  # there the row at `pos` has been overwritten by a next observation
            rows = rows[rows != buffer.pos]
            after = buffer.observations[(rows + 1) % buffer.buffer_size]
        else:
            after = buffer.next_observations[rows]
        actions, space = buffer.actions[rows], buffer.action_space
        if isinstance(space, gym.spaces.Box):
            actions = space.low.ravel() + (actions + 1) / 2 * (space.high - space.low).ravel()
        ended = buffer.dones[rows] * (1 - buffer.timeouts[rows])
        columns = buffer.observations[rows], actions, buffer.rewards[rows], after, ended
        # With that option the observation after an episode's last step is the next episode's first.
        whole = ~(buffer.optimize_memory_usage & (buffer.dones[rows] != 0))
        return cls(*(each[whole] for each in columns))


def checked_costs(costs: Any, count: int) -> np.ndarray:
    costs = np.asarray(costs, float).ravel()
    if len(costs) != count or not (np.isfinite(costs) & (costs > 0)).all():
        raise ValueError(f"costs must be {count} finite numbers above 0, one for each candidate")
    return costs
