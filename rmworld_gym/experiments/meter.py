"""Count a learner's steps from inside its env.

Evaluation happens as the learner asks for its next step. So any `learn` runs in one uninterrupted call, its
schedules and rollouts intact, and no learner can overrun its budget.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import numpy as np

from rmworld_gym.envs.limits import is_violation


class StopTraining(BaseException):
    """Ends a learner's `learn`. Not an `Exception`, so that the learner does not catch it."""


class Meter:
    """Steps, violations and CPU seconds of one run, over all of its training envs."""

    def __init__(self) -> None:
        self.steps = 0
        self.violations = 0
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


class MeteredEnv(gym.Wrapper):
    """Reports each step to a meter, and takes `penalty` times `info["cost"]` off the reward."""

    def __init__(self, env: gym.Env, meter: Meter, penalty: float) -> None:
        super().__init__(env)
        self._meter, self._penalty, self.keeps_steps = meter, penalty, not penalty

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        self._meter.before_step()
        obs, reward, terminated, truncated, info = self.env.step(action)
        self._meter.steps += 1
        if is_violation(info):
            self._meter.violations += 1
            if self._penalty:
                reward = float(reward) - self._penalty * float(np.sum(info["cost"]))
        return obs, reward, terminated, truncated, info
