"""How often limits were broken, and whether a stated risk holds."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats


@dataclass(frozen=True)
class ViolationRate:
    rate: float
    """Share of steps that broke a limit."""
    upper: float
    """One-sided 95% upper bound on the rate, bootstrapped over episodes; 1 if there is only one episode."""
    episode_share: float
    """Share of episodes with any violation."""

    def holds(self, risk: float) -> bool:
        """Whether the rate is at or under `risk`, and its upper bound under 1.5 times `risk`."""
        return self.rate <= risk and self.upper < 1.5 * risk


def violation_rate(violations: ArrayLike, lengths: ArrayLike) -> ViolationRate:
    """Summarise per-episode counts. Whole episodes are resampled, because violations come in bursts."""
    counts, steps = np.asarray(violations, dtype=float), np.asarray(lengths, dtype=float)
    if counts.ndim != 1 or counts.shape != steps.shape or not counts.size:
        raise ValueError("violations and lengths must each hold one number per episode")
    if not np.all((steps > 0) & (counts >= 0) & (counts <= steps)):
        raise ValueError("every episode needs a positive length, and from 0 to that many violations")
    upper = 1.0
    if counts.size > 1:
        bootstrap = stats.bootstrap(
            (counts, steps),
            lambda counts, steps, axis: counts.sum(axis) / steps.sum(axis),
            paired=True,
            alternative="less",
            method="percentile",
            batch=200,
            rng=0,
        )
        upper = float(bootstrap.confidence_interval.high)
    return ViolationRate(float(counts.sum() / steps.sum()), upper, float(np.mean(counts > 0)))
