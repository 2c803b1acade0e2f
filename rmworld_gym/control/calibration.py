"""The factor alpha by which the residual covariance is inflated, so that the risk asked for holds."""

import math
from dataclasses import dataclass

import numpy as np

from rmworld_gym.control.risk import step_radius

AIM = 0.5  # share of the risk that adaptation aims at, so that a finite run stays under the whole
RATE = 0.04  # rise of log alpha for each step that breaks a limit
MOST_BOOST = math.log(4)
BACK_OFF = 0.01  # extra room for each violation in an episode, in scales of a limit
MOST_BACK_OFF = 0.1
LEARNED_BACK_OFF = 0.04  # for each unit of the boost, at the start of an episode
CAUTION = 1.5  # factor on the largest score when there are no residuals at all


def conformal_alpha(scores: np.ndarray, risk: float) -> float:
    """The inflation at which a Gaussian bound covers all but `risk` of held-out errors; at least 1.

    `scores` is (steps, outputs): absolute errors over their modelled deviations. The outputs of one step
    move together, so the finite-sample correction counts steps. With too few steps for that quantile, the
    largest score is taken and raised.
    """
    steps = len(scores)
    if not scores.size:
        return CAUTION**2
    level = (1 - risk) * (steps + 1) / steps
    radius = step_radius(risk, limits=2)
    if level <= 1:
        bound = np.quantile(scores, level, method="higher")
    else:
        bound = max(scores.max(), radius) * (CAUTION - (CAUTION - 1) * risk * (steps + 1))
    return max(float(bound / radius) ** 2, 1.0)


@dataclass
class Calibration:
    """A conformal inflation, times a boost that broken limits raise and quiet steps wear away."""

    risk: float
    conformal: float = CAUTION**2
    boost: float = 0.0

    @property
    def alpha(self) -> float:
        return self.conformal * math.exp(self.boost)

    def back_off(self, before: float | None, violated: bool) -> float:
        """The room to keep beyond the margins, after a step or at the start of an episode.

        Stiff feedback can make a margin so thin that no factor on it helps, so this is added, not multiplied.
        """
        if before is None:
            return LEARNED_BACK_OFF * self.boost
        return min(max(before + BACK_OFF * (violated - AIM * self.risk), 0.0), MOST_BACK_OFF)

    def adapt(self, violated: bool) -> None:
        self.boost = min(max(self.boost + RATE * (violated - AIM * self.risk), 0.0), MOST_BOOST)
