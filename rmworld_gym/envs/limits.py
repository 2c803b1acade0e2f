"""How an environment declares limits, and reports that they were broken."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike


class Limits(NamedTuple):
    """Bounds on the flat observation, infinite where it is free. An env declares them as `env.limits`."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def checked(cls, low: ArrayLike, high: ArrayLike, size: int) -> "Limits":
        low, high = (np.asarray(side, dtype=float) for side in (low, high))
        if {low.shape, high.shape} - {(), (size,)}:
            raise ValueError(
                f"limits need one low and one high for each of the {size} observed values; "
                f"got shapes {low.shape} and {high.shape}"
            )
        if not np.all(low < high):
            raise ValueError(f"limits need low < high, with -inf and inf where free; got {low} and {high}")
        return cls(np.full(size, low), np.full(size, high))

    @classmethod
    def tightest(cls, limits: Iterable["Limits | None"]) -> "Limits | None":
        """Those that keep all of `limits`; None if there are none."""
        if not (boxes := [box for box in limits if box is not None]):
            return None
        lows, highs = zip(*boxes)
        return cls.checked(np.max(lows, axis=0), np.min(highs, axis=0), len(lows[0]))

    def cost(self, observation: np.ndarray) -> float:
        """The value of `info["cost"]`: 1 if any limit is broken, else 0."""
        return float(((observation < self.low) | (observation > self.high)).any())
