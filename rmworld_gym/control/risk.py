"""From a risk to a number of standard deviations."""

import numpy as np
from scipy import special


def step_radius(risk: float, limits: int = 1) -> float:
    """The Gaussian radius at which a step breaks any of its `limits` with a chance of at most `risk`."""
    return max(-float(special.ndtri(risk / max(limits, 1))), 0.0)


def ellipsoid_radius(risk: float, rank: int) -> float:
    """The radius of the ball that holds `rank` standard normal residuals, all at once, but for `risk`."""
    return float(np.sqrt(special.chdtri(rank, risk))) if rank else 0.0
