"""A simulator that can be asked about any state."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Simulator:
    step: Callable[[Any, Any], tuple[Any, float, bool]]
    """From one observation and one action to (next observation, reward, terminated)."""
    states: tuple[Any, Any] | Callable[[int, np.random.Generator], Any]
    """The observations that it may be asked about: a box (low, high), or f(count, rng) that draws them."""
    cost: Callable[[np.ndarray, np.ndarray], Any] | None = None
    """The cost of each query, from batches of flat observations and actions; by default 1."""
