"""A simulator and a pool, as sources that a label selector can choose from."""

from collections.abc import Iterator

import gymnasium as gym
import numpy as np

from rmworld_gym.acquisition.selection import Offer
from rmworld_gym.adapters.spaces import Actions, Observations, finite_vector
from rmworld_gym.envs.simulator import Simulator
from rmworld_gym.models.buffer import Transition
from rmworld_gym.wrappers.pool import Pool, checked_costs

DRAWN = 4096  # candidates put to each batch of queries
MOST_OFFERED = 100_000  # rows of a larger pool are drawn anew for each batch


def source_of(given: object, observations: Observations, actions: Actions) -> "PoolSource | SimulatorSource":
    if isinstance(given, Pool):
        return PoolSource(given, observations, actions)
    if isinstance(given, Simulator):
        return SimulatorSource(given, observations, actions)
    raise ValueError(f"source must be a Simulator or a Pool; got a {type(given).__name__}")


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
    taken = np.zeros(0, bool)  # it never runs dry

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
        return Offer.of(drawn, actions, 1.0 if cost is None else checked_costs(cost(drawn, actions), DRAWN))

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
