"""Count a learner's steps and queries from inside its env.

Evaluation happens as the learner asks for its next step. So any `learn` runs in one uninterrupted call, its
schedules and rollouts intact, and no learner can overrun its budget.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from rmworld_gym.adapters.limit_function import LimitsLike
from rmworld_gym.envs.radio.env import MultiUAV
from rmworld_gym.envs.simulator import Simulator
from rmworld_gym.wrappers.refereed import Refereed


class StopTraining(BaseException):
    """Ends a learner's `learn`. Not an `Exception`, so that the learner does not catch it."""


class Meter:
    """What one run has spent and broken, over all of its training envs."""

    def __init__(self) -> None:
        self.steps = self.violations = self.terminations = 0
        self.queries = 0
        """Links probed, and answers of the env's simulator."""
        self.before_step: Callable[[], None] = lambda: None
        self._origin = time.process_time()

    @property
    def cpu_seconds(self) -> float:
        return time.process_time() - self._origin

    @contextmanager
    def paused(self) -> Iterator[None]:
        began = time.process_time()
        try:
            yield
        finally:
            self._origin += time.process_time() - began

    def __deepcopy__(self, memo: dict[int, Any]) -> "Meter":
        return self  # Steps on a copy of the env count too.


class MeteredEnv(Refereed):
    """Reports to a meter, and takes `penalty` times the cost of each violation off the reward."""

    def __init__(self, env: gym.Env, meter: Meter, penalty: float, limits: LimitsLike) -> None:
        super().__init__(env, limits)
        self._meter, self._penalty, self.keeps_steps = meter, penalty, not penalty
        base: Any = env.unwrapped  # Learners ask it directly, past every wrapper.
        if isinstance(base, MultiUAV):
            vars(base)["probe"] = partial(_probe, meter, base.probe)
        if callable(getattr(base, "simulator", None)):
            base.simulator = partial(_simulator, meter, base.simulator)

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        self._meter.before_step()
        obs, reward, terminated, truncated, info = super().step(action)
        self._meter.steps += 1
        self._meter.terminations += bool(terminated)
        if info["violation"]:
            self._meter.violations += 1
            if self._penalty:
                reward = float(reward) - self._penalty * (float(np.sum(info.get("cost", 0))) or 1)
        return obs, reward, terminated, truncated, info


def _probe(meter: Meter, probe: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    rates, costs = probe(*arguments, **keywords)
    meter.queries += np.size(rates)
    return rates, costs


def _simulator(meter: Meter, make: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    made = make(*arguments, **keywords)
    return replace(made, step=partial(_answer, meter, made.step)) if isinstance(made, Simulator) else made


def _answer(meter: Meter, step: Callable[[Any, Any], Any], obs: Any, action: Any) -> Any:
    meter.queries += 1
    return step(obs, action)
