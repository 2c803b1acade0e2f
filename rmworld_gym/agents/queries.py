"""The agent's labels from a simulator or a pool."""

from typing import cast

import gymnasium as gym
import numpy as np

from rmworld_gym.acquisition.buying import buy
from rmworld_gym.acquisition.transition_selector import TransitionSelector
from rmworld_gym.adapters.declared import declared_simulator
from rmworld_gym.agents.sources import PoolSource, SimulatorSource, source_of
from rmworld_gym.planning.settings import PolicySettings
from rmworld_gym.planning.task import Task
from rmworld_gym.settings import checked_number
from rmworld_gym.wrappers import Pool, Simulator
from rmworld_gym.wrappers.admission import Intake

DEFAULT_BUDGET, MAX_BUDGET = 200.0, 1_000_000  # the first for a source that is given without one
STARTS = 12  # resets of the env, whose first observations start the imagined episodes


class Queries:
    def __init__(self, source: Simulator | Pool | None, env: gym.Env, intake: Intake, seed: int):
        self._env, (self._stream, self._selector), self._seed = env, intake, seed
        self._source = None if source is None else self._bound(source)
        budget = self._selector.settings.query_budget
        self._budget = (DEFAULT_BUDGET if source else 0.0) if budget is None else budget
        self._granted = 0.0
        self._starts = np.empty((0, self._stream.observations.size), np.float32)
        self._taken = np.empty(0, np.int64)  # rows of a pool, kept for an agent that was loaded without it

    @property
    def due(self) -> float:
        """What is still to spend of `query_budget`. Probes are paced over the steps instead."""
        return max(self._budget - self._granted, 0) if self._selector.takes_queries else 0.0

    def source(self, seed: int = 0) -> PoolSource | SimulatorSource:
        """The one given, or else the env's simulator."""
        self._require_queries()
        return self._source or self._bound(declared_simulator(self._env, seed))

    def spend(self, budget: float, task: Task, planning: PolicySettings) -> None:
        """On the labels that matter most to plans for `task`."""
        selector, budget = (
            cast(TransitionSelector, self._selector),
            checked_number("the budget", budget, 0, MAX_BUDGET),
        )
        seeds = np.random.SeedSequence([self._seed, selector.labels, 3]).generate_state(STARTS + 1) >> 1
        source = self.source(int(seeds[-1]))
        if not len(self._starts):
            self._starts = np.array(
                [self._stream.first(self._env.reset(seed=int(seed))[0]) for seed in seeds[:STARTS]]
            )
        before = selector.query_cost
        try:
            buy(selector, source, budget, task, planning, self._starts)
            self._granted += budget - (selector.query_cost - before)  # a remainder too small to buy anything
        finally:
            self._granted += selector.query_cost - before

    def state_dict(self) -> dict[str, np.ndarray]:
        taken = (
            np.flatnonzero(self._source.taken) if self._source and len(self._source.taken) else self._taken
        )
        return {"granted": np.array([self._granted]), "starts": self._starts, "taken": taken}

    def load_state_dict(self, arrays: dict[str, np.ndarray]) -> None:
        if arrays:
            self._granted, self._taken = float(arrays["granted"][0]), arrays["taken"]
            self._starts = arrays["starts"].astype(self._stream.observations.dtype)
        if self._source:
            self._source.taken[self._taken[self._taken < len(self._source.taken)]] = True

    def _bound(self, source: object) -> PoolSource | SimulatorSource:
        self._require_queries()
        return source_of(source, self._stream.observations, self._stream.actions)

    def _require_queries(self) -> None:
        if not self._selector.takes_queries:
            raise ValueError(
                "the radio model takes no source or queries; learn() spends query_budget on probes"
            )
