"""Random disturbances, shared by the bundled environments and the `AddNoise` wrapper."""

from typing import Literal, get_args

import numpy as np
from numpy.typing import ArrayLike

NoiseKind = Literal["none", "white", "gust", "heavy"]

# Three is the heaviest whole-numbered Student tail that still has a variance.
HEAVY_DEGREES = 3


class Noise:
    """A stationary, zero-mean process with standard deviation `scale`.

    "white" is independent and Gaussian, "gust" is Gaussian with lag-one correlation `correlation`,
    and "heavy" is independent with Student's t distribution.
    """

    def __init__(self, kind: NoiseKind, scale: ArrayLike, shape: tuple[int, ...], correlation: float = 0.9):
        if kind not in get_args(NoiseKind):
            raise ValueError(f"noise must be one of {', '.join(get_args(NoiseKind))}; got {kind!r}")
        deviations = np.asarray(scale, dtype=float)
        if deviations.shape not in ((), shape) or not np.all(np.isfinite(deviations) & (deviations >= 0)):
            raise ValueError(
                f"a noise scale must be a number >= 0, or such numbers in shape {shape}: {scale!r}"
            )
        if not 0 <= correlation < 1:
            raise ValueError(f"gust_correlation must be in [0, 1); got {correlation}")
        self.kind = kind
        self.scale = np.broadcast_to(deviations * (kind != "none"), shape)
        self.correlation = correlation if kind == "gust" else 0.0

    def reset(self, rng: np.random.Generator) -> None:
        """Start an episode on a child of `rng`, which leaves the draws of `rng` itself unchanged."""
        self._rng = rng.spawn(1)[0]
        self._value = self._draw()

    def sample(self) -> np.ndarray:
        self._value = self.correlation * self._value + np.sqrt(1 - self.correlation**2) * self._draw()
        return self.scale * self._value

    def _draw(self) -> np.ndarray:
        if self.kind == "heavy":
            return self._rng.standard_t(HEAVY_DEGREES, self.scale.shape) * np.sqrt(1 - 2 / HEAVY_DEGREES)
        return self._rng.standard_normal(self.scale.shape)
