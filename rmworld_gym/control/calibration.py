"""How many deviations to keep from a limit, so that the risk asked for holds."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import special

from rmworld_gym.control.risk import step_radius

CONFIDENCE = 0.9  # that a radius from so many scores is wide enough
STEADY = 3  # the least rank of the score that gives it; the largest two are too erratic
AIM = 0.7  # share of the risk that adaptation aims at, so that a finite run stays under the whole
RATE = 0.04  # rise of log alpha for each step that breaks a limit
MOST_BOOST = math.log(4)
FEW = 8  # scores, with which the radius is at least 5/4 of the Gaussian one; with none it is 3/2


def conformal_radius(scores: np.ndarray, risk: float) -> float:
    """What a new score exceeds with a chance of at most `risk`: Wilks's one-sided tolerance limit.

    With too few scores for that, a generalised Pareto tail is fitted to the largest, by their moments. It is
    taken to be no lighter than an exponential, and the radius to be no less than a Gaussian's.
    """
    count, falling = len(scores), -np.sort(-scores.astype(float))
    allowed = np.count_nonzero(special.bdtr(np.arange(count), count, risk) <= 1 - CONFIDENCE)
    if allowed >= STEADY:
        return max(float(falling[allowed - 1]), 0.0)
    least, top = step_radius(risk) * (1 + FEW / 2 / (count + FEW)), math.isqrt(count)
    if count < FEW:
        return max(least, float(scores.max(initial=0)))
    excess, rarity = falling[:top] - falling[top], top * -math.log(1 - CONFIDENCE) / (count * risk)
    shape = max((1 - excess.mean() ** 2 / (excess.var() + 1e-300)) / 2, 0)
    return max(least, float(falling[top] + excess.mean() * (1 - shape) * special.boxcox(rarity, shape)))


@dataclass
class Boost:
    """An inflation of the covariance that broken limits raise and quiet steps wear away."""

    risk: float
    log: float = 0.0

    @property
    def alpha(self) -> float:
        return math.exp(self.log)

    def adapt(self, violated: bool) -> None:
        self.log = min(max(self.log + RATE * (violated - AIM * self.risk), 0.0), MOST_BOOST)
