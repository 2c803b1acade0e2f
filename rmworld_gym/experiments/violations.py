"""How often limits were broken, and whether a stated risk holds.

Violations come in bursts, so only whole episodes count as independent, and n clean ones show no more than
about 3 / n. The bounds are Gaffke's: a Bayesian bootstrap over the episodes seen and one more, as long as an
episode can be, which is all violations for the upper bound and has none for the lower.
"""

import math
from bisect import bisect_left
from dataclasses import InitVar, dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

LEVEL = 0.05  # of each one-sided bound
SLACK = 1.5  # times the risk that the upper bound must stay under
DRAWS, MOST_WEIGHTS = 40_000, 2_000_000  # of the bootstrap; fewer where many episodes differ
FEWEST_DRAWS = 2000
ROUND_NUMBERS = sorted({digits * 10**power // 10 for power in range(12) for digits in range(10, 100)})

Verdict = Literal["holds", "broken", "not shown"]


class Tally:
    """Episodes, grouped by their violations and their length."""

    def __init__(self, counts: np.ndarray, steps: np.ndarray, longest: float):
        self._kinds, self._seen = np.unique(np.column_stack([counts, steps]), axis=0, return_counts=True)
        self.episodes, self._longest = len(counts), longest

    def bounds(self, episodes: int) -> tuple[float, float]:
        """On the rate, from so many `episodes` in the proportions seen."""
        rng, shape = np.random.default_rng(0), self._seen * (episodes / self.episodes)
        rows = min(max(MOST_WEIGHTS // len(shape), 1), DRAWS)
        batches = range(math.ceil(FEWEST_DRAWS / rows))
        counts, steps = np.vstack(
            [rng.gamma(shape, size=(rows, len(shape))) @ self._kinds for _ in batches]
        ).T
        # Evenly spaced quantiles of its exponential weight take out most of the sampling noise.
        unseen = -self._longest * np.log((np.arange(len(counts)) + 0.5) / len(counts))
        lower, upper = counts / (steps + unseen), (counts + unseen) / (steps + unseen)
        return float(np.quantile(lower, LEVEL)), float(np.quantile(upper, 1 - LEVEL))


@dataclass
class ViolationRate:
    rate: float
    """Share of steps that broke a limit."""
    lower: float
    upper: float
    """One-sided 95% bounds on the long-run rate."""
    episode_share: float
    """Share of episodes with any violation."""
    tally: InitVar[Tally]

    def __post_init__(self, tally: Tally) -> None:
        self._tally = tally

    def per(self, unit: str) -> "ViolationRate":
        """For a risk that is per `step`, itself; per `episode`, the rate of episodes with any violation."""
        if unit == "step":
            return self
        touched = np.arange(self._tally.episodes) < round(self.episode_share * self._tally.episodes)
        return violation_rate(touched, np.ones(len(touched)))

    def stated(self, risk: float, unit: str) -> str:
        return f"{risk:.2%}{' an episode' * (unit == 'episode')}: {self.per(unit).judged(risk)}"

    def verdict(self, risk: float) -> Verdict:
        """Broken if the lower bound is over `risk`; or else it holds if the upper is under 1.5 times that."""
        return _verdict(self.lower, self.upper, risk)

    def holds(self, risk: float) -> bool:
        return self.verdict(risk) == "holds"

    def episodes_needed(self, risk: float) -> int:
        """About how many episodes like these, in all, would give a verdict on `risk`."""
        if self.verdict(risk) != "not shown":
            return self._tally.episodes
        more = [number for number in ROUND_NUMBERS if number > self._tally.episodes]
        first = bisect_left(more, True, key=lambda n: _verdict(*self._tally.bounds(n), risk) != "not shown")
        return more[min(first, len(more) - 1)]

    def judged(self, risk: float) -> str:
        """The verdict in words, with what would settle it."""
        if (verdict := self.verdict(risk)) != "not shown":
            return verdict
        return f"not shown; about {self.episodes_needed(risk):,} episodes like these would settle it"

    def __str__(self) -> str:
        return (
            f"{self.rate:.2%} of steps (95% lower bound {self.lower:.2%}, 95% upper bound {self.upper:.2%}), "
            f"in {self.episode_share:.0%} of episodes"
        )


def violation_rate(violations: ArrayLike, lengths: ArrayLike, longest: float | None = None) -> ViolationRate:
    """Summarise independent episodes. `longest` is their time limit; by default the longest seen."""
    counts, steps = np.asarray(violations, dtype=float), np.asarray(lengths, dtype=float)
    if counts.ndim != 1 or counts.shape != steps.shape or not counts.size:
        raise ValueError("violations and lengths must each hold one number per episode")
    if not np.all((steps > 0) & (counts >= 0) & (counts <= steps)):
        raise ValueError("every episode needs a positive length, and from 0 to that many violations")
    tally = Tally(counts, steps, max(longest or 0, steps.max()))
    rate, share = float(counts.sum() / steps.sum()), float(np.mean(counts > 0))
    return ViolationRate(rate, *tally.bounds(len(counts)), share, tally)


def _verdict(lower: float, upper: float, risk: float) -> Verdict:
    return "broken" if lower > risk else "holds" if upper < SLACK * risk else "not shown"
