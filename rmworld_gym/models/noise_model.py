"""What a model's one-step errors are like, and how far plans must therefore keep from their limits."""

from dataclasses import dataclass

import numpy as np

from rmworld_gym.control.calibration import Calibration, conformal_alpha
from rmworld_gym.models.protocol import Dynamics
from rmworld_gym.models.residuals import ResidualLog

REFRESH_EVERY = 16  # residuals of training between two estimates of their distribution


@dataclass
class Track:
    """What calibration remembers of one running episode."""

    promised: int = 0
    """Steps for which the last feasible plan still promises to keep the limits."""
    last_step: int = -1
    last_residual: int = -1
    """The last step that gave a residual, and that residual's number in the log."""


class NoiseModel:
    """Takes the residuals of `model`'s first `size` state entries, and owns all calibration.

    `distribution` gives their forecast and causal factor over the horizon, for `planned` entries. `alpha`
    inflates their covariance, unless `fixed_alpha` is given.
    """

    def __init__(
        self,
        model: Dynamics,
        size: int,
        planned: int,
        horizon: int,
        risk: float,
        correlated: bool,
        fixed_alpha: float | None,
    ):
        self.size, self.residuals, self._calibration = size, ResidualLog(size), Calibration(risk)
        self._model, self._planned, self._horizon = model, planned, horizon
        self._correlated, self._fixed_alpha = correlated, fixed_alpha
        self.refresh()

    @property
    def alpha(self) -> float:
        return self._calibration.alpha if self._fixed_alpha is None else self._fixed_alpha

    @property
    def adapts(self) -> bool:
        return self._fixed_alpha is None

    def back_off(self, before: float | None, violated: bool) -> float:
        """The room to keep beyond the margins, after a step or, with None, at the start of an episode."""
        return self._calibration.back_off(before, violated)

    def add(self, residual: np.ndarray, step: int, track: Track) -> None:
        """Take the residual of a step of training that the model has not learned from yet."""
        follows, previous = step == track.last_step + 1, track.last_residual
        track.last_step, track.last_residual = step, self.residuals.count
        self.residuals.add(residual, follows, previous)
        if self.residuals.count % REFRESH_EVERY == 0:
            self.refresh()
            # Limits that an earlier, poorer model broke say less and less about this one.
            self._calibration.boost *= 1 - REFRESH_EVERY / self.residuals.count

    def adapt(self, violated: bool, track: Track) -> None:
        """If a step broke a limit that a plan had promised to keep, the inflation rises."""
        if track.promised > 0:
            self._calibration.adapt(violated)
        track.promised -= 1

    def refresh(self) -> None:
        """Estimate the distribution and its inflation again, from the residuals logged so far."""
        self._estimate(self.residuals.state_dict() | {"scale": self._model.state_scale[: self._planned]})

    def state_dict(self) -> dict[str, np.ndarray]:
        basis = {f"basis.{name}": value for name, value in self._basis.items()}
        return self.residuals.state_dict() | basis | {"boost": np.array([self._calibration.boost])}

    def load_state_dict(self, arrays: dict[str, np.ndarray]) -> None:
        self.residuals.load_state_dict(arrays)
        self._calibration.boost = float(arrays["boost"][0])
        self._estimate({name: arrays[f"basis.{name}"] for name in self._basis})

    def _estimate(self, basis: dict[str, np.ndarray]) -> None:
        # The residuals behind it are kept, so that a checkpoint can rebuild it for another horizon.
        self._basis = {name: value.copy() for name, value in basis.items()}
        log = ResidualLog(self.size)
        log.load_state_dict(basis)
        self.distribution = log.distribution(self._horizon, basis["scale"], self._correlated)
        self._calibration.conformal = conformal_alpha(self.distribution.scores, self._calibration.risk)
