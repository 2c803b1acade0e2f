"""The agent's labels from a simulator or a pool."""

from typing import Any

import numpy as np

from rmworld_gym.acquisition.admission import Admission
from rmworld_gym.acquisition.buying import buy
from rmworld_gym.envs.simulator import Simulator
from rmworld_gym.threads import one_thread
from rmworld_gym.wrappers import DecisionWeightedAdmission, DisturbanceFeedbackPolicy
from rmworld_gym.wrappers.declared import declared_simulator
from rmworld_gym.wrappers.sources import Pool, PoolSource, SimulatorSource

DEFAULT_BUDGET = 200.0  # for a source that is given without one
STARTS = 12  # resets of the env, whose first observations start the imagined episodes


class Queries:
    def __init__(
        self,
        source: Simulator | Pool | None,
        budget: float | None,
        admission: DecisionWeightedAdmission,
        policy: DisturbanceFeedbackPolicy,
        seed: int,
    ):
        if not isinstance(source, Simulator | Pool | None):
            raise ValueError(f"source must be a Simulator or a Pool; got a {type(source).__name__}")
        self._admission, self._policy, self._seed = admission, policy, seed
        self._source: Any = None if source is None else self._bound(source)
        self._budget = (DEFAULT_BUDGET if source else 0.0) if budget is None else budget
        self._granted, self._starts, self._taken = (
            0.0,
            np.empty((0, policy.task.obs_size), np.float32),
            np.empty(0, np.int64),
        )

    @property
    def due(self) -> float:
        """What is still to spend of `query_budget`. Probes are paced over the steps instead."""
        return max(self._budget - self._granted, 0) if isinstance(self._admission.core, Admission) else 0.0

    def source(self, seed: int = 0) -> PoolSource | SimulatorSource:
        """The one given, or else the env's simulator."""
        return self._source or self._bound(declared_simulator(self._admission.env, seed))

    def spend(self, budget: float) -> None:
        admission, core, policy = self._admission, self._core(), self._policy
        if not 0 <= budget <= 1_000_000:
            raise ValueError(f"the budget must be from 0 up to 1,000,000; got {budget}")
        seeds = np.random.SeedSequence([self._seed, core.labels, 3]).generate_state(STARTS + 1) >> 1
        source = self.source(int(seeds[-1]))
        if not len(self._starts):
            resets = (admission.env.reset(seed=int(seed))[0] for seed in seeds[:STARTS])
            self._starts = np.array([admission.flat(obs, "the observation of a reset") for obs in resets])
        before = core.query_cost
        try:
            with one_thread():
                buy(core, source, budget, policy.task, policy.settings, self._starts)
            self._granted += budget - (core.query_cost - before)  # a remainder too small to buy anything
        finally:
            self._granted += core.query_cost - before
            policy.refresh()

    def _core(self) -> Admission:
        if not isinstance(core := self._admission.core, Admission):
            raise ValueError(
                "the radio model takes no source or queries; learn() spends query_budget on probes"
            )
        return core

    def _bound(self, source: Simulator | Pool) -> PoolSource | SimulatorSource:
        self._core()
        spaces = self._admission.observations, self._policy.actions
        return PoolSource(source, *spaces) if isinstance(source, Pool) else SimulatorSource(source, *spaces)

    def state_dict(self) -> dict[str, np.ndarray]:
        taken = np.flatnonzero(self._source.taken) if isinstance(self._source, PoolSource) else self._taken
        return {"granted": np.array([self._granted]), "starts": self._starts, "taken": taken}

    def load_state_dict(self, arrays: dict[str, np.ndarray]) -> None:
        if arrays:
            self._granted, self._starts, self._taken = (
                float(arrays["granted"][0]),
                arrays["starts"],
                arrays["taken"],
            )
        if isinstance(self._source, PoolSource):
            self._source.taken[self._taken[self._taken < len(self._source.taken)]] = True
