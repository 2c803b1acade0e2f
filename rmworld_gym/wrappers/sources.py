"""Labels without steps in the env: a simulator's answers, and a pool of logged transitions."""

from collections.abc import Iterator
from typing import Any, Self

import gymnasium as gym
import numpy as np
from numpy.typing import ArrayLike

from rmworld_gym.acquisition.selection import Offer
from rmworld_gym.envs.simulator import Simulator
from rmworld_gym.models.buffer import Transition
from rmworld_gym.wrappers.spaces import Actions, Observations, finite_vector

DRAWN = 4096  # candidates put to each batch of queries
MOST_OFFERED = 100_000  # rows of a larger pool are drawn anew for each batch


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
        self.costs = _checked_costs(column("costs", np.ones(count) if costs is None else costs, 1), count)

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


class PoolSource:
    name = "pool"

    def __init__(self, pool: Pool, observations: Observations, actions: Actions):
        size, width = observations.size, int(np.prod(actions.space.shape))
        if (pool.obs.shape[1], pool.actions.shape[1]) != (size, width):
            raise ValueError(
                f"the env has {size} observed values and {width} in an action, but the pool has "
                f"{pool.obs.shape[1]} and {pool.actions.shape[1]}"
            )
        self._pool, self._actions = pool, pool.actions
        self._obs, self._next_obs = (
            observations.narrowed(each, "the pool") for each in (pool.obs, pool.next_obs)
        )
        if actions.discrete:
            kinds, which = np.unique(pool.actions, axis=0, return_inverse=True)
            self._actions = np.array([actions.flat(kind, "an action of the pool") for kind in kinds])[
                which.ravel()
            ]
        self.taken = np.zeros(len(pool.obs), bool)

    def offer(self, rng: np.random.Generator) -> Offer:
        rows = np.flatnonzero(~self.taken)
        rows = rng.choice(rows, MOST_OFFERED, replace=False) if len(rows) > MOST_OFFERED else rows
        return Offer.of(self._obs[rows], self._actions[rows], self._pool.costs[rows], ids=rows)

    def label(self, chosen: Offer) -> Iterator[Transition]:
        pool = self._pool
        for obs, action, row in zip(chosen.places, chosen.actions, chosen.ids):
            self.taken[row] = True
            yield Transition(obs, action, pool.rewards[row], self._next_obs[row], pool.terminated[row], 0)


class SimulatorSource:
    name = "simulator"

    def __init__(self, simulator: Simulator, observations: Observations, actions: Actions):
        self._simulator, self._observations, self._actions = simulator, observations, actions
        self._size, self._dtype = observations.size, observations.dtype
        self.offer(np.random.default_rng(0))  # a mistake fails here, before anything is paid

    def offer(self, rng: np.random.Generator) -> Offer:
        states, cost = self._simulator.states, self._simulator.cost
        if callable(states):
            drawn = np.array(states(DRAWN, rng), self._dtype)
        else:
            low, high = (
                finite_vector(side, self._size, "each side of the simulator's states", self._dtype)
                for side in states
            )
            drawn = rng.uniform(low, high, (DRAWN, self._size)).astype(self._dtype)
        if drawn.shape[:1] != (DRAWN,) or drawn.size != DRAWN * self._size or not np.isfinite(drawn).all():
            raise ValueError(
                f"states({DRAWN}, rng) must give {DRAWN} finite rows of {self._size}; got {drawn.shape}"
            )
        drawn, actions = drawn.reshape(DRAWN, -1), self._actions.drawn(rng, DRAWN)
        return Offer.of(drawn, actions, 1.0 if cost is None else _checked_costs(cost(drawn, actions), DRAWN))

    def label(self, chosen: Offer) -> Iterator[Transition]:
        for obs, action in zip(chosen.places, chosen.actions):
            answer = self._simulator.step(
                gym.spaces.unflatten(self._observations.space, obs.copy()), self._actions.in_space(action)
            )
            if not isinstance(answer, tuple) or len(answer) != 3:
                raise ValueError("the simulator's step must return (next_obs, reward, terminated)")
            at = f" that the simulator gave for {obs}"
            next_obs = self._observations.flat(answer[0], "the next observation" + at)
            yield Transition(
                obs, action, finite_vector(answer[1], 1, "the reward" + at)[0], next_obs, bool(answer[2]), 0
            )


def _checked_costs(costs: Any, count: int) -> np.ndarray:
    costs = np.asarray(costs, float).ravel()
    if len(costs) != count or not (np.isfinite(costs) & (costs > 0)).all():
        raise ValueError(f"costs must be {count} finite numbers above 0, one for each candidate")
    return costs
